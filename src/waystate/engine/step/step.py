"""What a step, a task, an action or a guard is given."""

from collections.abc import Callable, Iterable
from types import GenericAlias
from typing import TYPE_CHECKING, Any

from waystate.definition.actor import Actor
from waystate.definition.builder import Workflow
from waystate.engine.step.attempt import Attempt
from waystate.engine.step.spawning import Handle
from waystate.machine.run import Failure, Task, failure

if TYPE_CHECKING:
    from typing import Generic

    from typing_extensions import TypeVar

    Context = TypeVar("Context", default=Any)
    Memory = TypeVar("Memory", default=Any)

    class _Parameters(Generic[Context, Memory]): ...

else:  # Before Python 3.13, a real Generic cannot leave out its second parameter.
    Context = Memory = Any

    class _Parameters:
        __slots__ = ()
        __class_getitem__ = classmethod(GenericAlias)


class Step(_Parameters[Context, Memory]):
    """One attempt's view of its run. Its changes, its spawns and its choice of transition commit together."""

    __slots__ = ("_attempt",)

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def __repr__(self) -> str:
        return f"Step({self._attempt.name!r}, run_id={self.run_id!r}, attempt={self.attempt})"

    @property
    def context(self) -> Context:
        """A private draft of the run's data. Change it in place."""
        return self._attempt.context().value  # type: ignore[no-any-return]

    @context.setter
    def context(self, value: Context) -> None:
        self._attempt.context().value = value

    @property
    def memory(self) -> Memory:
        """A private draft of what this step keeps across its visits, or None if it declared no `memory`."""
        draft = self._attempt.memory()
        return draft and draft.value  # type: ignore[return-value]

    @property
    def arguments(self) -> Any:
        """The validated arguments of the transition being taken, or of the one that entered this state."""
        return self._attempt.arguments

    @property
    def actor(self) -> Actor:
        """Who took that transition."""
        return self._attempt.actor

    @property
    def transitions(self) -> list[str]:
        """The names that this state's step may return."""
        return list(self._attempt.state.own)

    @property
    def tasks(self) -> list[Task]:
        """The tasks of the latest state that spawned any."""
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
        """Which attempt this is, from 1."""
        return self._attempt.number

    @property
    def key(self) -> str:
        """An idempotency key: the same for every attempt at this work, and for no other work."""
        return self._attempt.run.key(self._attempt.working("key"))

    @property
    def cancelled(self) -> bool:
        """Whether its result is no longer wanted. Long work should look now and then."""
        return self._attempt.cancelled

    @property
    def deps(self) -> Any:
        """What was given to the `Runtime`: clients and pools, which are never stored."""
        return self._attempt.services.deps

    def spawn(
        self,
        task: Callable[..., Any] | Workflow | str,
        *args: Any,
        after: Handle | Task | Iterable[Handle | Task] = (),
        priority: float = 0,
        optional: bool = False,
        name: str | None = None,
        description: str | None = None,
    ) -> Handle:
        """Add a task or a child run. A handle in `args` is a dependency, and arrives as its output."""
        return self._attempt.spawner("spawn").spawn(task, args, after, priority, optional, name, description)

    def cancel(self, name: str) -> None:
        """Cancel the other open tasks of that name, and skip their dependents."""
        self._attempt.spawner("cancel").cancel(name)

    def spend(self, cost: float) -> None:
        """Record a cost, in place of the reservation. It stands even if the attempt fails."""
        self._attempt.spend(cost)

    def emit(self, data: Any) -> None:
        """Add progress or tokens to the journal, without waiting."""
        self._attempt.emit(data)
