"""One run's journal: read from the store, and extended by entries that wait for their commit."""

import re
from collections.abc import Iterator
from functools import lru_cache

from waystate.definition.actor import SYSTEM, Actor, actor_from, actor_json
from waystate.journal.chain import broken, checksum, link, pages, seed, too_new, unknown_kind
from waystate.journal.store import Sealed, Store
from waystate.machine.apply import KINDS, apply, begin_step
from waystate.machine.entry import Entry
from waystate.machine.state import RunState
from waystate.values.errors import StoreError, WorkError
from waystate.values.strict import MAX_BYTES, dumps, loads

# A snapshot is taken when it saves reading this many entries, and several times its own size. So snapshots never
# add more than a fraction to the bytes written, and a context that only grows gets none.
_SNAPSHOT_ENTRIES = 128
_SNAPSHOT_SAVES = 4
_ENTRY_OVERHEAD = 100
_CHECKSUM_DIGITS = 64

_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_UNKNOWN_FIELD = re.compile(r"unexpected keyword argument ('.{0,80}?')")
_new = tuple.__new__


@lru_cache(maxsize=256)
def _actor(text: str) -> Actor:
    return actor_from(loads(text))


def unseal(id: str, sealed: Sealed) -> Entry:
    """An entry as users see it."""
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
    """The stored key that a run, a task or its limits has no field for, if that is what went wrong."""
    found = _UNKNOWN_FIELD.search(str(error)) if isinstance(error, TypeError) else None
    return found[1] if found else None


class Journal:
    """A run's state with the hash that it stands at. `run.seq` is 0 if there is no such run."""

    def __init__(self, store: Store, id: str) -> None:
        self.store = store
        self.id = id
        self._empty()

    def _empty(self) -> None:
        self.run = RunState(self.id)
        self.head = seed(self.id)
        self._pending: list[tuple[int, int, str, float, str | None, str]] = []
        self._snapshot_seq = self._bytes = self._worth = 0

    def load(self, version: int | None = None) -> "Journal":
        """Read it from its snapshot on, to the end or to the last entry at `version`."""
        self._empty()
        snapshot = self.store.snapshot(self.id)
        if snapshot is not None:
            run = restored(self.id, snapshot[1])
            if run is not None and (version is None or run.version <= version):
                self.run, self._snapshot_seq, self._worth = run, run.seq, _SNAPSHOT_SAVES * len(snapshot[1])
        for sealed in pages(self.store, self.id, max(self.run.seq - 1, 0)):
            if version is not None and sealed.version > version:
                break
            if sealed.seq == self.run.seq:
                self.head = sealed.hash
            else:
                self._replay(sealed)
        return self

    def catch_up(self) -> list[Entry] | None:
        """Apply what others have appended, and return it; None if this is no longer the run that is stored."""
        stored = pages(self.store, self.id, max(self.run.seq - 1, 0))
        if self.run.seq:
            last = next(stored, None)
            if last is None or last.hash != self.head:
                return None
        return [self._replay(sealed) for sealed in stored]

    def _replay(self, sealed: Sealed) -> Entry:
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

    def record(self, entry: Entry) -> None:
        """Apply a new entry. One that is too large raises, and changes nothing."""
        seq, version, kind, time, who, data, _ = entry
        text = dumps(data)
        if len(text) > MAX_BYTES // 4 and len(text.encode()) > MAX_BYTES:
            size = f"{len(text.encode()) / 2**20:.1f} MB, over the limit of {MAX_BYTES // 2**20} MB"
            raise WorkError(
                "TOO_LARGE", f"The change would take {size}. Store large data elsewhere, and its name here."
            )
        actor = None if who is SYSTEM or who == SYSTEM else dumps(actor_json(who))
        self._pending.append((seq, version, kind, time, actor, text))
        self._bytes += len(text) + _ENTRY_OVERHEAD
        apply(self.run, entry)

    def mark_begun(self, entry: Entry) -> None:
        """Add to `entry`, the transition that was recorded last, that the step which it leads to has begun."""
        entry.data["began"] = True
        seq, version, kind, time, actor, text = self._pending[-1]
        self._pending[-1] = (seq, version, kind, time, actor, text[:-1] + ',"began":true}')
        begin_step(self.run, entry)

    def seal(self) -> list[Sealed]:
        """Chain the recorded entries, for their commit. If that fails, this journal is of no more use."""
        sealed = []
        for fields in self._pending:
            self.head = link(self.head, *fields)
            sealed.append(_new(Sealed, (*fields, self.head)))
        self._pending = []
        return sealed

    def snapshot(self) -> str | None:
        """A snapshot to commit with the pending entries, if one is worth its bytes."""
        run = self.run
        if run.seq - self._snapshot_seq < _SNAPSHOT_ENTRIES or self._bytes < self._worth or run.writes is not None:
            return None
        text = dumps(run.snapshot())
        self._worth = _SNAPSHOT_SAVES * len(text)
        if self._bytes < self._worth:
            self._worth *= 2
            return None
        self._snapshot_seq, self._bytes = run.seq, 0
        return checksum(self.id, text) + text


def verify(store: Store, id: str) -> str:
    """The head of a run's hash chain, once that, its snapshot and its index row are found to agree."""
    row, snapshot, journal = store.row(id), store.snapshot(id), Journal(store, id)
    for sealed in pages(store, id):
        journal._replay(sealed)
        if snapshot is not None and snapshot[0] == sealed.seq and not _agrees(journal.run, snapshot[1]):
            raise broken(id, sealed.seq, "is followed by a snapshot that was changed")
    if journal.run.seq < max(row.seq if row else 1, snapshot[0] if snapshot else 1):
        raise broken(id, journal.run.seq + 1, "is missing")
    return journal.head.hex()


def restored(id: str, snapshot: str) -> RunState | None:
    """The run of a snapshot. None if that is damaged: the entries are the truth, and a snapshot only a short cut.

    A sound one with an unknown field is refused, since replaying the entries here would leave that field out.
    """
    try:
        text = snapshot[_CHECKSUM_DIGITS:]
        return RunState.restore(id, loads(text)) if snapshot.startswith(checksum(id, text)) else None
    except _DAMAGE as error:
        if field := _unknown_field(error):
            raise too_new(id, "The snapshot", f"has the field {field}") from None
        return None


def _agrees(run: RunState, snapshot: str) -> bool:
    stored = restored(run.id, snapshot)
    return stored is not None and bool(loads(dumps(run.snapshot())) == loads(dumps(stored.snapshot())))
