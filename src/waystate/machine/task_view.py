"""What users read of a task and of a failure. Values are decoded on first use, and are the reader's own copies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from waystate.definition.codec import ANY, Codec
from waystate.definition.compiled import Definition
from waystate.definition.fitting import intact
from waystate.machine.node import Node, TaskStatus
from waystate.values.errors import WorkError
from waystate.values.patch import patched
from waystate.values.strict import Json, clone

# About the year 2900, which every platform can still print.
_FAR = 3e10


def moment(time: float) -> datetime:
    """A stored time, in UTC."""
    return datetime.fromtimestamp(min(max(time, 0), _FAR), UTC)


def lazy(read: Callable[[Any], Any]) -> Any:
    """The default of a field that is read on first use. FastAPI would leave a property out."""
    return cached_property(read)


def read(codec: Codec, stored: Json, exact: bool = True) -> Any:
    """Typed if it still fits its type, and otherwise as it is stored."""
    try:
        return codec.decode(stored if exact else intact(codec, stored))
    except WorkError:
        return clone(stored)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a run, a state or a task failed: a stable `code`, and a `message` that says what to do."""

    code: str
    message: str
    task_id: str | None = None
    traceback: str | None = field(default=None, repr=False)
    details: Mapping[str, Any] | None = field(default=None, repr=False)


def failure(stored: Json) -> Failure | None:
    """The view of a stored error."""
    if not stored:
        return None
    details = clone(stored.get("details"))
    return Failure(stored["code"], stored["message"], stored.get("task"), stored.get("traceback"), details)


class _Stored(NamedTuple):
    """A task's values, the codec of each, and the id of its run."""

    inputs: Json
    output: Json
    input_codec: Callable[[int], Codec]
    output_codec: Codec
    run: str


def _inputs(task: "Task") -> list[Any]:
    return [read(_stored(task).input_codec(index), value) for index, value in enumerate(_stored(task).inputs)]


def _output(task: "Task") -> Any:
    stored = _stored(task)
    return None if stored.output is None else read(stored.output_codec, stored.output)


@dataclass(frozen=True)
class Task:
    """A spawned task, a child run or a call. `parent` is the id of the task that spawned or called it, if any.

    `kind` is "task" or "child" for a spawn, and otherwise "call", "tool", "question", "sleep" or "receive". `until` is
    when a sleep or a receive ends. In `inputs`, an output that another task has not produced is None. The `output` of a
    child run is its final context.
    """

    id: str
    name: str
    description: str | None
    status: TaskStatus
    after: list[str]
    error: Failure | None
    attempts: int
    child: str | None
    parent: str | None
    optional: bool
    began: datetime | None = field(repr=False)
    ended: datetime | None = field(repr=False)
    kind: str = field(default="task", repr=False)
    until: datetime | None = field(default=None, repr=False)
    inputs: list[Any] = field(default=lazy(_inputs), init=False, repr=False)
    output: Any = field(default=lazy(_output), init=False, repr=False)
    _values: InitVar[Any] = None

    def __post_init__(self, _values: _Stored) -> None:
        vars(self)["_values"] = _values


def _stored(task: Task) -> _Stored:
    stored: _Stored = vars(task)["_values"]
    return stored


def stored_values(task: Task) -> tuple[Json, Json]:
    """Its inputs and its output as JSON, which is shared and must not be changed."""
    return _stored(task)[:2]


def run_of(task: Task) -> str:
    """The id of its run."""
    return _stored(task).run


def task_json(task: Task) -> dict[str, Json]:
    """A task as plain JSON. These keys are released, so none may be renamed or dropped."""
    plain = ("id", "name", "kind", "description", "status", "after", "attempts", "child", "parent", "optional")
    times = {"began": task.began, "ended": task.ended, "until": task.until}
    return {
        **{name: clone(getattr(task, name)) for name in plain},
        **{name: time and time.isoformat() for name, time in times.items()},
        "inputs": clone(_stored(task).inputs),
        "output": clone(_stored(task).output),
        "error": task.error and asdict(task.error),
    }


def output_codec(task: Node, definition: Definition, workflows: Mapping[str, Definition]) -> Codec:
    """The codec of what a spawned task returns, or of a child run's final context."""
    work, child = definition.tasks.get(task.work or ""), workflows.get(task.workflow or "")
    return work.output if work else child.context if child else ANY


def task_views(
    run_id: str, nodes: Sequence[Node], definition: Definition, workflows: Mapping[str, Definition]
) -> list[Task]:
    """The views of a run's shown tasks."""
    nodes = [task for task in nodes if not task.internal]
    by_id = {task.id: task for task in nodes}

    def one(task: Node) -> Task:
        work = definition.tasks.get(task.work or "")
        outputs = [["set", path, by_id[id].output] for path, id in task.refs if id in by_id]
        values = _Stored(
            patched(list(task.args), outputs),
            task.output,
            lambda index: work.parameter(index)[1] if work and work.parameters else ANY,
            output_codec(task, definition, workflows),
            run_id,
        )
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
            task.optional and task.call is None,
            None if task.began is None else moment(task.began),
            None if task.ended is None else moment(task.ended),
            "question"
            if task.kind == "approval"
            else task.kind or ("call" if task.call else "child" if task.workflow else "task"),
            None if task.until is None or task.call is None else moment(task.until),
            _values=values,
        )

    return [one(task) for task in nodes]
