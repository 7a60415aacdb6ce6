"""Messages, commands and artifacts as JSON that names their classes, so that a replay gets the same objects."""

from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from langgraph.types import Send
from pydantic import AnyUrl, BaseModel, ConfigDict, TypeAdapter

from waystate.agents.adapters.class_names import class_named, name_of
from waystate.values.errors import WorkError

_CLASS = "$class"
_COLLECTIONS = (dict, tuple, set, frozenset)
_SCALARS = (Enum, date, time, timedelta, Decimal, UUID, PurePath, AnyUrl, bytes)
_BASE64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


def encoded(value: Any) -> Any:
    """The value as JSON tagged with class names. A value with no JSON form is left for the call to refuse."""
    if isinstance(value, list):
        return [encoded(item) for item in value]
    if isinstance(value, dict) and _CLASS not in value and all(type(key) is str for key in value):
        return {key: encoded(item) for key, item in value.items()}
    tag = {_CLASS: name_of(type(value))}
    if type(value) in _COLLECTIONS:
        return tag | {"items": encoded([list(each) for each in value.items()] if type(value) is dict else list(value))}
    if isinstance(value, _SCALARS):
        return tag | {"value": TypeAdapter(type(value), config=_BASE64).dump_python(value, mode="json")}
    parts = _fields(value)
    return value if parts is None else tag | {"fields": encoded(parts)}


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, Send):
        return {name: getattr(value, name) for name in Send.__slots__}
    if is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in fields(value) if each.init}
    return None


def decoded(stored: Any) -> Any:
    """The reverse of `encoded`. It builds only the kinds of class that `encoded` handles."""
    if isinstance(stored, list):
        return [decoded(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if _CLASS not in stored:
        return {key: decoded(item) for key, item in stored.items()}
    kind = loaded_class(stored[_CLASS], object)
    if kind in _COLLECTIONS:
        return kind(decoded(stored["items"]))
    if kind is not None and issubclass(kind, _SCALARS):
        return TypeAdapter(kind, config=_BASE64).validate_python(stored["value"])
    if kind is not None and issubclass(kind, BaseModel):
        return kind.model_construct(**decoded(stored["fields"]))
    if kind is Send or hasattr(kind, "__dataclass_fields__"):
        return kind(**decoded(stored["fields"]))
    message = f"A stored result holds a {stored[_CLASS]}, which this program has not imported. Import it at the top."
    raise WorkError("INVALID_VALUE", message)


def loaded_class(name: str, root: type) -> Any:
    """The subclass of `root` with that name, or None. The journal never causes an import."""
    if (found := class_named(name)) is not None:
        return found if issubclass(found, root) else None
    # A class that a function has defined is in no module. The newest is the one in use.
    kinds, path = [root], name.partition(":")[2]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return next((kind for kind in reversed(kinds) if kind.__qualname__ == path and name_of(kind) == name), None)
