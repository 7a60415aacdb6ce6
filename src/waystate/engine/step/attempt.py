"""One call of a user's function: where it runs, the calls that it makes, and what it leaves behind."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from waystate.definition.actor import Actor, actor_from
from waystate.definition.codec import Codec, jsonable
from waystate.definition.compiled import Edge
from waystate.definition.policy import seconds
from waystate.definition.work import CallWork, Work
from waystate.engine.alarms import Alarm
from waystate.engine.draft.lending import Drafts
from waystate.engine.loops import Whereabouts
from waystate.engine.services import Services
from waystate.engine.step.calls import Calls, OpenCall
from waystate.engine.step.emits import BATCH_BYTES, Emits, emitted
from waystate.engine.step.given import DraftsOf, Given
from waystate.engine.step.spawning import Spawner
from waystate.engine.step.task_arguments import task_arguments
from waystate.machine.commands import Fail, Finish, Interrupt, Note, Place
from waystate.machine.entries import SPENT, Spent
from waystate.machine.members import Family, Member
from waystate.machine.node import Node
from waystate.machine.tasks import work_of
from waystate.machine.transitions import asker
from waystate.values.errors import WorkError
from waystate.values.log import log
from waystate.values.patch import Patch
from waystate.values.strict import Json

if TYPE_CHECKING:
    import asyncio


_GIVEN = ("actor", "document", "_mark", "_memory", "_way", "_arguments", "_unset")


Message: TypeAlias = Finish | Fail | Interrupt | Note | Emits | OpenCall

# The attempt whose function is calling, if any.
INSIDE: "ContextVar[Attempt | None]" = ContextVar("waystate.attempt", default=None)


class Mailbox(Protocol):
    """Where an attempt leaves what is to be stored. See `Runner`."""

    family: Family
    fault: Exception | None

    def ask_for_turn(self) -> None: ...

    def store(self, attempt: "Attempt", message: Message) -> None: ...

    def post(self, attempt: "Attempt", message: Message) -> None: ...

    def bring_back(self, attempt: "Attempt", result: Message) -> "Attempt | None": ...

    def deliver(self, attempt: "Attempt", message: Message) -> None: ...

    def flush(self, then: Callable[[], object] = ...) -> None: ...


class Attempt(Given):
    """One execution of a user's function. The attempt of a guard has no task, and can only read."""

    work: Work
    place: Place
    mailbox: Mailbox
    # The context variables to run it with, and whether their owner is blocking an event loop meanwhile.
    variables: Context | None = None
    is_beside_a_loop = False
    timeout: Alarm | None = None
    # The task of its coroutine while that runs, and whether it ever had one.
    coroutine: "asyncio.Task[Any] | None" = None
    is_awaited = False
    has_returned = False
    # Where its `def` runs, whether that is the thread of a caller, and whether Ctrl-C there is that caller's.
    home: Whereabouts | None = None
    is_lent_a_thread = is_interruptible = False
    # The calls that it makes. Of a call: the attempt that made it, and the loop on which that awaits it.
    calls: Calls | None = None
    caller: "Attempt | None" = None
    loop: "asyncio.AbstractEventLoop | None" = None
    # The `Step` that its function has, if that is of another kind.
    face: Any = None
    inputs: list[Json] = []
    spawned: Spawner | None = None
    _emits: Emits | None = None
    _written: Patch | None = None
    _extra: dict[str, Json] | None = None
    _key: str | None = None

    def __init__(self, services: Services, member: Member, drafts: DraftsOf, name: str) -> None:
        super().__init__(services, member, drafts, name)
        self.task: Node | None = None
        self.number = 1
        # `fenced` means that its holder lost the lease, so nothing of it may be written.
        self.cancelled = self.fenced = False

    @classmethod
    def at(cls, services: Services, mailbox: Mailbox, member: Member, drafts: DraftsOf, task: Node) -> "Attempt":
        """The attempt that has just begun."""
        self, run = cls(services, member, drafts, task.name), member.run
        self.take_on(mailbox, task)
        if task.saw is not None and task.saw is not self.document:
            self.document, self._drafts = task.saw, Drafts(self.definition.context)
            self._mark = self._drafts.latest
        self.work = work_of(member.definition, run, task)
        if task.args:
            self.inputs = run.graph.inputs(task)
        if task.moving and run.move is not None:
            claim = run.move.claim
            self.actor = asker(run, claim["via"], actor_from(claim["actor"]))
            self._take_arguments(claim["name"], claim)
        elif task is run.work and self.state.memory is not None:
            self._keep_memory(drafts(member, run.state))
        return self

    def take_on(self, mailbox: Mailbox, task: Node) -> None:
        """Make it the running attempt at that task."""
        self.mailbox, self.task, self.number, self.place = mailbox, task, task.attempts, (self.run.id, task.id)
        self.now = task.began or self.now
        if task.calls is not None:
            self.calls = Calls(task, self.run.graph)

    def for_call(self, member: Member, task: Node, call: OpenCall) -> "Attempt":
        """The attempt at a call of its own that has just begun. That may read what this one was given."""
        inner = Attempt(self.services, member, lambda *_: self._drafts, task.name)
        vars(inner).update({name: getattr(self, name) for name in _GIVEN}, _key=member.run.key(task))
        inner.take_on(self.mailbox, task)
        assert call.command.work is not None
        inner.work, inner.caller, inner.variables, inner.loop = call.command.work, self, call.variables, call.loop
        if call.bind is not None:
            inner.work = call.bind(inner.work, task)
        return inner

    @classmethod
    def of_guard(
        cls,
        services: Services,
        member: Member,
        drafts: DraftsOf,
        edge: Edge,
        facts: Json,
        actor: Actor,
        result: Finish | None,
    ) -> "Attempt":
        """What a guard sees: the run as it would be after `result`."""
        self = cls(services, member, drafts, edge.name)
        self.actor = actor
        self._take_arguments(edge.name, facts)
        if edge.by == "step" and self.state.memory is not None:
            self._keep_memory(drafts(member, member.run.state))
        if result is not None:
            self._previews = (result.patch, result.memory)
            self.evidence = [*self.evidence, *(result.extra or {}).get("evidence", ())]
        return self

    def stored(self) -> Iterator[tuple[Codec, Json]]:
        """As `Given.stored`, with the arguments of its task."""
        yield from super().stored()
        yield from ((self.work.parameter(index)[1], value) for index, value in enumerate(self.inputs))

    def working(self, wanted: str) -> Node:
        """Its task. A guard has none, so this raises an error which says that a guard has no `wanted`."""
        if self.task is None:
            raise WorkError("GUARD_REJECTED", f"A guard only reads, so it has no {wanted}.")
        return self.task

    @property
    def key(self) -> str:
        """Its idempotency key."""
        return self._key or self.run.key(self.working("key"))

    def own_calls(self) -> Calls:
        """The bookkeeping of the calls that it makes."""
        if self.calls is None:
            with self.services.mutex:
                self.calls = self.calls or Calls(self.working("call"), self.run.graph)
        return self.calls

    def lineage(self) -> Iterator["Attempt"]:
        """Itself, the attempt that called it, and so on to `top`."""
        attempt: Attempt | None = self
        while attempt is not None:
            yield attempt
            attempt = attempt.caller

    @property
    def top(self) -> "Attempt":
        """The attempt of the step, task or action that this call belongs to; for one of those, itself."""
        return self if self.caller is None else self.caller.top

    @property
    def unrepeatable(self) -> str | None:
        """The name of the work that keeps it from being parked, since that would run again."""
        if not self.work.repeatable:
            return self.name
        return None if self.caller is None else self.caller.unrepeatable

    @property
    def may_wait(self) -> bool:
        """Whether it may be parked."""
        return self.unrepeatable is None

    def acting(self) -> "Attempt":
        """The attempt that is really running: itself, or one of its calls that uses the outer step from a closure."""
        inside = None if self.calls is None else INSIDE.get()
        return inside if inside is not None and inside is not self and self in inside.lineage() else self

    def spawner(self, wanted: str) -> Spawner:
        """What collects its spawns and cancels."""
        if self.working(wanted).call is not None:
            raise WorkError("INVALID_CALL", f"{self.name!r} is a call, so it cannot {wanted}. Its step can.")
        self.spawned = self.spawned or Spawner(self.services.catalog, self.definition, self.run.id)
        return self.spawned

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
        """Queue the data for the family's next turn."""
        self.working("emit")
        stored, size = emitted(data)
        # What it emitted before it was parked is stored, under the same attempt.
        if self.cancelled or (self.calls is not None and self.calls.is_catching_up):
            return
        emits = self._emits
        if emits is None or emits.size > BATCH_BYTES:
            emits = self._emits = Emits()
        emits.items.append(stored)
        emits.size += size
        if not emits.is_posted:
            emits.is_posted = True
            self.mailbox.post(self, emits)

    def spend(self, cost: float, details: Json = None) -> None:
        """Record a cost: before this returns, or as soon as can be if it must not block the event loop."""
        task = self.working("spend")
        amount = seconds(float(cost)) if hasattr(cost, "__float__") and not isinstance(cost, bool) else None
        if amount is None:
            raise WorkError("INVALID_VALUE", f"A cost is a finite number of at least 0, not {cost!r}.")
        data: Spent = {
            "task": task.id,
            "name": task.name,
            "attempt": self.number,
            "work": self.work.name,
            "cost": amount,
        }
        if details:
            data["details"] = details
        self._emits = None  # What it emits next comes after this.
        self.mailbox.post(self, Note(self.run.id, SPENT, data, self.nonce))
        if not self.is_awaited:
            self.mailbox.flush()

    def hand_in(self, call: OpenCall, blocks: bool) -> None:
        """Leave a call for the family's next turn, which a thread that would only wait takes itself."""
        self._emits = None
        (self.mailbox.store if blocks else self.mailbox.post)(self, call)

    def cancel(self) -> None:
        """Its result is no longer wanted. A coroutine is cancelled; a `def` can only be told."""
        self.cancelled = True
        self.stop_timeout()
        if (task := self.coroutine) is not None:
            with suppress(RuntimeError):  # Its loop is closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        if self.calls is not None:
            self.calls.wake()

    def stop_timeout(self) -> None:
        """Cancel its timeout."""
        if self.timeout is not None:
            self.timeout.cancel()

    def committed(self) -> None:
        """Its result is stored, so its handles now name real tasks."""
        self.stop_timeout()
        if self.spawned is not None and self.task is not None and not self.cancelled:
            self.spawned.ids = list(self.task.spawned)

    def typed_inputs(self) -> list[Any]:
        """What its function is called with, after the step."""
        if not self.inputs:
            return []
        task, workflows = self.working("arguments"), self.services.catalog.workflows
        return task_arguments(self.work, task, self.inputs, self.run.graph.tasks, self.definition, workflows)

    def finish(self, output: Any) -> Finish:
        """The result of a function that returned `output`."""
        task, self.has_returned = self.working("result"), True
        if self.calls is not None:
            self.calls.check_finished(self.name)
        if task.parent:
            given, output = output, self.work.output.encode(output, ("output",), lenient=True)
            if isinstance(self.work, CallWork):
                self._extra = None if self.work.view is None else _viewed(self.work.view, given, self.name)
        patch, memory = self.changes()
        if self.caller is not None and (patch or memory):
            raise WorkError("INVALID_CALL", "A call cannot change the context or the memory. Return the value instead.")
        if self._written:
            patch += self._written
        spawner = self.spawned
        spawns, cancels = ((), ()) if spawner is None else (spawner.spawns, spawner.cancels)
        return Finish(
            task.id, self.number, output, patch, memory, self.document, self._seq, spawns, cancels, self._extra
        )


def _viewed(view: Callable[[Any], Any], output: Any, name: str) -> Json:
    """What the rules are to see of a tool's output. If there is no telling, its outcome is unknown to them."""
    try:
        return {"result": jsonable(view(output), ("result",))}
    except Exception as error:
        log().warning("The view of the tool %r failed, so no rule takes that call for a success: %r", name, error)
        return {"unread": True}
