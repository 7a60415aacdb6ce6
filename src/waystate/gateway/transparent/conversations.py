"""Mapping a client's conversation to a run. The operator decides which run, and nothing that a model sends can."""

from typing import NamedTuple

from waystate import Run
from waystate.definition.actor import is_name
from waystate.engine.host import Host
from waystate.gateway.agents import Agent, reached, unreachable
from waystate.values.errors import Refused
from waystate.values.strict import Json


class Conversation(NamedTuple):
    """A run, and the agent that calls on it."""

    run: str
    agent: Agent


class Conversations:
    """Finds and starts the runs of one workflow. New runs get `input`. All methods block."""

    def __init__(self, host: Host, workflow: str, input: Json) -> None:
        self._host, self._workflow, self._input = host, workflow, input

    def for_stdio(self, id: str | None, agent: Agent) -> tuple[Run, bool]:
        """The run of that id, or a new one, and whether it is new."""
        row = None if id is None else self._host.store.row(id)
        if row is None:
            return self._start(id, agent), True
        if row.workflow != self._workflow:
            message = f"Run {row.id} is one of {row.workflow!r}, not of {self._workflow!r}. Give --run another id."
            raise Refused("INVALID_ARGUMENT", message)
        return self.look(Conversation(row.id, agent)), False

    def at_address(self, path: str, agent: Agent) -> str:
        """The id of the run that the path names."""
        id = path.removeprefix("/mcp/").removesuffix("/")
        if not path.startswith("/mcp/") or not is_name(id):
            raise Refused("NOT_FOUND", "Each conversation has an address of its own: /mcp/RUN, with the id of its run.")
        row = reached(self._host, agent, id)
        if row is None and agent.starts and self._host.store.row(id) is None:
            self._start(id, agent)
            row = reached(self._host, agent, id)
        if row is None or row.workflow != self._workflow:
            raise unreachable(id, "Check the address, or ask whoever runs the gateway to start it.")
        return id

    def _start(self, id: str | None, agent: Agent) -> Run:
        return self._host.runtime.start(self._workflow, self._input, id, agent.actor, agent.labels)

    def look(self, conversation: Conversation) -> Run:
        """The conversation's run, as it is now."""
        return self._host.look(conversation.run, conversation.agent.actor, lambda run: ())[0]
