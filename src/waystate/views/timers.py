"""The stored times at which something will happen to a run."""

from typing import Literal, NamedTuple

from waystate.definition.compiled import Definition
from waystate.machine.state import RunState


class Timer(NamedTuple):
    """`name` is that of a timed transition, or says what else is due. `target` is the state that it leads to."""

    due: float
    name: str
    kind: Literal["transition", "deadline", "time limit", "attempt", "wait"]
    target: str | None = None

    @property
    def threat(self) -> str | None:
        """What the timer will do unless somebody moves the run first. None if it leaves the run in its state."""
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
        # Work that is parked on a call's back-off only shares that call's time.
        if task.status == "pending" and task.not_before is not None and not task.awaited:
            found.append(Timer(task.not_before, f"the next attempt at {task.name}", "attempt"))
    for call in run.called:
        if call.kind is not None and call.status == "waiting" and call.until is not None:
            what = "the sleep" if call.kind == "sleep" else f"the wait for {call.args[0]!r}"
            found.append(Timer(call.until, f"the end of {what}", "wait"))
    return sorted(found, key=lambda timer: (timer.due, timer.name))
