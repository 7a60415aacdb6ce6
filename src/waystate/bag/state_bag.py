"""`StateBag`, and the lazy sequence that is its history."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from itertools import chain
from typing import Any, Self, overload

from waystate.bag import file as bag_file
from waystate.bag.copier import Copier, checked
from waystate.values.errors import WaystateError
from waystate.values.patch import Patch, diff, differences, patched
from waystate.values.strict import Json, clone, invalid, plain_key, spell
from waystate.values.text import FilePath

# Turns are kept as patches, with the whole state at this interval, so that reading one replays few.
_STRIDE = 64


class StateBag(MutableMapping[str, Any]):
    """A dict of JSON values with a history, for an agent loop that you write yourself.

    `push_turn` adds a snapshot to `history`, and `reset_to` goes back to one. `save` and `load` keep the state and its
    history in one file. `initial` is deep-copied. Nested values are live: `bag["messages"].append(message)` changes
    the bag. A value that JSON cannot hold raises an error with the code `INVALID_VALUE`.
    """

    def __init__(self, initial: Mapping[str, Any] | None = None) -> None:
        self._start({} if initial is None else _copy_of(initial, "StateBag"), ())

    def _start(self, live: dict[str, Any], turns: Iterable[Patch]) -> None:
        self._live = live
        self._copier = Copier(live)
        self._turns = list(turns)
        self._marks: list[Json] = [{}]
        for end in range(_STRIDE, len(self._turns) + 1, _STRIDE):
            self._marks.append(patched(self._marks[-1], chain.from_iterable(self._turns[end - _STRIDE : end])))
        self._latest = _after(len(self._turns), self._turns, self._marks)

    def __getitem__(self, key: str) -> Any:
        return self._live[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        del self._live[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._live)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._live)

    def __len__(self) -> int:
        return len(self._live)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._live!r})"

    def __getstate__(self) -> dict[str, Any]:
        # The copier knows containers by their ids, which mean nothing to a copy or in another process.
        return {name: value for name, value in vars(self).items() if name not in ("_copier", "_marks", "_latest")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(dict(self._live), self._turns)

    def update(self, other: Any = (), /, **more: Any) -> None:
        """As `dict.update`. If any value is not JSON, this raises and sets nothing."""
        items = dict(other, **more)
        for key, value in items.items():
            # `bag[key] += [item]` sets the list that is there already, which need not be read through again.
            if self._live.get(plain_key(key, ())) is not value:
                checked(value, (key,))
        self._live.update(items)

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last item, as a dict does."""
        return self._live.popitem()

    def merge(self, other: Mapping[str, Any]) -> None:
        """Set each key of `other` to a deep copy of its value there."""
        self._live.update(_copy_of(other, "merge"))

    def increment(self, key: str, by: float = 1) -> Any:
        """Add `by` to the number at `key`, from 0 if it is missing, and return the new value."""
        return self._add(key, by, 1)

    def decrement(self, key: str, by: float = 1) -> Any:
        """Subtract `by` from the number at `key`, from 0 if it is missing, and return the new value."""
        return self._add(key, by, -1)

    def _add(self, key: str, by: float, sign: int) -> Any:
        value = self._live.get(plain_key(key, ()), 0)
        for subject, number in (("it holds", value), ("`by` is", by)):
            if isinstance(number, bool) or not isinstance(number, int | float):
                problem = f"{subject} {_kind(number)}, not a number"
                raise WaystateError("INVALID_VALUE", f"Cannot increment or decrement '{spell([key])}': {problem}.")
        try:
            self[key] = value + sign * by
        except OverflowError:
            raise invalid([key], "the result is too large for a float.") from None
        return self._live[key]

    def snapshot(self) -> dict[str, Any]:
        """Return a deep copy of the current state as a plain dict. This adds no turn to the history."""
        state: dict[str, Any] = clone(self._copier.copy())
        return state

    def push_turn(self) -> None:
        """Add a snapshot of the current state to `history`."""
        state = self._copier.copy()
        self._turns.append(self._copier.patch(self._latest, state))
        self._latest = state
        if len(self._turns) % _STRIDE == 0:
            self._marks.append(state)

    def forget(self, keep: int = 0) -> None:
        """Drop all but the last `keep` turns from the history. The next `save` drops them from the file too."""
        if type(keep) is not int or keep < 0:
            raise WaystateError("INVALID_VALUE", f"keep must be a whole number of at least 0, not {keep!r:.100}.")
        first = len(self._turns) - keep
        if first > 0:
            oldest = [diff({}, _after(first + 1, self._turns, self._marks))] if keep else []
            self._start(self._live, [*oldest, *self._turns[first + 1 :]])

    @property
    def history(self) -> Sequence[dict[str, Any]]:
        """A snapshot for each turn so far, oldest first. Each is built when it is read."""
        return _History(self._turns, self._marks)

    @property
    def turn_count(self) -> int:
        """How many turns the history has."""
        return len(self._turns)

    def last_snapshot(self) -> dict[str, Any] | None:
        """The snapshot of the latest turn, or None before the first."""
        return clone(self._latest) if self._turns else None

    def reset_to(self, snapshot: Mapping[str, Any]) -> None:
        """Replace the present state with a deep copy of `snapshot`. The history stays."""
        state = _copy_of(snapshot, "reset_to")
        self._live.clear()
        self._live.update(state)

    def diff(self, snapshot: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """`{key: (old, new)}` for each key that differs between `snapshot` and now, with None for an absent side."""
        old, new = _copy_of(snapshot, "diff"), self._copier.copy()
        return {
            key: (old.get(key), clone(new.get(key)))
            for key in {**old, **new}
            if key not in old or key not in new or differences(old[key], new[key])
        }

    def save(self, path: FilePath) -> None:
        """Write the state and the history as JSON, atomically: a crash leaves either the old file or the new one."""
        bag_file.write(path, self._copier.copy(), self._turns)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """The bag that `save` wrote to `path`. Any other JSON object becomes a bag with no history."""
        bag = cls()
        bag._start(*bag_file.read(path))
        return bag


class _History(Sequence[dict[str, Any]]):
    """A bag's snapshots at the time `history` was read. It compares equal to a list of the same snapshots."""

    def __init__(self, turns: list[Patch], marks: list[Json]) -> None:
        self._turns, self._marks, self._length = turns, marks, len(turns)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[turn] for turn in range(self._length)[index]]
        if not -self._length <= index < self._length:
            raise IndexError(f"there is no turn {index} in a history of {self._length}")
        return clone(_after(index % self._length + 1, self._turns, self._marks))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | tuple | _History):
            return NotImplemented
        return len(self) == len(other) and all(ours == theirs for ours, theirs in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return repr(self[:]) if self._length <= 10 else f"<history of {self._length} turns>"


def _after(count: int, turns: list[Patch], marks: list[Json]) -> Json:
    """The state after `count` turns."""
    return patched(marks[count // _STRIDE], chain.from_iterable(turns[count - count % _STRIDE : count]))


def _copy_of(mapping: object, taker: str) -> dict[str, Any]:
    if not isinstance(mapping, Mapping):
        raise WaystateError("INVALID_VALUE", f"{taker} takes a dict, a snapshot or a bag, not {_kind(mapping)}.")
    copy: dict[str, Any] = checked(dict(mapping))
    return copy


def _kind(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"
