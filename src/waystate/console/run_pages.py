"""The pages of one run: its current state, and an earlier version."""

import time
from itertools import islice

from starlette.responses import Response

from waystate import Run
from waystate.console import inbox, owners, tasks
from waystate.console.asks import asked, grounds
from waystate.console.decisions import moves_unseen
from waystate.console.visit import Visit
from waystate.journal.store import Query
from waystate.values.errors import Refused
from waystate.values.patch import differing
from waystate.values.strict import spell
from waystate.views import diagram, timeline
from waystate.views.detail import Detail
from waystate.views.facts import stored_context
from waystate.views.forks import forked_entry, forks_of
from waystate.views.lines import flattened
from waystate.views.offers import for_people
from waystate.views.questions import questions_below
from waystate.views.remedies import fork_obstacle, remedies
from waystate.views.standstill import standstill
from waystate.views.transcript import Transcript, transcript
from waystate.views.waits import prospect

_PAGE = 50
_LINES = 60
_RELATED = 10
_OPENED_CHILDREN = 3
_CHILD_LINES = 12


def run(visit: Visit) -> Response:
    """Where a run stands, and how it got there."""
    detail = visit.run()
    run, store, ask = detail.run, visit.store, asked(visit, detail)
    has_failed_children = run.error is not None and bool(detail.wanted_children)
    return visit.render(
        "run",
        detail=detail,
        run=run,
        ask=ask,
        grounds=grounds(visit, detail) if for_people(run) and run.status == "waiting" else None,
        done=inbox.done(visit),
        moved=moves_unseen(visit, detail),
        questions=[each.run for each in islice(questions_below(visit.reader, run), _RELATED)],
        remedies=remedies(visit.reader, run),
        failed_below=store.rows(Query(parent=run.id, statuses=["failed"], limit=_RELATED))
        if has_failed_children
        else [],
        standstill=standstill(visit.reader, detail, time.time()),
        messages=[(message, prospect(run, message.name)) for message in run.messages[:_RELATED]],
        **_drawn(visit, detail),
        **_told(visit, detail),
        tasks=tasks.listing(visit, detail),
        children=store.rows(Query(parent=run.id, newest_first=True, limit=_RELATED + 1)),
        forked=forked_entry(store, detail),
        forks=forks_of(store, run.id, _RELATED + 1),
        related_shown=_RELATED,
        owners=owners.overview(visit, detail),
    )


def _told(visit: Visit, detail: Detail) -> dict[str, object]:
    """The run's transcript, with the last lines of its latest children. With `every` in the URL, the raw entries."""
    run = detail.run
    before = min(visit.number("before") or run.seq + 1, run.seq + 1)
    if "every" in visit.query:
        entries, earlier = timeline.latest(visit.store, run.id, before, _PAGE)
        return {"entries": entries[::-1], "earlier": earlier, "transcript": None}
    told = transcript(visit.store, detail, _LINES, before)
    ids = [line.child for line in flattened(told.lines) if line.kind == "child" and line.child]
    below: dict[str, Transcript] = {}
    for child in filter(None, map(visit.reader.find, ids[-_OPENED_CHILDREN:])):
        below[child.run.id] = transcript(visit.store, child, _CHILD_LINES)
    return {"transcript": told, "earlier": told.earlier, "below": below}


def _drawn(visit: Visit, detail: Detail) -> dict[str, object]:
    if "whole" in visit.query:
        taken, partial = timeline.path(visit.store, detail.run), False
    else:
        taken, partial = timeline.latest_path(visit.store, detail.run)
    return {"dot": diagram.dot(detail.definition, taken=taken, current=detail.run.state), "partial": partial}


def version(visit: Visit) -> Response:
    """A run as it stood at a version, and what changed since the one before, or since an earlier one."""
    latest, number, since = visit.run().run.version, visit.number("version") or 0, visit.number("since")
    if since is not None and since >= number:
        raise Refused("INVALID_ARGUMENT", f"'since' takes a version before {number}.")
    detail = visit.run(number)
    previous = visit.run(number - 1).run if number else None
    before: Run | None = previous if since is None else visit.run(since).run
    changed = (
        list(islice(differing(stored_context(before), stored_context(detail.run), ()), _PAGE + 1)) if before else []
    )
    return visit.render(
        "version",
        detail=detail,
        run=detail.run,
        before=before,
        latest=latest,
        entry=timeline.entry_after(visit.store, detail.run.id, previous),
        fork_obstacle=fork_obstacle(visit.host, detail.run.id, number),
        changed=[(spell(path) or "the context", path, old, new) for path, old, new in changed[:_PAGE]],
        more_changed=len(changed) > _PAGE,
        tasks=tasks.listing(visit, detail, at=detail.run.seq),
        **_drawn(visit, detail),
    )
