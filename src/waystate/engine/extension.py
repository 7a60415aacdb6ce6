"""The little that teams, workspaces, models and YAML need of a `Step` beyond its public API."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from waystate.definition.actor import Actor, actor_from
from waystate.definition.compiled import Definition
from waystate.definition.policy import Limits
from waystate.definition.work import Work
from waystate.engine.loops import on_a_loop
from waystate.engine.step.spawning import Handle
from waystate.engine.step.step import Step
from waystate.journal.store import Store
from waystate.machine.limits import check_cost
from waystate.machine.node import Node
from waystate.values.patch import Patch
from waystate.values.strict import Json

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class DerivedStep(Step):
    """A second `Step` for the same attempt, as a base for kinds of step that show other things."""

    __slots__ = ()

    def __init__(self, step: Step) -> None:
        super().__init__(step._attempt)  # noqa: SLF001
        self._attempt.face = self


class Extension:
    """The attempt behind a step. The JSON and the tasks that it gives are shared, and must not be changed."""

    __slots__ = ("_attempt",)

    def __init__(self, step: Step) -> None:
        self._attempt = step._attempt.acting()  # noqa: SLF001

    @property
    def identity(self) -> object:
        """The same object for every step of this attempt, which can be a weak key."""
        return self._attempt

    @property
    def name(self) -> str:
        """The name of its step, task or transition."""
        return self._attempt.name

    @property
    def definition(self) -> Definition:
        """The workflow that it runs under."""
        return self._attempt.definition

    @property
    def is_guard(self) -> bool:
        """Whether it only reads."""
        return self._attempt.task is None

    def task(self, wanted: str) -> Node:
        """Its task. A guard has none, and is told that it has no `wanted`."""
        return self._attempt.working(wanted)

    @property
    def work(self) -> Work:
        """The function that runs, with its policy. A guard has none."""
        return self._attempt.work

    @property
    def limits(self) -> Limits:
        """The limits of its run."""
        return self._attempt.run.limits or self._attempt.definition.limits

    @property
    def context(self) -> Json:
        """The stored context, as it stood when the attempt began."""
        return self._attempt.document

    @property
    def input(self) -> Json:
        """What the run was started with, if that is kept beside the context."""
        return self._attempt.input

    @property
    def evidence(self) -> Sequence[Json]:
        """The run's evidence."""
        return self._attempt.evidence

    @property
    def entered_by(self) -> Sequence[str]:
        """The state and the transition that led to this state, or nothing in the first."""
        return self._attempt.run.entered_by

    @property
    def entry_arguments(self) -> Json:
        """The stored arguments of that transition."""
        return self._attempt.run.arguments

    @property
    def position(self) -> tuple[int, int]:
        """The run's version and the number of its last entry."""
        return self._attempt.run.version, self._attempt.run.seq

    @property
    def shown(self) -> Sequence[Node]:
        """The tasks of the latest state that spawned any, the internal ones too."""
        return self._attempt.run.shown

    @property
    def dependencies(self) -> list[Node]:
        """The tasks that its own had to wait for."""
        return [self._attempt.run.graph.tasks[id] for id in self.task("dependencies").after]

    @property
    def edit(self) -> tuple[Actor, Json, Json] | None:
        """For an approved tool call: who approved it last, the arguments as first asked for, and as they now are."""
        task = self.task("approvals")
        asked = [each for each in map(self._attempt.run.graph.task, task.below) if each.kind == "approval"]
        if not asked:
            return None
        return actor_from(asked[-1].output["actor"]), asked[0].args[0]["shown"]["details"]["arguments"], task.args[0]

    def write(self, patch: Patch) -> None:
        """Change the context without a draft, for workflows that know their JSON. The caller vouches for the types."""
        self._attempt.write(patch)

    @property
    def notes(self) -> dict[str, Json]:
        """JSON to store with its result."""
        return self._attempt.notes

    def add_evidence(self, record: Json) -> None:
        """Add to the run's evidence, with its result."""
        self._attempt.add_evidence(record)

    def expire(self, child: Handle, after: float) -> None:
        """Cancel a child that it spawned, and fail that task, if it has not ended `after` seconds."""
        self._attempt.spawner("spawn").amend(child, timeout=after)

    def make_internal(self, task: Handle) -> None:
        """Mark a task that it spawned as bookkeeping: no limit applies to it, and `run.tasks` leaves it out."""
        self._attempt.spawner("spawn").amend(task, internal=True)

    def spend(self, cost: float, details: Json = None) -> None:
        """As `Step.spend`, with what the money went on."""
        self._attempt.spend(cost, details)

    def check_budget(self) -> None:
        """Raise `LIMIT_REACHED` if the run or an ancestor has spent its `cost`. This blocks."""
        mailbox, id = self._attempt.mailbox, self._attempt.run.id
        mailbox.flush(then=lambda: check_cost(mailbox.family.get(id)))

    def holds_lease(self) -> bool:
        """Whether the store says, now, that this process has the run, and its result is still wanted."""
        row = self.store.row(self._attempt.run.root)
        return not self._attempt.cancelled and row is not None and row.holder == self._attempt.services.holder

    @property
    def store(self) -> Store:
        """Where the run's journal is, to be read."""
        return self._attempt.services.store

    @property
    def is_awaited(self) -> bool:
        """Whether the caller is the attempt's coroutine, and so must not block."""
        return self._attempt.is_awaited and on_a_loop()

    @property
    def loop(self) -> "AbstractEventLoop":
        """The loop on which the runtime's `async def` work runs."""
        return self._attempt.services.loop.get()

    @property
    def tracer(self) -> Any:
        """What makes spans, or None."""
        return self._attempt.services.tracer
