"""The list of runs, the list of workflows, and the page of one workflow."""

import time
from collections import Counter
from math import inf

from starlette.responses import Response

from waystate.config.doors import open_doors
from waystate.console.visit import Visit
from waystate.definition.actor import is_name
from waystate.definition.compiled import Definition
from waystate.definition.prover import describe, prove, spell_path
from waystate.engine.host import query
from waystate.journal.store import Query, Row
from waystate.machine.state import STATUSES
from waystate.values.arguments import wrong
from waystate.values.errors import Refused
from waystate.views.diagram import dot
from waystate.views.figures import state_figures
from waystate.views.timeline import latest

# Counting stops here, so that a page costs the same in any store.
_COUNTED = 10_000
_MATCHES = 1000
_ROWS = 50
_PERIODS = {"15m": "15 minutes", "1h": "hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}
_SECONDS = {"m": 60, "h": 3600, "d": 86400}


def wanted_by(visit: Visit) -> Query:
    """The runs that the address asks for, by the filters that the list and the inbox share."""
    given = visit.query.get
    label = given("label", "").strip()
    name, equals, value = label.partition("=")
    if label and not equals:
        raise Refused("INVALID_ARGUMENT", f"A label is written NAME=VALUE, not {label[:255]!r}.")
    labels = {name: value} if label else None
    return query(given("workflow"), given("state"), given("status"), labels, given("parent"), after=given("after"))


def _listed(visit: Visit) -> Query:
    names = {"An id": visit.query.get("q", "").strip(), "A code": visit.query.get("error", "")}
    for what, name in (names | {"A run": visit.query.get("source", "")}).items():
        if name and not is_name(name):
            raise wrong(what, "one line of text, of at most 255 characters", name)
    period = visit.query.get("moved")
    if period is not None and period not in _PERIODS:
        raise wrong("'moved'", f"one of {', '.join(_PERIODS)}", period)
    return wanted_by(visit)._replace(
        prefix=names["An id"] or None,
        error=names["A code"] or None,
        source=visit.query.get("source"),
        updated_after=None if period is None else time.time() - int(period[:-1]) * _SECONDS[period[-1]],
    )


def _ordered(visit: Visit, wanted: Query) -> Query:
    order = visit.query.get("order", "moved")
    if order not in ("moved", "started"):
        raise wrong("'order'", "moved or started", order)
    if order == "started":
        return wanted._replace(newest_first=True)
    until, last = visit.time("until"), None if wanted.after is None else visit.store.row(wanted.after)
    return wanted._replace(moved=until if until is not None else last.updated if last else inf)


def runs(visit: Visit) -> Response:
    """Runs, those that moved last first, with how many there are and what they failed with."""
    problem, number, codes = None, 0, Counter[str | None]()
    try:
        wanted = _listed(visit)
        rows = visit.store.rows(_ordered(visit, wanted)._replace(limit=_ROWS + 1))
        number = visit.store.count(wanted._replace(after=None, limit=_MATCHES + 1))
        codes = _codes(visit, wanted)
    except Refused as error:
        rows, problem = [], error.message
    known = definitions(visit)
    chosen = [each for name, each in known.items() if visit.query.get("workflow", name) == name]
    return visit.render(
        "runs",
        400 if problem else 200,
        rows=[(row, visit.store.labels(row.id), _code(visit, row)) for row in rows[:_ROWS]],
        more=visit.here(after=rows[_ROWS - 1].id, until=rows[_ROWS - 1].updated) if len(rows) > _ROWS else None,
        problem=problem,
        number=number,
        counted=_MATCHES,
        codes=codes.most_common(),
        are_codes_partial=codes.total() > _COUNTED,
        workflows=known,
        states=sorted({state for each in chosen for state in each.states}),
        statuses=STATUSES,
        periods=_PERIODS,
    )


def _codes(visit: Visit, wanted: Query) -> Counter[str | None]:
    """How many of the matching runs failed with each error code, ignoring the filter on the code."""
    codes = Counter[str | None]()
    if not wanted.statuses or "failed" in wanted.statuses:
        for each in visit.store.tally(wanted._replace(statuses=["failed"], error=None, after=None, limit=_COUNTED + 1)):
            codes[each.error] += each.number
    return codes


def _code(visit: Visit, row: Row) -> str | None:
    """A failed run's error code. For a run that failed under store layout 1, it is read from the journal."""
    if row.summary.status != "failed":
        return None
    if row.summary.error is not None:
        return row.summary.error
    found, _ = latest(visit.store, row.id, row.seq + 1, 1, ("failed",))
    return next((str(entry.data["error"]["code"]) for entry in found), None)


def definitions(visit: Visit) -> dict[str, Definition]:
    """Every workflow by name: the loaded definition, or else the latest that is stored."""
    loaded, shapes = visit.host.workflows, visit.store.shapes()
    return {name: loaded.get(name) or visit.host.stored_shape(shapes[name]) for name in sorted({*loaded, *shapes})}


def _counted(visit: Visit, wanted: Query) -> str:
    number = visit.store.count(wanted._replace(limit=_COUNTED + 1))
    return f"{_COUNTED:,}+" if number > _COUNTED else f"{number:,}"


def workflows(visit: Visit) -> Response:
    """The list of workflows, with how many of their runs have each status."""
    rows = [
        (each, {status: _counted(visit, Query(name, statuses=[status])) for status in STATUSES})
        for name, each in definitions(visit).items()
    ]
    return visit.render("workflows", rows=rows, statuses=STATUSES)


def workflow(visit: Visit) -> Response:
    """A workflow's diagram, its rules, and how many runs stand in each state."""
    name = visit.query.get("name", "")
    definition = definitions(visit).get(name)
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
        states=state_figures(visit.host, definition, _COUNTED),
        asking=_counted(visit, Query(awaiting=True, within=name)),
    )
