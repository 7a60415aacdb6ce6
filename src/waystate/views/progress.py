"""A one-line progress report for a running run."""

from collections import Counter
from collections.abc import Sequence

from waystate.definition.compiled import Definition
from waystate.machine.entries import Entry
from waystate.machine.node import ENDED, Node
from waystate.machine.state import RunState
from waystate.views.sentences import count

# Counting every task at every commit would take quadratic time, so a commit pays for counting this many.
_COUNTED_PER_COMMIT = 100


class Progress:
    """A commit listener for a `Host` that runs one run and its children. Other threads may read only `text`."""

    def __init__(self) -> None:
        self.text = "waiting for the run"
        self._start_over(None)

    def __call__(self, run: RunState, definition: Definition, entries: Sequence[Entry]) -> None:
        """Take in a commit."""
        if run.parent is None:
            self._count(run, entries)
            self.text = self._described(run)

    def _start_over(self, spawner: str | None) -> None:
        self._spawner, self._known, self._commits = spawner, 0, 0
        self._statuses: dict[str, str] = {}
        self._tally: Counter[str] = Counter()

    def _count(self, run: RunState, entries: Sequence[Entry]) -> None:
        """Count the tasks that are new or that an entry names. One that is skipped is seen at the next full count."""
        tasks = run.graph.tasks
        shown = run.shown if run.shown_root in tasks else []
        self._commits += 1
        if run.shown_root != self._spawner or len(shown) <= self._commits * _COUNTED_PER_COMMIT:
            self._start_over(run.shown_root)
        named = (entry.data.get("task") for entry in entries)
        for task in (*shown[self._known :], *(tasks[id] for id in named if id in self._statuses and id in tasks)):
            self._note(task)
        self._known = len(shown)

    def _note(self, task: Node) -> None:
        if task.internal:
            return
        if task.id in self._statuses:
            self._tally[self._statuses[task.id]] -= 1
        self._statuses[task.id] = task.status
        self._tally[task.status] += 1

    def _described(self, run: RunState) -> str:
        tally, total = self._tally, len(self._statuses)
        parts = [f"{sum(tally[each] for each in ENDED):,} of {total:,} tasks" if total else f"step {run.steps:,}"]
        parts += [f"{tally[each]:,} {each}" for each in ("running", "waiting", "failed") if tally[each]]
        parts += _calls(run)
        if run.spent:
            parts.append(f"spent {run.spent:g}")
        return f"{run.state}: {', '.join(parts)}"


def _calls(run: RunState) -> list[str]:
    """How many calls the open work has made, and the latest to begin of those that are running."""
    if not run.called or run.called_root not in run.graph.tasks:
        return []
    latest = next((task for task in reversed(run.graph.active.values()) if task.call is not None), None)
    return [count(len(run.called), "call"), *([] if latest is None else [f"in {latest.name}"])]
