"""The operator's commands: fork, cancel, retry, resolve, migrate, delete and copy."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from waystate.cli.act import execute
from waystate.cli.invocation import Invocation
from waystate.cli.look import OfWorkflow, every, note_if_unknown
from waystate.cli.options import At, Bounds, Human, RunId, limits, person, read_json
from waystate.cli.progress import ticking
from waystate.cli.runs import headline, next_steps
from waystate.cli.terminal import Misuse, terminate
from waystate.definition.actor import OPERATOR, Actor
from waystate.engine.host import Host, on_sigterm, query
from waystate.journal import copy as copying
from waystate.journal.opening import open_store
from waystate.machine.state import ENDED_STATUSES
from waystate.values.errors import Refused
from waystate.views.sentences import count

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")]

# How many root runs, with their child runs, one transaction deletes, so that workers never wait long.
_BATCH = 200
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _operator(human: str | None) -> Actor:
    try:
        return person(human)
    except Misuse:  # An account without a name, as in some containers.
        return OPERATOR


def fork(cli: Invocation, run: RunId, at: At = None, human: Human = None) -> None:
    """Make a new run from a version of another, with the history up to that version.

    The new run does nothing until you resume it or submit to it.
    """
    cli.print_logs()
    copy = cli.reader.fork(cli.run_id(run), at, actor=_operator(human))
    cli.answer(copy.to_json())
    headline(cli, copy)
    if copy.status == "running":  # No worker takes a fork.
        cli.say(f"Next: {cli.command('resume', copy.id)}")
    else:
        next_steps(cli, copy)


def cancel(cli: Invocation, run: RunId, human: Human = None) -> None:
    """Cancel a run and all its child runs. With --app, a parent run that waited for it continues."""
    id = cli.run_id(run)
    cli.reports_failures = True
    cli.print_logs()
    with on_sigterm(terminate):
        ended = cli.runtime_or_reader().cancel(id, actor=_operator(human))
    cli.answer(ended.to_json())
    headline(cli, ended)


def retry(cli: Invocation, run: RunId, limit: Bounds = None, human: Human = None) -> int:
    """Retry a failed run. Only the work that did not complete runs again.

    --limit changes a limit of the run. Limits that you do not name stay as they are.
    """
    id = cli.run_id(run)
    runtime = cli.runtime(cli.app_for(id))
    bounds = limits(limit, runtime.get(id).limits)
    return execute(cli, runtime, id, lambda: runtime.retry(id, bounds, actor=_operator(human)))


def resolve(
    cli: Invocation,
    run: RunId,
    task: Annotated[str, typer.Argument(metavar="TASK", help="The failed task's id, from `waystate show`.")],
    output: Annotated[
        str | None,
        typer.Argument(metavar="OUTPUT", help="JSON, @FILE or -. For a call, its result; for a step, its transition."),
    ] = None,
    context: Annotated[
        str | None,
        typer.Option(
            "--context", metavar="JSON", help="The context keys that the task would have set. Also @FILE or -."
        ),
    ] = None,
    human: Human = None,
) -> int:
    """Record the result of a failed task yourself, and continue the run without running that task again.

    The failed task's changes to the context were discarded, such as an item that it took from a queue. Give them with
    --context. A call does not change the context: give only its return value, and its step continues from there.
    """
    id = cli.run_id(run)
    detail = cli.details.get(id)
    state = detail.definition.states.get(detail.run.state)
    own = state.own if state and all(each.id != task for each in detail.run.tasks) else ()
    try:
        given = output if output in own else read_json(output, "output")
    except Misuse:
        if not own:
            raise
        raise Misuse(f"The step has no transition {output!r}. It has: {', '.join(own)}.") from None
    changes = read_json(context, "context")
    runtime = cli.runtime(cli.app_for(id))
    return execute(cli, runtime, id, lambda: runtime.resolve(id, task, given, context=changes, actor=_operator(human)))


def migrate(
    cli: Invocation,
    workflow: Annotated[str | None, typer.Argument(metavar="WORKFLOW", help="By default, all of the app's.")] = None,
    dry_run: DryRun = False,
) -> int:
    """Migrate unfinished runs to the app's current workflows.

    Lists each run that is stranded, which means that the loaded code cannot continue it, with the reason. Exits 1 if
    there is any.
    """
    runtime, store = cli.runtime(cli.app), cli.host.store
    loaded = Host(runtime).workflows
    migrated: list[str] = []
    refused: dict[str, str] = {}
    for name in loaded if workflow is None else [workflow]:
        with ticking(cli, partial("going through the open runs of {}".format, name)):
            outcome = runtime.migrate(name, dry_run)
        migrated += outcome.migrated
        refused |= outcome.refused
    unloaded: dict[str, int] = {}
    for name, _, status, number in store.counts() if workflow is None else ():
        if status not in ENDED_STATUSES and name not in loaded:
            unloaded[name] = unloaded.get(name, 0) + number
    cli.answer({"dry_run": dry_run, "migrated": migrated, "refused": refused, "other_workflows": unloaded})
    for reason in refused.values():
        cli.wrap(reason, "- ", "red")
    for name, number in unloaded.items():
        cli.wrap(f"The store also has {count(number, 'open run')} of {name!r}, which this app lacks.", "- ", "yellow")
    done, stranded = ("Would migrate", "would be") if dry_run else ("Migrated", "left")
    cli.say(f"{done} {count(len(migrated), 'run')}; {len(refused):,} {stranded} stranded.")
    return int(bool(refused))


def delete(
    cli: Invocation,
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="A run's id, or the start of it.")] = None,
    age: Annotated[
        str | None,
        typer.Option("--ended-before", metavar="AGE", help="Runs that ended longer ago than this: 30d, 12h, 15m."),
    ] = None,
    workflow: OfWorkflow = None,
    dry_run: DryRun = False,
) -> None:
    """Permanently delete completed and cancelled runs, each with its child runs.

    --ended-before selects top-level runs only: a child run is kept for as long as its parent is.
    """
    if bool(runs) == (age is not None) or (runs and workflow is not None):
        raise Misuse("Name the runs to delete, or give --ended-before AGE and perhaps --workflow, but not both.")
    before = None if age is None else time.time() - _seconds(age)
    host, gone = cli.host, dict[str, None]()
    if before is None:
        ids = [cli.run_id(each) for each in runs or ()]
        for id in ids:
            try:
                host.check_deletable(id)
            except Refused as error:
                raise Refused(error.code, f"{error.message} Nothing was deleted.") from None
        for id in ids:
            if id not in gone:
                gone |= dict.fromkeys(host.descendants(id))
                if not dry_run:
                    cli.reader.delete(id)
    else:
        with ticking(cli, lambda: f"{count(len(gone), 'run')} so far"):
            for batch in _ended(host, workflow, before, dry_run):
                gone |= dict.fromkeys(batch)
    summary = f"{'Would delete' if dry_run else 'Deleted'} {count(len(gone), 'run')}."
    cli.answer({"dry_run": dry_run, "deleted": [*gone]}, summary)
    if not gone:
        note_if_unknown(cli, workflow)


def _ended(host: Host, workflow: str | None, before: float, dry_run: bool) -> Iterator[list[str]]:
    """Delete the root runs that ended before `before`, with their child runs, and yield the ids of each batch."""
    wanted = query(workflow)._replace(statuses=ENDED_STATUSES, roots_only=True, updated_before=before)
    if dry_run:
        yield from (host.descendants(row.id) for row in every(host.store, wanted))
        return
    while roots := host.store.rows(wanted._replace(limit=_BATCH)):
        ids = [id for root in roots for id in host.descendants(root.id)]
        host.store.delete(ids)
        yield ids


def _seconds(age: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([a-z]+)", age.strip())
    if found is None or found[2] not in _UNITS:
        raise Misuse(f"An age is a number and a unit (s, m, h, d or w), such as 30d, not {age!r}.")
    return float(found[1]) * _UNITS[found[2]]


def copy(
    cli: Invocation,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A path or a postgresql:// URL.")],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A path or a URL too. It is created if needed.")],
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="By default, every run.")] = None,
) -> int:
    """Copy runs to another store, with their child runs, timers and hash chains.

    Each copy is verified, and the command is safe to repeat.
    """
    cli.store_option = source
    origin, ids = cli.host.store, [cli.run_id(each) for each in runs] if runs else None
    standing = "reading the source"

    def advanced(done: int, total: int) -> None:
        nonlocal standing
        standing = f"{done:,} of {total:,} top-level runs"

    with closing(open_store(os.path.expanduser(target))) as store, ticking(cli, lambda: standing):
        copied, unchanged, refused = copying.copy(origin, store, ids, advanced)
    errors = {id: {"code": error.code, "message": error.message} for id, error in refused.items()}
    cli.answer(
        {"source": origin.name, "target": store.name, "copied": copied, "unchanged": unchanged, "refused": errors}
    )
    for error in dict.fromkeys(refused.values()):
        cli.wrap(f"{error.code}: {error.message}", "- ", "red")
    cli.say(f"Copied {count(len(copied), 'run')} from {origin.name} to {store.name}.")
    if unchanged or refused:
        cli.say(f"Already there: {len(unchanged):,}. Refused: {len(refused):,}.")
    return int(bool(refused))
