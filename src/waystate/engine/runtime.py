"""`Runtime`, the library's main class. It checks its arguments, and leaves the logic to the engine.

Modules that a first run does not need are imported where they are used, to keep the start fast.
"""

import builtins
import os
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast

from waystate.definition.actor import AGENT, OPERATOR, Actor
from waystate.definition.builder import Context, Workflow, compiled
from waystate.definition.policy import Limits, seconds
from waystate.engine import acting, reading, system
from waystate.engine.arguments import (
    checked_actor,
    checked_limits,
    checked_name,
    counted,
    positive,
    query,
    stored_key,
    submitted,
)
from waystate.engine.catalog import definitions
from waystate.engine.engine import Engine
from waystate.engine.invocation import Shell
from waystate.engine.services import Clock
from waystate.engine.waiting import Waiting
from waystate.journal import replay
from waystate.journal.opening import open_store
from waystate.machine.answers import Explanation, Migrated, Permit
from waystate.machine.commands import AskPermit, Record, Resolve, Revive, Send
from waystate.machine.entries import Entry
from waystate.machine.run import Run, RunStatus
from waystate.values.arguments import wrong
from waystate.values.errors import WaystateError, install_advice
from waystate.values.patch import differences
from waystate.values.strict import clone

if TYPE_CHECKING:
    from waystate.engine.worker import Worker

CONCURRENCY = 10_000

Result = TypeVar("Result")


