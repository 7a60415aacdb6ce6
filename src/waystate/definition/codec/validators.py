"""Controlling when users' pydantic validators run. They check and normalise a value on writing, not on reading.

Otherwise a date that had to be in the future, or a file that had to exist, could make a waiting run unreadable.
"""

import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from functools import lru_cache, partial, wraps
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import SchemaValidator

from waystate.definition.codec.messages import is_from_sdk
from waystate.definition.codec.records import fields_of, is_model, is_record
from waystate.definition.codec.schemas import Schema, definitions_of, item_of
from waystate.values.patch import alike
from waystate.values.strict import SCALARS, fingerprint

_FUNCTIONS = ("function-before", "function-after", "function-wrap")
_TEXT_SETTINGS = [f"{prefix}{name}" for prefix in ("", "str_") for name in ("strip_whitespace", "to_lower", "to_upper")]


class Complaint(NamedTuple):
    """A validator, by its name, refused a value."""

    validator: str
    value: Any
    message: str

    @property
    def is_of_a_whole(self) -> bool:
        """Whether it is about a whole model, whose other fields may change without affecting the complaint."""
        return is_record(self.value) or isinstance(self.value, dict)

    def repeats(self, earlier: "Complaint") -> bool:
        """Whether it is the same complaint. Its message may tell the time, so numbers there do not count."""
        same_words = re.sub(r"\d+", "", self.message) == re.sub(r"\d+", "", earlier.message)
        same_value = self.is_of_a_whole or alike(self.value, earlier.value)
        return self.validator == earlier.validator and same_words and same_value


# Says whether to overlook a complaint, while an `excusing` schema validates.
EXCUSE: ContextVar[Callable[[Complaint], bool]] = ContextVar("waystate.excuse")


def as_function(schema: Schema) -> Schema:
    """`schema`, with any other form of validator as a function before, after or around its type."""
    kind = schema["type"]
    if "now_op" in schema:
        check = SchemaValidator(schema).validate_python
        return _after(partial(_by_the_clock, check), {key: schema[key] for key in schema.keys() - {"now_op"}})
    if kind == "function-plain" and (declared := schema.get("serialization", {}).get("schema")):
        plain = schema["function"]["function"]
        instead = wraps(plain)(lambda value, handler, *info: plain(value, *info))
        return {"type": "function-wrap", "function": schema["function"] | {"function": instead}, "schema": declared}
    if schema.get("post_init") and (kind == "model" or not any(f.get("init_only") for f in _arguments(schema))):
        hook = schema["cls"].model_post_init if kind == "model" else schema["cls"].__post_init__
        context = [None] if kind == "model" else []

        @wraps(hook)
        def after(record: Any) -> Any:
            hook(record, *context)
            return record

        if _is_users(inspect.unwrap(hook)):
            return _after(after, {key: schema[key] for key in schema.keys() - {"post_init"}})
    return schema


def _after(function: Callable[[Any], Any], schema: Schema) -> Schema:
    return {"type": "function-after", "function": {"type": "no-info", "function": function}, "schema": schema}


def _by_the_clock(check: Callable[[Any], Any], value: Any) -> Any:
    """A demand that a time be in the past or the future."""
    return check(value)


def _arguments(dataclass: Schema) -> list[Schema]:
    while dataclass["type"] != "dataclass-args":
        dataclass = dataclass["schema"]
    return list(dataclass["fields"])


def _is_users(function: Any) -> bool:
    """Whether a validator is the user's own. Those of pydantic and the SDKs are not, except checks of the disk."""
    if str(getattr(function, "__module__", "")).startswith(("pydantic.", "pydantic_core.")):
        return getattr(function, "__qualname__", "").startswith("PathType.")
    return not is_from_sdk(function) and getattr(function, "__module__", None) != is_from_sdk.__module__


def name_of(schema: Schema) -> str | None:
    """A digest of the validator's code if `schema` is a user's validator, and otherwise None."""
    if schema["type"] not in _FUNCTIONS:
        return None
    function, bound = inspect.unwrap(schema["function"]["function"]), list[Any]()
    while isinstance(function, partial):
        function, bound = inspect.unwrap(function.func), [*bound, *function.args, *function.keywords.values()]
    if function is _by_the_clock:
        return "clock"
    return fingerprint([_code(function), _settings(bound)])[:12] if _is_users(function) else None


