"""What an agent's `each` names: where its items are, their type, and which of them an edit has touched or moved."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, Optional, TypeAlias, get_args, get_origin

from waystate.definition.codec import Codec, is_model
from waystate.definition.misfits import choices
from waystate.values.errors import WorkError
from waystate.values.patch import Patch
from waystate.values.strict import Json
from waystate.values.suggestions import suggest

Place: TypeAlias = Any
"""A key of a dict, or an index of a list."""

EVERY = "*"
"""The mark for "every item changed". It cannot clash with the mark of one place, which starts with a dot."""


@dataclass(frozen=True)
class Each:
    """The collection at `path` in the context. `container` is `dict`, `list`, or None if its type does not say."""

    path: tuple[str, ...]
    container: type | None
    key: Any
    item: Codec

    def __str__(self) -> str:
        return ".".join(self.path)

    def of(self, kind: Any) -> Any:
        """The type of a collection like this one, with a `kind` for each item."""
        if self.container is None:
            return dict[str, kind] | list[kind]
        key = self.key
        return list[kind] if self.container is list else dict[key, kind]  # type: ignore[valid-type]

    def stored_outputs(self, kind: Any) -> Any:
        """The type of the agent's field, where an item that has no output yet has None."""
        return self.of(Optional[kind])  # noqa: UP045

    def items(self, context: Json) -> Json:
        """The stored dict or list. A None on the path counts as an empty collection."""
        value = context
        for key in self.path:
            if value is not None and not (type(value) is dict and key in value):
                raise WorkError("INVALID_VALUE", f"each='{self}' names no list or dict: there is no {key!r}.")
            value = value and value[key]
        if value is not None and type(value) not in (dict, list):
            raise WorkError("INVALID_VALUE", f"each='{self}' names no list or dict, but a {type(value).__name__}.")
        return (self.container or list)() if value is None else value

    def touched_by(self, patch: Patch) -> Iterator[str]:
        """The marks of the places that a patch of the context changes."""
        for op in patch:
            path = tuple(op[1])
            if path[: len(self.path)] == self.path[: len(path)]:
                is_inside = len(path) > len(self.path) and not (op[0] == "del" and len(path) == len(self.path) + 1)
                yield mark(path[len(self.path)]) if is_inside else EVERY


def each_of(path: Sequence[str], source: Any) -> Each:
    """Resolve the path of an `each`, or raise `TypeError`. `source` is the type that the path starts from."""
    kind = _only(source)
    for depth, key in enumerate(path[1:], 1):
        if is_model(kind) and key in kind.model_fields:
            kind = _only(kind.model_fields[key].annotation)
        elif is_model(kind):
            raise TypeError(f"{kind.__name__} has no field {key!r}.{suggest(key, kind.model_fields)}")
        elif _is_a(kind, Mapping):
            kind = _only((get_args(kind) or (Any,))[-1])
        elif kind is not Any:
            raise TypeError(f"{'.'.join(path[:depth])} has no fields.")
    inner = get_args(kind)
    if kind is Any:
        return Each(tuple(path), None, str, Codec(Any))
    if _is_a(kind, Mapping):
        return Each(tuple(path), dict, inner[0] if inner else str, Codec(inner[1] if inner else Any))
    if _is_a(kind, Sequence) and not _is_a(kind, str | bytes) and inner[1:] in ((), (...,)):
        return Each(tuple(path), list, int, Codec(inner[0] if inner else Any))
    raise TypeError(f"it is {getattr(kind, '__name__', kind)}.")


def _only(kind: Any) -> Any:
    kinds = [each for each in choices(kind) if each is not NoneType]
    return kinds[0] if len(kinds) == 1 else Any if kinds else NoneType


def _is_a(kind: Any, base: Any) -> bool:
    origin = get_origin(kind) or kind
    return isinstance(origin, type) and issubclass(origin, base)


def places(items: Json) -> Iterable[Place]:
    """The keys of a dict, or the indexes of a list."""
    return items if type(items) is dict else range(len(items))


def shaped(items: Json, values: Iterable[Json]) -> Json:
    """The values, in a collection like `items`."""
    return dict(zip(items, values, strict=True)) if type(items) is dict else list(values)


def mark(place: Place) -> str:
    """A place as a key of a ledger."""
    return f".{place}"


def place_of(marked: str, items: Json) -> Place:
    """The reverse of `mark`."""
    return marked[1:] if type(items) is dict else int(marked[1:])


def label(agent: str, place: Place) -> str:
    """How one item of an agent is named, as in `estimate[T-3]`."""
    return f"{agent}[{place}]"


def origins(before: Mapping[int, str], after: Mapping[int, str]) -> dict[int, int | None]:
    """For each index of an edited list, the index that its item had before, or None for a new item.

    `before` and `after` have the digests at the indexes that may differ. An equal item is the same item, wherever it
    has moved. Where a stretch of items was replaced by equally many, those count as edited.
    """
    found: dict[int, int | None] = {index: index for index, digest in after.items() if before.get(index) == digest}
    free: defaultdict[str, deque[int]] = defaultdict(deque)
    for index in sorted(before.keys() - found.keys()):
        free[before[index]].append(index)
    for index in sorted(after.keys() - found.keys()):
        found[index] = free[after[index]].popleft() if free[after[index]] else None
    gone = _runs(index for indexes in free.values() for index in indexes)
    for start, come in _runs(index for index, origin in found.items() if origin is None).items():
        neighbour = found.get(start - 1, start - 1)
        if neighbour is not None and len(replaced := gone.get(neighbour + 1, [])) == len(come):
            found.update(zip(come, replaced, strict=True))
    return found


def _runs(indexes: Iterable[int]) -> dict[int, list[int]]:
    """Group consecutive indexes, by the first index of each group."""
    runs: list[list[int]] = []
    for index in sorted(indexes):
        if not runs or runs[-1][-1] != index - 1:
            runs.append([])
        runs[-1].append(index)
    return {run[0]: run for run in runs}
