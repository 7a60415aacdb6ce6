"""A run's open permits: tool calls that an external agent loop has asked to make and has not finished."""

from typing import Literal, NamedTuple

from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.machine.tool_history import permit_id
from waystate.values.strict import Json

Stage = Literal["allowed", "asked", "approved"]

_WORDS: dict[Stage, str] = {
    "allowed": "It was allowed, and its outcome is not recorded yet.",
    "asked": "It waits for a person's approval.",
    "approved": "A person approved it. The rules decide when the caller asks again with this call id.",
}


class OpenPermit(NamedTuple):
    """One open permit. `question` is the id of the latest question about it, until the call is allowed."""

    call_id: str
    tool: str
    arguments: Json
    stage: Stage
    question: str | None = None

    @property
    def words(self) -> str:
        """Where it stands, as a sentence."""
        return _WORDS[self.stage]


def open_permits(run: RunState) -> list[OpenPermit]:
    """The run's open permits, those that need a person first. Calls of its steps and child runs are not included."""
    prefix = permit_id("")
    uses = () if run.tools is None else run.tools.open.values()
    asked = (_asked(run, call_id, run.graph.task(id)) for call_id, id in run.permits.items())
    return [each for each in asked if each is not None] + [
        OpenPermit(use.id.removeprefix(prefix), use.tool, use.arguments, "allowed")
        for use in uses
        if use.id.startswith(prefix)
    ]


def _asked(run: RunState, call_id: str, task: Node) -> OpenPermit | None:
    """The permit that was put to a person, or None if it was rejected."""
    if not task.below:
        return None
    question = run.graph.task(task.below[-1])
    if task.awaited:
        return OpenPermit(call_id, task.name, task.args[0], "asked", question.child)
    if question.status == "completed" and question.output["outcome"] == "approved":
        return OpenPermit(call_id, task.name, task.args[0], "approved", question.child)
    return None
