"""The calls of tools that a loop elsewhere has asked to make, and has yet to finish."""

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
    """One such call. `question` is the id of the latest question about it, until it is allowed."""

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
    """Those that need a person come first. The calls of a step are its tasks, and those of a child are the child's."""
    prefix = permit_id("")
    uses = () if run.tools is None else run.tools.open.values()
    asked = (_asked(run, call_id, run.graph.task(id)) for call_id, id in run.permits.items())
    return [each for each in asked if each is not None] + [
        OpenPermit(use.id.removeprefix(prefix), use.tool, use.arguments, "allowed")
        for use in uses
        if use.id.startswith(prefix)
    ]


def _asked(run: RunState, call_id: str, task: Node) -> OpenPermit | None:
    """None for one that was rejected, which can never be allowed."""
    if not task.below:
        return None
    question = run.graph.task(task.below[-1])
    if task.awaited:
        return OpenPermit(call_id, task.name, task.args[0], "asked", question.child)
    if question.status == "completed" and question.output["outcome"] == "approved":
        return OpenPermit(call_id, task.name, task.args[0], "approved", question.child)
    return None
