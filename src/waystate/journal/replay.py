"""Replaying a run's journal into its state, chaining new entries to it, and deciding when to take a snapshot."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from waystate.definition.actor import SYSTEM, Actor, actor_from
from waystate.journal.chain import broken, checksum, link, pages, seed, too_new, unknown_kind
from waystate.journal.store import Sealed, Store
from waystate.machine.apply import apply
from waystate.machine.entries import KINDS, Entry
from waystate.machine.members import Line
from waystate.machine.snapshot import agree, restore, snapshot
from waystate.machine.state import RunState
from waystate.values.errors import StoreError
from waystate.values.strict import loads

# A snapshot is taken when it saves reading this many entries, and several times its own size. So snapshots never
# add more than a fraction to the bytes written while a run works, and a context that only grows gets none.
_SNAPSHOT_ENTRIES = 128
_SNAPSHOT_SAVES = 4
_ENTRY_OVERHEAD = 100
# A run that waits or ends is likely to be read next by another process. Replaying an entry takes about as long as
# reading this much of a snapshot, so it gets one as soon as its entries since the last take longer than that would.
_BYTES_FOR_AN_ENTRY = 2_500
# About the least that a task adds to a snapshot, which spares making one only to find it too large.
_BYTES_FOR_A_TASK = 150
_CHECKSUM_DIGITS = 64

_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_UNKNOWN_FIELD = re.compile(r"unexpected keyword argument ('.{0,80}?')")
_new = tuple.__new__


@lru_cache(maxsize=256)
def _actor(text: str) -> Actor:
    return actor_from(loads(text))


def unseal(id: str, sealed: Sealed) -> Entry:
    """Parse a stored entry into the `Entry` that users see."""
    seq, version, kind, time, actor, data, _ = sealed
    try:
        return _new(Entry, (seq, version, kind, time, SYSTEM if actor is None else _actor(actor), loads(data), id))
    except _DAMAGE:
        raise broken(id, seq, "cannot be read") from None


def history(store: Store, id: str, after: int = 0, kinds: tuple[str, ...] = ()) -> Iterator[Entry]:
    """A run's entries."""
    for sealed in pages(store, id, after, kinds):
        if sealed.kind not in KINDS:
            before = store.entries(id, limit=1, before=sealed.seq)
            raise _unknown_or_changed(id, before[0].hash if before else seed(id), sealed)
        yield unseal(id, sealed)


def _unknown_or_changed(id: str, before: bytes, sealed: Sealed) -> StoreError:
    if link(before, *sealed[:6]) == sealed.hash:
        return unknown_kind(id, sealed)
    return broken(id, sealed.seq, "was changed after it was written")


def _unknown_field(error: Exception) -> str | None:
    """The name of a stored field that this release does not know, if that caused the error."""
    found = _UNKNOWN_FIELD.search(str(error)) if isinstance(error, TypeError) else None
    return found[1] if found else None


