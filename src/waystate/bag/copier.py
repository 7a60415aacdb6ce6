"""Incremental snapshots of a mutable JSON value. Each copy shares its unchanged parts with the previous one.

The value is made of ordinary lists and dicts, which do not report changes, so each is compared with a shallow copy of
itself (its shadow). Containers that have not changed lately are compared in batches, by loops that run in C.
"""

from collections.abc import Iterable
from itertools import chain
from operator import is_
from typing import Any, NoReturn

from waystate.values.cautions import Cautions, flattened
from waystate.values.patch import Patch, diff
from waystate.values.strict import MAX_DEPTH, Json, Path, invalid, plain, plain_key, too_deep

_BATCH = 128
_TEXT = frozenset({str, type(None)})
_CAUTIONS = Cautions()


def checked(value: object, path: Path = ()) -> Json:
    """A deep copy of `value`, or an error that names the part that JSON cannot hold."""
    return plain(value, path, _refuse, _warn)


def _warn(value: object, path: Path) -> None:
    _CAUTIONS.warn("a StateBag", path, f"{flattened(value)} Snapshots and files hold only JSON. Convert it first.")


def _refuse(value: object, path: Path) -> NoReturn:
    raise invalid(path, f"JSON has no {type(value).__name__}. Use a list, a dict, text or a number.")


class _Shadow:
    """One live list or dict as it was last seen. `parents` and `children` hold the ids of live containers."""

    __slots__ = ("batch", "children", "copy", "current", "height", "live", "only_text", "parents", "shallow")

    def __init__(self, live: Any, shallow: Any) -> None:
        self.live = live
        self.shallow = shallow
        self.copy: Json = None
        self.current = True
        self.height = 1
        self.only_text = True
        self.parents: set[int] = set()
        self.children: set[int] = set()
        self.batch: _Batch | None = None

    def intact(self) -> bool:
        live, shallow = self.live, self.shallow
        return (
            len(live) == len(shallow)
            and all(map(is_, live, shallow))
            and (type(shallow) is list or all(map(is_, live.values(), shallow.values())))
        )


class _Batch:
    """Shadows that are checked together."""

    def __init__(self) -> None:
        self.shadows: list[_Shadow] = []
        self.whole = True
        self._live: list[Any] = []
        self._shallow: list[Any] = []
        # Equality misses the order of keys, and takes 1 for True or 1.0 and a new list for the old one.
        self._dicts: list[Any] = []
        self._keys: list[str] = []
        self._views: list[Iterable[Any]] = []
        self._held: list[Any] = []

    def add(self, shadow: _Shadow) -> None:
        shadow.batch = self
        live = values = shadow.live
        self.shadows.append(shadow)
        self._live.append(live)
        self._shallow.append(shadow.shallow)
        if isinstance(live, dict):
            self._dicts.append(live)
            self._keys += live
            values = live.values()
        if not shadow.only_text:
            self._views.append(values)
            self._held += values

    def intact(self) -> bool:
        try:
            return (
                self.whole
                and (not self._views or all(map(is_, chain.from_iterable(self._views), self._held)))
                and self._live == self._shallow
                and [*chain.from_iterable(self._dicts)] == self._keys
            )
        except Exception:  # An array, say, whose comparison has no truth value. It is refused later, by path.
            return False


