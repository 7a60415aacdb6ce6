"""What all the runs of one runtime share: the store, the definitions, the threads and the families in memory."""

import atexit
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from threading import Lock, get_ident
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet, WeakValueDictionary

from waystate.definition.builder import Workflow, compiled
from waystate.definition.compiled import Definition, from_shape
from waystate.engine.drive import Drive
from waystate.engine.family import Family
from waystate.engine.keeper import Keeper
from waystate.engine.live import Live
from waystate.engine.threads import Loop, Pool, log
from waystate.journal.holder import new_holder
from waystate.journal.store import Store
from waystate.machine.commands import Refit
from waystate.machine.decide import decide
from waystate.machine.entry import Entry
from waystate.machine.run import Run, view
from waystate.machine.state import RunState
from waystate.values.cautions import Cautions
from waystate.values.errors import DefinitionError, Refused, StoreError, WaystateError
from waystate.values.patch import patched
from waystate.values.strict import printable
from waystate.values.suggestions import suggest

if TYPE_CHECKING:
    from waystate.engine.step.attempt import Attempt
    from waystate.engine.temporal.dispatch import Dispatch
    from waystate.engine.worker import Worker

_REMEMBERED = 256
_LAST_CALL = 10.0


class Clock(Protocol):
    """A source of time other than the system's."""

    def now(self) -> float:
        """Seconds since the epoch."""

    def _skip_to(self, time: float) -> None:
        """A caller has nothing to do but wait until then."""


class Tracer(Protocol):
    """Wraps each drive and each attempt, on the thread or in the coroutine that runs it."""

    def drive(self, drive: Drive) -> AbstractContextManager[str | None]: ...

    def attempt(self, attempt: "Attempt") -> AbstractContextManager[object]: ...


def definitions(workflows: Iterable[Workflow]) -> dict[str, tuple[Workflow, Definition]]:
    """Each workflow, checked, by name."""
    if not isinstance(workflows, Iterable | Workflow) or isinstance(workflows, str):
        raise DefinitionError([f"workflows must be a list of Workflow, not {workflows!r}."])
    found: dict[str, tuple[Workflow, Definition]] = {}
    for workflow in [workflows] if isinstance(workflows, Workflow) else workflows:
        definition = compiled(workflow)
        if found.setdefault(definition.name, (workflow, definition))[0] is not workflow:
            raise DefinitionError([f"Two workflows are named {definition.name!r}."])
    return found


