"""Work that may have had an effect which no entry records."""

from waystate.machine.entries import Entry
from waystate.machine.failures import Rank, is_fatal, rank
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.values.strict import Json

_FIND_OUT = "Find out, then retry the run or resolve task {}."


def unknown_outcomes(run: RunState) -> list[Node]:
    """The run's own tasks that are unrepeatable and running, or that wait for an operator to say what happened."""
    return [task for task in run.graph.tasks.values() if _is_at_risk(run, task) or _is_unsettled(task)]


def _is_at_risk(run: RunState, task: Node) -> bool:
    return task.id in run.graph.active and task.fragile and not task.repeatable


def _is_unsettled(task: Node) -> bool:
    """A spawner and a child's task only share the error of the work below them."""
    if task.status != "failed" or task.returned or task.child is not None:
        return False
    return rank(task.error) is Rank.UNKNOWN and is_fatal(task.error)


def begins_unrepeatable(entry: Entry) -> bool:
    """Whether it starts an attempt that must not be repeated. An action counts unless its entry says otherwise."""
    return entry.kind == "began" and "fragile" in entry.data and "repeatable" not in entry.data


def unknown_error(task: Node, cause: Json, fatal: bool = True) -> Json:
    """`cause` as an `OUTCOME_UNKNOWN`. One that is `fatal` fails the run, whatever would catch other errors."""
    happened = cause.get("details", {}).get("effect") == "happened"
    message = f"{cause['message'].rstrip('.')}." + ("" if happened else " It may or may not have had its effect.")
    error: Json = cause | {"code": "OUTCOME_UNKNOWN", "message": message}
    if fatal:
        advice = "Resolve task {}, since a retry would repeat it." if happened else _FIND_OUT
        error |= {"message": f"{message} {advice.format(task.id)}", "fatal": True}
    return error
