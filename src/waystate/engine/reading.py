"""The runtime's methods that only read. They need no workflow code, and take no lock."""

from dataclasses import replace

from waystate.definition.actor import is_name
from waystate.definition.compiled import Definition
from waystate.engine.services import Services
from waystate.engine.source import StoredRuns
from waystate.journal.replay import Journal
from waystate.journal.store import Query, Row
from waystate.machine.members import Member
from waystate.machine.migration import refit
from waystate.machine.run import Run, facts, stored_context
from waystate.machine.run import view as view_of
from waystate.machine.state import RunState
from waystate.values.errors import Refused, StoreError
from waystate.values.patch import Document, patched


def known(services: Services, id: object) -> str:
    """The id of a run that exists."""
    if not isinstance(id, str) or services.store.row(id) is None:
        raise services.unknown(id)
    return id


def journal_of(services: Services, id: str, version: int | None = None) -> Journal:
    """A private copy of a run, now or at a version."""
    if version is not None and type(version) is not int:
        raise Refused("INVALID_ARGUMENT", f"A version is a whole number, not {version!r:.200}.")
    journal = Journal(services.store, id).load(version) if is_name(id) else None
    if version is not None and journal is not None and (not journal.run.seq or journal.run.version != version):
        latest = journal_of(services, id).run.version
        raise Refused("UNKNOWN_VERSION", f"Run {id} has versions 0 to {latest}, and no {version}.")
    if journal is None or not journal.run.seq:
        raise services.unknown(id)
    return journal


def member_of(services: Services, journal: Journal) -> Member:
    """A journal's run with its definition, outside any family."""
    return Member(StoredRuns(services), journal.run)


def view(services: Services, member: Member, check: bool = True) -> Run:
    """The run as users see it. With `check`, one that the loaded code could not continue says so."""
    run, workflows = member.run, services.catalog.workflows
    code = workflows.get(run.workflow)
    if code is None or member.fitted is code or run.ended or not check:
        return view_of(run, member.definition if code is None else code, workflows)
    try:
        entries = refit(member, code)
    except Refused as error:
        stranded = {"code": error.code, "message": error.message}
        return view_of(run, services.catalog.stored_shape(run.shape), workflows, stranded)
    state = run.state
    for entry in entries:
        state = entry.data.get("states", {}).get(state, state)
    shown = view_of(run, code, workflows, None, state)
    if code.refit is None or not entries:
        return shown
    patch = [op for entry in entries for op in entry.data["patch"]]
    return replace(shown, _facts=facts(shown)._replace(context=patched(stored_context(shown), patch)))


def get(services: Services, id: str, version: int | None = None) -> Run:
    """A run, now or at a version."""
    return view(services, member_of(services, journal_of(services, id, version)), check=version is None)


def runs(services: Services, query: Query) -> list[Run]:
    """The runs that a query finds, but for any that is deleted meanwhile."""
    found = []
    for row in services.store.rows(query):
        try:
            if (journal := Journal(services.store, row.id).load()).run.seq:
                found.append(view(services, member_of(services, journal)))
        except StoreError as error:
            if error.code not in ("JOURNAL_CORRUPT", "STORE_TOO_NEW"):
                raise
            found.append(_damaged(services, row, error))
    return found


def _damaged(services: Services, row: Row, error: StoreError) -> Run:
    """What the index knows of a run whose journal cannot be replayed, so that it hides no other from a list."""
    run = RunState(row.id)
    run.workflow, run.state, run.parent, run.seq = row.workflow, row.summary.state, row.parent, row.seq
    run.created, run.updated, run.labels = row.created, row.updated, services.store.labels(row.id)
    run.entered, run.context = row.updated, Document({})
    shown = view_of(run, Definition(row.workflow, run.state, {}), {}, {"code": error.code, "message": error.message})
    return replace(shown, status=row.summary.status)
