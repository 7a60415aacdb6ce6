"""What the command line, the console, the gateway and a walking model need of a runtime beyond its public API."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from waystate.definition.actor import Actor
from waystate.definition.builder import Workflow
from waystate.definition.compiled import Definition, Edge
from waystate.engine import acting, reading
from waystate.engine.engine import Engine, definitions
from waystate.engine.live import Live
from waystate.engine.runtime import Runtime
from waystate.journal.replay import Journal
from waystate.journal.store import Query, Store
from waystate.machine.commands import Note
from waystate.machine.entry import Entry
from waystate.machine.moves import refusal
from waystate.machine.run import Run
from waystate.machine.state import RunState
from waystate.values.errors import Refused
from waystate.values.strict import Json

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from waystate.engine.async_runtime import AsyncRuntime
    from waystate.engine.worker import Worker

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
        self._given = runtime
        self.runtime = runtime if isinstance(runtime, Runtime) else runtime._runtime  # noqa: SLF001
        self._engine: Engine = self.runtime._engine  # noqa: SLF001
        self._listeners: dict[Listener, Any] = {}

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
        return self._engine.workflows

    @property
    def sources(self) -> dict[str, Workflow]:
        """The loaded workflows, as they were given."""
        return self._engine._sources

    def definition(self, workflow: Workflow | str) -> Definition:
        """A loaded definition, or `UNKNOWN_WORKFLOW`."""
        return self._engine.definition(workflow)

    def stored_shape(self, digest: str) -> Definition:
        """A definition that can be read, drawn and proved."""
        return self._engine.stored_shape(digest)

    @staticmethod
    def compile(workflows: Iterable[Workflow]) -> dict[str, tuple[Workflow, Definition]]:
        """Each workflow, checked, by name."""
        return definitions(workflows)

    def load(self, compiled: dict[str, tuple[Workflow, Definition]]) -> None:
        """Go by these definitions from now on. Attempts that are running finish under the old ones."""
        self._engine.load(compiled)

    def unknown(self, id: object) -> Refused:
        """The error for a run that is not there."""
        return self._engine.unknown(id)

    def new_id(self) -> str:
        """An id for a run."""
        return acting.new_id()

    def read(self, id: str, version: int | None = None) -> Reading:
        """A run, now or at a version."""
        live = reading.load(self._engine, id, version)
        return Reading(self._engine.view(live, check=version is None), live.run, live.definition)

    def read_journal(self, journal: Journal) -> Reading:
        """The run of a journal that the caller keeps up to date."""
        live = Live(self._engine, journal)
        return Reading(self._engine.view(live), live.run, live.definition)

    def runs(self, query: Query) -> list[Run]:
        """The runs that a query finds."""
        return reading.runs(self._engine, query)

    def look(self, id: str, actor: Actor, judged: Callable[[Run], Iterable[Edge]]) -> tuple[Run, set[str]]:
        """A run, and the names of those of its `judged` transitions whose guards would now refuse that caller."""

        def look(live: Live) -> tuple[Run, set[str]]:
            run = self._engine.view(live)
            return run, {edge.name for edge in judged(run) if refusal(live.run, edge, {"via": "caller"}, actor, live)}

        with self._engine.drive(id) as drive:
            return drive.act(look, going=False)

    def latest_commit(self, id: str) -> Sequence[Entry]:
        """The entries of this runtime's latest commit to a root, if they are still in memory."""
        return self._engine.landed(id)

    def charge(self, id: str, name: str, cost: float, details: Json) -> None:
        """Record what a caller of that name spent on a run, outside any step."""
        data = {"task": "", "name": name, "attempt": 0, "work": "", "cost": cost, "details": details}
        with self._engine.drive(id) as stay:
            stay.act(lambda live: stay.family.kin.do(live, Note("spent", data)), going=False)

    def check_deletable(self, id: str) -> None:
        """Raise what `delete` would refuse that run with."""
        acting.check_deletable(self._engine, id)

    def descendants(self, id: str) -> list[str]:
        """A run's id, and those of all below it."""
        return acting.descendants(self._engine, id)

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Add a listener, and give the function that removes it."""

        def heard(live: Live, entries: list[Entry]) -> None:
            listener(live.run, live.definition, entries)

        self._engine.listen(heard)
        return lambda: self._engine.listen(heard, on=False)

    def traced_walk(self, id: str, model: str) -> AbstractContextManager[object]:
        """The span around a model's walk, whose calls belong to no step."""
        tracer: Any = self._engine.tracer
        return nullcontext() if tracer is None else tracer.walk(self._engine, id, model)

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
        assert not isinstance(self._given, Runtime)
        return await self._given._call(function)

    def worker(self, grace: float) -> "Worker":
        """One that takes runs from the store. Call its `run(until_idle)`, which blocks, and its `stop()`."""
        from waystate.engine.worker import Worker

        return Worker(self._engine, grace=grace)

    @property
    def is_working(self) -> bool:
        """Whether any run is leased to this runtime."""
        return bool(self._engine.keeper.families)

    def running_attempts(self) -> set[object]:
        """A token for each attempt that is running."""
        return {each for family in [*self._engine.keeper.families.values()] for each in [*family.attempts.values()]}

    @property
    def is_closing(self) -> bool:
        """Whether it starts nothing new."""
        return self._engine.closing

    def stop_starting(self) -> None:
        """Start nothing new. A signal handler may call this."""
        self._engine.closing = True

    def hand_back(self) -> None:
        """Give up all running work, which is no crash. This blocks."""
        self._engine.drain(lambda: list(self._engine.keeper.families.values()), 0)
