"""Looking into models and dataclasses, without importing pydantic."""

import sys
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeGuard

from waystate.values.strict import MAX_DEPTH, SCALARS, Json, Path

if TYPE_CHECKING:
    from pydantic import BaseModel

# Where generators, `map`, `chain` and pydantic's lazy `Iterable` come from. An open file is an iterator too.
_ITERATOR_MODULES = ("builtins", "itertools", "pydantic_core._pydantic_core")


class AsJson:
    """Marks a field that need not survive a JSON round trip unchanged: `Annotated[T, AsJson]`.

    The field is stored as JSON and read back as whatever pydantic parses from it, even if that is not equal.
    """


def is_model(kind: object) -> "TypeGuard[type[BaseModel]]":
    """Whether `kind` is a pydantic model class."""
    module = sys.modules.get("pydantic.main")
    return module is not None and isinstance(kind, type) and issubclass(kind, module.BaseModel)


@lru_cache(maxsize=1024)
def _field_names(kind: Any) -> tuple[str, ...] | None:
    if is_model(kind):
        return tuple(kind.model_fields)
    return tuple(field.name for field in fields(kind)) if is_dataclass(kind) else None


def is_record(value: object) -> bool:
    """Whether it is an instance of a model or a dataclass."""
    kind: Any = type(value)
    return _field_names(kind) is not None


def fields_of(record: Any) -> dict[str, Any]:
    """The values of a model's or a dataclass's fields, with a model's extra ones."""
    kind: Any = type(record)
    values = {name: getattr(record, name, None) for name in _field_names(kind) or ()}
    return values | extra if (extra := getattr(record, "__pydantic_extra__", None)) else values


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are one object or equal scalars. `==` would miss a Decimal's digits and a time's zone."""
    return one is other or (type(one) is type(other) and type(one) in SCALARS and one == other)


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """The key and value of each part that is no scalar."""
    pairs: Any = ()
    if isinstance(value, list | tuple):
        pairs = enumerate(value)
    elif isinstance(value, dict):
        pairs = value.items()
    elif is_record(value):
        pairs = fields_of(value).items()
    return ((key, part) for key, part in pairs if type(part) not in SCALARS)


def with_lists(value: Any, depth: int = 0) -> Any:
    """`value` with a list for each iterator in it. It is changed in place, since an iterator can be read only once."""
    if isinstance(value, Iterator) and type(value).__module__ in _ITERATOR_MODULES:
        value = list(value)
    for key, part in list(_parts(value)) if depth < MAX_DEPTH else ():
        if (listed := with_lists(part, depth + 1)) is part:
            continue
        if isinstance(value, list | dict):
            value[key] = listed
        elif isinstance(value, tuple):
            value = (*value[:key], listed, *value[key + 1 :])
        elif key in (getattr(value, "__pydantic_extra__", None) or ()):
            value.__pydantic_extra__[key] = listed
        else:
            object.__setattr__(value, key, listed)
    return value


def unset_fields(value: Any, path: Path = ()) -> list[Json]:
    """The path of each field of a model in `value` that was left to its default. JSON cannot tell."""
    found: list[Json] = []
    if is_model(type(value)):
        given = value.__pydantic_fields_set__
        found += [[*path, name] for name in _field_names(value.__class__) or () if name not in given]
    for key, part in _parts(value):
        if type(key) in (str, int):
            found += unset_fields(part, (*path, key))
    return found


def mark_unset(value: Any, paths: Json) -> Any:
    """`value`, freshly decoded, with the fields at these paths counted as unset again."""
    for *route, name in paths or ():
        owner = value
        try:
            for key in route:
                owner = getattr(owner, key) if is_record(owner) else owner[key]
            owner.__pydantic_fields_set__.discard(name)
        except (LookupError, AttributeError, TypeError):  # The type has changed since, and has no such field.
            continue
    return value
