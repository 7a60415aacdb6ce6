"""Patches: what changed in a JSON value, as a list of operations.

["set", path, value]    ["del", path]    ["append", path, values]    ["splice", path, start, count, values]

`shortened` also makes ["text", path, start, count, text], which replaces `count` characters of a text.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from waystate.values.strict import Json, Path, spell

Op: TypeAlias = list[Any]
Patch: TypeAlias = list[Op]

_MOST_OWNED = 4096
_LONG_TEXT = 256


class Document:
    """A JSON value that is patched in place. Parts shared with a patch or a frozen value are copied on write."""

    __slots__ = ("_owned", "root")

    def __init__(self, root: Json) -> None:
        self.root = root
        self._owned: dict[int, Json] = {}

    def freeze(self) -> Json:
        """Return the current value, which later patches leave alone. The caller must not change it."""
        self._owned.clear()
        return self.root

    def apply(self, patch: Iterable[Op]) -> None:
        """Make the patch's changes."""
        for op in patch:
            kind, path = op[0], op[1]
            if kind == "set":
                if path:
                    self._own(path[:-1])[path[-1]] = op[2]
                else:
                    self.root = op[2]
            elif kind == "append":
                self._own(path).extend(op[2])
            elif kind == "del":
                del self._own(path[:-1])[path[-1]]
            elif kind == "splice":
                self._own(path)[op[2] : op[2] + op[3]] = op[4]
            elif kind == "text":
                self._edit_text(self._own(path[:-1]), path[-1], op[2], op[3], op[4])
            else:
                raise ValueError(f"unknown operation {kind!r}")

    @staticmethod
    def _edit_text(holder: Json, key: str | int, start: int, count: int, fresh: str) -> None:
        text = holder[key]
        if start == len(text):
            holder[key] = None  # Python extends a text in place if nothing else refers to it.
            text += fresh
        else:
            text = text[:start] + fresh + text[start + count :]
        holder[key] = text

    def _own(self, path: Path) -> Json:
        owned, value = self._owned, self.root
        if id(value) not in owned or len(owned) > _MOST_OWNED:
            owned.clear()
            value = self.root = value.copy()
            owned[id(value)] = value
        for key in path:
            parent, value = value, value[key]
            if id(value) not in owned:
                value = parent[key] = value.copy()
                owned[id(value)] = value
        return value


def patched(value: Json, patch: Iterable[Op]) -> Json:
    """`value` after `patch`, sharing what did not change."""
    document = Document(value)
    document.apply(patch)
    return document.root


def shortened(patch: Patch, value: Json) -> Patch:
    """An equivalent patch of `value`, in which each long string that is set is replaced by edits of the old one."""
    for op in patch:
        if op[0] == "set" and type(op[2]) is str and len(op[2]) >= _LONG_TEXT:
            break
    else:
        return patch
    short: Patch = []
    moved: set[tuple[Any, ...]] = set()
    for op in patch:
        path = tuple(op[1])
        is_long = op[0] == "set" and type(op[2]) is str and len(op[2]) >= _LONG_TEXT
        is_in_place = is_long and path and not any(path[:depth] in moved for depth in range(len(path) + 1))
        old = value_at(value, path) if is_in_place else None
        short += _text_edits(op, old) if type(old) is str else [op]
        if op[0] != "append":
            moved.add(path)
    return short


