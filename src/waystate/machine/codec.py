"""Typed values to JSON and back, checked to come back equal.

pydantic is imported only once a type needs it, so a workflow on plain dicts never pays for it.
"""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, TypeGuard, Union, get_args, get_origin

from waystate.values.errors import WorkError
from waystate.values.merge import Adds
from waystate.values.strict import MAX_DEPTH, Json, Path, clone, dumps, invalid, plain, printable, spell, too_deep

if TYPE_CHECKING:
    from pydantic import BaseModel, TypeAdapter, ValidationError


class AsJson:
    """Marks a field that need not come back equal, and is read back as parsed: `Annotated[T, AsJson]`."""


def is_model(kind: object) -> "TypeGuard[type[BaseModel]]":
    """Whether `kind` is a pydantic model class."""
    module = sys.modules.get("pydantic.main")
    return module is not None and isinstance(kind, type) and issubclass(kind, module.BaseModel)


def jsonable(value: object, path: Path = ()) -> Json:
    """`value` as JSON, one way: models, dates and the like are spelled as pydantic spells them."""
    return plain(value, path, _spelled)


def _spelled(value: object, path: Path) -> Json:
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value, by_alias=False, round_trip=True)
    except ValueError as error:
        raise invalid(path, f"{error}.") from None


class Codec:
    """Stores values of one type.

    Where a list, a dict or a model is valid if its parts are, `opens` says so and `part` gives their codecs. That
    is how the cost of validating follows the change, not the whole.
    """

    def __init__(self, annotation: Any = Any, config: Any = None, loose: bool = False) -> None:
        self.annotation, self._config = annotation, config
        bare, marks = _unwrap(annotation)
        self.adds = Adds in marks
        self.loose = loose or AsJson in marks
        self.constrained = any(mark is not Adds and mark is not AsJson for mark in marks)
        self._bare = bare
        simple = not self.constrained and not any(key.startswith(("str_", "strict")) for key in config or ())
        self.untyped = simple and bare in (Any, object)
        self.exact: type | None = bare if simple and bare in (str, int, bool, float, NoneType) else None
        self.container: type | None = None
        self._parts: dict[object, Codec] = {}
        origin = get_origin(bare) or bare
        self.is_set = origin in (set, frozenset)
        if self.constrained:
            return
        key = (get_args(bare) or (Any,))[0]
        if origin is list or (origin is dict and key in (str, Any) and simple) or (is_model(bare) and _opens(bare)):
            self.container = origin

    def opens(self, value: object) -> bool:
        """Whether `value` may be handled part by part."""
        return type(value) is self.container or (self.untyped and type(value) in (list, dict))

    def part(self, key: str | int) -> "Codec":
        """The codec of an item or a field."""
        if self.untyped:
            return self
        name = key if self.model else None
        if name not in self._parts:
            self._parts[name] = self._part(key)
        return self._parts[name]

    def _part(self, key: str | int) -> "Codec":
        if self.model is None:
            item = (get_args(self._bare) or (Any,))[-1]
            known = (get_origin(self._bare) or self._bare) in (list, dict)
            return Codec(item if known else Any, self._config, self.loose)
        field = self.model.model_fields.get(str(key))
        if field is None:
            return ANY
        marks = list(field.metadata)
        if field.discriminator is not None:
            from pydantic import Field

            marks.append(Field(discriminator=field.discriminator))
        annotation = Annotated[(field.annotation, *marks)] if marks else field.annotation
        return Codec(annotation, self.model.model_config, self.loose)

    @cached_property
    def model(self) -> "type[BaseModel] | None":
        """The model class, if the type is one."""
        return self._bare if is_model(self._bare) else None

    @cached_property
    def validates(self) -> bool:
        """Whether the model has validators of its own, which must see it whole after a change to a part."""
        found = None if self.model is None else self.model.__pydantic_decorators__
        return bool(found and (found.field_validators or found.model_validators))

    def _is_json(self, value: object) -> bool:
        """Whether the type asks no more of `value` than that it is JSON."""
        if type(value) is self.container and self.model is None:
            return self.part(0).untyped
        return self.untyped or type(value) is self.exact

    def prepare(self) -> None:
        """Build what it needs now, so that a type that cannot be stored raises here."""
        if not (self.untyped or self.exact or (self.container in (list, dict) and self.part(0).untyped)):
            self._adapter.rebuild()

    @cached_property
    def _adapter(self) -> "TypeAdapter[list[Any]]":
        from pydantic import TypeAdapter

        # In a list, any type can be given the configuration of the model that it stands in.
        config = {key: value for key, value in (self._config or {}).items() if key != "title"}
        return TypeAdapter(list[self.annotation], config=config or None)  # type: ignore[name-defined,arg-type]

    def encode(self, value: Any, path: Path = (), lenient: bool = False) -> Json:
        """The JSON of `value`, which is valid and comes back equal. `lenient` takes a dict for a model."""
        if self._is_json(value):
            return plain(value, path, _spelled if self.loose else None)
        try:
            dumped = self._adapter.dump_python([value], mode="json", by_alias=False, round_trip=True, warnings=False)
        except Exception as error:
            _find_unstorable(value, path)
            raise invalid(path, printable(f"{error}.")) from None
        stored = plain(dumped[0], path)
        try:
            back = self.decode(stored, path)
        except WorkError:
            _find_unstorable(value, path)
            raise
        if not self.loose:
            _compare(value, back, path, lenient)
        return stored

    def decode(self, stored: Json, path: Path = ()) -> Any:
        """A fresh value from its JSON."""
        if type(stored) is self.exact:
            return stored
        if self._is_json(stored):
            return clone(stored)
        from pydantic import ValidationError

        try:
            try:
                return self._adapter.validate_json(dumps([stored]), by_alias=False, by_name=True)[0]
            except ValidationError as error:
                if error.errors()[0]["type"] != "json_invalid":
                    raise
                # pydantic's parser stops at 4,300 digits.
                return self._adapter.validate_python([clone(stored)], strict=False, by_alias=False, by_name=True)[0]
        except ValidationError as error:
            raise WorkError("INVALID_VALUE", _reasons(error, path, skip=1)) from None
        except Exception as error:
            raise invalid(path, printable(f"its validator raised {error!r}.")) from error

    def revalidate(self, value: Any, path: Path) -> None:
        """Run a model's own validators on its fields, without serialising them."""
        from pydantic import ValidationError

        try:
            given = {name: getattr(value, name) for name in type(value).model_fields}
            back = type(value).model_validate(given, by_alias=False, by_name=True)
        except ValidationError as error:
            raise WorkError("INVALID_VALUE", _reasons(error, path, skip=0)) from None
        _compare(value, back, path, lenient=False)

    def accept(self, given: Any) -> Json:
        """The JSON of a caller's input, after the coercions and defaults that its type allows."""
        if self.model is None or isinstance(given, self.model):
            return self.encode(jsonable(given) if is_model(type(given)) and not self.model else given)
        from pydantic import ValidationError

        try:
            try:
                value = self.model.model_validate(given, by_name=True)
            except ValidationError as error:
                try:  # A strict model takes dates and the like as text only from JSON.
                    value = self.model.model_validate_json(dumps(plain(given)), by_name=True)
                except (ValidationError, WorkError):
                    raise error from None
        except ValidationError as error:
            raise WorkError("INPUT_SCHEMA_VIOLATION", _reasons(error, (), skip=0)) from None
        except Exception as error:
            raise WorkError("INPUT_SCHEMA_VIOLATION", printable(f"A validator raised {error!r}.")) from error
        return self.encode(value)

    @cached_property
    def schema(self) -> Json:
        """The JSON Schema of a model, or None."""
        if self.model is None:
            return None
        try:
            return jsonable(self.model.model_json_schema())
        except Exception:  # Some valid types have no schema; their fields can still be named.
            return {"type": "object", "properties": {name: {} for name in self.model.model_fields}}


