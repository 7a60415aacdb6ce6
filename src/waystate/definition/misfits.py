"""Comparing two annotations, to find out whether every value of one type is valid for the other."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from waystate.definition.codec import is_model
from waystate.values.suggestions import suggest


def misfits(source: Any, target: Any, place: str, seen: frozenset[Any] = frozenset()) -> Iterator[str]:
    """Why a value of `source` could not be read as `target`. What types cannot tell is left to validation."""
    for kind in choices(source):
        reasons = [list(_misfits(kind, wanted, place, seen)) for wanted in choices(target)]
        if all(reasons):
            yield from reasons[0]


def _misfits(source: Any, target: Any, place: str, seen: frozenset[Any]) -> Iterator[str]:
    have, want = get_origin(source) or source, get_origin(target) or target
    if source == target or {have, want} & {Any, object}:
        return
    if is_model(want) and is_model(have):
        for name, field in want.model_fields.items() if (have, want) not in seen else ():
            if name in have.model_fields:
                inner = have.model_fields[name].annotation
                yield from misfits(inner, field.annotation, f"{place}.{name}", seen | {(have, want)})
            elif field.is_required():
                yield f"{have.__name__} has no field {name!r}.{suggest(name, have.model_fields)}"
    elif have is Literal and want is not Literal:
        for value in get_args(source):
            yield from _misfits(type(value), target, place, seen)
    elif isinstance(have, type) and isinstance(want, type):
        if (have is dict and is_model(want)) or (is_model(have) and want is dict) or (have, want) == (int, float):
            return
        if have is not want and not _is_subclass(have, want):
            yield f"{place} is {'None' if have is NoneType else have.__name__}, not {want.__name__}."
        elif have is want and len(get_args(source)) == len(get_args(target)):
            for one, other in zip(get_args(source), get_args(target), strict=True):
                yield from misfits(one, other, f"{place}[]", seen)


def _is_subclass(kind: type, other: type) -> bool:
    try:
        return issubclass(kind, other)
    except TypeError:  # A TypedDict or a protocol.
        return True


def choices(kind: Any) -> list[Any]:
    """The members of a union, without `Annotated`. Any other type is its own only member."""
    if get_origin(kind) is Annotated:
        return choices(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [choice for each in get_args(kind) for choice in choices(each)]
    return [NoneType if kind is None else kind]
