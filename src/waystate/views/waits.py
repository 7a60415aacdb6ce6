"""What a run's step is waiting for, and when a queued message will be taken."""

from typing import NamedTuple

from waystate.machine.run import Run, Task, facts
from waystate.machine.state import ENDED_STATUSES
from waystate.machine.task_view import stored_values
from waystate.values.suggestions import suggest


class Prospect(NamedTuple):
    """A sentence on what will take a message. If `is_ready`, the run only needs to be resumed."""

    words: str
    is_ready: bool = False


def waits(run: Run) -> list[Task]:
    """Its sleeps, receives and questions that have not ended."""
    if run.status not in ("waiting", "running"):
        return []
    return [task for task in run.tasks if task.status == "waiting" and task.kind in ("sleep", "receive", "question")]


def message_name(receive: Task) -> str:
    """The name of the message that a receive takes."""
    return str(stored_values(receive)[0][0])


def prospect(run: Run, name: str) -> Prospect:
    """What will take a waiting message of that name."""
    if run.status in ENDED_STATUSES:
        return Prospect("The run has ended, so nothing will take it.")
    if run.status == "failed":
        return Prospect("The run has failed, and takes nothing until it is retried or resolved.")
    if any(task.kind == "receive" and message_name(task) == name for task in waits(run)):
        return Prospect("The run's step is waiting to receive it.", is_ready=True)
    if run.status == "waiting" and any(edge.name == name and not edge.human for edge in facts(run).edges):
        return Prospect(f"The run can take it as a transition of {run.state!r}.", is_ready=True)
    states = facts(run).definition.states.values()
    edges = [(state, edge) for state in states for edge in state.edges.values() if edge.by == "caller"]
    if places := [repr(state.name) for state, edge in edges if edge.name == name and not edge.human]:
        where = " or ".join(places)
        return Prospect(f"The run takes it once it is waiting in {where}, unless a step receives it first.")
    known = [edge.name for _, edge in edges] + [message_name(task) for task in waits(run) if task.kind == "receive"]
    return Prospect(f"No state offers it, so it waits for a step to receive it.{suggest(name, known)}")
