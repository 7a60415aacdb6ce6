"""A workflow as data: what Python, YAML, teams and workspaces all compile to, and what `decide` reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from waystate.definition.codec import OBJECT, Codec
from waystate.definition.policy import Limits
from waystate.definition.tools.patterns import matches
from waystate.definition.tools.rule import Clause, clause_from
from waystate.definition.work import Work
from waystate.values.strict import Json, dumps, fingerprint, loads

Guard: TypeAlias = Callable[[Any], object]


@dataclass(frozen=True, slots=True)
class Rule:
    """An invariant that is proved over the workflow's graph: every path to `reach` passes `after`.

    A `Runtime` refuses a workflow that breaks it, and shows the shortest path that does. A name means the state if
    there is one, and otherwise every transition of that name. "state.transition" picks one transition.

    Args:
        reach: The state or transition to protect. A tool's name stands for every state that offers the tool.
        after: The state or transition that must be passed first. Of a list, any one will do.
        by: With "human", `after` counts only where nobody but a human can take it.
        role: `after` counts only where the caller must have this role.
        since: States or transitions that void an earlier `after`, as an edit voids an approval.
    """

    reach: str
    after: str | Sequence[str]
    by: Literal["human"] | None = None
    role: str | None = None
    since: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        for key in ("after", "since"):
            if isinstance(names := getattr(self, key), list):
                object.__setattr__(self, key, tuple(names))


@dataclass(frozen=True, slots=True)
class Migration:
    """Carries stored runs from one version of a workflow to the next: `migrations={1: Migration(...)}`.

    Args:
        states: `{old name: new name}` for the states that were renamed or removed.
        context: A function that takes the stored context, as a dict, and returns the new one.
    """

    states: Mapping[str, str] = field(default_factory=dict)
    context: Callable[[dict[str, Any]], dict[str, Any]] | None = None


class Arguments(Protocol):
    """Validates a transition's arguments. `Codec` implements this."""

    @property
    def schema(self) -> Json:
        """The JSON Schema to offer to callers, or None for any object."""

    def receive(self, given: Any) -> tuple[Json, Json]:
        """The JSON to store and the paths of the fields that were left unset, or a `WorkError`."""

    def decode(self, stored: Json) -> Any:
        """What `step.arguments` shows."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Edge:
    """A compiled transition. `by` says who takes it: a caller, the state's step, a timer, or an automatic chain.

    A caller may also submit a chain's transition by name. After the action, the first of `branches` whose guard passes
    replaces `target`. `precheck` runs after the guard, and refuses if a branch could not be decided. `about` has the
    title and description, which are stored for display. A timer has either a delay, `after`, or a function, `at`.
    """

    name: str
    target: str | None
    by: Literal["caller", "step", "timer", "chain"] = "caller"
    human: bool = False
    role: str | None = None
    interrupts: bool = False
    after: float | None = None
    input: Arguments = OBJECT
    guard: Guard | None = None
    precheck: Guard | None = None
    action: Work | None = None
    branches: tuple[tuple[Guard, str], ...] = ()
    about: Mapping[str, Json] = field(default_factory=dict)
    at: Callable[[Any], object] | None = None
    # Returns starting values for the arguments. It decides nothing, so it is not part of the stored shape.
    prefill: Callable[[Any], object] | None = None

    @property
    def targets(self) -> tuple[str | None, ...]:
        """Everywhere it can lead. None stays put."""
        return (self.target, *(target for _, target in self.branches))


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """A compiled state. Its `step` runs on each entry. A step with no transitions may be in a terminal state."""

    name: str
    edges: Mapping[str, Edge] = field(default_factory=dict)
    terminal: bool = False
    goal: str | None = None
    step: Work | None = None
    on_error: str | None = None
    memory: Codec | None = None
    about: Mapping[str, Json] = field(default_factory=dict)
    # Patterns of the tools that it offers, beyond the workflow's.
    tools: tuple[str, ...] = ()

    @cached_property
    def own(self) -> tuple[str, ...]:
        """The transitions that its step chooses from."""
        return tuple(name for name, edge in self.edges.items() if edge.by == "step")

    @cached_property
    def timers(self) -> Mapping[str, float]:
        """The delay of each timer that has one."""
        return {name: edge.after for name, edge in self.edges.items() if edge.after is not None}

    @cached_property
    def dated(self) -> list[str]:
        """The names of the timers that have an `at` function."""
        return [name for name, edge in self.edges.items() if edge.at is not None]

    @cached_property
    def exits(self) -> tuple[str, ...]:
        """The transitions that lead out of it without its step."""
        return tuple(name for name, edge in self.edges.items() if edge.by != "step" and any(edge.targets))

    @cached_property
    def takes_callers(self) -> bool:
        """Whether it has any transition that a caller may submit."""
        return any(edge.by in ("caller", "chain") for edge in self.edges.values())

    @cached_property
    def asks_human(self) -> bool:
        """Whether any of its transitions is for humans only."""
        return any(edge.human for edge in self.edges.values())

    @cached_property
    def chains(self) -> bool:
        """Whether all of its transitions are automatic."""
        return bool(self.edges) and not self.terminal and all(edge.by == "chain" for edge in self.edges.values())


class Deadline(NamedTuple):
    """A timer that counts from the start of the run.

    It enters `target` without running that state's step or automatic transitions. With no target it is only recorded.
    """

    after: float
    target: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    """A compiled workflow."""

    name: str
    initial: str
    states: Mapping[str, State]
    version: int = 1
    context: Codec = OBJECT
    # What a caller may give to fill the context. Without it, a caller gives the context itself.
    input: Codec | None = None
    tasks: Mapping[str, Work] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    limits: Limits = field(default_factory=Limits)
    migrations: Mapping[int, Migration] = field(default_factory=dict)
    internal: bool = False
    about: Mapping[str, Json] = field(default_factory=dict)
    deadline: Deadline | None = None
    longest_chain: int = 50
    # Builds (the context, the input to keep) from a caller's input, where the input is not itself the context.
    opening: Callable[[Any], tuple[Json, Json]] | None = None
    # Maps a stored context to what this definition expects of it, before it is checked to fit. Must be idempotent.
    refit: Callable[[Json], Json] | None = None
    # A spawned task that meets a limit fails like any other, so `optional` and `on_error` catch it.
    soft_limits: bool = False
    # An action whose outcome is unknown refuses its transition, and the run stays usable.
    survives_unknown: bool = False
    # False once a run has effects that a copy of it would share.
    forkable: bool = True
    tool_rules: tuple[Clause, ...] = ()
    # Patterns of the tools that are offered in every state that is not an end.
    tools: tuple[str, ...] = ()

    def edges(self) -> Iterator[tuple[State, Edge]]:
        """Every declared transition, with the state that it leaves."""
        return ((state, edge) for state in self.states.values() for edge in state.edges.values())

    @cached_property
    def listed_tools(self) -> tuple[str, ...]:
        """Every tool pattern that the workflow or a state lists. If there are none, all tools are offered."""
        of_states = (pattern for state in self.states.values() for pattern in state.tools)
        return tuple(dict.fromkeys((*self.tools, *of_states)))

    def tools_in(self, state_name: str) -> tuple[str, ...]:
        """The patterns that are listed for that state, by itself or by the workflow."""
        state = self.states.get(state_name)
        return () if state is None or state.terminal else (*self.tools, *state.tools)

    def offers(self, state_name: str, tool: str) -> bool:
        """Whether the tool may be called in that state."""
        return not self.listed_tools or matches(self.tools_in(state_name), tool)

    def offered_in(self, tool: str) -> list[str]:
        """The states that offer the tool."""
        return [name for name in self.states if self.offers(name, tool)]

    @cached_property
    def validators(self) -> frozenset[str]:
        """The names of the validators in its context and its memories."""
        memories = (state.memory.validators for state in self.states.values() if state.memory is not None)
        return self.context.validators.union(*memories)

    @cached_property
    def shape(self) -> str:
        """The definition without its functions, as the JSON text that is stored. `from_shape` reads it."""
        return dumps(
            {
                "name": self.name,
                "version": self.version,
                "initial": self.initial,
                "context": self.context.schema,
                "states": {name: _state_shape(state) for name, state in self.states.items()},
                "tasks": sorted(self.tasks),
                "rules": [asdict(rule) for rule in self.rules],
                "limits": asdict(self.limits),
                "internal": self.internal,
                "about": dict(self.about),
                "deadline": self.deadline and self.deadline._asdict(),
                "soft_limits": self.soft_limits,
                "forkable": self.forkable,
            }
            | ({"tools": self.tools} if self.tools else {})
            | ({"tool_rules": [clause.shape for clause in self.tool_rules]} if self.tool_rules else {})
        )

    @cached_property
    def digest(self) -> str:
        """The name under which the shape is stored."""
        return fingerprint(self.shape)


def _state_shape(state: State) -> Json:
    return {
        "terminal": state.terminal,
        "goal": state.goal,
        "step": state.step is not None,
        "on_error": state.on_error,
        "memory": state.memory and state.memory.schema,
        "about": dict(state.about),
        "edges": {
            name: {key: getattr(edge, key) for key in _EDGE_FACTS}
            | {"schema": edge.input.schema, "guard": bool(edge.guard), "action": bool(edge.action)}
            | {"branches": edge.targets[1:], "about": dict(edge.about)}
            | ({"at": True} if edge.at else {})
            for name, edge in state.edges.items()
        },
    } | ({"tools": state.tools} if state.tools else {})


_EDGE_FACTS = ("target", "by", "human", "role", "interrupts", "after")


def _absent(step: object) -> None:
    raise LookupError("This definition was read from the store, so it has no code to run.")


def from_shape(text: str) -> Definition:
    """Rebuild a definition from its stored shape, with the same digest. It can be drawn and proved, but not run."""
    shape = loads(text)

    def edge(name: str, stored: Json) -> Edge:
        arguments = Codec(dict[str, Any])
        arguments.schema = stored["schema"]
        return Edge(
            name,
            **{key: stored[key] for key in _EDGE_FACTS},
            input=arguments,
            guard=_absent if stored["guard"] else None,
            action=Work(name, _absent) if stored["action"] else None,
            branches=tuple((_absent, target) for target in stored["branches"]),
            about=stored["about"],
            at=_absent if "at" in stored else None,
        )

    def state(name: str, stored: Json) -> State:
        edges = {key: edge(key, value) for key, value in stored["edges"].items()}
        step = Work(name, _absent) if stored["step"] else None
        facts = {key: stored[key] for key in ("terminal", "goal", "on_error", "about")}
        return State(name, edges, step=step, tools=tuple(stored.get("tools", ())), **facts)

    definition = Definition(
        **{key: shape[key] for key in ("name", "version", "initial", "internal", "about", "soft_limits", "forkable")},
        states={name: state(name, stored) for name, stored in shape["states"].items()},
        rules=tuple(Rule(**rule) for rule in shape["rules"]),
        limits=Limits(**shape["limits"]),
        deadline=shape["deadline"] and Deadline(**shape["deadline"]),
        tool_rules=tuple(map(clause_from, shape.get("tool_rules", ()))),
        tools=tuple(shape.get("tools", ())),
    )
    vars(definition)["shape"] = text
    return definition


def successors(workflow: Definition, state: State) -> Iterator[str]:
    """The states that can follow `state`, by any kind of edge."""
    for edge in state.edges.values():
        yield from (target for target in edge.targets if target is not None)
    if state.on_error is not None:
        yield state.on_error
    if workflow.deadline and workflow.deadline.target is not None and not state.terminal:
        yield workflow.deadline.target
