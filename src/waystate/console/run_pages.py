"""The pages about one run: as it stands, at a version, and any of its values in full."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from starlette.responses import Response

from waystate import Entry, Run, Task
from waystate.console import owners
from waystate.console.asks import asked
from waystate.console.display import Fold
from waystate.console.visit import Visit
from waystate.journal.replay import unseal
from waystate.journal.store import Query
from waystate.values.errors import Refused
from waystate.values.patch import differing
from waystate.values.strict import Json, dumps, loads, spell
from waystate.views import diagram, timeline
from waystate.views.as_json import values_json
from waystate.views.detail import Detail
from waystate.views.facts import stored_context, stored_memory
from waystate.views.refusals import status_of
from waystate.views.remedies import fork_obstacle, remedies

_PAGE = 50
_CHILDREN = 10
_OUTPUT = 20_000
_TEXT_PAGE = 50_000


class Bar(NamedTuple):
    """When a task ran: `left` and `width` are percentages of the time that all those on the page took."""

    left: float
    width: float
    seconds: float


def run(visit: Visit) -> Response:
    """Where a run stands, and how it got there."""
    detail = visit.run()
    run, store = detail.run, visit.store
    before = min(visit.number("before") or run.seq + 1, run.seq + 1)
    if "every" in visit.query:
        entries, earlier = timeline.latest(store, run.id, before, _PAGE)
    else:
        entries, earlier = timeline.latest_told(store, run.id, before, _PAGE)
        entries = timeline.without_landed_claims(entries)
    start = visit.number("tasks") or 0
    tasks = run.tasks[start : start + _PAGE]
    nodes = map(diagram.task_node, tasks)
    root = store.row(detail.root) if run.status == "running" else None
    return visit.render(
        "run",
        detail=detail,
        run=run,
        ask=asked(visit, detail),
        remedies=remedies(visit.reader, run),
        **_drawn(visit, detail),
        entries=entries[::-1],
        earlier=earlier,
        tasks=list(zip(tasks, _bars(tasks, run), strict=True)),
        task_page=(start, _PAGE),
        task_counts=Counter(map(status_of, run.tasks)),
        task_dot=diagram.graph_dot(nodes) if any(each.after or each.parent for each in tasks) else None,
        output=_output(visit, run),
        children=store.rows(Query(parent=run.id, newest_first=True, limit=_CHILDREN + 1)),
        children_shown=_CHILDREN,
        undriven=root is not None and root.summary.ready and (root.holder is None or root.expired),
        owners=owners.overview(visit, detail),
    )


def _drawn(visit: Visit, detail: Detail) -> dict[str, object]:
    if "whole" in visit.query:
        taken, partial = timeline.path(visit.store, detail.run), False
    else:
        taken, partial = timeline.latest_path(visit.store, detail.run)
    return {"dot": diagram.dot(detail.definition, taken=taken, current=detail.run.state), "partial": partial}


def _bars(tasks: Sequence[Task], run: Run) -> list[Bar | None]:
    now = time.time() if run.status in ("running", "waiting") else run.updated.timestamp()
    spans = [each.began and (each.began.timestamp(), each.ended.timestamp() if each.ended else now) for each in tasks]
    times = [moment for span in spans if span for moment in span]
    first = min(times, default=0)
    scale = 99 / ((max(times, default=0) - first) or 1)
    return [
        Bar((span[0] - first) * scale, max((span[1] - span[0]) * scale, 1), span[1] - span[0]) if span else None
        for span in spans
    ]


def _output(visit: Visit, run: Run) -> list[tuple[Entry, str]]:
    """The end of what the latest attempts have emitted, each with its last entry."""
    streams: dict[tuple[str, int], tuple[Entry, list[str]]] = {}
    entries, _ = timeline.latest(visit.store, run.id, run.seq + 1, 300, ("emitted",))
    for entry in entries:
        key = (entry.data["task"], entry.data["attempt"])
        parts = streams[key][1] if key in streams else []
        parts += (each if isinstance(each, str) else f"{dumps(each)}\n" for each in entry.data["items"])
        streams[key] = (entry, parts)
    return [(entry, "".join(parts)[-_OUTPUT:]) for entry, parts in list(streams.values())[-4:]]


def version(visit: Visit) -> Response:
    """A run as it stood at a version, and what the entry that made that version changed."""
    latest, number = visit.run().run.version, visit.number("version") or 0
    detail = visit.run(number)
    before = visit.run(number - 1).run if number else None
    changed = (
        list(islice(differing(stored_context(before), stored_context(detail.run), ()), _PAGE + 1)) if before else []
    )
    return visit.render(
        "version",
        detail=detail,
        run=detail.run,
        latest=latest,
        entry=timeline.entry_after(visit.store, detail.run.id, before),
        fork_obstacle=fork_obstacle(visit.host, detail.run.id, number),
        changed=[(spell(path) or "the context", path, old, new) for path, old, new in changed[:_PAGE]],
        more_changed=len(changed) > _PAGE,
        **_drawn(visit, detail),
    )


def value(visit: Visit) -> Response:
    """One page of a part of a context, a memory, a task or an entry."""
    run, source = visit.run(visit.number("version")).run, visit.query.get("of", "context")
    start = visit.number("start") or 0
    try:
        found, path = _source(visit, run, source), loads(visit.query.get("path", "[]"))
        for key in path:
            found = found[key]
        name = spell((source, *path))
    except (LookupError, TypeError, ValueError, RecursionError):
        raise Refused("UNKNOWN_VALUE", f"Run {run.id} has no such value. It may have changed.") from None
    shown: str
    if isinstance(found, dict | list) and found:
        size, noun = _PAGE, "field" if isinstance(found, dict) else "item"
        shown = Fold(lambda part: visit.here(path=part, start=None), 1000).parts(found, path, start, size)
    else:
        found, size, noun = found if isinstance(found, str) else dumps(found), _TEXT_PAGE, "character"
        shown = found[start : start + size]
    return visit.render("value", run=run, name=name, shown=shown, start=start, size=size, total=len(found), noun=noun)


def _source(visit: Visit, run: Run, source: str) -> Json:
    match source:
        case "entry":
            return unseal(run.id, visit.store.entries(run.id, (visit.number("seq") or 1) - 1, 1)[0]).data
        case "task":
            return values_json({each.id: each for each in run.tasks}[visit.query["task"]])
    return {"context": stored_context(run), "memory": stored_memory(run)}[source]