class Runtime:
    """Runs workflows, and stores their runs. Several threads and processes can safely share one store.

    `store` is the path of a SQLite file, `":memory:"` or a `postgresql://` URL. `deps` is given to every step as
    `step.deps`. `lease` is the number of seconds after which another process may take over the runs of one that has
    stopped responding. `dispatch` is a `temporal://` URL, if Temporal should queue the work. `clock` is for tests.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        workflows: Iterable[Workflow] = (),
        deps: Any = None,
        clock: Clock | None = None,
        lease: float = 15,
        dispatch: str | None = None,
    ) -> None:
        found, span = definitions(workflows), seconds(lease)
        if not span:
            raise wrong("lease", "a number of seconds above 0", lease)
        if clock is not None and not (hasattr(clock, "now") and hasattr(clock, "_skip_to")):
            raise wrong("clock", "a waystate.testing.Clock", clock)
        self._engine = Engine(system.SYSTEM, open_store(store), deps, clock, span)
        self._engine.catalog.load(found)
        self._shell = Shell(self._engine)
        if dispatch is not None:
            try:
                _dispatch(self._engine, dispatch)
            except BaseException:
                self._engine.close(0)
                raise

    def _wait(self, waiting: Waiting[Result]) -> Result:
        # An `AsyncRuntime` calls the same methods, and does the waiting itself.
        return self._engine.scheduler.block(waiting) if self._shell.blocks else cast(Result, waiting)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(
        self,
        wf: Workflow[Context] | str,
        input: Any = None,
        id: str | None = None,
        actor: Actor = AGENT,
        labels: Mapping[str, str] | None = None,
        limits: Limits | None = None,
        wait: bool = True,
    ) -> Run[Context]:
        """Start a run, and execute it until it waits or ends.

        An `id` makes this idempotent: the same `id` and input again return the same run. With `wait=False` the run is
        only stored, for a worker to execute.
        """
        definition, name = self._engine.catalog.definition(wf), None if id is None else checked_name("id", id)
        marks, bounds = query(labels=labels).labels, checked_limits(limits)
        who = checked_actor(actor)
        return self._wait(acting.start(self._shell, definition, input, name, who, marks, bounds, bool(wait)))

    def submit(
        self,
        id: str,
        transition: str,
        arguments: Any = None,
        actor: Actor = AGENT,
        expected_version: int | None = None,
        key: str | None = None,
        wait: bool = True,
    ) -> Run:
        """Take one transition, and continue the run until it waits or ends. Raises `Refused` if that is not allowed.

        `key` is an idempotency key: if a submit with that key was already committed, this only returns the run. With
        `expected_version`, the submit is refused if the run has changed since that version.
        """
        command = submitted(id, transition, arguments, actor, expected_version, key)
        return self._wait(acting.submit(self._shell, command, bool(wait)))

    def send(
        self,
        id: str,
        name: str,
        arguments: Any = None,
        actor: Actor = AGENT,
        key: str | None = None,
        workflow: Workflow[Context] | str | None = None,
        input: Any = None,
    ) -> Run[Context]:
        """Store a message for a run, and return at once. The run takes it when it can, in a worker or on `resume`.

        `key` is an idempotency key: a repeat stores nothing. With `workflow`, a run that does not exist is first
        started with `input`.
        """
        if workflow is None and input is not None:
            raise wrong("input", "given only with workflow, which starts the run", input)
        code = None if workflow is None else self._engine.catalog.definition(workflow)
        run = id if code is None else checked_name("id", id)
        command = Send(run, checked_name("A message's name", name), arguments, checked_actor(actor), stored_key(key))
        return self._wait(acting.send(self._shell, command, code, input))

    def permit(self, id: str, tool: str, arguments: Any, call_id: str | None = None, actor: Actor = AGENT) -> Permit:
        """Ask whether an agent that runs outside waystate may call a tool. Report the outcome with `record`.

        An allowed call counts for the tool rules at once. If a person must approve it, ask again later with the same
        arguments and the permit's `call_id`.
        """
        call = self._engine.system.token(8) if call_id is None else checked_name("call_id", call_id)
        return self._wait(acting.permit(self._shell, AskPermit(id, tool, arguments, call, checked_actor(actor))))

    def record(self, id: str, call_id: str, result: Any = None, error: str | BaseException | None = None) -> None:
        """Report the result or the error of a tool call that `permit` allowed. A second report is ignored."""
        if not isinstance(error, str | BaseException | None):
            raise wrong("error", "some text or an exception", error)
        said = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else error
        return self._wait(acting.record(self._shell, Record(id, checked_name("call_id", call_id), result, said)))

    def explain(self, id: str, transition: str, arguments: Any = None, actor: Actor = AGENT) -> Explanation:
        """Whether `submit` would accept that transition, and if not why. Only guards run, and nothing changes."""
        from waystate.engine import operating

        return operating.explain(self._engine, submitted(id, transition, arguments, actor, None, None))

    def resume(self, id: str) -> Run:
        """Continue a run, as after a crash, until it waits or ends. If a live process owns it, wait for that one."""
        return self._wait(acting.resume(self._shell, id))

    def work(self, until_idle: bool = False, concurrency: int = CONCURRENCY) -> None:
        """Be a worker: execute every run that has work to do, until `close` or SIGTERM.

        With `until_idle`, return as soon as no run has work to do now. At most `concurrency` top-level runs are
        executed at once.
        """
        worker_for(self._engine, positive("concurrency", concurrency)).run(until_idle)

    def get(self, id: str, version: int | None = None) -> Run:
        """A run as it is now, or as it was at `version`."""
        return reading.get(self._engine, id, version)

    def list(
        self,
        workflow: Workflow | str | None = None,
        state: str | None = None,
        status: RunStatus | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        awaiting: Literal["human"] | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[Run]:
        """The runs that match all the filters, oldest first. For the next page, pass the last run's id as `after`."""
        return reading.runs(self._engine, query(workflow, state, status, labels, parent, awaiting, limit, after))

    def history(self, id: str, after: int | None = None) -> builtins.list[Entry]:
        """The entries of a run's journal, or only those whose `seq` is greater than `after`."""
        start = counted("after", after) or 0
        return [*replay.history(self._engine.store, reading.known(self._engine, id), start)]

    def follow(self, id: str, after: int | None = None, children: bool = False) -> Iterator[Entry]:
        """Like `history`, but keeps yielding entries as they are committed, until the run waits or ends.

        With `children`, the entries of its descendants are included.
        """
        from waystate.engine.following import follow

        return follow(self._engine, reading.known(self._engine, id), counted("after", after) or 0, children)

    def diff(self, id: str, a: int, b: int) -> dict[str, tuple[Any, Any]]:
        """How the context changed between two versions: `{path: (old, new)}`, with None for an absent side."""
        one, other = (reading.journal_of(self._engine, id, version).run.context.root for version in (a, b))
        return differences(clone(one), clone(other))

    def verify(self, id: str) -> str:
        """Check a run's hash chain, and return its last hash. Raises a `StoreError` that names the first bad entry."""
        return replay.verify(self._engine.store, reading.known(self._engine, id))

    def fork(self, id: str, version: int | None = None, *, actor: Actor = OPERATOR) -> Run:
        """Copy a run as it was at `version`, with its history. The copy does nothing until `resume` or `submit`."""
        from waystate.engine import operating

        source = reading.journal_of(self._engine, id, version).run
        return self._wait(
            operating.fork(self._shell, source.id, source.workflow, source.version, checked_actor(actor, OPERATOR))
        )

    def cancel(self, id: str, *, actor: Actor = OPERATOR) -> Run:
        """Cancel a run and all its descendants."""
        from waystate.engine import operating

        return self._wait(operating.cancel(self._shell, id, checked_actor(actor, OPERATOR)))

    def delete(self, id: str) -> None:
        """Permanently delete a completed, cancelled or corrupt run, and its descendants."""
        from waystate.engine import operating

        operating.delete(self._shell, id)

    def retry(self, id: str, limits: Limits | None = None, *, actor: Actor = OPERATOR, wait: bool = True) -> Run:
        """Continue a failed run, with new `limits` if given. Only the work that did not complete runs again."""
        from waystate.engine import operating

        command = Revive(id, checked_actor(actor, OPERATOR), checked_limits(limits))
        return self._wait(operating.revive(self._shell, command, bool(wait)))

    def resolve(
        self,
        id: str,
        task_id: str,
        output: Any = None,
        *,
        context: Mapping[str, Any] | None = None,
        actor: Actor = OPERATOR,
    ) -> Run:
        """Continue a failed run by recording the real outcome of its failed task, instead of running that again.

        For a step, `output` is the name of the transition to take. `context` has the keys that the task would have set.
        """
        from waystate.engine import operating

        if not isinstance(context, Mapping | None):
            raise wrong("context", "a dict of the keys to set", context)
        command = Resolve(id, checked_actor(actor, OPERATOR), str(task_id), output, context)
        return self._wait(operating.revive(self._shell, command))

    def migrate(self, wf: Workflow | str, dry_run: bool = False) -> Migrated:
        """Apply a workflow's migrations to all its open runs now. With `dry_run`, only report what would happen."""
        from waystate.engine import operating

        catalog = self._engine.catalog
        if isinstance(wf, str) or any(wf is each for each in catalog.sources.values()):
            return self._wait(operating.migrate(self._shell, catalog.definition(wf), dry_run))
        return self._wait(operating.migrate(self._shell, compiled(wf), dry_run))

    def close(self, grace: float = 30) -> None:
        """Let running work finish for up to `grace` seconds, then release the remaining runs to other processes."""
        span = seconds(grace)
        if span is None:
            raise wrong("grace", "a number of seconds", grace)
        self._engine.close(span)


