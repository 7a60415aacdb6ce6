"""The pages about many runs: the inbox, the list, and the workflows."""

from dataclasses import replace

from starlette.responses import Response

from waystate.config.doors import open_doors
from waystate.console.asks import asked
from waystate.console.visit import Visit
from waystate.definition.actor import is_name
from waystate.definition.compiled import Definition
from waystate.definition.prover import describe, prove, spell_path
from waystate.engine.arguments import STATUSES, checked_name, query
from waystate.journal.store import Query, Row
from waystate.values.errors import Refused, StoreError
from waystate.views.diagram import dot

# Counting stops here, so that a page costs the same in any store.
_COUNTED = 10_000


def _page(visit: Visit, size: int, *, inbox: bool) -> tuple[list[Row], str | None]:
    """The rows that the address asks for, and the address of the next page."""
    given = visit.query.get
    label, prefix = given("label", "").strip(), given("q", "").strip()
    name, equals, value = label.partition("=")
    if label and not equals:
        raise Refused("INVALID_ARGUMENT", f"A label is written NAME=VALUE, not {label[:255]!r}.")
    labels = {name: value} if label else None
    wanted = query(given("workflow"), given("state"), given("status"), labels, given("parent"), after=given("after"))
    search = checked_name("An id", prefix) if prefix else None
    try:
        since = float(given("since", "-inf")) if inbox else None
    except ValueError:
        raise Refused("INVALID_ARGUMENT", "'since' takes a time in seconds.") from None
    rows = visit.store.rows(replace(wanted, prefix=search, since=since, newest_first=not inbox, limit=size + 1))
    if len(rows) <= size:
        return rows, None
    last = rows[size - 1]
    return rows[:size], visit.here(after=last.id, since=last.summary.awaiting if inbox else None)


def inbox(visit: Visit) -> Response:
    """What waits for a person, the longest waiting first. A run that cannot be read hides no other."""
    rows, more = _page(visit, 20, inbox=True)
    asks, damaged = [], []
    for row in rows:
        try:
            if (seen := visit.journals.read(row.id)) and seen.run.status in ("waiting", "running"):
                asks.append(asked(visit, seen))
        except StoreError as error:
            if error.code not in ("JOURNAL_CORRUPT", "STORE_TOO_NEW"):
                raise
            damaged.append(error.message)
    decided = visit.query.get("done", "")
    done = visit.store.row(decided) if is_name(decided) else None
    return visit.render("inbox", asks=asks, damaged=damaged, more=more, done=done)


def runs(visit: Visit) -> Response:
    """Runs, newest first."""
    problem = None
    try:
        rows, more = _page(visit, 50, inbox=False)
    except Refused as error:
        rows, more, problem = [], None, error.message
    known = _definitions(visit)
    chosen = [each for name, each in known.items() if visit.query.get("workflow", name) == name]
    return visit.render(
        "runs",
        400 if problem else 200,
        rows=[(row, visit.store.labels(row.id)) for row in rows],
        more=more,
        problem=problem,
        workflows=known,
        states=sorted({state for each in chosen for state in each.states}),
        statuses=STATUSES,
    )


def _definitions(visit: Visit) -> dict[str, Definition]:
    """Those that are loaded, and the latest stored shape of every other."""
    loaded, shapes = visit.engine.workflows, visit.store.shapes()
    return {name: loaded.get(name) or visit.engine.stored_shape(shapes[name]) for name in sorted({*loaded, *shapes})}


def _counted(visit: Visit, wanted: Query) -> str:
    number = visit.store.count(replace(wanted, limit=_COUNTED + 1))
    return f"{_COUNTED:,}+" if number > _COUNTED else f"{number:,}"


def workflows(visit: Visit) -> Response:
    """Every workflow, with how its runs stand."""
    rows = [
        (each, {status: _counted(visit, Query(name, statuses=[status])) for status in STATUSES})
        for name, each in _definitions(visit).items()
    ]
    return visit.render("workflows", rows=rows, statuses=STATUSES)


def workflow(visit: Visit) -> Response:
    """A workflow's diagram, its rules, and how many runs stand in each state."""
    name = visit.query.get("name", "")
    definition = _definitions(visit).get(name)
    if definition is None:
        raise Refused("UNKNOWN_WORKFLOW", f"There is no workflow {name!r:.300}, loaded or in the store.")
    proofs = prove(definition)
    doors = [door for door in open_doors(visit.engine.sources()) if door.workflow == name]
    return visit.render(
        "workflow",
        definition=definition,
        dot=dot(definition, broken=next((path for _, path in proofs if path), ())),
        proofs=[
            (describe(rule), None if path is None else spell_path(path), [d.finding for d in doors if d.rule == rule])
            for rule, path in proofs
        ],
        states=[(state, _counted(visit, Query(name, state.name))) for state in definition.states.values()],
    )
