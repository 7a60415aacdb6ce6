"""The dependency graph of a team or workspace as one attempt sees it, and the task that runs one owner.

An owner is a team's agent or a workspace's item. Nothing here uses a draft of the context, which would cost something
for every owner. It reads the stored JSON and writes patches, so its cost follows the size of the change.
"""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from waystate.definition.codec import Codec
from waystate.definition.work import Work
from waystate.engine.extension import DerivedStep, Extension
from waystate.engine.step.step import Step
from waystate.machine.node import Node
from waystate.machine.run import Task
from waystate.values.errors import WaystateError, WorkError
from waystate.values.patch import Document, Patch, diff
from waystate.values.strict import Json, Path


class _Overlay(ChainMap[str, Json]):
    """Takes the writes to a large table without copying it. A deleted row reads as None."""

    def __delitem__(self, key: str) -> None:
        self[key] = None


class Owners(ABC):
    """Each owner has a record in the context's `table`, with its count of `runs` and a `ledger` for bookkeeping."""

    table: str
    large: tuple[str, ...] = ()

    def __init__(self, step: Step) -> None:
        self.step = step
        self.attempt = Extension(step)
        stored = self.attempt.context
        self._document = Document(stored | {name: _Overlay({}, stored[name]) for name in self.large})

    @property
    def context(self) -> Json:
        """The stored context, with what this attempt has written. Only `write` may change it."""
        return self._document.root

    def write(self, patch: Patch) -> None:
        """Change the context, when the attempt commits."""
        self._document.apply(patch)
        if not self.attempt.is_guard:
            self.attempt.write(patch)

    def put(self, path: Path, value: Json) -> None:
        """Write what differs between `value` and what is at `path`, which need not be there yet."""
        holder = self.context
        for key in path[:-1]:
            holder = holder[key]
        self.write(diff(holder[path[-1]], value, path) if path[-1] in holder else [["set", list(path), value]])

    def record(self, name: str) -> Json:
        """What is stored of an owner, or None."""
        return self.context[self.table].get(name)

    def note(self, name: str, **facts: Json) -> None:
        """Write to an owner's ledger."""
        for key, value in facts.items():
            self.put((self.table, name, "ledger", key), value)

    def complete(self, name: str, output: Json) -> None:
        """Store an owner's output, and count the run."""
        self.land(name, output)
        self.note(name, again=False)
        self.put((self.table, name, "runs"), self.record(name)["runs"] + 1)

    def reopen(self, name: str) -> None:
        """Make an owner run again, even if it returned a result, because a task that it spawned has failed."""
        self.note(name, again=True)

    def is_due(self, name: str) -> bool:
        """Whether an owner has to run."""
        record = self.record(name)
        return record is not None and (record["ledger"]["again"] or self.has_news(name))

    def has_landed(self, name: str, runs: int) -> bool:
        """Whether the context has the result of the task that was spawned when the owner had run `runs` times."""
        return bool(self.record(name)["runs"] != runs)

    def work(self, name: str) -> Work:
        """The user's function that runs for an owner, with its policy."""
        return self.attempt.definition.tasks[self.task(name)]

    def has_parts(self, name: str) -> bool:
        """Whether the owner's task only does bookkeeping, and spawns other tasks (its parts) to do the work."""
        return False

    def whole_of(self, task: Node) -> str | None:
        """The owner that the task is a part of, if any."""
        return None

    def is_held_up(self, name: str) -> bool:
        """Whether a part of an owner that this one reads has failed."""
        return False

    def publish(self, name: str) -> None:  # noqa: B027
        """In an owner's task, start the outside effects of `settle` early, since other owners may wait for days."""

    @abstractmethod
    def begin(self) -> Iterable[str]:
        """Apply the run's start or the submitted transition, and return the owners that it touched."""

    @abstractmethod
    def dependents(self, name: str) -> Iterable[str]:
        """The owners that read this one."""

    @abstractmethod
    def has_news(self, name: str) -> bool:
        """Whether anything that the owner reads has changed since it last ran."""

    @abstractmethod
    def task(self, name: str) -> str:
        """The name of the task that runs the owner."""

    @abstractmethod
    def memory(self, name: str) -> tuple[Codec | None, Path]:
        """The type of the owner's memory, and its path in the context."""

    @abstractmethod
    def arguments(self, name: str) -> list[Any]:
        """The arguments of the owner's function, after the step."""

    @abstractmethod
    def land(self, name: str, output: Json) -> None:
        """Store the owner's output and the inputs it saw, or raise and write nothing. Other owners may be running."""

    @abstractmethod
    def settle(self, name: str) -> None:
        """Do what follows from a committed change, while no owner runs. An error makes the owner stale."""

    @abstractmethod
    def show(self, stale: Mapping[str, str | None], last: bool) -> None:
        """Update the statuses that users see.

        `stale` has the changed reasons, and `last` is true if no owner is due.
        """


class OwnerStep(DerivedStep):
    """A step that shows an owner its own memory, and nothing of the others."""

    __slots__ = ("_memory",)

    def __init__(self, step: Step, memory: Any) -> None:
        super().__init__(step)
        self._memory = memory

    @property
    def context(self) -> Any:
        message = f"{Extension(self).name!r} has no step.context. Read its parameters, and use step.memory."
        raise WorkError("STEP_FAILED", message)

    @context.setter
    def context(self, value: Any) -> None:
        self.context  # noqa: B018

    @property
    def memory(self) -> Any:
        return self._memory

    @property
    def arguments(self) -> Any:
        return {}

    @property
    def tasks(self) -> list[Task]:
        return []


def owning(work: Work, returns: Any, graph: Callable[[Step], Owners]) -> Work:
    """Wrap a user's function as an owner's task, with the same policy.

    The task's arguments are the owner's name, its count of runs, and whether it is alone in its batch.
    """
    output = Codec(returns)

    def prepare(step: Step, name: str, is_alone: bool) -> tuple[list[Any], Callable[[Any], Any]]:
        owners = graph(step)
        codec, path = owners.memory(name)
        kept = owners.context
        for key in path:
            kept = kept[key]
        memory = codec and codec.decode(kept, path)

        def finish(result: Any) -> Any:
            if codec is not None:
                owners.put(path, codec.encode(memory, ("memory",)))
            _as_work(owners.complete, name, output.encode(result, (name,), lenient=True))
            if not is_alone:
                owners.publish(name)
            return result

        return [OwnerStep(step, memory), *_as_work(owners.arguments, name)], finish

    def run(step: Step, name: str, runs: int, is_alone: bool = False) -> Any:
        arguments, finish = prepare(step, name, is_alone)
        result = work.function(*arguments)
        return _finish_later(result, finish) if isawaitable(result) else finish(result)

    async def run_async(step: Step, name: str, runs: int, is_alone: bool = False) -> Any:
        from asyncio import to_thread

        arguments, finish = await to_thread(prepare, step, name, is_alone)
        return await _finish_later(work.function(*arguments), finish)

    function: Callable[..., Any] = run_async if work.is_async else run
    function.__annotations__["return"] = returns
    return replace(work, function=function, fallback=work.fallback and owning(work.fallback, returns, graph))


async def _finish_later(pending: Awaitable[Any], finish: Callable[[Any], Any]) -> Any:
    from asyncio import to_thread

    return await to_thread(finish, await pending)


def _as_work(call: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function, and raise a `WaystateError` as a `WorkError`, so that an error about a file keeps its code."""
    try:
        return call(*arguments)
    except WaystateError as error:
        raise WorkError(error.code, error.message) from None
