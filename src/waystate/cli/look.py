"""`waystate list`, `inbox`, `diff` and `verify`."""

import time
from collections.abc import Iterator
from typing import Annotated

import typer

from waystate import Run
from waystate.cli.invocation import Invocation
from waystate.cli.options import Labels, RunId, pairs
from waystate.cli.progress import ticking
from waystate.cli.questions import grounds
from waystate.cli.runs import ago
from waystate.cli.terminal import encoded, line
from waystate.cli.tools import call_text
from waystate.engine.host import query
from waystate.journal.store import Query, Row, Store
from waystate.machine.state import STATUSES, RunStatus
from waystate.values.errors import StoreError
from waystate.views.as_json import ask_json, row_json
from waystate.views.facts import facts
from waystate.views.inbox import read_inbox
from waystate.views.offers import for_people
from waystate.views.questions import approval_of, question_of
from waystate.views.sentences import count, span

OfWorkflow = Annotated[str | None, typer.Option("--workflow", metavar="NAME", help="Only runs of this workflow.")]
Parent = Annotated[str | None, typer.Option("--parent", metavar="RUN", help="Only this run's children.")]
Page = Annotated[int, typer.Option("--limit", metavar="N", min=0, max=10**9, help="At most this many; 0 for all.")]
After = Annotated[str | None, typer.Option("--after", metavar="RUN", help="The next page, after this run.")]


def list_(
    cli: Invocation,
    workflow: OfWorkflow = None,
    state: Annotated[str | None, typer.Option("--state", metavar="NAME", help="Only runs in this state.")] = None,
    status: Annotated[
        RunStatus | None, typer.Option("--status", metavar="STATUS", help=f"One of: {', '.join(STATUSES)}.")
    ] = None,
    label: Labels = None,
    parent: Parent = None,
    limit: Page = 50,
    after: After = None,
) -> None:
    """List runs, the newest first."""
    wanted = query(workflow, state, status, pairs("--label", label))._replace(newest_first=True)
    store = cli.host.store
    rows = store.rows(_placed(cli, wanted, parent, after)._replace(limit=limit + 1 if limit else None))
    page = rows[: limit or None]
    if cli.json:
        cli.answer([row_json(store, row) for row in page])
    elif page:
        cells = [(row.id, row.workflow, row.summary.state, row.summary.status, ago(row.updated)) for row in page]
        cli.table(("RUN", "WORKFLOW", "STATE", "STATUS", "MOVED"), cells)
    else:
        cli.say("No runs.")
    if not page:
        note_if_unknown(cli, workflow)
    if len(rows) > len(page):
        _note_next_page(cli, page[-1].id)


def inbox(
    cli: Invocation,
    workflow: OfWorkflow = None,
    label: Labels = None,
    parent: Parent = None,
    limit: Page = 50,
    after: After = None,
) -> None:
    """List the runs that wait for a person, the longest waiting first."""
    wanted = _placed(cli, query(workflow, labels=pairs("--label", label)), parent, after)
    asks, unreadable, last = read_inbox(cli.details, wanted, limit or None)
    runs = [ask.run for ask in asks]
    for error in (*unreadable, *(run.error for run in runs)):
        if error is not None:
            cli.note(f"{error.code}: {error.message}", "red")
    cli.answer([ask_json(run) for run in runs], None if runs or unreadable else "Nothing waits for a person.")
    if runs:
        headings = ("RUN", "WORKFLOW", "STATE", "V", "WAITED", "CAN TAKE")
        cli.table(headings, [_asking(run) for run in runs], [_asked(run) for run in runs])
    elif not unreadable:
        note_if_unknown(cli, workflow)
    if last is not None:
        _note_next_page(cli, last.id)


def _note_next_page(cli: Invocation, last: str) -> None:
    cli.note(f"There are more. Add --after {last}, or --limit 0 for all.", "dim")


def _asking(run: Run) -> tuple[object, ...]:
    waited = span(time.time() - facts(run).entered)
    return run.id, run.workflow, run.state, run.version, waited, ", ".join(for_people(run))