class Engine:
    """`listeners` hear of each run's entries after their commit, under its family's lock, so they must be quick."""

    tracer: Tracer | None = None

    def __init__(self, store: Store, deps: Any, clock: Clock | None, lease: float) -> None:
        self.store, self.deps, self.clock, self.lease = store, deps, clock, lease
        self.now: Callable[[], float] = time.time if clock is None else clock.now
        self.workflows: dict[str, Definition] = {}
        self.listeners: tuple[Callable[[Live, list[Entry]], None], ...] = ()
        self.dispatch: Dispatch | None = None
        self.stored_shapes: set[str] = set()
        self.cautions = Cautions()
        # Whether callers' threads are their own, so that Ctrl-C in a lone step is theirs to handle.
        self.interruptible = True
        self.closing = self.closed = False
        self._sources: dict[str, Workflow] = {}
        self._shapes: dict[str, Definition] = {}
        self._begin_life()
        _ENGINES.add(self)

    def _begin_life(self) -> None:
        self.holder = new_holder()
        self.pool, self.loop, self.keeper = Pool(), Loop(), Keeper(self)
        self.keep = self.keeper.keep
        # Each call that is under way, with its thread.
        self.callers: dict[Drive | Worker, int] = {}
        # The root whose twice-crashed task is running, and those that wait to run theirs.
        self.risking: str | None = None
        self._wanting: set[str] = set()
        self._families: WeakValueDictionary[str, Family] = WeakValueDictionary()
        self._recent: OrderedDict[str, Family] = OrderedDict()
        self._lock = Lock()

    def load(self, found: dict[str, tuple[Workflow, Definition]]) -> None:
        """Go by these definitions from now on. Attempts that are running finish under the old ones."""
        self._sources = {name: workflow for name, (workflow, _) in found.items()}
        self.workflows = {name: definition for name, (_, definition) in found.items()}

    def sources(self) -> list[Workflow]:
        """The loaded workflows, as they were given."""
        return list(self._sources.values())

    def dispatch_to(self, url: str) -> None:
        """Leave the queueing to Temporal."""
        try:
            from waystate.engine.temporal.dispatch import Dispatch
        except ImportError as error:
            advice = "Dispatch needs temporalio. Install it with: pip install 'waystate[temporal]'"
            raise WaystateError("MISSING_EXTRA", advice) from error
        self.dispatch = Dispatch(self, url)

    def listen(self, listener: Callable[[Live, list[Entry]], None], on: bool = True) -> None:
        """Add or remove a listener."""
        with self._lock:
            others = tuple(each for each in self.listeners if each != listener)
            self.listeners = (*others, listener) if on else others

    def definition(self, workflow: Workflow | str) -> Definition:
        """The loaded definition of a workflow."""
        name = workflow.name if isinstance(workflow, Workflow) else workflow
        found = self.workflows.get(name) if isinstance(name, str) else None
        if found is None:
            hint = suggest(name, self.workflows) or " Give it to the Runtime, or name its file with --app."
            raise Refused("UNKNOWN_WORKFLOW", printable(f"The workflow {name!r:.300} is not loaded.{hint}"))
        if workflow is not name and self._sources[name] is not workflow and compiled(workflow).digest != found.digest:  # type: ignore[arg-type]
            raise Refused("UNKNOWN_WORKFLOW", f"The runtime has another workflow that is named {name!r}.")
        return found

    def shape(self, run: RunState) -> Definition:
        """The definition that the run last went by: the loaded one if it is the same, or else its stored shape."""
        loaded = self.workflows.get(run.workflow)
        return loaded if loaded is not None and loaded.digest == run.shape else self.stored_shape(run.shape)

    def stored_shape(self, digest: str) -> Definition:
        """A definition that can be read, drawn and proved."""
        if digest not in self._shapes:
            try:
                self._shapes[digest] = from_shape(self.store.shape(digest) or "")
            except (ValueError, LookupError, TypeError):
                raise StoreError("STORE_CORRUPT", f"The definition {digest} is missing or damaged.") from None
        return self._shapes[digest]

    def view(self, live: Live, check: bool = True) -> Run:
        """The run as users see it. With `check`, one that the loaded code could not continue says so."""
        run, code = live.run, self.workflows.get(live.run.workflow)
        if code is None or live.fitted is code or run.ended or not check:
            return view(run, live.definition if code is None else code, self.workflows)
        try:
            entries = decide(code, run, Refit(), live)
        except Refused as error:
            stranded = {"code": error.code, "message": error.message}
            return view(run, self.stored_shape(run.shape), self.workflows, stranded)
        state = run.state
        for entry in entries:
            state = entry.data.get("states", {}).get(state, state)
        shown = view(run, code, self.workflows, None, state)
        if code.refit is None or not entries:
            return shown
        return replace(shown, _context=patched(shown._context, [op for each in entries for op in each.data["patch"]]))

    def unknown(self, id: object) -> Refused:
        """The error for a run that is not there."""
        where = f"in {self.store.name}" if self.store.exists() else f"and no store at {self.store.name}"
        return Refused("UNKNOWN_RUN", printable(f"There is no run {id!r:.300} {where}."))

    def family(self, root: str) -> Family:
        """The one object for that family in this runtime."""
        with self._lock:
            family = self._families.get(root)
            if family is None:
                family = self._families[root] = Family(self, root)
            return family

    def drive(self, id: str) -> Drive:
        """A caller's stay with a run that exists."""
        family = self._families.get(id) if isinstance(id, str) else None
        if family is None or not family.seq:
            row = self.store.row(id) if isinstance(id, str) else None
            if row is None:
                raise self.unknown(id)
            family = self.family(row.root)
        return Drive(self, family, id)

    def landed(self, id: str) -> Sequence[Entry]:
        """The entries of this runtime's latest commit to a root, if they are still in memory."""
        family = self._families.get(id)
        live = None if family is None else family.kin.lives.get(id)
        return () if live is None else live.landed

    def remember(self, family: Family) -> None:
        """Keep a family that may be called again, so that it need not be replayed."""
        root = family.kin.lives.get(family.root)
        with self._lock:
            self._recent.pop(family.root, None)
            if root is not None and root.run.seq and not root.run.ended:
                self._recent[family.root] = family
                if len(self._recent) > _REMEMBERED:
                    self._recent.popitem(last=False)

    def announce(self, live: Live, entries: list[Entry]) -> None:
        """Tell the log and the listeners what was committed."""
        for entry in entries:
            if "final" in entry.data and "child" not in entry.data:
                error = entry.data["error"]
                log().error("Run %s: %s", entry.run_id, f"{error['message']}\n{error.get('traceback', '')}".rstrip())
        for listener in self.listeners:
            try:
                listener(live, entries)
            except Exception:
                log().exception("A listener failed.")

    def risk(self, root: str) -> bool:
        """Take the one place for a twice-crashed task, or note the wish for it."""
        with self._lock:
            if self.risking is not None:
                self._wanting.add(root)
                return False
            self._wanting.discard(root)
            self.risking = root
            return True

    def wants_risk(self, root: str) -> bool:
        """Whether that family was refused the place, and has not had it since."""
        return root in self._wanting

    @staticmethod
    def nonce() -> str:
        """What makes a run's keys its own."""
        return os.urandom(12).hex()

    def drain(self, families: Callable[[], Iterable[Family]], grace: float) -> None:
        """Let these finish what is running for up to `grace` seconds, and hand back the rest."""
        end = time.monotonic() + grace
        try:
            while (held := [each for each in families() if each.held]) and time.monotonic() < end:
                for family in held:
                    family.yielding = True
                time.sleep(0.005)
        finally:
            for family in families():
                if family.held:
                    family.hand_back()

    def close(self, grace: float) -> None:
        """Start nothing new, drain, and let go of the store."""
        if self.closed:
            return
        self.closing = True
        try:
            for listener in self.listeners:
                if hasattr(listener, "wake"):  # A worker, which may be asleep.
                    listener.wake()
            for family in list(self._families.values()):
                with family.lock:  # A turn that began before `closing` may be about to take its lease.
                    pass
            self.drain(lambda: list(self.keeper.families.values()), grace)
            self._see_callers_out()
            if self.dispatch is not None:
                self.dispatch.close()
        finally:
            self.closed = True
            self._recent.clear()
            self.loop.close()
            self.store.close()

    def _see_callers_out(self) -> None:
        """They need the store for a moment longer, to learn how their runs stand."""
        end, me = time.monotonic() + _LAST_CALL, get_ident()
        while time.monotonic() < end and any(
            not (each.calling or by == me) for each, by in self.callers.copy().items()
        ):
            time.sleep(0.005)


_ENGINES: WeakSet[Engine] = WeakSet()


def _after_fork() -> None:
    # A forked child has none of the threads, and must not pass for the holder of its parent's leases.
    for engine in _ENGINES:
        engine._begin_life()


@atexit.register
def _before_exit() -> None:
    # A program that ends without `close`, by Ctrl-C for one, has not crashed.
    for engine in list(_ENGINES):
        if engine.keeper.families:
            engine.close(0)
        engine.loop.wind_down()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
