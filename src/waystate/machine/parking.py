"""Steps that are suspended until one of their calls can go on, and what wakes them."""

from collections.abc import Iterator

from waystate.machine.failures import is_fatal
from waystate.machine.graph import Graph
from waystate.machine.node import ENDED, Node
from waystate.machine.state import RunState
from waystate.values.strict import Json


def work_above(graph: Graph, task: Node) -> Node:
    """The step, task or action that a call belongs to, at any depth. For one of those, itself."""
    while task.call is not None and task.parent is not None:
        task = graph.task(task.parent)
    return task


def has_result(call: Node) -> bool:
    """Whether it ended in a way that its caller may hear of."""
    return call.status in ENDED and not is_fatal(call.error)


def message_for(run: RunState, call: Node) -> Json:
    """The oldest message that a `receive` can take, or None. One that came after its timeout waits for the next."""
    named = [each for each in run.messages if each["name"] == call.args[0]]
    # The clock may have gone back. A message came in time, whatever its own time says, if a later one did.
    return named[0] if any(call.until is None or each["time"] <= call.until for each in named) else None


def review(run: RunState, task: Node) -> None:
    """Wake parked work if a call that it waits for can go on, or else note when one will."""
    graph = run.graph
    if not task.is_parked:
        return
    calls = list(_awaited(graph, task))
    if any(_can_go_on(run, call) for call in calls):
        task.not_before = task.until = None
        graph.queue(task)
        return
    times = [call.until for call in calls if call.status == "waiting" and call.until is not None]
    # A run that backs off is still running, and one that sleeps is waiting.
    if back_offs := [call.not_before for call in calls if call.status == "pending" and call.not_before is not None]:
        task.not_before = min(times + back_offs)
        graph.queue(task)
    else:
        task.until = min(times, default=None)
        graph.park(task)


def review_all(run: RunState) -> None:
    """As `review`, for all the parked work of a run."""
    for task in list(run.graph.parked.values()):
        review(run, task)


def _awaited(graph: Graph, task: Node) -> Iterator[Node]:
    for call in map(graph.task, task.awaited):
        if call.awaited and call.status == "waiting":
            yield from _awaited(graph, call)
        else:
            yield call


def _can_go_on(run: RunState, call: Node) -> bool:
    if call.status == "pending":
        return call.not_before is None
    return has_result(call) or (call.status == "waiting" and call.kind == "receive" and bool(message_for(run, call)))
