"""When each attempt of a task ran. A task's own start and end also include back-offs and time spent failed."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from waystate.journal.replay import unseal
from waystate.journal.store import Store
from waystate.machine.entries import Entry
from waystate.machine.run import Run, Task

_KINDS = ("began", "called", "completed", "returned", "attempt_failed", "interrupted", "parked")
_TASK = re.compile(r'"task":"(\d+)"')
_BATCH = 500


class Span(NamedTuple):
    """The time of one attempt, or of one part of an attempt that waited."""

    start: float
    end: float


def spans_of(store: Store, run: Run, tasks: Sequence[Task], now: float) -> dict[str, list[Span]]:
    """The spans of each task's attempts, by the task's id."""
    begun = {task.id: task for task in tasks if task.began is not None}
    spans: dict[str, list[Span]] = {task.id: [] for task in tasks}
    since: dict[str, float] = {}
    for entry in reversed(list(_newest_first(store, run, begun))):
        id = entry.data["task"]
        if entry.kind == "began" or (entry.kind == "called" and "began" in entry.data):
            since.setdefault(id, entry.time)
        elif id in since:
            start = since.pop(id)
            spans[id].append(Span(start, max(entry.time, start)))
    for id, start in since.items():
        ended = begun[id].ended
        spans[id].append(Span(start, max(now if ended is None else ended.timestamp(), start)))
    return spans


def _newest_first(store: Store, run: Run, tasks: dict[str, Task]) -> Iterator[Entry]:
    """The entries about these tasks, back to the first attempt of each."""
    unseen, before = set(tasks), run.seq + 1
    while unseen and (page := store.entries(run.id, 0, _BATCH, _KINDS, before)):
        for sealed in reversed(page):
            # Looking at the text spares parsing the entries of thousands of other tasks.
            if any(id in tasks for id in _TASK.findall(sealed.data)):
                entry = unseal(run.id, sealed)
                if entry.data["task"] in tasks:
                    yield entry
                    if entry.kind == "called" or (entry.kind == "began" and _is_first(entry, tasks)):
                        unseen.discard(entry.data["task"])
        before = page[0].seq


def _is_first(began: Entry, tasks: dict[str, Task]) -> bool:
    return began.data.get("attempt", tasks[began.data["task"]].attempts) == 1 and "woken" not in began.data
