"""What users read of a run. Values are decoded on first use, and are the reader's own copies."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import InitVar, asdict, dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from waystate.definition.actor import Actor, actor_from, actor_json
from waystate.definition.codec import ANY
from waystate.definition.compiled import Definition, Edge
from waystate.definition.policy import Limits
from waystate.definition.question import QUESTION
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.machine.state import RunStatus as RunStatus
from waystate.machine.task_view import Failure as Failure
from waystate.machine.task_view import Task as Task
from waystate.machine.task_view import failure, lazy, moment, read, task_json, task_views
from waystate.machine.transitions import offered
from waystate.values.generics import Generic, TypeVar
from waystate.values.strict import Json, clone, loads

Context = TypeVar("Context", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class Offer:
    """A transition that can be submitted now. `actor` is "human", or "agent" if anyone may take it."""

    target: str | None
    actor: str
    role: str | None
    schema: Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class WaitingMessage:
    """A message that was sent to a run, which has not yet taken it. `seq` is that of its entry in the journal."""

    name: str
    arguments: dict[str, Any]
    actor: Actor
    at: datetime
    seq: int


class Facts(NamedTuple):
    """What a `Run` is read with. `definition` is the loaded one if the run fits that, and else its stored shape.

    Its JSON is shared, and must not be changed.
    """

    definition: Definition
    workflows: Mapping[str, Definition]
    exact: bool
    edges: Sequence[Edge]
    nodes: Sequence[Node]
    timers: Mapping[str, float | None]
    entered: float
    input: Json
    used: Mapping[str, float]
    context: Json
    memory: Mapping[str, Json]
    opening: Json
    messages: Sequence[Json]


def _context(run: "Run") -> Any:
    return read(facts(run).definition.context, facts(run).context, facts(run).exact)


def _memory(run: "Run") -> dict[str, Any]:
    known = facts(run)
    states = known.definition.states
    codecs = {name: states[name].memory for name in known.memory if name in states}
    return {name: read(codecs.get(name) or ANY, value, known.exact) for name, value in known.memory.items()}


def _transitions(run: "Run") -> dict[str, Offer]:
    return {
        edge.name: Offer(edge.target, "human" if edge.human else "agent", edge.role, clone(edge.input.schema))
        for edge in facts(run).edges
    }


def _tasks(run: "Run") -> list[Task]:
    return task_views(run.id, facts(run).nodes, facts(run).definition, facts(run).workflows)


def _input(run: "Run") -> Json:
    known = facts(run)
    if known.input is not None or known.opening is None:
        return clone(known.input)
    first = loads(known.opening)["context"] if isinstance(known.opening, str) else clone(known.opening["context"])
    return first["input"] if known.definition.about.get("kind") == "team" else first


def _messages(run: "Run") -> list[WaitingMessage]:
    return [
        WaitingMessage(
            each["name"], clone(each["arguments"]), actor_from(each["actor"]), moment(each["time"]), each["seq"]
        )
        for each in facts(run).messages
    ]


@dataclass(frozen=True)
class Run(Generic[Context]):
    """A run as it was when it was read. It does not update itself, and changing it changes nothing in the store.

    - `context` is an instance of the workflow's model. It is a dict if there is no model, if the workflow is not
      loaded, or if the stored data no longer fits.
    - `memory` has the memory of each step that has stored any, and `input` is the JSON that the run was started with.
    - `transitions` is what callers can submit now. `pending` has the ids of the child runs and questions that wait for
      a caller.
    - `tasks` are the tasks and calls of the latest state that made any. `messages` are those not yet taken, oldest
      first.
    - `version` counts the changes to its state and context, and `seq` the entries of its journal.
    """

    id: str
    workflow: str
    state: str
    status: RunStatus
    version: int
    seq: int
    error: Failure | None
    spent: float = field(repr=False)
    limits: Limits = field(repr=False)
    labels: Mapping[str, str] = field(repr=False)
    parent: str | None = field(repr=False)
    pending: list[str] = field(repr=False)
    goal: str | None = field(repr=False)
    created: datetime = field(repr=False)
    updated: datetime = field(repr=False)
    context: Context = field(default=lazy(_context), init=False, repr=False)
    memory: dict[str, Any] = field(default=lazy(_memory), init=False, repr=False)
    input: Any = field(default=lazy(_input), init=False, repr=False)
    transitions: dict[str, Offer] = field(default=lazy(_transitions), init=False, repr=False)
    tasks: list[Task] = field(default=lazy(_tasks), init=False, repr=False)
    messages: list[WaitingMessage] = field(default=lazy(_messages), init=False, repr=False)
    _facts: InitVar[Any] = None

    def __post_init__(self, _facts: Facts) -> None:
        vars(self)["_facts"] = _facts

    def to_json(self) -> dict[str, Any]:
        """Plain JSON, as `--json` prints it."""
        # These keys are released, so none may be renamed or dropped.
        plain = ("id", "workflow", "state", "status", "version", "seq", "goal", "spent", "labels", "parent", "pending")
        return {name: clone(getattr(self, name)) for name in plain} | {
            "created": self.created.isoformat(),
            "updated": self.updated.isoformat(),
            "limits": asdict(self.limits),
            "error": self.error and asdict(self.error),
            "transitions": {name: asdict(offer) for name, offer in self.transitions.items()},
            "tasks": [task_json(task) for task in self.tasks],
            "messages": [_message_json(message) for message in _messages(self)],
            "input": _input(self),
            "context": clone(facts(self).context),
            "memory": clone(facts(self).memory),
        }

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        as_json = core_schema.plain_serializer_function_ser_schema(cls.to_json)
        return core_schema.is_instance_schema(cls, serialization=as_json)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {"type": "object", "title": "Run"}


def _message_json(message: WaitingMessage) -> Json:
    sender = {"actor": actor_json(message.actor), "at": message.at.isoformat(), "seq": message.seq}
    return {"name": message.name, "arguments": message.arguments, **sender}


def view(
    run: RunState,
    definition: Definition,
    workflows: Mapping[str, Definition],
    error: Json = None,
    state: str | None = None,
) -> Run:
    """`run` as it stands. `error` says that it is stranded, and `state` is its name after pending migrations."""
    place, nodes = definition.states.get(state or run.state), _shown(run)
    edges = [] if error else offered(place, run)
    used = {"steps": run.steps - run.since[0], "tasks": run.tasks - run.since[1], "transitions": run.transitions}
    exact, context = run.shape == definition.digest, run.context.freeze()
    # Tasks that run together could not keep a stored one true.
    if run.graph.tasks and "activeField" in definition.about:
        spawns = (task for task in nodes if not task.internal and task.call is None)
        active = (task.name for task in spawns if task.status in ("running", "waiting"))
        context = context | {definition.about["activeField"]: next(active, None)}
    values = (context, {name: document.freeze() for name, document in run.memory.items()}, run.opening, run.messages)
    return Run(
        run.id,
        run.workflow,
        run.state,
        run.status,
        run.version,
        run.seq,
        failure(error or run.error or run.stalled),
        run.spent,
        run.limits or definition.limits,
        dict(run.labels),
        run.parent,
        [task.child for _, task in sorted(_waiting(run)) if task.child],
        context.get("question") if run.workflow == QUESTION else place.goal if place else None,
        moment(run.created),
        moment(run.updated),
        Facts(definition, workflows, exact, edges, nodes, run.timers, run.entered, run.input, used, *values),
    )


def _shown(run: RunState) -> Sequence[Node]:
    """Those of open work are copied, since they go on changing."""
    tasks = run.graph.tasks
    spawns = [copy(task) for task in run.shown] if run.shown_root in tasks else run.shown
    if not run.called:
        return spawns
    calls = [copy(call) if call.id in tasks else call for call in run.called]
    if run.shown_root not in tasks and int(run.shown_root or 0) < int(run.called_root or 0):
        return calls
    return sorted([*spawns, *calls], key=lambda task: int(task.id))


def _waiting(run: RunState) -> list[tuple[int, Node]]:
    waiting = (task for task in run.graph.children.values() if task.report["status"] == "waiting")
    return [(int(task.id), task) for task in waiting if "held" not in task.report]


def facts(run: Run) -> Facts:
    """What the other layers may read of a run beyond its public fields."""
    known: Facts = vars(run)["_facts"]
    return known


def stored_context(run: Run) -> Json:
    """Its context as JSON, which is shared and must not be changed."""
    return facts(run).context


def stored_memory(run: Run) -> Mapping[str, Json]:
    """The memories of its steps as JSON, which is shared and must not be changed."""
    return facts(run).memory


def had_its_effect(error: Failure) -> bool:
    """Whether the work that failed is known to have had its effect all the same."""
    return (error.details or {}).get("effect") == "happened"


def met_its_limits(run: Run) -> bool:
    """Whether it failed at one of its `Limits`, which a retry can raise. A model's `max_requests` is not one."""
    error = run.error
    return error is not None and error.code == "LIMIT_REACHED" and (error.details or {}).get("limit") != "max_requests"
