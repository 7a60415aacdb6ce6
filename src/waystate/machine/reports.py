"""How a child run reports its status, its usage and its end to its parent."""

from waystate.definition.actor import actor_json
from waystate.definition.question import QUESTION
from waystate.machine.entries import ATTEMPT_FAILED, COMPLETED, REPORTED, RETURNED, Entry, Standing, in_sequence
from waystate.machine.failures import Rank, is_fatal, rank, supersedes, without_fatal
from waystate.machine.members import Member
from waystate.machine.messages import is_busy
from waystate.machine.node import ENDED, Node
from waystate.machine.results import shortened_message
from waystate.machine.state import RunState
from waystate.machine.timers import due
from waystate.values.strict import Json


def awaiting(run: RunState, child: RunState) -> Node | None:
    """The task that hears of that child, unless the run has gone on without it."""
    task = run.graph.find(child.parent_task)
    return None if task is None or task.child != child.id or task.status == "cancelled" else task


def report(parent: Member, member: Member) -> list[Entry]:
    """First how the child stands and what it has used; when asked again, the end of the task that waits for it."""
    run, child = parent.run, member.run
    task = awaiting(run, child)
    if task is None:
        return []
    standing = _standing(parent, member)
    data: Json = {"task": task.id, "name": task.name, "child": child.id}
    if standing != task.report:
        reported = REPORTED.entry(run, parent.now, data | {"report": standing})
        # A reopened task starts a new child only for one that was cancelled before the operator's command.
        if task.status == "pending" and child.cancelled and run.graph.has_open_child(task):
            return in_sequence([reported, _child_failed(parent, child, data)])
        return [reported]
    heard = task.status in ENDED and not supersedes(child.error, task.error)
    # A reopened task hears of a new failure at once, so that no other error of the run can hide it.
    early = task.status == "pending" and standing["status"] != "failed"
    if heard or early or standing["status"] in ("running", "waiting"):
        return []
    if standing["status"] == "completed":
        data["output"] = _answer(child) if child.workflow == QUESTION else child.context.freeze()
        return [(COMPLETED if task.call is None else RETURNED).entry(run, parent.now, data)]
    return [_child_failed(parent, child, data)]


def _answer(question: RunState) -> Json:
    """Its last state is "approved", "rejected" or "timed_out"."""
    answer = {"outcome": question.state, "arguments": question.arguments or {}}
    if question.unset:
        answer["unset"] = question.unset
    return answer if question.state == "timed_out" else answer | {"actor": actor_json(question.actor)}


def _standing(parent: Member, member: Member) -> Standing:
    child = member.run
    # An unknown outcome must reach the parent before anything there can interrupt the child.
    fragile = child.graph.fragile + child.failing
    # Under soft limits the run goes on without a failed child, so an unrepeatable attempt below that is heard first.
    unheard = parent.definition.soft_limits and child.error is not None and fragile
    standing: Standing = {
        "status": "running" if unheard else child.status,
        "busy": is_busy(member.definition, child),
        "due": due(member.definition, child),
        "running": child.graph.running,
        "fragile": fragile,
        "steps": child.steps,
        "tasks": child.tasks,
        "transitions": child.transitions,
        "spent": child.spent,
        "resets": child.resets,
    }
    if child.held:
        standing["held"] = True
    return standing


def _child_failed(parent: Member, child: RunState, data: Json) -> Entry:
    cause = child.error or {"code": "CHILD_CANCELLED", "message": "It was cancelled."}
    if child.cancelled and child.expires is not None and child.expires <= child.updated:
        cause |= {"message": "It ran out of time.", "details": {"errorClass": "timeout"}}
    message = shortened_message(f"Child run {child.id} did not complete. {cause['message']}")
    error = without_fatal(cause) | {"message": message, "task": data["task"]}
    if not parent.definition.soft_limits if rank(cause) is Rank.LIMIT else is_fatal(cause):
        error["fatal"] = True
    return ATTEMPT_FAILED.entry(parent.run, parent.now, data | {"error": error, "final": True})
