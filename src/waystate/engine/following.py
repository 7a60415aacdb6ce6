"""`follow`: a run's entries as they are committed, until it waits or ends."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from waystate.definition.compiled import Definition
from waystate.engine.engine import Engine
from waystate.engine.poller import Watch
from waystate.engine.reading import journal_of
from waystate.engine.services import Committed
from waystate.engine.waiting import Bell, Wait
from waystate.journal.replay import Journal, history, unseal
from waystate.journal.store import Sealed
from waystate.machine.entries import Entry
from waystate.machine.messages import next_message
from waystate.machine.state import RunState
from waystate.values.errors import StoreError

_PAGE = 200
# A follower that falls this many commits behind reads them from the store.
_MOST_KEPT = 1000


class Follower:
    """Gets this runtime's commits directly, and reads the store when the poller sees another process write.

    Until it `is_over`, call `take`. If that returns None, call `read`. If it returns no entries, wait for `bell`.
    """

    def __init__(self, engine: Engine, id: str, after: int, children: bool) -> None:
        self._engine, self._id, self._after, self._children = engine, id, after, children
        self.is_over, self.bell = False, Bell()
        self._journal: Journal | None = None
        # The last entry that the reader has had of each run, and the last that is known of.
        self._seen = {id: after}
        self._watch = Watch(id, {}, self.wake)
        # Each commit's entries, and whether the run goes on after them.
        self._given: deque[tuple[Sequence[Sealed], bool]] = deque()
        self._must_read, self._is_closed = True, False
        self._reading: Iterator[Entry] | None = None

    def wake(self) -> None:
        """There may be more in the store."""
        self._must_read = True
        self.bell.ring()

    def needs_store(self) -> bool:
        """Closing the runtime need not wait for a follower."""
        return False

    def take(self) -> list[Entry] | None:
        """The next entries, if they are in memory. This never blocks."""
        self.bell, known = Bell(), self._watch.seqs
        if self._must_read or self._reading is not None or self._engine.closing:
            return None
        entries: list[Entry] = []
        while self._given and not self.is_over:
            sealed, goes_on = self._given.popleft()
            if sealed[0].seq > known[self._id] + 1:
                self._must_read = True
                return entries or None
            if sealed[-1].seq > known[self._id]:
                entries += [unseal(self._id, each) for each in sealed if each.seq > self._seen[self._id]]
                known[self._id], self.is_over = sealed[-1].seq, not goes_on
                self._seen[self._id] = max(self._seen[self._id], sealed[-1].seq)
        return entries

    def read(self) -> list[Entry]:
        """The next entries, from the store."""
        entries: list[Entry] = []
        try:
            self._reading = self._reading or self._from_store()
            for entry in islice(self._reading, _PAGE):
                entries.append(entry)
        except StoreError as error:
            if error.code != "STORE_CLOSED" or self._journal is None:
                raise
            self.is_over = True
        finally:
            if self._is_closed:
                self.close()
        if len(entries) < _PAGE:
            self._reading = None
        return entries

    def close(self) -> None:
        """Stop listening. A `read` that is under way on another thread stops again when it is done."""
        self._is_closed = True
        self._engine.guests.pop(self, None)
        self._engine.poller.remove(self._watch)
        for id in list(self._watch.seqs):
            self._engine.stop_listening(self._hear, id)

    def _hear(self, committed: Committed) -> None:
        if self._children or len(self._given) >= _MOST_KEPT:  # The order of a family's entries is read from the store.
            self._given.clear()
            self._must_read = True
        else:
            self._given.append((committed.sealed, _goes_on(committed.definition, committed.run)))
        self.bell.ring()

    def _open(self) -> Journal:
        engine, id, store = self._engine, self._id, self._engine.store
        journal = journal_of(engine, id)
        self._watch.root = journal.run.root
        self._listen(id)
        engine.guests[self] = None
        engine.poller.add(self._watch)
        for task in journal.run.graph.children.values() if self._children and self._after else ():
            since = store.entries(id, self._after - 1, 1)
            earlier = (each.seq for each in history(store, task.child or "") if each.time <= since[0].time)
            self._seen[task.child or ""] = max(earlier, default=0) if since else 0
            self._listen(task.child or "")
        return journal

    def _listen(self, id: str) -> None:
        if id not in self._watch.seqs:
            self._watch.seqs[id] = self._seen.setdefault(id, 0)
            self._engine.listen(self._hear, id)

    def _from_store(self) -> Iterator[Entry]:
        journal = self._journal = self._journal or self._open()
        self._must_read = False
        if journal.catch_up() is None:
            raise self._engine.unknown(self._id)
        self._watch.seqs[self._id] = journal.run.seq
        yield from self._news(self._id)
        children = {id: seq for id, seq in self._seen.items() if id != self._id}
        changed = self._engine.store.changed(children) if children else {}
        for child in children:
            if child in changed:
                self._watch.seqs[child] = changed[child]
                yield from self._news(child)
        self.is_over = not _goes_on(self._engine.catalog.shape(journal.run), journal.run) or self._engine.closing

    def _news(self, id: str) -> Iterator[Entry]:
        for entry in history(self._engine.store, id, self._seen[id]):
            if id == self._id and entry.seq > self._watch.seqs[id]:
                return
            child = entry.data.get("child") if self._children else None
            if child is not None:  # What a child did comes before what its parent made of it.
                self._listen(child)
                if entry.kind != "began":
                    yield from self._news(child)
            self._seen[id] = entry.seq
            if id != self._id:
                self._watch.seqs[id] = entry.seq
            yield entry


def _goes_on(definition: Definition, run: RunState) -> bool:
    return (run.status == "running" and not run.parked) or next_message(definition, run) is not None


def follow(engine: Engine, id: str, after: int, children: bool) -> Iterator[Entry]:
    """A follower, on the caller's thread."""
    follower = Follower(engine, id, after, children)
    try:
        while not follower.is_over:
            entries = follower.take()
            if entries == [] and not follower.is_over:
                engine.scheduler.wait(Wait(follower.bell))
            yield from follower.read() if entries is None else entries
    finally:
        follower.close()
