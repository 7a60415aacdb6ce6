"""Diagnoses why a run that should be making progress is stuck."""

from typing import Literal, NamedTuple

from waystate.journal.holder import is_dead
from waystate.journal.store import Query
from waystate.views.detail import Begun, Detail, Reader
from waystate.views.timers import Timer

# A worker fires a timer well within this many seconds.
_GRACE = 10.0
_CHILDREN = 20


class Standstill(NamedTuple):
    """Why a run is stuck. `cut_off` has the work that a dead process had begun, and `timer` the overdue timer."""

    cause: Literal["fork", "died", "untaken", "overdue"]
    cut_off: list[Begun]
    timer: Timer | None = None


def standstill(reader: Reader, detail: Detail, now: float) -> Standstill | None:
    """Why the run is stuck, or None if a process is running it, it waits as it should, or it has ended."""
    run = detail.run
    root = reader.host.store.row(detail.root) if run.status in ("running", "waiting") else None
    if root is None:
        return None
    if detail.parked:
        return Standstill("fork", [])
    if root.holder is not None and not root.expired and not is_dead(root.holder):
        return None
    if root.summary.ready and (run.status == "running" or run.parent is None):
        begun = [each for member in _running(reader, detail) for each in member.begun]
        return Standstill("died" if begun else "untaken", begun)
    if root.summary.due is None:
        return None
    below = [Timer(root.summary.due, "a child run's timer", "wait")] if run.parent is None else []
    late = next((timer for timer in (*detail.timers, *below) if is_overdue(timer, now)), None)
    return late and Standstill("overdue", [], late)


def is_overdue(timer: Timer, now: float) -> bool:
    """Whether a worker would have acted on it by now."""
    return timer.due < now - _GRACE


def _running(reader: Reader, detail: Detail) -> list[Detail]:
    rows = reader.host.store.rows(Query(parent=detail.run.id, statuses=["running"], limit=_CHILDREN))
    children = (reader.find(row.id) for row in rows)
    return [detail, *(each for child in children if child is not None for each in _running(reader, child))]