def _unwrap(annotation: Any) -> tuple[Any, list[Any]]:
    """The type inside `Annotated` and `Optional`, and its marks."""
    marks: list[Any] = []
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            annotation, marks = arguments[0], [*marks, *arguments[1:]]
        elif origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
            annotation = arguments[1] if arguments[0] is NoneType else arguments[0]
        else:
            return NoneType if annotation is None else annotation, marks


def _opens(model: "type[BaseModel]") -> bool:
    found = model.__pydantic_decorators__
    checks = [*found.field_validators.values(), *found.model_validators.values()]
    return not (
        model.__pydantic_root_model__
        or model.__pydantic_post_init__
        or model.__pydantic_custom_init__
        or model.model_config.get("extra") == "allow"
        or found.validators
        or found.root_validators
        or found.field_serializers
        or found.model_serializers
        or any(check.info.mode != "after" for check in checks)  # type: ignore[attr-defined]
        or any(field.exclude or getattr(field, "exclude_if", None) for field in model.model_fields.values())
    )


def _reasons(error: "ValidationError", path: Path, skip: int) -> str:
    """Each failing place and why. Values are left out, since they may be secret."""
    found = error.errors(include_url=False, include_input=False)
    lines = [f"'{spell((*path, *item['loc'][skip:])) or 'the value'}': {item['msg']}" for item in found[:10]]
    return printable("; ".join(lines) + (f"; and {len(found) - 10} more." if len(found) > 10 else "."))


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """What must come back of a model or a dataclass."""
    kind = type(value)
    if is_model(kind):
        for name, field in kind.model_fields.items():
            if AsJson not in field.metadata:
                yield name, getattr(value, name, None)
        yield from (value.__pydantic_extra__ or {}).items()
        yield from (value.__pydantic_private__ or {}).items()
    else:
        yield from ((field.name, getattr(value, field.name, None)) for field in fields(value))