def _code(function: Any) -> str:
    if inspect.isroutine(function) and not str(getattr(function, "__module__", "")).startswith("pydantic."):
        return _source(function)
    return str(getattr(function, "__qualname__", type(function).__qualname__))


@lru_cache(maxsize=4096)
def _source(function: Any) -> str:
    """A function's source, with the scalars that it closes over, such as a limit given to a validator factory."""
    with suppress(OSError, TypeError, ValueError, AttributeError):  # It was typed at a prompt, or is built in.
        return inspect.getsource(function) + _settings(cell.cell_contents for cell in function.__closure__ or ())
    return str(function.__qualname__)


def _settings(values: Iterable[Any]) -> str:
    return ascii([value for value in values if type(value) in SCALARS])


def tidies_by_itself(schema: Schema) -> bool:
    """Whether a schema changes values without a validator function: by a string setting or a custom `__init__`."""
    settings = (*filter(schema.get, _TEXT_SETTINGS), *filter(schema.get("config", {}).get, _TEXT_SETTINGS))
    return bool(settings or schema.get("custom_init"))


def untidying(settings: Schema) -> Schema:
    """A schema or a configuration, without what `tidies_by_itself` finds."""
    kept = {key: value for key, value in settings.items() if key not in (*_TEXT_SETTINGS, "custom_init")}
    return kept | ({"config": untidying(kept["config"])} if "config" in kept else {})


def by_type(schema: Schema) -> Schema:
    """`schema` without its validator."""
    return untidying(schema) if name_of(schema) is None else schema["schema"]


def excusing(schema: Schema) -> Schema:
    """Wrap a user's validator so that a value passes unchanged if `EXCUSE` ignores the complaint about it."""
    name = name_of(schema)
    if name is None:
        return schema
    function, is_around = schema["function"]["function"], schema["type"] == "function-wrap"

    def validate(value: Any, *more: Any) -> Any:
        try:
            return function(value, *more)
        except Exception as error:
            if not EXCUSE.get()(Complaint(name, value, str(error))):
                raise
        return more[0](value) if is_around else value

    return schema | {"function": schema["function"] | {"function": validate}}


def as_stored(schema: Schema) -> Schema:
    """`schema`, where a validator can neither refuse nor change a value. It only helps to give it its type."""
    if name_of(schema) is None:
        return untidying(schema)
    kind, function = schema["type"], schema["function"]["function"]

    def after(value: Any, *info: Any) -> Any:
        result = value
        with suppress(Exception):
            result = deepcopy(value)
            result = function(result, *info)
        if type(result) is not type(value):
            return result
        if is_record(value):
            _take_unstored(value, result)
        return value

    def around(value: Any, handler: Any, *info: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            return function(value, handler, *info) if kind == "function-wrap" else handler(function(value, *info))

    kind_now, validate = (kind, after) if kind == "function-after" else ("function-wrap", around)
    return schema | {"type": kind_now, "function": schema["function"] | {"function": validate}}


def _take_unstored(record: Any, validated: Any) -> None:
    """Copy to `record` what validators derive and is never stored, such as private attributes."""
    names = getattr(validated, "__dict__", {}).keys() - fields_of(record).keys()
    if is_model(kind := type(record)):
        names |= {"__pydantic_private__", *(name for name, field in kind.model_fields.items() if field.exclude)}
    for name in names:
        object.__setattr__(record, name, getattr(validated, name))


def own_validators(listed: Schema, model: Any) -> tuple[Schema, Schema]:
    """Two reduced copies of a `Storage`'s schema: all the model's own validators, and only its field validators."""
    own = [each.func for each in model.__pydantic_decorators__.field_validators.values()]

    def of_field(schema: Schema) -> Schema:
        is_kept = schema["type"] in ("model-field", "default") or schema.get("function", {}).get("function") in own
        return schema | {"schema": of_field(schema["schema"])} if is_kept else {"type": "any"}

    def of_model(schema: Schema) -> Schema:
        if schema["type"] == "model-fields":
            return schema | {"fields": {name: of_field(field) for name, field in schema["fields"].items()}}
        if schema["type"] == "definition-ref":
            return of_model(definitions_of(listed)[schema["schema_ref"]])
        return schema | {"schema": of_model(schema["schema"])}

    whole = fields = of_model(item_of(listed))
    while fields["type"] != "model-fields":
        fields = fields["schema"]
    return whole, fields
