"""What users read: frozen views of a run. Values are decoded on first use, and are the reader's own copies."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from waystate.definition.codec import ANY, Codec
from waystate.definition.compiled import Definition, Edge
from waystate.definition.fitting import intact
from waystate.definition.policy import Limits
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.machine.transitions import offered
from waystate.values.errors import WorkError
from waystate.values.patch import patched
from waystate.values.strict import Json, clone


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a run, a state or a task failed."""

    code: str
    message: str
    task_id: str | None = None
    traceback: str | None = field(default=None, repr=False)
    details: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Offer:
    """A transition that callers can submit. `actor` is "human" or "agent", which means anyone."""

    target: str | None
    actor: str
    role: str | None
    schema: Mapping[str, Any] | None


@dataclass(frozen=True)
class Task:
    """A spawned task or child run. `parent` is the task that spawned it, if a task did."""

    id: str
    name: str
    description: str | None
    status: str
    after: list[str]
    error: Failure | None
    attempts: int
    child: str | None
    parent: str | None
    optional: bool
    began: datetime | None = field(repr=False)
    ended: datetime | None = field(repr=False)
    _stored: tuple[Json, Json] = field(repr=False)
    _codecs: tuple[Callable[[int], Codec], Codec] = field(repr=False, compare=False)
    _run: str = field(repr=False, compare=False)

    @cached_property
    def inputs(self) -> list[Any]:
        """Its arguments, with None for an output that is not there."""
        return [_read(self._codecs[0](index), value) for index, value in enumerate(self._stored[0])]

    @cached_property
    def output(self) -> Any:
        """What it returned, or a child's final context."""
        return None if self._stored[1] is None else _read(self._codecs[1], self._stored[1])


@dataclass(frozen=True)
class Run:
    """One run at one moment. `pending` has the ids of the children that wait for a caller."""

    id: str
    workflow: str
    state: str
    status: str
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
    # For the other layers: the context and memories as JSON, which must not be changed, and more of the run's facts.
    _context: Json = field(repr=False)
    _memory: Mapping[str, Json] = field(repr=False)
    _facts: "Facts" = field(repr=False, compare=False)

    @cached_property
    def context(self) -> Any:
        """Its data: the workflow's model, or a dict if there is none, the code is not loaded, or it no longer fits."""
        return _read(self._facts.definition.context, self._context, self._facts.exact)

    @cached_property
    def memory(self) -> dict[str, Any]:
        """The memory of each step that has kept any."""
        states, exact = self._facts.definition.states, self._facts.exact
        codecs = {name: states[name].memory for name in self._memory if name in states}
        return {name: _read(codecs.get(name) or ANY, value, exact) for name, value in self._memory.items()}

    @cached_property
    def transitions(self) -> dict[str, Offer]:
        """What callers can submit now."""
        return {
            edge.name: Offer(edge.target, "human" if edge.human else "agent", edge.role, clone(edge.input.schema))
            for edge in self._facts.edges
        }

    @cached_property
    def tasks(self) -> list[Task]:
        """The tasks of the latest state that spawned any, in the order of their spawning."""
        return task_views(self.id, self._facts.nodes, self._facts.definition, self._facts.workflows)


class Facts(NamedTuple):
    """What a `Run` is read with. `definition` is the loaded one if the run fits that, and else its stored shape."""

    definition: Definition
    workflows: Mapping[str, Definition]
    exact: bool
    edges: Sequence[Edge]
    nodes: Sequence[Node]
    timers: Mapping[str, float | None]
    entered: float
    input: Json
    used: Mapping[str, float]


