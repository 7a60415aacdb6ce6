"""The library's front door. It checks arguments, and leaves the logic to the engine."""

import builtins
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Self

from waystate.definition.actor import AGENT, OPERATOR, Actor
from waystate.definition.builder import Workflow, compiled
from waystate.definition.policy import Limits, seconds
from waystate.engine import acting, reading
from waystate.engine.arguments import checked_actor, checked_limits, checked_name, counted, query, submitted, wrong
from waystate.engine.engine import Clock, Engine, definitions
from waystate.journal import replay
from waystate.journal.opening import open_store
from waystate.machine.commands import Resolve, Revive
from waystate.machine.entry import Entry
from waystate.machine.run import Explanation, Migrated, Run
from waystate.values.patch import differences
from waystate.values.strict import clone


class Runtime:
    """Runs workflows on a store: a path, `":memory:"` or a `postgresql://` URL. Safe across threads and processes."""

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
        self._engine = Engine(open_store(store), deps, clock, span)
        self._engine.load(found)
        if dispatch is not None:
            try:
                self._engine.dispatch_to(dispatch)
            except BaseException:
                self._engine.close(0)
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(
        self,
        wf: Workflow | str,
        input: Any = None,
        id: str | None = None,
        actor: Actor = AGENT,
        labels: Mapping[str, str] | None = None,
        limits: Limits | None = None,
        wait: bool = True,
    ) -> Run:
        """Start a run and drive it until it waits or ends. The same `id` and input again give the same run."""
        definition, name = self._engine.definition(wf), None if id is None else checked_name("id", id)
        marks, bounds = query(labels=labels).labels, checked_limits(limits)
        return acting.start(self._engine, definition, input, name, checked_actor(actor), marks, bounds, bool(wait))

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
        """Take one transition and drive on, or raise `Refused`. A repeat of a `key` that landed returns the run."""
        command = submitted(transition, arguments, actor, expected_version, key)
        return acting.submit(self._engine, id, command, bool(wait))

    def explain(self, id: str, transition: str, arguments: Any = None, actor: Actor = AGENT) -> Explanation:
        """Whether that submit would be taken. Nothing changes, and no action runs."""
        return acting.explain(self._engine, id, submitted(transition, arguments, actor, None, None))

    def resume(self, id: str) -> Run:
        """Drive a run from where it is. If a live process has it, wait for that."""
        return acting.resume(self._engine, id)

    def work(self, until_idle: bool = False) -> None:
        """Drive every run that is due, until `close` or SIGTERM; with `until_idle`, until none is due now."""
        from waystate.engine.worker import worker_for

        worker_for(self._engine).run(until_idle)

    def get(self, id: str, version: int | None = None) -> Run:
        """A run, now or as it stood at a version."""
        return reading.get(self._engine, id, version)

    def list(
        self,
        workflow: Workflow | str | None = None,
        state: str | None = None,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        awaiting: Literal["human"] | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[Run]:
        """Runs, oldest first. For the next page, give the last one's id as `after`."""
        return reading.runs(self._engine, query(workflow, state, status, labels, parent, awaiting, limit, after))

    def history(self, id: str, after: int | None = None) -> builtins.list[Entry]:
        """A run's entries, or those after that `seq`."""
        start = counted("after", after) or 0
        return [*replay.history(self._engine.store, reading.known(self._engine, id), start)]

    def follow(self, id: str, after: int | None = None, children: bool = False) -> Iterator[Entry]:
        """The same entries as they land, until the run waits or ends. With `children`, those of descendants too."""
        entries = reading.follow(self._engine, reading.known(self._engine, id), counted("after", after) or 0, children)
        return (entry for entry in entries if entry is not None)

    def diff(self, id: str, a: int, b: int) -> dict[str, tuple[Any, Any]]:
        """How the context changed between two versions: `{path: (old, new)}`, with None for an absent side."""
        one, other = (reading.load(self._engine, id, version).run.context.root for version in (a, b))
        return differences(clone(one), clone(other))

    def verify(self, id: str) -> str:
        """The head of the run's hash chain, or a `StoreError` that names the first bad entry."""
        return replay.verify(self._engine.store, reading.known(self._engine, id))

    def fork(self, id: str, version: int | None = None, *, actor: Actor = OPERATOR) -> Run:
        """A new run from that version, with its past. Nothing drives it until `resume` or `submit`."""
        source = self._engine.view(reading.load(self._engine, id, version), check=False)
        return acting.fork(self._engine, source, checked_actor(actor, OPERATOR))

    def cancel(self, id: str, *, actor: Actor = OPERATOR) -> Run:
        """End a run and all its descendants."""
        return acting.cancel(self._engine, id, checked_actor(actor, OPERATOR))

    def delete(self, id: str) -> None:
        """Remove a completed, cancelled or damaged run and its descendants, for good."""
        acting.delete(self._engine, id)

    def retry(self, id: str, limits: Limits | None = None, *, actor: Actor = OPERATOR, wait: bool = True) -> Run:
        """Revive a failed run, and run again only what did not complete."""
        return acting.revive(
            self._engine, id, Revive(checked_actor(actor, OPERATOR), checked_limits(limits)), bool(wait)
        )

    def resolve(
        self,
        id: str,
        task_id: str,
        output: Any = None,
        *,
        context: Mapping[str, Any] | None = None,
        actor: Actor = OPERATOR,
    ) -> Run:
        """Revive a failed run by recording what really happened.

        A step's `output` is the name of its transition. `context` has the keys that the lost work would have set.
        """
        if not isinstance(context, Mapping | None):
            raise wrong("context", "a dict of the keys to set", context)
        return acting.revive(self._engine, id, Resolve(checked_actor(actor, OPERATOR), str(task_id), output, context))

    def migrate(self, wf: Workflow | str, dry_run: bool = False) -> Migrated:
        """Apply a workflow's migrations to all its open runs now, or only say what would happen."""
        engine = self._engine
        if isinstance(wf, str) or any(wf is each for each in engine._sources.values()):
            return acting.migrate(engine, engine.definition(wf), dry_run)
        return acting.migrate(engine, compiled(wf), dry_run)

    def close(self, grace: float = 30) -> None:
        """Let running work finish for up to `grace` seconds, and hand the rest back."""
        span = seconds(grace)
        if span is None:
            raise wrong("grace", "a number of seconds", grace)
        self._engine.close(span)
