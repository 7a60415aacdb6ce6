"""Finding out that a value is too large for a journal entry, without copying or serialising it.

The estimate is a lower bound on the size of the value's JSON, so whatever is refused here could not have been stored.
A value close to the limit is measured exactly when its entry is written.
"""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

from waystate.values.errors import WorkError
from waystate.values.strict import MAX_BYTES, MAX_DEPTH, Json, Path, dumps, spell

_SEQUENCES = (list, tuple, set, frozenset, deque)
_NOT_TEXT = frozenset({int, float, bool, type(None)})
_SMALL_ITEMS, _SMALL_TEXT = 64, 2**16
# A smaller part is measured again wherever it recurs.
_WORTH_REMEMBERING = 256
# Formatting a float is slow, so it counts as one byte until the value has reached this size.
_SPELL_FLOATS_FROM = 2**19
_RESPELLING = frozenset({"serialization", "serialization_exclude", "serialization_exclude_if"})


def check_size(value: object, path: Path = (), over: Iterable[Json] = ()) -> None:
    """Raise `TOO_LARGE` if no entry can hold `value`.

    `over` has stored values that `value` may be written as a patch of. Their size is added to the limit.
    """
    if is_too_large(value):
        room = sum(len(dumps(stored).encode()) for stored in over)
        if not room or is_too_large(value, MAX_BYTES + room):
            raise too_large(path)


def leaves_room(value: Json) -> bool:
    """Whether `value` fits in an entry with a megabyte to spare for the entry's other data."""
    return len(dumps(value).encode()) <= MAX_BYTES - 2**20


def too_large(path: Path) -> WorkError:
    """The error for a value past the limit."""
    place = f"'{spell(path)}'" if path else "The value"
    size = f"more than the {MAX_BYTES // 2**20} MB that an entry holds"
    return WorkError("TOO_LARGE", f"{place} would take {size}. Store large data elsewhere, and its name here.")


def is_too_large(value: object, limit: int = MAX_BYTES, *, only_parts: bool = False) -> bool:
    """Whether the JSON of `value` is certainly longer than `limit`. `only_parts` counts one byte for each scalar.

    A value that nests too deeply or contains itself returns False. The code that copies it reports that, with the path.
    """
    if type(value) is str:
        return len(value) > limit and not only_parts
    if type(value) in _NOT_TEXT or (type(value) is dict and _is_small_and_flat(value)):
        return False
    try:
        _Measure(limit, only_parts).add((value,), 0, 0)
    except _PastLimit:
        return True
    except _TooDeep:
        pass
    return False


def _is_small_and_flat(value: dict[Any, Any]) -> bool:
    """A fast path for the commonest value: a few keys, each with a short scalar."""
    if len(value) > _SMALL_ITEMS:
        return False
    for key, item in value.items():
        if type(key) is not str or len(key) > _SMALL_TEXT:
            return False
        if type(item) not in _NOT_TEXT and (type(item) is not str or len(item) > _SMALL_TEXT):
            return False
    return True


def respells(schema: object) -> bool:
    """Whether a pydantic core schema excludes a field or has a custom serialiser, which may shorten the JSON."""
    if isinstance(schema, dict):
        return any(schema.get(key) for key in _RESPELLING) or any(map(respells, schema.values()))
    return isinstance(schema, list | tuple) and any(map(respells, schema))


class _PastLimit(Exception):
    pass


class _TooDeep(Exception):
    pass


class _Measure:
    """One walk over a value. It remembers the size of large parts, so one that is shared is walked once."""

    __slots__ = ("_known", "_limit", "_only_parts")

    def __init__(self, limit: int, only_parts: bool) -> None:
        self._limit, self._only_parts = limit, only_parts
        # By id. The part is kept with its size, so that Python cannot reuse the id.
        self._known: dict[int, tuple[int, object]] = {}

    def add(self, items: Collection[Any], size: int, depth: int) -> int:
        """Return `size` plus the size of the items and the commas between them, or raise `_PastLimit`."""
        limit, only_parts = self._limit, self._only_parts
        size += 2 * len(items) - 1  # One byte of each item is counted here, so a long list is refused unread.
        for item in items:
            if size > limit:
                break
            kind = type(item)
            if kind is str:
                size += 0 if only_parts else len(item) + 1
            elif kind is int:
                size += 0 if only_parts else item.bit_length() >> 3
            elif kind is float:
                size += 0 if only_parts or size < _SPELL_FLOATS_FROM else len(repr(item)) - 3
            elif kind not in _NOT_TEXT:
                size = self._add_part(item, size, depth)
        if size > limit:
            raise _PastLimit
        return size

    def _add_part(self, part: Any, start: int, depth: int) -> int:
        if self._known and id(part) in self._known:
            return start + self._known[id(part)][0]
        if depth > MAX_DEPTH:
            raise _TooDeep
        if isinstance(part, dict):
            size = self.add(part.values(), self.add(part, start + 2, depth + 1), depth + 1) if part else start + 1
        elif isinstance(part, _SEQUENCES):
            size = self.add(part, start + 1, depth + 1) if part else start + 1
        elif isinstance(part, str | bytes | bytearray):
            return start if self._only_parts else start + len(part)
        elif names := _stored_fields(part.__class__):
            size = self.add([getattr(part, name, None) for name in names], start - 1, depth + 1)
        else:
            return start
        if size - start >= _WORTH_REMEMBERING:
            self._known[id(part)] = size - start, part
        return size


@lru_cache(maxsize=1024)
def _stored_fields(kind: Any) -> tuple[str, ...]:
    """The fields of a model or a dataclass, if they are stored as they are."""
    if respells(getattr(kind, "__pydantic_core_schema__", None)):
        return ()
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    return tuple(getattr(kind, "__pydantic_fields__", ()))