def view(
    run: RunState,
    definition: Definition,
    workflows: Mapping[str, Definition],
    error: Json = None,
    state: str | None = None,
) -> Run:
    """`run` as it stands. `error` says that it is stranded, and `state` is its name after pending migrations."""
    graph, place = run.graph, definition.states.get(state or run.state)
    nodes = [copy(task) for task in run.shown] if run.shown_root in graph.tasks else run.shown
    edges = [] if error else offered(place, run)
    used = {"steps": run.steps - run.since[0], "tasks": run.tasks - run.since[1], "transitions": run.transitions}
    exact, context = run.shape == definition.digest, run.context.freeze()
    if graph.tasks and "activeField" in definition.about:  # Tasks that run together could not keep a stored one true.
        active = (task.name for task in nodes if task.status in ("running", "waiting") and not task.internal)
        context = context | {definition.about["activeField"]: next(active, None)}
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
        place.goal if place else None,
        datetime.fromtimestamp(run.created, UTC),
        datetime.fromtimestamp(run.updated, UTC),
        context,
        {name: document.freeze() for name, document in run.memory.items()},
        Facts(definition, workflows, exact, edges, nodes, run.timers, run.entered, run.input, used),
    )


def facts(run: Run) -> Facts:
    """What the other layers may read of a run beyond its public fields."""
    return run._facts  # noqa: SLF001


def stored_context(run: Run) -> Json:
    """Its context as JSON, which is shared and must not be changed."""
    return run._context  # noqa: SLF001


def stored_memory(run: Run) -> Mapping[str, Json]:
    """Its memories, in the same way."""
    return run._memory  # noqa: SLF001


def stored_values(task: Task) -> tuple[Json, Json]:
    """Its inputs and its output, in the same way."""
    return task._stored  # noqa: SLF001


def run_of(task: Task) -> str:
    """The id of its run."""
    return task._run  # noqa: SLF001


def had_its_effect(error: Failure) -> bool:
    """Whether the work that failed is known to have had its effect all the same."""
    return (error.details or {}).get("effect") == "happened"


def met_its_limits(run: Run) -> bool:
    """Whether it failed at one of its `Limits`, which a retry can raise. A model's `max_requests` is not one."""
    error = run.error
    return error is not None and error.code == "LIMIT_REACHED" and (error.details or {}).get("limit") != "max_requests"


def _waiting(run: RunState) -> list[tuple[int, Node]]:
    waiting = (task for task in run.graph.children.values() if task.report["status"] == "waiting")
    return [(int(task.id), task) for task in waiting if "held" not in task.report]


def failure(stored: Json) -> Failure | None:
    """The view of a stored error."""
    if not stored:
        return None
    details = clone(stored.get("details"))
    return Failure(stored["code"], stored["message"], stored.get("task"), stored.get("traceback"), details)


def task_views(
    run_id: str, nodes: Sequence[Node], definition: Definition, workflows: Mapping[str, Definition]
) -> list[Task]:
    """The views of a run's shown tasks."""
    nodes = [task for task in nodes if not task.internal]
    by_id = {task.id: task for task in nodes}

    def one(task: Node) -> Task:
        work, child = definition.tasks.get(task.work or ""), workflows.get(task.workflow or "")
        outputs = [["set", path, by_id[id].output] for path, id in task.refs if id in by_id]
        return Task(
            task.id,
            task.name,
            task.description,
            task.status,
            list(task.after),
            failure(task.error),
            task.attempts,
            task.child,
            task.parent if task.parent in by_id else None,
            task.optional,
            None if task.began is None else datetime.fromtimestamp(task.began, UTC),
            None if task.ended is None else datetime.fromtimestamp(task.ended, UTC),
            (patched(list(task.args), outputs), task.output),
            (
                lambda index: work.parameter(index)[1] if work and work.parameters else ANY,
                work.output if work else child.context if child else ANY,
            ),
            run_id,
        )

    return [one(task) for task in nodes]


def _read(codec: Codec, stored: Json, exact: bool = True) -> Any:
    """Typed if it still fits its type, and otherwise as it is stored."""
    try:
        return codec.decode(stored if exact else intact(codec, stored))
    except WorkError:
        return clone(stored)
