"""The pages about one run: as it stands, at a version, and any of its values in full."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from starlette.responses import Response

from waystate.console import owners
from waystate.console.asks import asked
from waystate.console.display import Fold
from waystate.console.journals import Seen
from waystate.console.visit import Visit
from waystate.journal.replay import unseal
from waystate.journal.store import Query
from waystate.machine.entry import VERSIONED, Entry
from waystate.machine.run import Run, Task
from waystate.values.errors import Refused
from waystate.values.patch import differing
from waystate.values.strict import Json, dumps, loads, spell
from waystate.views import diagram

# What the timeline tells unless it is asked for every entry: all but the bookkeeping.
_TOLD = (
    *("started", "transition", "claimed", "completed", "refused", "attempt_failed", "interrupted", "failed"),
    *("cancelled", "retried", "reopened", "forked", "resumed", "redefined", "migrated", "timed_out"),
)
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
    seen = visit.run()
    run, store = seen.run, visit.store
    before = min(visit.number("before") or run.seq + 1, run.seq + 1)
    entries, earlier = visit.journals.latest(run.id, before, () if "every" in visit.query else _TOLD, _PAGE)
    if "every" not in visit.query:  # A transition says all that its claim did.
        landed = {entry.data.get("claim") for entry in entries if entry.kind == "transition"}
        entries = [entry for entry in entries if entry.seq not in landed]
    start = visit.number("tasks") or 0
    tasks = run.tasks[start : start + _PAGE]
    nodes = [diagram.Node(each.id, each.name, each.status, each.after, each.parent) for each in tasks]
    root = store.row(seen.root) if run.status == "running" else None
    return visit.render(
        "run",
        seen=seen,
        run=run,
        ask=asked(visit, seen),
        **_drawn(visit, seen),
        entries=entries[::-1],
        earlier=earlier,
        tasks=list(zip(tasks, _bars(tasks, run), strict=True)),
        task_page=(start, _PAGE),
        task_counts=Counter(each.status for each in run.tasks),
        task_dot=diagram.graph_dot(nodes) if any(each.after or each.parent for each in tasks) else None,
        output=_output(visit, run),
        children=store.rows(Query(parent=run.id, newest_first=True, limit=_CHILDREN + 1)),
        children_shown=_CHILDREN,
        undriven=root is not None and root.summary.ready and (root.holder is None or root.expired),
        owners=owners.overview(visit, seen),
    )


def _drawn(visit: Visit, seen: Seen) -> dict[str, object]:
    taken, partial = visit.journals.path(seen.run, "whole" in visit.query)
    return {"dot": diagram.dot(seen.definition, taken=taken, current=seen.run.state), "partial": partial}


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
    entries, _ = visit.journals.latest(run.id, run.seq + 1, ("emitted",), 300)
    for entry in entries:
        key = (entry.data["task"], entry.data["attempt"])
        parts = streams[key][1] if key in streams else []
        parts += (each if isinstance(each, str) else f"{dumps(each)}\n" for each in entry.data["items"])
        streams[key] = (entry, parts)
    return [(entry, "".join(parts)[-_OUTPUT:]) for entry, parts in list(streams.values())[-4:]]


def version(visit: Visit) -> Response:
    """A run as it stood at a version, and what the entry that made that version changed."""
    latest, number = visit.run().run.version, visit.number("version") or 0
    seen = visit.run(number)
    before = visit.run(number - 1).run if number else None
    (sealed,) = visit.store.entries(seen.run.id, before.seq if before else 0, 1, VERSIONED if before else ())
    changed = list(islice(differing(before._context, seen.run._context, ()), _PAGE + 1)) if before else []
    return visit.render(
        "version",
        seen=seen,
        run=seen.run,
        latest=latest,
        entry=unseal(seen.run.id, sealed),
        changed=[(spell(path) or "the context", path, old, new) for path, old, new in changed[:_PAGE]],
        more_changed=len(changed) > _PAGE,
        **_drawn(visit, seen),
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
            task = {each.id: each for each in run.tasks}[visit.query["task"]]
            return {"inputs": task._stored[0], "output": task._stored[1]}
    return {"context": run._context, "memory": run._memory}[source]
