"""Stores any result of a tool or guardrail as its JSON, its text and its class's name, and makes digests for calls."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from waystate.agents.adapters.class_names import class_named, name_of
from waystate.values.errors import WorkError
from waystate.values.strict import Json, fingerprint, plain, printable

_IDS = ("id", "call_id", "provider_data")


def is_json(value: object) -> bool:
    """Whether the value would come back from the journal unchanged."""
    try:
        return repr(plain(value)) == repr(value)
    except WorkError:
        return False


def as_json(value: object) -> Json:
    """The value as JSON. A part that has no JSON form becomes its text."""
    try:
        return plain(to_jsonable_python(value, fallback=str, inf_nan_mode="strings", bytes_mode="base64"))
    except (ValueError, WorkError):
        return printable(str(value))


def packed(value: object) -> dict[str, Json]:
    """The value as it is stored.

    `text` is what the SDK would show the model. `class` is there only if the JSON rebuilds an equal object.
    """
    if is_json(value):
        return {"value": value}
    stored = {"value": as_json(value), "text": printable(str(value)), "class": name_of(type(value))}
    with suppress(Exception):  # Validators and `__eq__` are the user's code.
        if (again := _typed(stored)) == value and str(again) == stored["text"]:
            return stored
    return {"value": stored["value"], "text": stored["text"]}


def unpacked(stored: dict[str, Json], otherwise: str) -> Any:
    """The object if it can be rebuilt, and else the field `otherwise`."""
    if "text" not in stored:
        return stored["value"]
    with suppress(Exception):  # It has no class, or the class has changed since.
        if str(value := _typed(stored)) == stored["text"]:
            return value
    return stored[otherwise]


def _typed(stored: dict[str, Json]) -> Any:
    return _adapter(class_named(stored["class"])).validate_python(stored["value"])


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def digest(*parts: object) -> str:
    """A digest that tells a call from others of the same name, without storing its content."""
    return fingerprint(to_jsonable_python(parts, fallback=lambda each: type(each).__name__, bytes_mode="base64"))[:32]


def content(input: Any) -> list[Json]:
    """A conversation without its instructions and ids."""
    items = [{"role": "user", "content": input}] if isinstance(input, str) else input
    return [
        {name: part for name, part in dict(item).items() if name not in _IDS}
        for item in items
        if dict(item).get("role") not in ("system", "developer")
    ]