class Journal:
    """A run's state, and the hash of its last entry (`head`). `run.seq` is 0 if there is no such run."""

    def __init__(self, store: Store, id: str) -> None:
        self.store = store
        self.id = id
        self._empty()

    def _empty(self) -> None:
        self.run = RunState(self.id)
        self.head = seed(self.id)
        self._snapshot_seq = self._bytes = self._worth = self._worth_at_rest = 0

    def load(self, version: int | None = None) -> "Journal":
        """Load the snapshot and replay the entries after it, to the end or to the last entry at `version`."""
        self._empty()
        stored = self.store.snapshot(self.id)
        if stored is not None:
            run = restored(self.id, stored[1])
            if run is not None and (version is None or run.version <= version):
                self.run, self._snapshot_seq = run, run.seq
                self._weigh(stored[1])
                if run.input is None:  # Then the first context stands for it.
                    run.opening = next((first.data for first in self.store.entries(self.id, 0, 1)), None)
        for sealed in pages(self.store, self.id, max(self.run.seq - 1, 0)):
            if version is not None and sealed.version > version:
                break
            if sealed.seq == self.run.seq:
                self.head = sealed.hash
            else:
                self.replay(sealed)
        return self

    def catch_up(self) -> list[Entry] | None:
        """Apply and return the entries that others have appended. None if the stored run is gone or was replaced."""
        stored = pages(self.store, self.id, max(self.run.seq - 1, 0))
        if self.run.seq:
            last = next(stored, None)
            if last is None or last.hash != self.head:
                return None
        return [self.replay(sealed) for sealed in stored]

    def replay(self, sealed: Sealed) -> Entry:
        """Check and apply its next entry."""
        if sealed.seq != self.run.seq + 1:
            raise broken(self.id, self.run.seq + 1, "is missing")
        if sealed.kind not in KINDS:
            raise _unknown_or_changed(self.id, self.head, sealed)
        entry = unseal(self.id, sealed)
        try:
            apply(self.run, entry)
        except _DAMAGE as error:
            if (field := _unknown_field(error)) and link(self.head, *sealed[:6]) == sealed.hash:
                raise too_new(self.id, f"Entry {sealed.seq}", f"has the field {field}") from None
            raise broken(self.id, sealed.seq, "does not follow from those before it") from error
        if link(self.head, *sealed[:6]) != sealed.hash:
            raise broken(self.id, sealed.seq, "was changed after it was written")
        self.run.graph.dropped.clear()
        self.head = sealed.hash
        self._bytes += len(sealed.data) + _ENTRY_OVERHEAD
        return entry

    def seal(self, lines: Sequence[Line]) -> list[Sealed]:
        """Hash entries that were just applied to the run. If their commit fails, discard this `Journal`."""
        sealed = []
        for line in lines:
            self.head = link(self.head, *line)
            sealed.append(_new(Sealed, (*line, self.head)))
            self._bytes += len(line[5]) + _ENTRY_OVERHEAD
        return sealed

    def snapshot(self, is_resting: bool) -> str | None:
        """A snapshot to commit with those entries, if one is worth its bytes."""
        run = self.run
        if run.seq - self._snapshot_seq < _SNAPSHOT_ENTRIES or run.writes is not None or not self._pays(is_resting):
            return None
        self._worth = max(self._worth, _SNAPSHOT_SAVES * _BYTES_FOR_A_TASK * run.graph.size)
        if not self._pays(is_resting):
            return None
        text = snapshot(run)
        self._weigh(text)
        if not self._pays(is_resting):
            self._worth *= 2
            return None
        self._snapshot_seq, self._bytes = run.seq, 0
        return checksum(self.id, text) + text

    def _pays(self, is_resting: bool) -> bool:
        return self._bytes >= self._worth or (is_resting and self.run.seq - self._snapshot_seq >= self._worth_at_rest)

    def _weigh(self, text: str) -> None:
        # Dormant tasks follow the first line. They are not parsed, so they weigh a third.
        parsed = len(text) if (end := text.find("\n")) < 0 else end
        self._worth = _SNAPSHOT_SAVES * len(text)
        self._worth_at_rest = (parsed + (len(text) - parsed) // 3) // _BYTES_FOR_AN_ENTRY


def verify(store: Store, id: str) -> str:
    """Check that a run's hash chain, snapshot and index row agree, and return the hash of its last entry."""
    row, stored, journal = store.row(id), store.snapshot(id), Journal(store, id)
    for sealed in pages(store, id):
        journal.replay(sealed)
        if stored is not None and stored[0] == sealed.seq and not _agrees(journal.run, stored[1]):
            raise broken(id, sealed.seq, "is followed by a snapshot that was changed")
    if journal.run.seq < max(row.seq if row else 1, stored[0] if stored else 1):
        raise broken(id, journal.run.seq + 1, "is missing")
    return journal.head.hex()


def restored(id: str, stored: str) -> RunState | None:
    """Restore a run from a snapshot. Returns None if the snapshot is damaged, so that the entries are replayed.

    An undamaged snapshot with an unknown field raises `STORE_TOO_NEW`, since a replay here would drop that field.
    """
    try:
        text = stored[_CHECKSUM_DIGITS:]
        return restore(id, text) if stored.startswith(checksum(id, text)) else None
    except _DAMAGE as error:
        if field := _unknown_field(error):
            raise too_new(id, "The snapshot", f"has the field {field}") from None
        return None


def _agrees(run: RunState, stored: str) -> bool:
    told = restored(run.id, stored)
    try:
        return told is not None and agree(run, told)
    except _DAMAGE:
        return False