def _text_edits(op: Op, old: str) -> Patch:
    """A "set" as "text" operations, if the string grew, changed in one place, or lost its start and gained an end."""
    path, new = op[1], op[2]
    head = len(old) if new.startswith(old) else _common(old, new, str.startswith, lambda size: slice(size))
    old_rest, new_rest = old[head:], new[head:]
    tail = _common(old_rest, new_rest, str.endswith, lambda size: slice(-size, None))
    if 2 * (head + tail) >= _LONG_TEXT:
        return [["text", path, head, len(old_rest) - tail, new_rest[: len(new_rest) - tail]]]
    dropped = old.find(new[: _LONG_TEXT // 2])
    if dropped > 0 and new.startswith(old[dropped:]):
        return [["text", path, len(old), 0, new[len(old) - dropped :]], ["text", path, 0, dropped, ""]]
    return [op]


def _common(one: str, other: str, has: Callable[[str, str], bool], end: Callable[[int], slice]) -> int:
    """The length of two strings' common prefix or suffix. A binary search leaves the comparing to C."""
    sizes = range(1, min(len(one), len(other)) + 1)
    return bisect_left(sizes, True, key=lambda size: not has(one, other[end(size)]))


def value_at(value: Json, path: Path) -> Json:
    """The part at `path`, or None if there is none."""
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def diff(old: Json, new: Json, path: Path = ()) -> Patch:
    """The patch from `old` to `new`. It tells 1 from True and 1.0, and keeps the order of keys."""
    if old is new:
        return []
    if type(old) is dict and type(new) is dict:
        gone = displaced(old, new)
        patch: Patch = [["del", [*path, key]] for key in gone]
        for key, value in new.items():
            if key in old and key not in gone:
                patch += diff(old[key], value, (*path, key))
            else:
                patch.append(["set", [*path, key], value])
        return patch
    if type(old) is list and type(new) is list:
        pairs, edits = align(old, new)
        patch = [op for was, now in pairs for op in diff(old[was], new[now], (*path, was))]
        return patch + [splice(path, len(old), start, count, new[fresh]) for start, count, fresh in edits]
    return [] if type(old) is type(new) and old == new else [["set", list(path), new]]


def displaced(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> dict[Any, None]:
    """The keys to delete from `old` so that, once the missing keys are set, it has the key order of `new`."""
    gone: dict[Any, None] = {}
    wanted = iter(new)
    upcoming = next(wanted, gone)
    for key in old:
        if key == upcoming:
            upcoming = next(wanted, gone)
        else:
            gone[key] = None
    return gone


def align(old: Sequence[Any], new: Sequence[Any]) -> tuple[list[tuple[int, int]], list[tuple[int, int, slice]]]:
    """Which indexes of two lists to compare, and the edits for the rest: (start, count, slice of `new`), last first.

    Any alignment gives a right patch. This one gives a small patch for appends, for one insertion or removal, and
    for a window that slides either way, also behind a fixed head.
    """
    shorter = min(len(old), len(new))
    head = next((i for i in range(shorter) if not alike(old[i], new[i])), shorter)
    tail = next((i for i in range(shorter - head) if not alike(old[-1 - i], new[-1 - i])), shorter - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    dropped = _slid(old, old_end, new, new_end, head)
    added = _slid(new, new_end, old, old_end, head)
    if added and dropped:  # Both fit, so take the one that keeps more.
        added, dropped = (added, 0) if new_end - added > old_end - dropped else (0, dropped)
    kept = min(old_end - head - dropped, new_end - head - added)
    pairs = [(i, i) for i in range(head)]
    pairs += [(head + dropped + i, head + added + i) for i in range(kept)]
    pairs += [(old_end + i, new_end + i) for i in range(tail)]
    edits = []
    start = head + dropped + kept
    if start < old_end or head + added + kept < new_end:
        edits.append((start, old_end - start, slice(head + added + kept, new_end)))
    if dropped or added:
        edits.append((head, dropped, slice(head, head + added)))
    return pairs, edits


def _slid(one: Sequence[Any], one_end: int, other: Sequence[Any], other_end: int, head: int) -> int:
    """Detect a sliding window: how many items to skip at `head` in `one` so that `other` continues it, or 0."""
    if head >= other_end:
        return 0
    found = next((i for i in range(head + 1, one_end) if alike(one[i], other[head])), None)
    if found is None or one_end - found > other_end - head:
        return 0
    return found - head if alike(one[one_end - 1], other[head + one_end - found - 1]) else 0


def alike(one: Any, other: Any) -> bool:
    """Whether two values are identical or equal. A comparison that raises counts as unequal."""
    try:
        return one is other or bool(one == other)
    except Exception:  # An array, say, whose comparison has no truth value. It is refused later, by path.
        return False


def splice(path: Path, length: int, start: int, count: int, values: list[Json]) -> Op:
    """The operation for one edit of a list of `length` items."""
    return ["append", list(path), values] if start == length else ["splice", list(path), start, count, values]


def differences(old: Json, new: Json) -> dict[str, tuple[Json, Json]]:
    """`{path: (old, new)}` for people to read, with None for an absent side."""
    return {spell(path): (was, now) for path, was, now in differing(old, new, ())}


def differing(old: Json, new: Json, path: Path) -> Iterator[tuple[Path, Json, Json]]:
    """Yield (path, old, new) for each difference, lazily."""
    if old is new:
        return
    if type(old) is list and type(new) is list:
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if type(old) is dict and type(new) is dict:
        for key in {**old, **new}:
            if key in old and key in new:
                yield from differing(old[key], new[key], (*path, key))
            else:
                yield (*path, key), old.get(key), new.get(key)
    elif type(old) is not type(new) or old != new:
        yield path, old, new
