"""What the command line, the console, the gateway and a walking model need of a runtime beyond its public API."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from waystate.definition.actor import Actor
from waystate.definition.builder import Workflow
from waystate.definition.compiled import Definition, Edge
from waystate.definition.tools.signature import Signature
from waystate.engine import acting, operating, reading
from waystate.engine.arguments import query as query
from waystate.engine.catalog import definitions
from waystate.engine.invocation import Shell
from waystate.engine.runtime import CONCURRENCY, Runtime, engine_of, worker_for
from waystate.engine.services import Committed
from waystate.engine.signals import on_signal as on_signal
from waystate.engine.signals import on_sigterm as on_sigterm
from waystate.engine.source import descendants
from waystate.engine.worker import Worker
from waystate.journal.holder import Liveness
from waystate.journal.replay import Journal
from waystate.journal.store import Query, Store
from waystate.machine.answers import Permit
from waystate.machine.commands import AskPermit, Note, Record
from waystate.machine.entries import SPENT, Entry, Spent
from waystate.machine.run import Run
from waystate.machine.state import RunState
from waystate.machine.transitions import refusal
from waystate.values.errors import Refused
from waystate.values.strict import Json

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from waystate.engine.async_runtime import AsyncRuntime

Result = TypeVar("Result")

Listener = Callable[[RunState, Definition, Sequence[Entry]], None]
"""Hears of a run's entries after their commit, with the run as they leave it. It must be quick, and change nothing."""


class Reading(NamedTuple):
    """A run as users see it, the private copy of its state behind that, and the definition that it last went by."""

    run: Run
    state: RunState
    definition: Definition


