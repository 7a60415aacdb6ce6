"""The pages about many runs: the inbox, the list, and the workflows."""

from starlette.responses import Response

from waystate.config.doors import open_doors
from waystate.console.asks import asked
from waystate.console.visit import Visit
from waystate.definition.actor import is_name
from waystate.definition.compiled import Definition
from waystate.definition.prover import describe, prove, spell_path
from waystate.engine.host import query
from waystate.journal.store import Query
from waystate.values.arguments import wrong
from waystate.values.errors import Refused
from waystate.views.detail import STATUSES
from waystate.views.diagram import dot
from waystate.views.inbox import read_inbox

# Counting stops here, so that a page costs the same in any store.
_COUNTED = 10_000
_ASKS = 20
_ROWS = 50


def _wanted(visit: Visit) -> Query:
    """The runs that the address asks for."""
    given = visit.query.get
    label, prefix = given("label", "").strip(), given("q", "").strip()
    name, equals, value = label.partition("=")
    if label and not equals:
        raise Refused("INVALID_ARGUMENT", f"A label is written NAME=VALUE, not {label[:255]!r}.")
    labels = {name: value} if label else None
    wanted = query(given("workflow"), given("state"), given("status"), labels, given("parent"), after=given("after"))
    if prefix and not is_name(prefix):
        raise wrong("An id", "one line of text, of at most 255 characters", prefix)
    return wanted._replace(prefix=prefix or None)


def inbox(visit: Visit) -> Response:
    """What waits for a person, the longest waiting first."""
    try:
        since = float(visit.query["since"]) if "since" in visit.query else None
    except ValueError:
        raise Refused("INVALID_ARGUMENT", "'since' takes a time in seconds.") from None
    waiting, unreadable, last = read_inbox(visit.reader, _wanted(visit)._replace(since=since), _ASKS)
    asks, damaged = [asked(visit, each) for each in waiting], [error.message for error in unreadable]
    more = None if last is None else visit.here(after=last.id, since=last.summary.awaiting)
    decided = visit.query.get("done", "")
    done = visit.store.row(decided) if is_name(decided) else None
    return visit.render("inbox", asks=asks, damaged=damaged, more=more, done=done)


def runs(visit: Visit) -> Response:
    """Runs, newest first."""
    problem = None
    try:
        rows = visit.store.rows(_wanted(visit)._replace(newest_first=True, limit=_ROWS + 1))
    except Refused as error:
        rows, problem = [], error.message
    known = _definitions(visit)
    chosen = [each for name, each in known.items() if visit.query.get("workflow", name) == name]
    return visit.render(
        "runs",
        400 if problem else 200,
        rows=[(row, visit.store.labels(row.id)) for row in rows[:_ROWS]],
        more=visit.here(after=rows[_ROWS - 1].id, since=None) if len(rows) > _ROWS else None,
        problem=problem,
        workflows=known,
        states=sorted({state for each in chosen for state in each.states}),
        statuses=STATUSES,
    )


def _definitions(visit: Visit) -> dict[str, Definition]:
    """Those that are loaded, and the latest stored shape of every other."""
    loaded, shapes = visit.host.workflows, visit.store.shapes()
    return {name: loaded.get(name) or visit.host.stored_shape(shapes[name]) for name in sorted({*loaded, *shapes})}


def _counted(visit: Visit, wanted: Query) -> str:
    number = visit.store.count(wanted._replace(limit=_COUNTED + 1))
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
    doors = [door for door in open_doors(visit.host.sources.values()) if door.workflow == name]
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
