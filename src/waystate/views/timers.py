"""The stored times at which something will happen to a run."""

from typing import Literal, NamedTuple

from waystate.definition.compiled import Definition
from waystate.machine.state import RunState


class Timer(NamedTuple):
    """`name` is that of a timed transition, or says what else is due. `target` is the state that it leads to."""

    due: float
    name: str
    kind: Literal["transition", "deadline", "time limit", "attempt"]
    target: str | None = None

    @property
    def threat(self) -> str | None:
        """What it does to a run that nobody moves first, if that takes the decision away."""
        if self.kind == "time limit":
            return f"{self.name} cancels it"
        subject = f"the timer {self.name}" if self.kind == "transition" else self.name
        return None if self.target is None else f"{subject} moves it to {self.target}"


def timers_of(run: RunState, definition: Definition) -> list[Timer]:
    """Every stored time that is still to be acted on, the first due first."""
    if run.ended:
        return []
    edges = definition.states[run.state].edges if run.state in definition.states else {}
    found = [
        Timer(due, name, "transition", edges[name].target if name in edges else None)
        for name, due in run.timers.items()
        if due is not None
    ]
    if run.deadline is not None:
        target = definition.deadline.target if definition.deadline else None
        found.append(Timer(run.deadline, "the deadline", "deadline", target))
    if run.expires is not None:
        found.append(Timer(run.expires, "the time limit", "time limit"))
    for task in run.graph.tasks.values():
        if task.status == "pending" and task.not_before is not None:
            found.append(Timer(task.not_before, f"the next attempt at {task.name}", "attempt"))
    return sorted(found, key=lambda timer: (timer.due, timer.name))