class Copier:
    """Copies one live dict again and again. The copies share their parts, so nobody may change them."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._forget()

    def _forget(self) -> None:
        self._shadows: dict[int, _Shadow] = {}
        self._batches: list[_Batch] = []
        self._loose: list[_Shadow] = []
        self._fresh: list[_Shadow] = []
        self._stale: dict[int, _Shadow] = {}
        self._changed_within: set[int] = set()
        self._grown_from: dict[int, Json] = {}

    def copy(self) -> Json:
        """Return a copy of the current value, or raise an error that names the part that JSON cannot hold."""
        self._grown_from = {}
        try:
            self._find_changes()
            copy = self._shadow(self._root, ()).copy
            for shadow in self._stale.values():
                self._release(shadow)
            self._regroup()
        except BaseException:
            self._forget()
            raise
        return copy

    def patch(self, old: Json, new: Json, path: Path = ()) -> Patch:
        """`diff(old, new)` for the latest copy, without reading again through lists that were seen to only grow."""
        if old is new:
            return []
        if id(new) in self._grown_from and self._grown_from[id(new)] is old and len(new) > len(old):
            return [["append", list(path), new[len(old) :]]]
        if type(old) is dict and type(new) is dict and [*old] == [*new]:
            return [op for key, value in new.items() for op in self.patch(old[key], value, (*path, key))]
        return diff(old, new, path)

    def _find_changes(self) -> None:
        batches, self._batches = self._batches, []
        for batch in batches:
            if batch.intact():
                self._batches.append(batch)
            else:
                self._loose += batch.shadows
        changed = [id(shadow.live) for shadow in self._loose if shadow.current and not shadow.intact()]
        while changed:
            if (key := changed.pop()) in self._shadows:
                shadow = self._stale[key] = self._retire(key)
                self._changed_within |= shadow.parents
                changed += shadow.parents

    def _shadow(self, live: Any, path: Path) -> _Shadow:
        key = id(live)
        shadow = self._shadows.get(key)
        if len(path) + (shadow.height if shadow else 1) > MAX_DEPTH:
            raise too_deep(path)
        if shadow:
            return shadow
        old = None if key in self._changed_within else self._stale.get(key)
        if isinstance(live, dict):
            shadow = _Shadow(live, dict(live.items()))
            shadow.copy = {plain_key(name, path): self._part(shadow, item, path, name) for name, item in live.items()}
        elif old and len(path) + old.height <= MAX_DEPTH and _catch_up(old):
            kept = len(old.copy)
            shadow = _Shadow(live, old.shallow)
            shadow.children, shadow.height, shadow.only_text = old.children, old.height, old.only_text
            shadow.copy = old.copy + [self._part(shadow, live[at], path, at) for at in range(kept, len(live))]
            self._grown_from[id(shadow.copy)] = old.copy
        else:
            shadow = _Shadow(live, list(live))
            shadow.copy = [self._part(shadow, item, path, at) for at, item in enumerate(live)]
        self._shadows[key] = shadow
        self._fresh.append(shadow)
        return shadow

    def _part(self, parent: _Shadow, value: object, path: Path, name: str | int) -> Json:
        if type(value) is str and value.isascii():
            return value
        if type(value) not in _TEXT:
            parent.only_text = False
        if not isinstance(value, (dict, list)):
            return checked(value, (*path, name))
        if type(value) not in (dict, list):
            _warn(value, (*path, name))
        child = self._shadow(value, (*path, name))
        child.parents.add(id(parent.live))
        parent.children.add(id(value))
        if child.height >= parent.height:
            parent.height = child.height + 1
        return child.copy

    def _release(self, old: _Shadow) -> None:
        """Stop watching what only `old` held."""
        key = id(old.live)
        kept = self._shadows[key].children if key in self._shadows else set()
        if kept is not old.children:
            for dropped in old.children - kept:
                if child := self._shadows.get(dropped):
                    child.parents.discard(key)
                    if not child.parents:
                        self._release(self._retire(dropped))

    def _retire(self, key: int) -> _Shadow:
        shadow = self._shadows.pop(key)
        shadow.current = False
        if shadow.batch:
            shadow.batch.whole = False
        return shadow

    def _regroup(self) -> None:
        # A new shadow stays out of the batches for one copy, so a container that always changes never breaks one up.
        batches = self._batches
        for shadow in self._loose:
            if shadow.current:
                if not batches or len(batches[-1].shadows) >= _BATCH:
                    batches.append(_Batch())
                batches[-1].add(shadow)
        self._loose, self._fresh, self._stale, self._changed_within = self._fresh, [], {}, set()


def _catch_up(old: _Shadow) -> bool:
    """Extend a list's shallow copy with the list's new items, and return whether appending was the only change."""
    live, shallow = old.live, old.shallow
    shallow += live[len(shallow) :]
    try:
        return bool(live == shallow) if old.only_text else len(live) == len(shallow) and all(map(is_, live, shallow))
    except Exception:  # As in `_Batch.intact`.
        return False
