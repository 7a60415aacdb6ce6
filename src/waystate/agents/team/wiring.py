"""Reading a team's wiring from its agents' parameters, and finding what is wrong with it."""

import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from waystate.agents.owners.schedule import cycle
from waystate.agents.team.each import Each, each_of
from waystate.agents.team.members import Member
from waystate.agents.team.state import MultiAgentState
from waystate.definition.checks import memory_problems, work_problems
from waystate.definition.codec import Codec
from waystate.definition.misfits import misfits
from waystate.definition.work import Work
from waystate.values.strict import Json, fingerprint
from waystate.values.suggestions import suggest


@dataclass(frozen=True)
class Agent:
    """One `@team.agent` declaration."""

    work: Work
    memory: Codec | None
    version: str | None
    each: Any


class Wiring:
    """Checks a team's agents, and builds its `members`. They are usable only if there are no `problems`."""

    def __init__(self, agents: Mapping[str, Agent], input: Codec, tasks: Mapping[str, Work]) -> None:
        self.problems = [] if agents else ["It has no agents. Declare one with @team.agent."]
        self._agents, self._outputs = agents, {"input": input}
        self._hints: dict[str, dict[str, Any]] = {}
        self._returns: dict[str, Codec] = {}
        self._each: dict[str, Each] = {}
        for name, agent in agents.items():
            self.problems += _name_problems(name, tasks)
            try:
                hints = _hints(agent.work)
                self._returns[name], self._hints[name] = _storable(hints.pop("return")), hints
            except Exception as error:
                self.problems.append(f"Agent {name!r}: {str(error).splitlines()[0]}")
        self._begun: set[str] = set()
        self.members = {name: self._member(name) for name in self._hints if self._output(name) is not None}
        loops = (cycle(name, self._sources(name), self._sources) for name in self._hints)
        if loop := next(filter(None, loops), None):
            self.problems.append(f"Agents read each other in a cycle: {loop}. For a loop, use a Workflow's steps.")

    def _sources(self, name: str) -> list[str]:
        each = self._agents[name].each if name in self._agents else None
        source = each.partition(".")[0] if isinstance(each, str) else "item"
        return [source if other == "item" else other for other in self._hints.get(name, ())]

    def _output(self, name: str) -> Codec | None:
        """The type of an agent's field, or None if a problem hides it. With `each` it has the collection's shape."""
        if name in self._returns and name not in self._begun:
            self._begun.add(name)
            if self._agents[name].each is None:
                self._outputs[name] = self._returns[name]
            elif each := self._each_of(name, self._agents[name].each):
                self._each[name] = each
                self._outputs[name] = Codec(each.of(self._returns[name].annotation) if each.container else Any)
        return self._outputs.get(name)

    def _each_of(self, name: str, given: Any) -> Each | None:
        about, path = f"Agent {name!r} has each={given!r:.200}", str(given).split(".")
        if not isinstance(given, str):
            self.problems.append(f'{about}, which is not a path such as "input.tickets".')
        elif path[0] != "input" and path[0] not in self._agents:
            known = suggest(path[0], ["input", *self._agents])
            self.problems.append(f"{about}, which starts with no agent and not with 'input'.{known}")
        elif "item" not in self._hints[name]:
            self.problems.append(f"{about}, so it needs a parameter named item.")
        elif (source := self._output(path[0])) is not None:
            try:
                return each_of(path, source.annotation)
            except TypeError as error:
                self.problems.append(f"{about}, which names no list or dict: {error}")
        return None

    def _member(self, name: str) -> Member:
        agent, wanted, each = self._agents[name], self._hints[name], self._each.get(name)
        self.problems += work_problems(agent.work, 1 + len(wanted), f"the parameters of {name!r}")
        self.problems += memory_problems(name, agent.memory)
        reads = {}
        for other, kind in wanted.items():
            source = each.item if each and other == "item" else self._output(other)
            if source is None and other not in self._agents:  # Or else that agent's own problem is reported.
                advice = " For an item, give it each=." if other == "item" else suggest(other, ["input", *self._agents])
                unknown = f"Agent {name!r} has the parameter {other!r}, which is no agent and not 'input'."
                self.problems.append(unknown + advice)
            if source is None:
                continue
            try:
                reads[other] = _storable(source.annotation if kind is inspect.Signature.empty else kind)
                reasons = list(misfits(source.annotation, reads[other].annotation, other))
            except Exception as error:
                reasons = [str(error).splitlines()[0]]
            self.problems += [f"Agent {name!r} cannot read {other!r} as it is typed: {why}" for why in reasons]
        types: Json = {"reads": {other: _schema(codec) for other, codec in reads.items()}}
        types |= {"each": each.path} if each else {}
        returns = self._returns[name]
        signature = fingerprint([agent.version, types, _schema(returns), _schema(agent.memory)])
        about = inspect.getdoc(agent.work.function) if inspect.isroutine(agent.work.function) else None
        return Member(about, agent.version, reads, returns, self._outputs[name], agent.memory, signature, each)


def _name_problems(name: str, tasks: Mapping[str, Work]) -> Iterator[str]:
    if not name.isidentifier() or name.startswith("_"):
        yield f"An agent cannot be named {name!r}: it must be an identifier with no leading underscore. Pass name=."
    elif name in MultiAgentState.model_fields or hasattr(MultiAgentState, name):
        yield f"Agent {name!r} clashes with MultiAgentState.{name}. Give it another name."
    elif name in tasks:
        yield f"{name!r} is both an agent and a task. Rename one of them with name=."


def _hints(work: Work) -> dict[str, Any]:
    """The type of each parameter after the step, and of `return`."""
    signature, empty = work.signature, inspect.Signature.empty
    if signature.return_annotation is empty:
        raise TypeError("it needs a return annotation, which is the type of its field.")
    parameters = list(signature.parameters.values())[1:]
    if any(each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters):
        raise TypeError("each parameter names one thing that it reads, so none can be *args, **kwargs or keyword-only.")
    found = {each.name: each.annotation for each in parameters} | {"return": signature.return_annotation}
    return {name: kind if kind is empty else work.resolve(kind) for name, kind in found.items()}


def _storable(kind: Any) -> Codec:
    codec = Codec(kind)
    codec.validators  # noqa: B018  (It raises now, if pydantic cannot use the type.)
    return codec


def _schema(codec: Codec | None) -> Json:
    """A description of the type that changes when the type does."""
    try:
        return codec and (codec.schema or TypeAdapter(codec.annotation).json_schema())
    except Exception:  # Some valid types have no schema.
        return re.sub(r" at 0x\w+", "", repr(codec and codec.annotation))
