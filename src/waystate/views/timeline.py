"""Selects the journal entries that people are shown, and reads the path that a run has taken."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from waystate.definition.actor import SYSTEM
from waystate.definition.prover import Move
from waystate.journal.replay import history, unseal
from waystate.journal.store import Store
from waystate.machine.entries import MOVING, VERSIONED, Entry
from waystate.machine.migration import moves
from waystate.machine.run import Run

BOOKKEEPING = frozenset({"began", "claimed", "emitted", "spent", "reported"})
"""The kinds that record work in progress, whose outcome a later entry tells."""

# A page looks no further back than this for the entries that it wants.
_REACH = 3000
_LATEST_MOVES = 200


class Stretch(NamedTuple):
    """Some entries in order, and the seq before which there may be more of them."""

    entries: list[Entry]
    earlier: int | None


def is_told(entry: Entry) -> bool:
    """Whether the entry is shown in a timeline that leaves out bookkeeping."""
    match entry.kind:
        case "began":
            return "child" in entry.data or "arguments" in entry.data
        case "claimed":  # Its action may never end, and this says who set it off.
            return entry.actor != SYSTEM
        case "reopened":  # In the run that was resolved, the next entry says it all.
            return "run" in entry.data
    return entry.kind not in BOOKKEEPING


def latest(store: Store, id: str, before: int, most: int, kinds: Collection[str] = ()) -> Stretch:
    """The last entries before a seq, of these kinds or of all, at a cost that does not grow with the journal."""
    start = max(before - 1 - _REACH, 0)
    return _stretch([unseal(id, sealed) for sealed in store.entries(id, start, most + 1, kinds, before)], most, start)


def latest_denied(store: Store, run: Run, most: int) -> Stretch:
    """The last permits that were refused."""
    return latest(store, run.id, run.seq + 1, most, ("denied",))


def _stretch(found: list[Entry], most: int, start: int) -> Stretch:
    if len(found) > most:
        return Stretch(found[-most:], found[-most].seq)
    return Stretch(found, start + 1 if start else None)


def entry_after(store: Store, id: str, previous: Run | None) -> Entry:
    """The entry that made the version after `previous`, or with None the first version."""
    (sealed,) = store.entries(id, previous.seq, 1, VERSIONED) if previous else store.entries(id, 0, 1)
    return unseal(id, sealed)


def path(store: Store, run: Run) -> list[Move]:
    """All the moves that the run has made, up to its `seq`."""
    return _moves(entry for entry in history(store, run.id, 0, MOVING) if entry.seq <= run.seq)


def latest_path(store: Store, run: Run) -> tuple[list[Move], bool]:
    """Its latest moves, and whether there may be earlier ones."""
    entries, earlier = latest(store, run.id, run.seq + 1, _LATEST_MOVES, MOVING)
    return _moves(entries), earlier is not None


def _moves(entries: Iterable[Entry]) -> list[Move]:
    return moves(entries)[1]
