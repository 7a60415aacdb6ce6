"""What to store when validators change a value."""

import math
from datetime import datetime
from typing import NamedTuple

from waystate.definition.codec.writer import warn
from waystate.values.patch import diff
from waystate.values.strict import Json, Path

_ABSENT = object()
_UNSETTLED = "a validator would change its own result again, so this is stored as it was given. Make it idempotent."


class Versions(NamedTuple):
    """The JSON of one value at five stages, which together show what its validators do.

    `given` is the input. `typed` is the input parsed by its type alone. `once` is the validators' result, and `twice`
    their result on `once`. `anew` is their result on `given` a second time, which differs from `once` for a timestamp.
    """

    given: Json
    typed: Json
    once: Json
    twice: Json
    anew: Json


def tidied(versions: Versions, path: Path, depth: int = 0) -> Json:
    """The JSON to store: the validators' result, except where a validator is not idempotent.

    Nothing shows whether such a validator, say one that doubles a number, has already run. Its part is stored as given.
    """
    given, typed, once, twice, anew = versions
    if given is _ABSENT:
        return once
    if not diff(typed, once):  # Unlike `==`, this sees the order of keys.
        return given
    if all(type(each) is dict for each in versions):  # Key by key, so that the others stay exactly as they were.
        parts = {key: Versions(*(each.get(key, _ABSENT) for each in versions)) for key in once}
        return {key: tidied(part, (*path, key), depth + 1) for key, part in parts.items()}
    if _close(once, twice):
        return once
    if once != anew and _is_time(once):  # A timestamp. A nested one's model may not have changed.
        return once if depth <= 1 else given
    if all(type(each) is list and len(each) == len(once) for each in versions):
        return [tidied(item, (*path, index), depth + 1) for index, item in enumerate(map(Versions, *versions))]
    warn(path, _UNSETTLED)
    return given


def _close(one: Json, other: Json) -> bool:
    """Whether they are equal but for rounding."""
    if one == other or type(one) is not type(other):
        return bool(one == other)
    if type(one) is dict:
        return one.keys() == other.keys() and all(_close(item, other[key]) for key, item in one.items())
    if type(one) is list:
        return len(one) == len(other) and all(map(_close, one, other))
    return type(one) is float and math.isclose(one, other, rel_tol=1e-14)


def _is_time(stored: Json) -> bool:
    try:
        return type(stored) in (int, float) or bool(datetime.fromisoformat(stored))
    except (TypeError, ValueError):
        return False


def covers(full: Json, stored: Json) -> bool:
    """Whether `full` is `stored`, but for keys that were left to their defaults."""
    if full == stored:
        return True
    if type(full) is type(stored) is dict:
        return all(key in full and covers(full[key], item) for key, item in stored.items())
    return type(full) is type(stored) is list and len(full) == len(stored) and all(map(covers, full, stored))
