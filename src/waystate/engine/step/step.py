"""`Step`: the object that a step, a task, an action or a guard receives."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from copy import copy
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVarTuple, Unpack, overload

from waystate.definition.actor import Actor
from waystate.definition.builder import Workflow
from waystate.definition.policy import CallPolicy
from waystate.engine.step.attempt import INSIDE, Attempt
from waystate.engine.step.spawning import Handle
from waystate.machine.task_view import Failure, Task, failure, moment
from waystate.values.generics import Generic, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

    from waystate.engine.step.calling import CallSite
    from waystate.machine.answers import Answer

Context = TypeVar("Context", default=Any, covariant=True)
Memory = TypeVar("Memory", default=Any, covariant=True)
Deps = TypeVar("Deps", default=Any, covariant=True)
Arguments = TypeVar("Arguments", default=Any, covariant=True)

Model = TypeVar("Model", bound="BaseModel", default=Any)
Result = TypeVar("Result")
Given = TypeVarTuple("Given")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
# Containers go unchecked. No type can say "a list[int] with handles at any depth", and a checker infers the type of
# `[{"role": "user"}]` without looking at the parameter, so it would refuse that for a list of some TypedDict.
Container: TypeAlias = list[Any] | tuple[Any, ...] | dict[Any, Any] | set[Any]
Or: TypeAlias = A | Handle | Container


class SpawnOptions(TypedDict, total=False):
    """The keywords of `spawn`."""

    after: Handle | Task | Iterable[Handle | Task]
    priority: float
    optional: bool
    name: str | None
    description: str | None


class CallOptions(CallPolicy, total=False):
    """The keywords of `call`, apart from `output`."""

    name: str | None
    id: str | None


class AnyCallOptions(CallOptions, total=False):
    """All the keywords of `call`."""

    output: object


class Step(Generic[Context, Memory, Deps, Arguments]):
    """What a step, task, action or guard knows of its run, and can do to it.

    Its changes to the context, its spawns and its choice of transition are committed together when it returns. The type
    parameters are those of `context`, `memory`, `deps` and `arguments`, and each is optional.
    """

    __slots__ = ("_attempt",)

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def __repr__(self) -> str:
        return f"Step({self._attempt.name!r}, run_id={self.run_id!r}, attempt={self.attempt})"

    @property
    def context(self) -> Context:
        """A private copy of the run's data. Change it in place; changes are stored only if the function returns."""
        return self._attempt.context().value  # type: ignore[no-any-return]

    @context.setter
    def context(self, value: Context) -> None:  # type: ignore[misc]
        self._attempt.context().value = value

    @property
    def memory(self) -> Memory:
        """Like `context`, for data that only this step keeps between its visits. None if it declared no `memory`."""
        draft = self._attempt.memory()
        return draft and draft.value  # type: ignore[return-value]

    @property
    def arguments(self) -> Arguments:
        """The validated arguments of the transition being taken, or of the one that entered this state."""
        return self._attempt.arguments  # type: ignore[no-any-return]

    @property
    def actor(self) -> Actor:
        """Who took the transition that `arguments` came with."""
        return self._attempt.actor

    @property
    def transitions(self) -> list[str]:
        """The names that this state's step may return."""
        return list(self._attempt.state.own)

    @property
    def tasks(self) -> list[Task]:
        """The tasks of the latest state that spawned any. Calls are left out, so that a replay sees the same list."""
        return self._attempt.tasks()

    @property
    def error(self) -> Failure | None:
        """What failed, in a state that `on_error` led to."""
        return failure(self._attempt.caught)

    @property
    def run_id(self) -> str:
        """The run's id."""
        return self._attempt.run.id

    @property
    def parent(self) -> str | None:
        """The parent run's id, in a child run."""
        return self._attempt.run.parent

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1. A step that continues after a wait keeps its number."""
        return self._attempt.number

    @property
    def now(self) -> datetime:
        """When the first attempt began, in UTC, so that replays agree. In a guard or an `at` function, the present."""
        return moment(self._attempt.now)

    @property
    def key(self) -> str:
        """An idempotency key: the same for every attempt at this work, and for no other work."""
        return self._attempt.key

    @property
    def cancelled(self) -> bool:
        """Whether the result is no longer wanted. A long `def` should check this from time to time, and return."""
        return self._attempt.cancelled

    @property
    def deps(self) -> Deps:
        """The `deps` that the `Runtime` was given, such as clients and connection pools. They are never stored."""
        return self._attempt.services.deps  # type: ignore[no-any-return]

    @overload
    def spawn(self, task: Callable[[Any], object] | Workflow | str, **options: Unpack[SpawnOptions]) -> Handle: ...
    @overload
    def spawn(
        self, task: Callable[[Any, *Given], object], /, *args: *Given, **options: Unpack[SpawnOptions]
    ) -> Handle: ...
    @overload
    def spawn(self, task: Callable[[Any, A], object], a: Or[A], /, **options: Unpack[SpawnOptions]) -> Handle: ...
    @overload
    def spawn(
        self, task: Callable[[Any, A, B], object], a: Or[A], b: Or[B], /, **options: Unpack[SpawnOptions]
    ) -> Handle: ...
    @overload
    def spawn(
        self, task: Callable[[Any, A, B, C], object], a: Or[A], b: Or[B], c: Or[C], /, **options: Unpack[SpawnOptions]
    ) -> Handle: ...
    @overload
    def spawn(
        self,
        task: Callable[[Any, A, B, C, D], object],
        a: Or[A],
        b: Or[B],
        c: Or[C],
        d: Or[D],
        /,
        **options: Unpack[SpawnOptions],
    ) -> Handle: ...
    @overload
    def spawn(
        self,
        task: Callable[..., object],
        a: Any,
        b: Any,
        c: Any,
        d: Any,
        e: Any,
        /,
        *more: Any,
        **options: Unpack[SpawnOptions],
    ) -> Handle: ...
    @overload
    def spawn(self, task: Workflow | str, /, *args: Any, **options: Unpack[SpawnOptions]) -> Handle: ...
    def spawn(  # type: ignore[misc]
        self,
        task: Callable[..., Any] | Workflow | str,
        *args: Any,
        after: Handle | Task | Iterable[Handle | Task] = (),
        priority: float = 0,
        optional: bool = False,
        name: str | None = None,
        description: str | None = None,
    ) -> Handle:
        """Schedule a task or a child run, which starts after this function has returned.

        A handle in `args` is a dependency, and is replaced by that task's output. `after` adds dependencies whose
        outputs are not needed. The failure of an `optional` task does not fail the step.
        """
        return self._attempt.acting().spawner("spawn").spawn(task, args, after, priority, optional, name, description)

    def cancel(self, name: str) -> None:
        """Cancel the other open tasks of that name, and skip their dependents."""
        self._attempt.acting().spawner("cancel").cancel(name)

    def spend(self, cost: float) -> None:
        """Record a cost towards `Limits.cost`, replacing what `cost=` reserved. It counts even if the attempt fails."""
        attempt = self._attempt.acting()
        attempt.working("spend")
        if not attempt.own_calls().has_spent_this():
            attempt.spend(cost)

    def emit(self, data: Any) -> None:
        """Add progress or tokens to the journal for `follow` to stream. This does not wait for the commit."""
        self._attempt.acting().emit(data)

    @overload
    def call(
        self, function: Workflow[Model] | str, input: Any = ..., /, *, name: str | None = None, id: str | None = None
    ) -> Model: ...
    @overload
    def call(
        self, function: Callable[[*Given], Awaitable[object]], /, *args: *Given, **options: Unpack[CallOptions]
    ) -> Any: ...
    @overload
    def call(
        self, function: Callable[[*Given], Result], /, *args: *Given, **options: Unpack[CallOptions]
    ) -> Result: ...
    @overload
    def call(
        self, function: Callable[[*Given], object], /, *args: *Given, output: object, **options: Unpack[CallOptions]
    ) -> Any: ...
    @overload
    def call(
        self, function: Callable[..., object], a: Container, /, *more: Any, **options: Unpack[AnyCallOptions]
    ) -> Any: ...
    @overload
    def call(
        self, function: Callable[..., object], a: Any, b: Container, /, *more: Any, **options: Unpack[AnyCallOptions]
    ) -> Any: ...
    @overload
    def call(
        self,
        function: Callable[..., object],
        a: Any,
        b: Any,
        c: Container,
        /,
        *more: Any,
        **options: Unpack[AnyCallOptions],
    ) -> Any: ...
    @overload
    def call(
        self,
        function: Callable[..., object],
        a: Any,
        b: Any,
        c: Any,
        d: Any,
        /,
        *more: Any,
        **options: Unpack[AnyCallOptions],
    ) -> Any: ...
    def call(  # type: ignore[misc]
        self,
        function: Callable[..., Any] | Workflow | str,
        /,
        *args: Any,
        name: str | None = None,
        id: str | None = None,
        output: Any = None,
        **policy: Unpack[CallPolicy],
    ) -> Any:
        """Run `function(*args)` or a child run, and store the result. If the step is replayed, it is not run again.

        The result comes back as the type `output`, or else as the function's return annotation. When all its attempts
        have failed, this raises `CallFailed`.
        """
        from waystate.engine.step import call_requests

        caller = self._caller("call")
        if not isinstance(function, Workflow | str):
            return caller.make(call_requests.of_function(function, args, name, output, policy), id)
        options = {**policy, **({} if output is None else {"output": output})}
        return caller.make(
            call_requests.of_workflow(caller.attempt.services.catalog, function, args, name, options), id
        )

    def tool(
        self,
        function: Callable[..., Any],
        arguments: Mapping[str, Any],
        name: str | None = None,
        id: str | None = None,
        output: Any = None,
        view: Callable[[Any], Any] | None = None,
        **policy: Unpack[CallPolicy],
    ) -> Any:
        """Call `function(**arguments)` as `call` does, if the tool rules allow it. Otherwise raise `Refused`.

        A refusal is stored and replayed like a result. `view` extracts the tool's own value from what the function
        returns, for the rules and for the people who approve.
        """
        from waystate.engine.step.tool_requests import of_tool

        caller = self._caller("tool")
        return caller.make(of_tool(function, arguments, name, output, view, policy, caller.attempt.actor), id)

    def ask_human(
        self,
        question: str,
        answer: type[Model] | None = None,
        details: Any = None,
        prefill: Any = None,
        role: str | None = None,
        timeout: float | timedelta | None = None,
        id: str | None = None,
    ) -> "Answer[Model]":
        """Wait for a person to approve or reject (human in the loop). The run uses no thread or memory meanwhile.

        `answer` is a model of the fields that an approval must fill in, and `prefill` has their starting values.
        `details` is shown beside the question. Only a person with the `role` can answer.
        """
        from waystate.engine.step.asking import Question

        caller = self._caller("ask_human")
        return Question(question, answer, details, prefill, role, timeout).ask(caller, id)  # type: ignore[no-any-return]

    def sleep(self, until: float | timedelta | datetime, /) -> None:
        """Wait for that long, or until that timezone-aware datetime. The deadline survives a restart."""
        from waystate.engine.step.call_requests import of_sleep

        return self._caller("sleep").make(of_sleep(until), None)  # type: ignore[no-any-return]

    @overload
    def receive(self, name: str, input: type[Model], timeout: None = None) -> Model: ...
    @overload
    def receive(self, name: str, input: type[Model], timeout: float | timedelta | None) -> Model | None: ...
    @overload
    def receive(self, name: str, input: None = None, timeout: float | timedelta | None = None) -> Any: ...
    def receive(
        self, name: str, input: "type[BaseModel] | None" = None, timeout: float | timedelta | None = None
    ) -> Any:
        """Wait for the next message of that name, and return its arguments, as an `input` if given. None on timeout."""
        from waystate.engine.step.call_requests import of_message

        return self._caller("receive").make(of_message(name, input, timeout), None)

    def _caller(self, what: str) -> "CallSite":
        from waystate.engine.step.calling import CallSite

        return CallSite(self._attempt.acting(), what)


def current_step() -> Step | None:
    """The `Step` of the running function, or None. Inside a call, its `key` and `attempt` are those of the call."""
    attempt = INSIDE.get()
    if attempt is None:
        return None
    if (face := attempt.top.face) is None:
        return Step(attempt)
    step: Step = copy(face)
    Step.__init__(step, attempt)
    return step