def engine_of(runtime: Runtime) -> Engine:
    """The engine behind a runtime."""
    return runtime._engine  # noqa: SLF001


def with_shell(runtime: Runtime, blocks: bool) -> Runtime:
    """A copy of a runtime on the same engine, for `AsyncRuntime`. Unless it `blocks`, methods return a `Waiting`."""
    other = copy(runtime)
    other._shell = Shell(engine_of(runtime), blocks, interruptible=False)  # noqa: SLF001
    return other


def worker_for(engine: Engine, concurrency: int, grace: float = 30) -> "Worker":
    """A worker that takes its runs from Temporal if the runtime dispatches there, and otherwise from the store."""
    if engine.dispatch is None:
        from waystate.engine.worker import Worker

        return Worker(engine, concurrency, grace)
    from waystate.engine.temporal.worker import TemporalWorker

    return TemporalWorker(engine.dispatch, concurrency, grace)


def _dispatch(engine: Engine, url: str) -> None:
    """Leave the queueing to Temporal."""
    try:
        from waystate.engine.temporal.dispatch import Dispatch
    except ImportError as error:
        advice = f"Dispatch to Temporal needs temporalio. {install_advice('temporal')}"
        raise WaystateError("MISSING_EXTRA", advice) from error
    engine.dispatch = Dispatch(engine, url)
