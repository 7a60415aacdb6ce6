"""Declaring a team: agents whose parameters name what they read."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal, Optional, Unpack, overload

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model, with_config
from typing_extensions import TypedDict

from waystate.agents.owners.graph import owning
from waystate.agents.owners.propagation import propagating
from waystate.agents.owners.schedule import cycle
from waystate.agents.team.state import Agents, Member, MultiAgentState, refitted
from waystate.definition.builder import Function, Policy, Transition, Workflow, caller_names
from waystate.definition.checks import memory_problems, work_problems
from waystate.definition.codec import OBJECT, Codec
from waystate.definition.compiled import Definition, Migration
from waystate.definition.inputs import opened
from waystate.definition.misfits import misfits
from waystate.definition.policy import Limits
from waystate.definition.work import Work
from waystate.values.errors import DefinitionError, WorkError
from waystate.values.strict import Json, fingerprint
from waystate.values.suggestions import suggest

_GOAL = "Update the input or recompile an agent to run what that affects, or finish."
_STRICT = ConfigDict(extra="forbid", protected_namespaces=())


@dataclass(frozen=True)
class _Agent:
    work: Work
    memory: Codec | None
    version: str | None


class Team(Workflow):
    """Agents that each fill one typed field. After a change, only those that it reaches run again."""

    def __init__(
        self,
        name: str,
        input: type[BaseModel] | None = None,
        limits: Limits = Limits(),  # noqa: B008
        version: int = 1,
        migrations: Mapping[int, Migration] | None = None,
        internal: bool = False,
    ) -> None:
        super().__init__(name, None, (), limits, version, migrations, internal)
        self.input = input
        self._input = self._model(input, "The input") or OBJECT
        self._agents: dict[str, _Agent] = {}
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
        **policy: Unpack[Policy],
    ) -> Any:
        """Declare an agent. Each parameter after the step is `input` or another agent; its return type is its field's.

        Change `version` when its code or prompt changes, so that runs know that it needs recompiling.
        """
        names = caller_names()

        def declare(function: Function) -> Function:
            work = self._work(function, name, policy, names)
            if work.name in self._agents:
                self._problems.append(f"Agent {work.name!r} is declared twice. Give one another name=.")
            kept = self._model(memory, f"The memory of {work.name!r}")
            self._agents[work.name] = _Agent(work, kept, None if version is None else str(version))
            self._state_model = None
            return function

        return declare if function is None else declare(function)

    def _compile(self) -> Definition:
        problems = list(self._problems)
        members = self._members(problems)
        if problems:
            raise DefinitionError(problems, f"Team {self.name!r}")
        # One class for as long as the agents are the same, so that contexts from two runtimes compare equal.
        self._state_model = self._state_model or cache(partial(_state_model, self._input, members))
        context, graph = Codec(self._state_model()), partial(Agents, members)
        update = create_model("Update", __config__=_STRICT, input=(self._input.annotation, ...))
        agent: Any = Literal[*members] | None
        recompile = create_model("Recompile", __config__=_STRICT, agent=(agent, None), reason=(str | None, None))
        offers = {
            "update": Transition("working", input=update),
            "recompile": Transition("working", input=recompile),
        }
        tasks = {name: owning(each.work, members[name].output.annotation, graph) for name, each in self._agents.items()}
        brief = Definition(self.name, "", {}, context=self._input)

        def opening(given: Any) -> tuple[Json, Json]:
            empty = MultiAgentState().model_dump(round_trip=True) | {"input": opened(brief, given)[0]}
            return refitted(members, empty, fresh=True), None

        signatures = {name: member.signature for name, member in members.items()}
        definition = propagating(self, graph, offers, _GOAL, tasks, ends_as_child=True)
        ready = definition.states["ready"]
        edges = {**ready.edges, "update": replace(ready.edges["update"], input=_Update(update, brief))}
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
        )

    def _members(self, problems: list[str]) -> dict[str, Member]:
        if not self._agents:
            problems.append("It has no agents. Declare one with @team.agent.")
        outputs, hints = {"input": self._input}, {}
        for name, agent in self._agents.items():
            problems += _name_problems(name, self._tasks)
            try:
                hints[name] = _hints(agent.work)
                outputs[name] = _storable(hints[name].pop("return"))
            except Exception as error:
                hints.pop(name, None)
                problems.append(f"Agent {name!r}: {str(error).splitlines()[0]}")
        members = {}
        for name, wanted in hints.items():
            agent, reads = self._agents[name], {}
            problems += work_problems(agent.work, 1 + len(wanted), f"the parameters of {name!r}")
            problems += memory_problems(name, agent.memory)
            for other, kind in wanted.items():
                if other not in outputs:
                    if other not in self._agents:  # Or else that agent's own problem is reported.
                        unknown = f"Agent {name!r} has the parameter {other!r}, which is no agent and not 'input'."
                        problems.append(unknown + suggest(other, outputs))
                    continue
                source = outputs[other].annotation
                try:
                    reads[other] = _storable(source if kind is inspect.Signature.empty else kind)
                    reasons = list(misfits(source, reads[other].annotation, other))
                except Exception as error:
                    reasons = [str(error).splitlines()[0]]
                problems += [f"Agent {name!r} cannot read {other!r} as it is typed: {why}" for why in reasons]
            types = {"reads": {other: _schema(codec) for other, codec in reads.items()}}
            signature = fingerprint([agent.version, types, _schema(outputs[name]), _schema(agent.memory)])
            about = inspect.getdoc(agent.work.function) if inspect.isroutine(agent.work.function) else None
            members[name] = Member(about, agent.version, reads, outputs[name], agent.memory, signature)
        loops = (cycle(name, list(reads), lambda other: hints.get(other, ())) for name, reads in hints.items())
        if loop := next(filter(None, loops), None):
            problems.append(f"Agents read each other in a cycle: {loop}. For a loop, use a Workflow's steps.")
        return members


class _Update(Codec):
    """Checks the input as a start does, so that a misspelt key is not dropped in silence."""

    def __init__(self, model: type[BaseModel], brief: Definition) -> None:
        super().__init__(model)
        self._brief = brief

    def receive(self, given: Any) -> tuple[Json, Json]:
        if isinstance(given, Mapping) and given.keys() == {"input"} and given["input"] is not None:
            return {"input": opened(self._brief, given["input"])[0]}, []
        raise WorkError("INPUT_SCHEMA_VIOLATION", 'update takes {"input": …}, with the whole new input.')


def _name_problems(name: str, tasks: Mapping[str, Work]) -> Iterator[str]:
    if not name.isidentifier() or name.startswith("_"):
        yield f"An agent's name is that of a field, so it cannot be {name!r}. Give it a name=."
    elif name in MultiAgentState.model_fields or hasattr(MultiAgentState, name):
        yield f"Agent {name!r} clashes with MultiAgentState.{name}. Give it another name."
    elif name in tasks:
        yield f"{name!r} is both an agent and a task. Give one another name=."


def _hints(work: Work) -> dict[str, Any]:
    """The type of each parameter after the step, and of `return`."""
    signature, empty = work.signature, inspect.Signature.empty
    if signature.return_annotation is empty:
        raise TypeError("it needs a return annotation, which is the type of its field.")
    parameters = list(signature.parameters.values())[1:]
    if any(each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters):
        raise TypeError("each parameter names one thing that it reads, so there is no * among them.")
    found = {each.name: each.annotation for each in parameters} | {"return": signature.return_annotation}
    return {name: kind if kind is empty else work.resolve(kind) for name, kind in found.items()}


def _storable(kind: Any) -> Codec:
    codec = Codec(kind)
    codec.validators  # noqa: B018  (It raises now, if pydantic cannot use the type.)
    return codec


def _schema(codec: Codec | None) -> Json:
    """What tells one type from another."""
    try:
        return codec and (codec.schema or TypeAdapter(codec.annotation).json_schema())
    except Exception:  # Some valid types have no schema.
        return re.sub(r" at 0x\w+", "", repr(codec and codec.annotation))


def _state_model(input: Codec, members: Mapping[str, Member]) -> type[MultiAgentState]:
    kinds = {name: member.memory and member.memory.annotation for name, member in members.items()}
    memories = with_config(_STRICT)(TypedDict("AgentStates", kinds))  # type: ignore[operator]
    fields: dict[str, Any] = {name: (Optional[each.output.annotation], None) for name, each in members.items()}  # noqa: UP045
    fields |= {"input": (input.annotation, ...), "agent_states": (memories, Field(repr=False))}
    config = ConfigDict(extra="ignore", protected_namespaces=())
    return create_model("MultiAgentState", __base__=MultiAgentState, __config__=config, **fields)