def _is_record(value: object) -> bool:
    return is_model(type(value)) or (is_dataclass(value) and not isinstance(value, type))


def _find_unstorable(value: Any, path: Path) -> None:
    """Raise for the part that pydantic tripped over, since its own error does not name it."""
    if len(path) >= MAX_DEPTH:
        raise too_deep(path)
    if isinstance(value, str | float):
        plain(value, path)
    elif _is_record(value) or isinstance(value, Mapping):
        for key, item in _parts(value) if _is_record(value) else value.items():
            _find_unstorable(item, (*path, key if isinstance(key, str) else repr(key)))
    elif isinstance(value, list | tuple | set | frozenset):
        for index, item in enumerate(value):
            _find_unstorable(item, (*path, index))
    else:
        _spelled(value, path)


def _compare(value: Any, back: Any, path: Path, lenient: bool) -> None:
    """Raise unless `back` equals `value`, naming the innermost part that does not."""
    if value is back or (type(value) is str and value == back):
        return
    if _is_record(value):
        if type(value) is not type(back):
            raise invalid(path, f"a {type(value).__name__} would come back as a {type(back).__name__}. Declare it.")
        value, back = dict(_parts(value)), dict(_parts(back))
    elif lenient and isinstance(value, dict) and _is_record(back):
        back = dict(_parts(back))
        back = {key: back[key] for key in value if key in back}
    if isinstance(value, dict) and isinstance(back, dict):
        for key, item in value.items():
            if key not in back:
                raise invalid(path, f"its key {key!r} would not come back. Keys of an untyped dict are strings.")
            _compare(item, back[key], (*path, key if isinstance(key, str) else repr(key)), lenient)
        if len(value) == len(back):
            return
    elif isinstance(value, list | tuple) and isinstance(back, list | tuple) and len(value) == len(back):
        if lenient or isinstance(value, list) == isinstance(back, list):
            for index, item in enumerate(value):
                _compare(item, back[index], (*path, index), lenient)
            return
    elif type(value).__name__.startswith("Secret"):
        raise invalid(path, "secrets are never stored. Pass it in `deps`.")
    elif isinstance(value, float):
        plain(value, path)
    if value != back:
        was, now = type(value).__name__, type(back).__name__
        how = "with another value" if was == now else f"as {now}"
        raise invalid(path, f"this {was} would come back {how}. Give it the declared type, or mark it AsJson.")


ANY = Codec()
OBJECT = Codec(dict[str, Any])
