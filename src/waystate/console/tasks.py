"""A run's tasks: as a graph and a list, for each state that spawned any, and each on a page of its own."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from starlette.responses import Response

from waystate import Run, Task
from waystate.console.display import link
from waystate.console.visit import Visit
from waystate.values.errors import Refused
from waystate.views import diagram
from waystate.views.detail import Detail
from waystate.views.remedies import Remedies, remedies
from waystate.views.results import results_of
from waystate.views.task_graph import Box, boxes_of, rounds_of, spawned
from waystate.views.task_times import Span, spans_of

_PAGE = 50
_ROUNDS = 20


class Row(NamedTuple):
    """`bars` has the left edge and the width of each attempt, as percentages, and `seconds` how long they all took."""

    task: Task
    bars: list[tuple[float, float]]
    seconds: float | None


class Listing(NamedTuple):
    """A page of the tasks that the URL selects. `at` is the seq at which they are shown, or None for now."""

    rows: list[Row]
    start: int
    size: int
    total: int
    counts: Mapping[str, int]
    dot: str | None
    links: list[str]
    at: int | None


def listing(visit: Visit, detail: Detail, at: int | None = None) -> Listing | None:
    """A page of a run's spawned tasks, or None if it has none."""
    run = detail.run
    if not (found := spawned(run)):
        return None
    boxes, given = boxes_of(run, found), visit.query.get
    chosen = next((box.tasks for box in boxes if box.node.id == given("group")), found)
    chosen = [task for task in chosen if given("status", task.status) == task.status]
    start = visit.number("tasks") or 0
    is_joined = any(box.node.after or box.node.parent for box in boxes)
    return Listing(
        _rows(visit, run, chosen[start : start + _PAGE], at),
        start,
        _PAGE,
        len(chosen),
        Counter(task.status for task in found),
        diagram.graph_dot(box.node for box in boxes) if is_joined else None,
        [_address(run, box, at) for box in boxes],
        at,
    )


def _address(run: Run, box: Box, at: int | None) -> str:
    if len(box.tasks) > 1:
        return link("tasks", id=run.id, at=at, group=box.node.id)
    return link("task", id=run.id, at=at, task=box.node.id)


def _rows(visit: Visit, run: Run, shown: list[Task], at: int | None) -> list[Row]:
    """The rows with their time bars. Idle time is left out, or a day spent failed would flatten every bar."""
    is_live = at is None and run.status in ("running", "waiting")
    spans = spans_of(visit.store, run, shown, time.time() if is_live else run.updated.timestamp())
    lefts: dict[Span, float] = {}
    busy, reached = 0.0, None
    for span in sorted({span for each in spans.values() for span in each}):
        reached = span.start if reached is None else max(reached, span.start)
        lefts[span] = busy - (reached - span.start)
        busy, reached = busy + max(span.end - reached, 0), max(reached, span.end)
    scale = 99 / (busy or 1)
    return [
        Row(
            task,
            [(lefts[span] * scale, max((span.end - span.start) * scale, 1)) for span in spans[task.id]],
            sum(span.end - span.start for span in spans[task.id]) if spans[task.id] else None,
        )
        for task in shown
    ]


def tasks(visit: Visit) -> Response:
    """The page of the tasks that one state spawned, with links to those of the other states."""
    now, at = visit.run(), visit.number("at")
    rounds = rounds_of(visit.store, now.run)
    if at is None and rounds and not spawned(now.run):  # A later state's calls have taken their place.
        at = rounds[-1].until
    detail = now if at is None else visit.reader.at(now.run.id, at)
    chosen = next(
        (index for index, each in enumerate(rounds) if at and each.until and at <= each.until), len(rounds) - 1
    )
    first = max(min(chosen - _ROUNDS // 2, len(rounds) - _ROUNDS), 0)
    return visit.render(
        "task_list",
        run=now.run,
        tasks=listing(visit, detail, at),
        rounds=list(enumerate(rounds))[first : first + _ROUNDS],
        chosen=chosen,
        total=len(rounds),
    )


def task(visit: Visit) -> Response:
    """One task or call: what it was given, how it ended, and what is before and after it."""
    detail, id, at = visit.run_then(), visit.query.get("task", ""), visit.number("at")
    run = detail.run
    known = {each.id: each for each in run.tasks}
    if id not in known:
        raise Refused("UNKNOWN_TASK", f"Run {run.id} shows no task {id!r:.40} now. Its state may have spawned others.")
    return visit.render(
        "task",
        run=run,
        at=at,
        output=results_of(visit.store, run, [known[id]])[id],
        row=_rows(visit, run, [known[id]], at)[0],
        related={
            "Waits for": [known[other] for other in known[id].after if other in known],
            "Is waited for by": [each for each in run.tasks if id in each.after],
            "Started by": [each for each in run.tasks if each.id == known[id].parent],
            "Started": [each for each in run.tasks if each.parent == id],
        },
        remedies=remedies(visit.reader, run) if at is None else Remedies(),
    )
