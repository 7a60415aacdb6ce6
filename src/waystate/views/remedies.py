"""Which of retry, resolve and fork would be accepted for a run, so that only those are offered."""

from collections.abc import Mapping
from typing import NamedTuple

from waystate.definition.question import QUESTION
from waystate.engine.host import Host
from waystate.journal.hazards import fork_past, plan_fork
from waystate.journal.replay import Journal, history
from waystate.machine.apply import apply
from waystate.machine.operators import has_open_tasks
from waystate.machine.run import Run, Task
from waystate.views.detail import Detail, Reader


class Remedies(NamedTuple):
    """Whether a run can be retried, and the name of each task that can be resolved, by its id.

    `obstacle` says why neither can be done, where the run's error does not.
    """

    retry: bool = False
    resolve: Mapping[str, str] = {}
    obstacle: str | None = None


def remedies(reader: Reader, run: Run) -> Remedies:
    """What can be done about `run.error`. Nothing, if the error is out of date or the loaded code does not fit."""
    detail = reader.find(run.id) if run.error else None
    if run.error is None or detail is None or run.error.code != detail.stored_error:
        return Remedies()
    if _is_abandoned(reader, detail):
        return Remedies(obstacle="A run above it has gone on without it, so it cannot be retried or resolved.")
    return Remedies(detail.retriable, detail.resolvable)


def is_call(task: Task) -> bool:
    """Whether the task is a call, which is resolved with just its result. Its step then continues."""
    return task.kind in ("call", "tool")


def _is_abandoned(reader: Reader, detail: Detail) -> bool:
    """Whether an ancestor has gone on without it."""
    while detail.run.parent is not None:
        parent = reader.find(detail.run.parent)
        if parent is None or detail.run.id not in parent.wanted_children:
            return True
        detail = parent
    return False


def fork_obstacle(host: Host, id: str, version: int) -> str | None:
    """Why a version that exists cannot be forked, if it cannot."""
    # A fork starts in the middle of the version's entries, where other tasks are open than after the last of them.
    plan, journal = plan_fork(host.store, id, version), Journal(host.store, id).load(version - 1)
    for entry in fork_past(plan, history(host.store, id, journal.run.seq)):
        apply(journal.run, entry)
    _, state, definition = host.read_journal(journal)
    if definition.name == QUESTION:
        return "A question cannot be forked, since no step would receive its answer."
    if not definition.forkable:
        return "A run that owns files cannot be forked."
    return "A version with open tasks cannot be forked." if has_open_tasks(state) else None
