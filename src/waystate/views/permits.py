"""The calls of tools that a loop elsewhere has asked to make, and has yet to finish."""

from typing import Literal, NamedTuple

from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.machine.tool_history import permit_id
from waystate.values.strict import Json

Stage = Literal["allowed", "asked", "answered"]

_WORDS: dict[Stage, str] = {
    "allowed": "It was allowed, and its outcome is not recorded yet.",
    "asked": "It waits for a person's approval.",
    "answered": "Its question has ended. The caller learns how when it asks again with this call id.",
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
    return [_asked(run, call_id, run.graph.task(id)) for call_id, id in run.permits.items()] + [
        OpenPermit(use.id.removeprefix(prefix), use.tool, use.arguments, "allowed")
        for use in uses
        if use.id.startswith(prefix)
    ]


def _asked(run: RunState, call_id: str, task: Node) -> OpenPermit:
    question = run.graph.task(task.below[-1]).child if task.below else None
    return OpenPermit(call_id, task.name, task.args[0], "asked" if task.awaited else "answered", question)
