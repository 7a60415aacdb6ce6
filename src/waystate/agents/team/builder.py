"""Declaring a team: agents whose parameters name what they read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, Optional, Unpack, overload

from pydantic import BaseModel, ConfigDict, Field, create_model, with_config
from typing_extensions import TypedDict

from waystate.agents.owners.graph import owning
from waystate.agents.owners.propagation import propagating
from waystate.agents.team.items import AgentsAndItems, item_task
from waystate.agents.team.members import Member, refitted
from waystate.agents.team.state import MultiAgentState
from waystate.agents.team.wiring import Agent, Wiring
from waystate.definition.builder import Function, Policy, Transition, Workflow, caller_names
from waystate.definition.codec import OBJECT, Codec
from waystate.definition.compiled import Definition, Migration, Rule
from waystate.definition.inputs import opened
from waystate.definition.policy import Limits
from waystate.definition.tools.rule import ToolRule
from waystate.definition.work import Work
from waystate.engine.step.step import Step
from waystate.values.errors import DefinitionError, WorkError
from waystate.values.strict import Json

_GOAL = "Update the input or recompile an agent to run what that affects, or finish."
_STRICT = ConfigDict(extra="forbid", protected_namespaces=())


class Team(Workflow[MultiAgentState]):
    """Agents that each fill one typed field. After a change, only those that it reaches run again."""

    def __init__(
        self,
        name: str,
        input: type[BaseModel] | None = None,
        limits: Limits = Limits(),  # noqa: B008
        version: int = 1,
        migrations: Mapping[int, Migration] | None = None,
        internal: bool = False,
        *,
        rules: Iterable[Rule | ToolRule] = (),
        tools: str | Sequence[str] = (),
    ) -> None:
        super().__init__(name, None, rules, limits, version, migrations, internal, tools=tools)
        self.input = input
        self._input = self._model(input, "The input") or OBJECT
        self._agents: dict[str, Agent] = {}
        self._state_model: Callable[[], type[MultiAgentState]] | None = None

    @overload
    def agent(self, function: Function, /) -> Function: ...
    @overload
    def agent(
        self,
        /,
        *,
        name: str | None = None,
        memory: type[BaseModel] | None = None,
        version: str | None = None,
        each: str | None = None,
        **policy: Unpack[Policy],
    ) -> Callable[[Function], Function]: ...
    def agent(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        memory: type[BaseModel] | None = None,
        version: str | None = None,
        each: str | None = None,
        **policy: Unpack[Policy],
    ) -> Any:
        """Declare an agent. Each parameter after the step is `input` or another agent; its return type is its field's.

        Change `version` when its code or prompt changes, so that runs know that it needs recompiling. With
        `each="input.tickets"` it runs once for each item of that list or dict, which it gets as `item`.
        """
        names = caller_names()

        def declare(function: Function) -> Function:
            work = self._work(function, name, policy, names)
            if work.name in self._agents:
                self._problems.append(f"Agent {work.name!r} is declared twice. Rename one of them with name=.")
            kept = self._model(memory, f"The memory of {work.name!r}")
            self._agents[work.name] = Agent(work, kept, None if version is None else str(version), each)
            self._state_model = None
            return function

        return declare if function is None else declare(function)

    def _compile(self) -> Definition:
        wiring, governance = Wiring(self._agents, self._input, self._tasks), self._governance()
        members = wiring.members
        if problems := [*self._problems, *wiring.problems]:
            raise DefinitionError(problems, f"Team {self.name!r}")
        # One class for as long as the agents are the same, so that contexts from two runtimes compare equal.
        self._state_model = self._state_model or cache(partial(_state_model, self._input, members))
        context, graph = Codec(self._state_model()), partial(AgentsAndItems, members)
        update = create_model("Update", __config__=_STRICT, input=(self._input.annotation, ...))
        agent: Any = Literal[*members] | None
        recompile = create_model("Recompile", __config__=_STRICT, agent=(agent, None), reason=(str | None, None))
        offers = {
            "update": Transition("working", input=update),
            "recompile": Transition("working", input=recompile),
        }
        tasks: dict[str, Work] = {}
        for name, member in members.items():
            tasks[name] = work = owning(self._agents[name].work, member.returns.annotation, graph)
            if member.each is not None:
                tasks[item_task(name)] = replace(work, name=item_task(name))
                tasks[name] = Work(name, partial(_hand_out, graph))
        brief = Definition(self.name, "", {}, context=self._input)

        def accepted(given: Any) -> Json:
            stored = {"input": opened(brief, given)[0]}
            for each in (member.each for member in members.values()):
                if each is not None and each.path[0] == "input":
                    try:
                        each.items(stored)
                    except WorkError as error:
                        raise WorkError("INPUT_SCHEMA_VIOLATION", error.message) from None
            return stored

        def opening(given: Any) -> tuple[Json, Json]:
            empty = MultiAgentState().model_dump(round_trip=True) | accepted(given)
            return refitted(members, empty, fresh=True), None

        signatures = {name: member.signature for name, member in members.items()}
        definition = propagating(self, graph, offers, _GOAL, tasks, ends_as_child=True)
        ready = definition.states["ready"]
        edges = {**ready.edges, "update": replace(ready.edges["update"], input=_Update(update, accepted))}
        return replace(
            definition,
            states={**definition.states, "ready": replace(ready, edges=edges)},
            context=context,
            about={
                "kind": "team",
                "agents": signatures,
                "inputSchema": self._input.schema,
                "activeField": "active_agent",
            },
            opening=opening,
            refit=partial(refitted, members),
            **governance,
        )


class _Update(Codec):
    """Checks the input as a start does, so that a misspelt key is not dropped in silence."""

    def __init__(self, model: type[BaseModel], accepted: Callable[[Any], Json]) -> None:
        super().__init__(model)
        self._accepted = accepted

    def receive(self, given: Any) -> tuple[Json, Json]:
        if isinstance(given, Mapping) and given.keys() == {"input"} and given["input"] is not None:
            return self._accepted(given["input"]), []
        raise WorkError("INPUT_SCHEMA_VIOLATION", 'update takes {"input": …}, with the whole new input.')


def _hand_out(graph: Callable[[Step], AgentsAndItems], step: Step, name: str, runs: int, is_alone: bool) -> None:
    graph(step).hand_out(name, runs)


def _state_model(input: Codec, members: Mapping[str, Member]) -> type[MultiAgentState]:
    kinds, fields = dict[str, Any](), dict[str, Any]()
    for name, member in members.items():
        memory, output = member.memory and member.memory.annotation, member.returns.annotation
        if member.each is not None:
            memory, output = memory and member.each.of(memory) | None, member.each.stored_outputs(output)
        kinds[name], fields[name] = memory, (Optional[output], None)  # noqa: UP045
    memories = with_config(_STRICT)(TypedDict("AgentStates", kinds))  # type: ignore[operator]
    fields |= {"input": (input.annotation, ...), "agent_states": (memories, Field(repr=False))}
    config = ConfigDict(extra="ignore", protected_namespaces=())
    return create_model("MultiAgentState", __base__=MultiAgentState, __config__=config, **fields)
