"""Showing an agent a smaller model than the one that another agent returned."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from waystate.machine.checks import suggest
from waystate.machine.codec import is_model
from waystate.values.strict import Json


def misfits(source: Any, target: Any, place: str, seen: frozenset[Any] = frozenset()) -> Iterator[str]:
    """Why a value of `source` could not be read as `target`. What types cannot tell is left to validation."""
    for kind in _choices(source):
        reasons = [list(_misfits(kind, wanted, place, seen)) for wanted in _choices(target)]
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


def _choices(kind: Any) -> list[Any]:
    if get_origin(kind) is Annotated:
        return _choices(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [choice for each in get_args(kind) for choice in _choices(each)]
    return [NoneType if kind is None else kind]


def projected(stored: Json, target: Any) -> Json:
    """`stored` with only the fields that `target` names, at every depth."""
    choices = [each for each in _choices(target) if each is not NoneType]
    if len(choices) != 1:
        return stored
    kind = choices[0]
    if is_model(kind) and type(stored) is dict and not kind.__pydantic_root_model__:
        fields = kind.model_fields
        kept = (name for name in stored if name in fields or kind.model_config.get("extra") == "allow")
        return {name: projected(stored[name], fields[name].annotation if name in fields else Any) for name in kept}
    inner = get_args(kind)
    if type(stored) is list and (len(inner) == 1 or ... in inner):
        return [projected(each, inner[0]) for each in stored]
    if type(stored) is list and len(inner) == len(stored):
        return list(map(projected, stored, inner))
    if type(stored) is dict and len(inner) == 2:
        return {key: projected(each, inner[1]) for key, each in stored.items()}
    return stored