def _asked(run: Run) -> list[str]:
    if not question_of(run):
        return []
    role = next((f", for the role {offer.role}" for offer in run.transitions.values() if offer.role), "")
    lines = [f"{line(run.goal, 200)} (from run {run.parent}{role})"]
    if approval := approval_of(run):
        lines += [f"Call: {call_text(approval.tool, approval.arguments, 200)}"]
        lines += [lead + line(text, 200) for lead, text in grounds(approval)]
    return lines


def note_if_unknown(cli: Invocation, workflow: str | None) -> None:
    """Warn if no run has that workflow. This is no error: its runs may have been deleted, or not started yet."""
    store = cli.host.store
    if workflow is not None and not store.rows(query(workflow, limit=1)):
        known = ", ".join(dict.fromkeys(name for name, *_ in store.counts())) or "none"
        cli.note(f"The store has no run of {workflow!r}. Its workflows: {known}.", "yellow")


def _placed(cli: Invocation, wanted: Query, parent: str | None, after: str | None) -> Query:
    """The query with --parent and --after, resolved to full run ids."""
    parent, after = (None if each is None else cli.run_id(each) for each in (parent, after))
    return wanted._replace(parent=parent, after=after)


def diff(
    cli: Invocation,
    run: RunId,
    a: Annotated[
        int | None, typer.Argument(metavar="A", help="From this version; by default the one before B.")
    ] = None,
    b: Annotated[int | None, typer.Argument(metavar="B", help="To this version; by default the latest.")] = None,
) -> None:
    """Show how the context changed between two versions."""
    id = cli.run_id(run)
    b = cli.reader.get(id).version if b is None else b
    a = max(b - 1, 0) if a is None else a
    changes = cli.reader.diff(id, a, b)
    listed = {path: {"old": old, "new": new} for path, (old, new) in changes.items()}
    cli.answer({"from": a, "to": b, "changes": listed}, f"{count(len(changes), 'change')} from version {a} to {b}.")
    for path, (old, new) in () if cli.json else changes.items():
        cli.say(line(path), "bold")
        if old is not None:
            cli.wrap(encoded(old, ascii=False), "  - ", "red")
        if new is not None or old is None:
            cli.wrap(encoded(new, ascii=False), "  + ", "green")


def verify(
    cli: Invocation,
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="By default, every run.")] = None,
) -> int:
    """Check each journal's hash chain, and name the first entry that was altered or damaged."""
    reader = cli.reader
    ids = [cli.run_id(each) for each in runs] if runs else (row.id for row in every(cli.host.store, Query()))
    heads: dict[str, str] = {}
    broken: dict[str, dict[str, str]] = {}
    with ticking(cli, lambda: f"verified {count(len(heads), 'run')}"):
        for id in ids:
            try:
                heads[id] = reader.verify(id)
            except StoreError as error:
                if error.code not in ("JOURNAL_CORRUPT", "STORE_CORRUPT", "STORE_TOO_NEW"):
                    raise
                broken[id] = {"code": error.code, "message": error.message}
    cli.answer({"verified": heads, "broken": broken})
    for id, head in heads.items() if runs else ():
        cli.say(f"Run {id} is intact. The hash of its last entry is\n  {head}")
    for fault in broken.values():
        cli.wrap(f"{fault['code']}: {fault['message']}", style="red")
    newer = sum(fault["code"] == "STORE_TOO_NEW" for fault in broken.values())
    rest = {"broken": len(broken) - newer, "too new to check": newer}
    faults = "".join(f"; {number:,} {what}" for what, number in rest.items() if number)
    cli.say(f"Verified {count(len(heads), 'run')}{faults}.")
    return int(bool(broken))


def every(store: Store, wanted: Query) -> Iterator[Row]:
    """All the runs that a query finds, a page at a time."""
    after = None
    while page := store.rows(wanted._replace(after=after, limit=1000)):
        yield from page
        after = page[-1].id
