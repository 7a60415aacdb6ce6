"""One call of a user's function: what it may see, and the command that it ends in."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import cached_property
from inspect import isawaitable
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from waystate.definition.actor import Actor, actor_from
from waystate.definition.codec import OBJECT, Codec, jsonable
from waystate.definition.codec.records import mark_unset
from waystate.definition.codec.writer import WRITER, writing
from waystate.definition.compiled import Arguments, Edge, Guard
from waystate.definition.policy import seconds
from waystate.definition.work import Work
from waystate.engine.draft.copy import Draft
from waystate.engine.step.spawning import Handle, Spawner
from waystate.engine.step.step import Step
from waystate.engine.step.task_arguments import task_arguments
from waystate.machine.commands import Fail, Finish, Interrupt, Note
from waystate.machine.graph import Node
from waystate.machine.moves import asker
from waystate.machine.progress import work_of
from waystate.machine.run import Task, task_views
from waystate.machine.verdicts import objection
from waystate.values.errors import Objection, WorkError
from waystate.values.patch import Patch
from waystate.values.strict import MAX_BYTES, SCALARS, Json, Path, dumps, printable

if TYPE_CHECKING:
    from waystate.engine.family import Family
    from waystate.engine.live import Live


# The attempt whose function is calling, if any.
INSIDE: ContextVar["Attempt | None"] = ContextVar("waystate.attempt", default=None)


class Emitted(NamedTuple):
    """One call of `emit`, until it is batched."""

    data: Json
    size: int


class Attempt:
    """Made under the family's lock, where it notes how the run stands. A guard's has no task, and only reads."""

    work: Work
    # The ids of its run and its task.
    place: tuple[str, str]
    family: "Family"
    # When it times out, by `time.monotonic`.
    deadline: float | None = None
    _inputs: list[Json] = []
    _previews: tuple[Patch | None, Patch | None] = (None, None)
    _written: Patch | None = None
    _extra: dict[str, Json] | None = None
    _abort: Callable[[], object] | None = None
    _returned = False

    def __init__(self, live: "Live", name: str) -> None:
        run = self.run = live.run
        self.engine, self.definition, self.name = live.engine, live.definition, name
        self.state = live.definition.states[run.state]
        self.caught, self.actor, self._seq = run.caught, run.actor, run.seq
        self.input, self.evidence = run.input, run.evidence
        # The state and name of the transition whose arguments it has, and the facts of that move.
        self._given: tuple[Any, Json] = (run.entered_by, {"arguments": run.arguments, "unset": run.unset})
        self.document = run.context.freeze()
        self._drafts = live.drafts(None)
        self._mark = self._drafts.latest
        self.task: Node | None = None
        self.number = 1
        # `fenced` means that its holder lost the lease, so nothing of it may be written.
        self.cancelled = self.fenced = False
        self._draft: Draft | None = None
        self._memory: Any = None
        self._memory_draft: Draft | None = None
        self._spawner: Spawner | None = None

    @classmethod
    def at(cls, family: "Family", live: "Live", task: Node) -> "Attempt":
        """The attempt that has just begun."""
        self, run = cls(live, task.name), live.run
        self.family, self.task, self.number, self.place = family, task, task.attempts, (run.id, task.id)
        work = self.work = work_of(live.definition, run, task)
        if work.timeout is not None:
            self.deadline = monotonic() + work.timeout
        if task.args:
            self._inputs = run.graph.inputs(task)
        if task.moving and run.move is not None:
            claim = run.move.claim
            self.actor = asker(run, claim["via"], actor_from(claim["actor"]))
            self._given = ((run.state, claim["name"]), claim)
        elif task is run.work and self.state.memory is not None:
            self._keep_memory(live)
        return self

    def _keep_memory(self, live: "Live") -> None:
        assert self.state.memory is not None
        kept = live.run.memory.get(self.state.name)
        drafts = live.drafts(self.state.name)
        self._memory = (drafts, drafts.latest, kept and kept.freeze())

    @classmethod
    def judge(
        cls, live: "Live", guard: Guard, edge: Edge, facts: Json, actor: Actor, result: Finish | None
    ) -> str | None:
        """Why the guard refuses, or None. Whatever it changes is thrown away."""
        self = cls(live, edge.name)
        self.actor, self._given = actor, ((live.run.state, edge.name), facts)
        if edge.by == "step" and self.state.memory is not None:
            self._keep_memory(live)
        if result is not None:
            self._previews = (result.patch, result.memory)
            self.evidence = [*self.evidence, *(result.extra or {}).get("evidence", ())]
        outer = INSIDE.set(self)
        try:
            reason = objection(guard(Step(self)))
        except Exception as error:
            if isinstance(error, Objection) and edge.by == "caller" and guard is edge.guard:
                raise
            return printable(error.message if isinstance(error, WorkError) else f"It raised {error!r}.")[:2000]
        finally:
            INSIDE.reset(outer)
        with suppress(WorkError):
            self._changes()
        return reason and printable(reason)[:2000]

    def context(self) -> Draft:
        """The draft of the context as it stood when the attempt began."""
        if self._draft is None:
            self._draft = self._drafts.borrow(self._mark, self.document, self._previews[0])
        return self._draft

    def memory(self) -> Draft | None:
        """The draft of the step's memory, if it has one."""
        if self._memory_draft is None and self._memory is not None:
            drafts, mark, kept = self._memory
            if kept is None:  # The first visit that changes it stores all of it, with the defaults that it saw.
                kept = drafts.codec.accept({})
                self._memory = (None, mark, kept)
                self._memory_draft = Draft(drafts.codec, kept)
                self._memory_draft.absorb(self._previews[1] or [])
                self._memory_draft.previewed = self._previews[1]
                self._memory_draft.settle()
            else:
                self._memory_draft = drafts.borrow(mark, kept, self._previews[1])
        return self._memory_draft

    @cached_property
    def arguments(self) -> Any:
        """As the transition's `input` has them."""
        codec, stored = self._stored_arguments()
        return mark_unset(codec.decode(stored), self._given[1].get("unset"))

    def _stored_arguments(self) -> tuple[Arguments, Json]:
        way, facts = self._given
        state = self.definition.states.get(way[0]) if way else None
        edge, stored = state.edges.get(way[1]) if state is not None else None, facts.get("arguments")
        return OBJECT if edge is None else edge.input, {} if stored is None else stored

    def stored(self) -> Iterator[tuple[Codec, Json]]:
        """All that it was given from the store, with the codec of each."""
        yield self.definition.context, self.document
        codec, arguments = self._stored_arguments()
        if isinstance(codec, Codec):
            yield codec, arguments
        if self.state.memory is not None and self._memory is not None and self._memory[2] is not None:
            yield self.state.memory, self._memory[2]
        yield from ((self.work.parameter(index)[1], value) for index, value in enumerate(self._inputs))

    def warn(self, path: Path, problem: str) -> None:
        """A value that it stores will not behave the same when it is read back."""
        self.engine.cautions.warn(f"workflow {self.definition.name!r}", path, problem)

    def tasks(self) -> list[Task]:
        """The run's shown tasks, as they stand now."""
        return task_views(self.run.id, list(self.run.shown), self.definition, self.engine.workflows)

    def working(self, wanted: str) -> Node:
        """Its task, which a guard has not."""
        if self.task is None:
            raise WorkError("GUARD_REJECTED", f"A guard only reads, so it has no {wanted}.")
        return self.task

    def spawner(self, wanted: str) -> Spawner:
        """What collects its spawns and cancels."""
        self.working(wanted)
        self._spawner = self._spawner or Spawner(self)
        return self._spawner

    def expire(self, child: Handle, after: float) -> None:
        """Cancel a child that this attempt spawned, and fail its task, if it has not ended `after` seconds."""
        self.spawner("spawn").spawns[child._index]["timeout"] = after

    def write(self, patch: Patch) -> None:
        """Change the context without a draft, for workflows that know their JSON. The caller vouches for the types."""
        self._written = [*(self._written or ()), *patch]

    @property
    def notes(self) -> dict[str, Json]:
        """JSON to store with its result."""
        self._extra = self._extra or {}
        notes: dict[str, Json] = self._extra.setdefault("notes", {})
        return notes

    def add_evidence(self, record: Json) -> None:
        """Add to the run's evidence, with its result."""
        self._extra = self._extra or {}
        self._extra.setdefault("evidence", []).append(record)

    def emit(self, data: Any) -> None:
        """Leave it for the family's next turn."""
        self.working("emit")
        stored = jsonable(data, ("emitted",))
        size = len(dumps(stored).encode())
        if size > MAX_BYTES - 2**20:
            raise WorkError("TOO_LARGE", f"One emit holds at most {MAX_BYTES // 2**20 - 1} MB. Emit it in parts.")
        if not self.cancelled:
            self.family.inbox.append((self, Emitted(stored, size)))

    def spend(self, cost: float, details: Json = None) -> None:
        """Record a cost: before this returns, or as soon as can be if it must not block the event loop."""
        task = self.working("spend")
        amount = seconds(float(cost)) if hasattr(cost, "__float__") and not isinstance(cost, bool) else None
        if amount is None:
            raise WorkError("INVALID_VALUE", f"A cost is a finite number of at least 0, not {cost!r}.")
        data = {"task": task.id, "name": task.name, "attempt": self.number, "work": self.work.name, "cost": amount}
        self.family.inbox.append((self, Note("spent", data | ({"details": details} if details else {}))))
        if self._abort is None:
            self.family.pump(patiently=True)
        else:
            self.engine.pool.submit(self.family.pump)

    def cancel(self) -> None:
        """Its result is no longer wanted. A coroutine is cancelled; a `def` can only be told."""
        self.cancelled = True
        if self._abort is not None:
            with suppress(RuntimeError):  # Its loop is closed.
                self._abort()

    def committed(self) -> None:
        """Its result is stored, so its handles now name real tasks."""
        if self._spawner is not None and self.task is not None and not self.cancelled:
            self._spawner.ids = list(self.task.spawned)

    def call(self, interruptible: bool = False) -> Finish | Fail:
        """Run a `def` on this thread. If `interruptible`, Ctrl-C and the like reach the caller."""
        if self.cancelled:
            return self._fail(InterruptedError("it was cancelled before it could start"))
        outer, writer = INSIDE.set(self), WRITER.set(self)
        try:
            if self.engine.tracer is None:
                return self._call()
            with self._traced():
                return self._call()
        except BaseException as error:
            if interruptible and not isinstance(error, Exception):
                raise
            return self._fail(error)
        finally:
            WRITER.reset(writer)
            INSIDE.reset(outer)

    def _call(self) -> Finish:
        function = self.work.function
        output = function(Step(self), *self._arguments()) if self._inputs else function(Step(self))
        if type(output) not in SCALARS and isawaitable(output):  # A lambda or a wrapper around an async function.
            import asyncio

            output = asyncio.run_coroutine_threadsafe(self._awaited(output), self.engine.loop.get()).result()
        return self._finish(output)

    async def run_async(self, deliver: Callable[[Callable[[], Finish | Fail | Interrupt]], None]) -> None:
        """Run an `async def`. What is left to do then is handed to `deliver`, to be done off the loop."""
        import asyncio

        INSIDE.set(self)
        WRITER.set(self)
        try:
            with self._traced():
                output = await self._awaited(self.work.function(Step(self), *self._arguments()))
        except BaseException as error:
            current, failed = asyncio.current_task(), self._fail(error)
            # Cancelled, and not by us: the program is shutting its loop down, which is no fault of the step's.
            shut_down = current is not None and current.cancelling() and not self.cancelled
            deliver(lambda: Interrupt(failed.task, crash=False) if shut_down else failed)
        else:
            deliver(lambda: self._finish_or_fail(output))

    async def _awaited(self, pending: Awaitable[Any]) -> Any:
        import asyncio

        current: asyncio.Task[Any] | None = asyncio.current_task()
        assert current is not None
        self.engine.loop.keep(current)
        self._abort = lambda: current.get_loop().call_soon_threadsafe(current.cancel)
        if self.cancelled and isinstance(pending, Coroutine):
            pending.close()
            raise asyncio.CancelledError
        return await pending

    def _traced(self) -> AbstractContextManager[object]:
        tracer = self.engine.tracer
        return _UNTRACED if tracer is None else tracer.attempt(self)

    def _arguments(self) -> list[Any]:
        if not self._inputs:
            return []
        task = self.working("arguments")
        return task_arguments(
            self.work, task, self._inputs, self.run.graph.tasks, self.definition, self.engine.workflows
        )

    def _changes(self) -> tuple[Patch, Patch]:
        patch = [] if self._draft is None else self._drafts.give_back(self._draft)
        memory: Patch = []
        if self._memory_draft is not None:
            drafts, _, kept = self._memory
            if drafts is not None:
                memory = drafts.give_back(self._memory_draft)
            elif changes := self._memory_draft.changes():
                memory = [["set", [], kept], *changes]
        self._draft = self._memory_draft = self._memory = None
        return patch, memory

    def _finish_or_fail(self, output: Any) -> Finish | Fail:
        try:
            with writing(self):
                return self._finish(output)
        except Exception as error:
            return self._fail(error)

    def _finish(self, output: Any) -> Finish:
        task, self._returned = self.working("result"), True
        if task.parent:
            output = self.work.output.encode(output, ("output",), lenient=True)
        patch, memory = self._changes()
        if self._written:
            patch += self._written
        spawner = self._spawner
        spawns, cancels = ((), ()) if spawner is None else (spawner.spawns, spawner.cancels)
        return Finish(
            task.id, self.number, output, patch, memory, self.document, self._seq, spawns, cancels, self._extra
        )

    def _fail(self, error: BaseException) -> Fail:
        from traceback import format_exception

        if isinstance(error, WorkError) and "errorClass" in (error.details or ()):  # An executor has no user's code.
            return Fail(self.working("result").id, self.number, error)
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback = "".join(format_exception(type(error), error, frames))
        return Fail(self.working("result").id, self.number, error, traceback, returned=self._returned)


_UNTRACED = nullcontext()
