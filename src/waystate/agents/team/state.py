"""A team's context, as users read it."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field


class AgentRecord(BaseModel):
    """One agent of a team. `runs` counts the times that it has run to its end."""

    description: str | None
    version: str | None
    depends_on: list[str]
    reads_input: bool
    runs: int
    status: Literal["pending", "done", "stale"]
    ledger: dict[str, Any] = Field(repr=False)


class Recompile(BaseModel):
    """An agent ran again because its code had changed, or because a caller asked."""

    agent: str
    reason: str
    version: str | None


class MultiAgentState(BaseModel):
    """A team's context. Beside these fields it has one for each agent: its latest output, or None."""

    model_config = ConfigDict(extra="allow")

    input: Any = None
    agents: dict[str, AgentRecord] = Field(default={}, repr=False)
    agent_states: Any = Field(default={}, repr=False)
    active_agent: str | None = None
    agent_execution_order: list[str] = []
    agents_needing_recompile: list[str] = []
    recompile_count: int = 0
    recompile_history: list[Recompile] = Field(default=[], repr=False)
    stale: dict[str, str] = {}

    if TYPE_CHECKING:

        def __getattr__(self, agent: str) -> Any: ...

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def agent_outputs(self) -> dict[str, Any]:
        """The output of each agent that has one."""
        return {name: getattr(self, name) for name, agent in self.agents.items() if agent.ledger["seen"] is not None}