class Host:
    """The engine of a runtime. `runtime` is the blocking one, also behind an `AsyncRuntime`."""

    def __init__(self, runtime: "Runtime | AsyncRuntime") -> None:
        if not isinstance(runtime, Runtime):
            from waystate.engine.async_runtime import blocking

            runtime = blocking(runtime)
        self.runtime, self._engine = runtime, engine_of(runtime)

    @property
    def store(self) -> Store:
        """Where the journals are."""
        return self._engine.store

    @property
    def deps(self) -> Any:
        """What the runtime was given for its steps."""
        return self._engine.deps

    @property
    def tracer(self) -> Any:
        """What makes spans, or None."""
        return self._engine.tracer

    @property
    def workflows(self) -> dict[str, Definition]:
        """The loaded definitions, by name."""
        return self._engine.catalog.workflows

    @property
    def sources(self) -> dict[str, Workflow]:
        """The loaded workflows, as they were given."""
        return self._engine.catalog.sources

    def definition(self, workflow: Workflow | str) -> Definition:
        """A loaded definition, or `UNKNOWN_WORKFLOW`."""
        return self._engine.catalog.definition(workflow)

    def stored_shape(self, digest: str) -> Definition:
        """A definition from the store. It has no code, so it can be read, drawn and proved, but not run."""
        return self._engine.catalog.stored_shape(digest)

    @staticmethod
    def compile(workflows: Iterable[Workflow]) -> dict[str, tuple[Workflow, Definition]]:
        """Compile and check the workflows, and return each with its definition, by name."""
        return definitions(workflows)

    def load(self, compiled: dict[str, tuple[Workflow, Definition]]) -> None:
        """Use these definitions from now on. Attempts that are running finish under the old ones."""
        self._engine.catalog.load(compiled)

    def unknown(self, id: object) -> Refused:
        """The error for a run that is not there."""
        return self._engine.unknown(id)

    def new_id(self) -> str:
        """An id for a run."""
        return acting.new_id(self._engine)

    def read(self, id: str, version: int | None = None) -> Reading:
        """A run, now or at a version."""
        return self.read_journal(reading.journal_of(self._engine, id, version), check=version is None)

    def read_journal(self, journal: Journal, check: bool = True) -> Reading:
        """The run of a journal that the caller keeps up to date. With `check`, it says if the code cannot go on."""
        member = reading.member_of(self._engine, journal)
        return Reading(reading.view(self._engine, member, check), member.run, member.definition)

    def runs(self, query: Query) -> list[Run]:
        """The runs that a query finds."""
        return reading.runs(self._engine, query)

    def look(self, id: str, actor: Actor, judged: Callable[[Run], Iterable[Edge]]) -> tuple[Run, set[str]]:
        """A run, and the names of those of its `judged` transitions whose guards would now refuse that caller."""

        def request() -> tuple[Run, set[str]]:
            member = invocation.runner.family.get(id)
            run = reading.view(self._engine, member)
            return run, {edge.name for edge in judged(run) if refusal(member, edge, {"via": "caller"}, actor)}

        with acting.invocation_on(Shell(self._engine), id) as invocation:
            return self._engine.scheduler.block(invocation.turn(request, drive=False))

    def permit(self, id: str, tool: str, arguments: Any, actor: Actor, signature: Signature) -> Permit:
        """As `Runtime.permit`, for a call that this process makes. The same call again finds the same question."""
        call_id = self._engine.system.token(8)
        command = AskPermit(id, tool, arguments, call_id, actor, signature, find=True, process=self._process)
        return self._engine.scheduler.block(acting.permit(Shell(self._engine), command))

    def record(self, id: str, call_id: str, result: Any, error: str | None, unknown: bool) -> None:
        """As `Runtime.record`. No rule's `failed` can give back the place of a call whose outcome is `unknown`."""
        self._engine.scheduler.block(acting.record(Shell(self._engine), Record(id, call_id, result, error, unknown)))

    def abandoned_calls(self, id: str, age: float) -> list[str]:
        """The ids of the open calls that `permit` allowed a process which is gone.

        One on another machine, or from before a reboot, counts as gone once its call is `age` seconds old.
        """

        def request() -> list[Entry]:
            member = invocation.runner.family.get(id)
            return [member.entry(use.began) for use in member.run.tools.open.values()] if member.run.tools else []

        def is_gone(entry: Entry) -> bool:
            found = self._engine.system.liveness(entry.data["process"])
            return found is Liveness.DEAD or (found is Liveness.ELSEWHERE and self._engine.now() - entry.time > age)

        with acting.invocation_on(Shell(self._engine), id) as invocation:
            began = self._engine.scheduler.block(invocation.turn(request, drive=False))
        return [entry.data["call_id"] for entry in began if "process" in entry.data and is_gone(entry)]

    @cached_property
    def _process(self) -> str:
        return self._engine.system.new_holder()

    async def moved_on(self, id: str, seq: int) -> None:
        """Wait until that run is past `seq`, whichever process writes. It may return early."""
        from waystate.engine.async_runtime import moved_on

        await moved_on(self._engine, id, seq)

    def latest_commit(self, id: str) -> Sequence[Entry]:
        """The entries of this runtime's latest commit to a root, if they are still in memory."""
        return self._engine.latest_commit(id)

    def charge(self, id: str, name: str, cost: float, details: Json) -> None:
        """Record what a caller of that name spent on a run, outside any step."""
        data: Spent = {"task": "", "name": name, "attempt": 0, "work": "", "cost": cost, "details": details}
        with acting.invocation_on(Shell(self._engine), id) as invocation:
            self._engine.scheduler.block(invocation.turn(lambda: invocation.decide(Note(id, SPENT, data)), drive=False))

    def check_deletable(self, id: str) -> None:
        """Raise what `delete` would refuse that run with."""
        operating.check_deletable(self.store, id)

    def descendants(self, id: str) -> list[str]:
        """A run's id, and those of all below it."""
        return descendants(self.store, id)

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Add a listener, and give the function that removes it."""

        def hear(committed: Committed) -> None:
            listener(committed.run, committed.definition, committed.entries)

        self._engine.listen(hear)
        return lambda: self._engine.stop_listening(hear)

    def traced_walk(self, id: str, model: str) -> AbstractContextManager[object]:
        """The span around a model's walk, whose calls belong to no step."""
        if self.tracer is None:
            return nullcontext()
        row = self.store.row(reading.known(self._engine, id))
        span: AbstractContextManager[object] = self.tracer.walk(self.store, row, model)
        return span

    @property
    def loop(self) -> "AbstractEventLoop":
        """The loop on which the runtime's `async def` work runs."""
        return self._engine.loop.get()

    @property
    def is_on_own_loop(self) -> bool:
        """Whether the caller is `async def` work of a blocking runtime, which must not wait for that loop."""
        return self._engine.loop.is_here()

    async def in_thread(self, function: Callable[[], Result]) -> Result:
        """Call a function that blocks, for an `AsyncRuntime`."""
        from waystate.engine.async_runtime import in_thread

        return await in_thread(self._engine, function)

    def worker(self, grace: float, concurrency: int = CONCURRENCY) -> Worker:
        """A worker for at most `concurrency` runs at once. Its `run(until_idle)` blocks until its `stop()`."""
        return worker_for(self._engine, concurrency, grace)

    @property
    def is_working(self) -> bool:
        """Whether any run is leased to this runtime."""
        return bool(self._engine.held)

    def running_attempts(self) -> set[object]:
        """A token for each attempt that is running."""
        return {each for runner in self._engine.holding() for each in [*runner.attempts.values()]}

    @property
    def is_closing(self) -> bool:
        """Whether it starts nothing new."""
        return self._engine.closing

    def stop_starting(self) -> None:
        """Start nothing new. A signal handler may call this."""
        self._engine.closing = True

    def hand_back(self) -> None:
        """Give up all running work, which is no crash. This blocks."""
        self._engine.scheduler.block(self._engine.drain(self._engine.holding, 0))
