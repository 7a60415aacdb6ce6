"""What operators ask of a run: cancel, retry, resolve and fork."""

from dataclasses import asdict

from waystate.definition.actor import Actor
from waystate.definition.codec import jsonable
from waystate.definition.inputs import amended
from waystate.definition.question import QUESTION
from waystate.machine.commands import Fork, Resolve, Revive
from waystate.machine.entries import (
    CANCELLED,
    COMPLETED,
    FAILED,
    FORKED,
    INTERRUPTED,
    REOPENED,
    RETRIED,
    RETURNED,
    AttemptEnded,
    Completed,
    Entry,
    Forked,
    Returned,
    Revived,
    Stopped,
    in_sequence,
)
from waystate.machine.failures import Rank, is_fatal, rank
from waystate.machine.members import Member
from waystate.machine.node import ENDED, Node
from waystate.machine.results import chosen
from waystate.machine.state import RunState
from waystate.machine.unknown import unknown_error, unknown_outcomes
from waystate.values.errors import Refused, WorkError
from waystate.values.patch import diff


def cancel(member: Member, actor: Actor) -> list[Entry]:
    """End it. Doing so twice is no mistake."""
    run = member.run
    if run.cancelled:
        return []
    if run.ended:
        raise Refused("RUN_ENDED", f"Run {run.id} has completed, so there is nothing to cancel.")
    data: Stopped = {"state": run.state}
    if unknown := unknown_outcomes(run):
        data["unknown"] = [task.name for task in unknown]
    return [CANCELLED.entry(run, member.now, data, actor)]


def revive(member: Member, command: Revive) -> list[Entry]:
    """Reopen a failed run, or give an open one other limits."""
    run, now = member.run, member.now
    if run.ended or not (run.error or run.stalled or command.limits or command.task):
        raise Refused("NOT_FAILED", f"Run {run.id} is {run.status}, so there is nothing to retry.")
    if command.task is None and _is_about_to_fail_unknown(run):
        raise Refused("BUSY", f"Run {run.id} is about to fail on an unknown outcome. Wait for that, or resume the run.")
    data: Revived = {} if command.task is None else {"task": command.task}
    if command.limits is not None:
        data["limits"] = asdict(command.limits)
    if command.resolved is not None:
        return [_reopened(member, {**data, "run": command.resolved}, command.actor)]
    if run.error is not None and run.error["code"] == "NO_WAY_ON" and run.work is None:
        state = member.definition.states[run.state]
        data["timers"] = {name: now for name in state.exits if name in state.timers and not run.timers.get(name)}
        if state.dated:
            data["undated"] = state.dated
    return [RETRIED.entry(run, now, data, command.actor)]


def _reopened(member: Member, data: Revived, actor: Actor) -> Entry:
    """The entry that reopens a run. A child's timeout restarts, or it would discard what the operator has found out."""
    run = member.run
    if member.source.is_held_by_layout_1(run.root):  # It must read on, to store what it is running.
        data.pop("run", None)
        return RETRIED.entry(run, member.now, data, actor)
    task = None if member.parent is None else member.parent.run.graph.find(run.parent_task)
    if run.expires is not None and task is not None and task.timeout is not None:
        data["expires"] = member.now + task.timeout
    return REOPENED.entry(run, member.now, data, actor)


def resolve(member: Member, command: Resolve) -> list[Entry]:
    """Reopen the run, and complete one failed task with the output and the changes that an operator gives."""
    workflow, run = member.definition, member.run
    task = _to_resolve(run, command.task)
    if task.call is not None:
        return _resolve_call(member, task, command)
    data: Completed = {"task": task.id, "name": task.name, "resolved": True}
    if task is run.work:
        try:
            held = chosen(workflow.states[run.state], command.output)
        except WorkError as error:
            raise Refused("INVALID_VALUE", f"A step's output is the name of its transition. {error.message}") from None
        if held is not None:
            data["held"] = held
    elif task.work is not None:
        data["output"] = workflow.tasks[task.work].output.encode(command.output, ("output",), lenient=True)
    else:
        data["output"] = jsonable(command.output, ("output",))
    if command.context:
        before = run.context.freeze()
        if patch := diff(before, amended(workflow.context, before, command.context)):
            data["patch"] = patch
    reopened = _reopened(member, {"task": task.id}, command.actor)
    return in_sequence([reopened, COMPLETED.entry(run, member.now, data, command.actor)])


def _resolve_call(member: Member, call: Node, command: Resolve) -> list[Entry]:
    if command.context:
        message = f"Task {call.id} is a call, which changes no context. Give only its output, and its step goes on."
        raise Refused("INVALID_ARGUMENT", message)
    if call.kind not in (None, "tool"):
        raise Refused("UNKNOWN_TASK", f"Task {call.id} is a {call.kind}, which has no outcome to give. Retry the run.")
    if call.kind == "tool" and call.use is None:
        raise Refused("UNKNOWN_TASK", f"Task {call.id} is a tool call that was never allowed to start. Retry the run.")
    data: Returned = {"task": call.id, "name": call.name, "resolved": True}
    data["output"] = jsonable(command.output, ("output",))
    reopened = _reopened(member, {"task": call.id}, command.actor)
    return in_sequence([reopened, RETURNED.entry(member.run, member.now, data, command.actor)])


def resolvable(run: RunState) -> list[Node]:
    """The tasks that `resolve` takes now."""
    failed = () if run.error is None else _failed(run)
    return [task for task in failed if task.id not in run.graph.children and task.kind in (None, "tool")]


def _failed(run: RunState) -> list[Node]:
    """The tasks whose own failure the run still has to get past."""
    graph = run.graph
    failed = (each for each in graph.tasks.values() if each.fails and not each.returned)
    return [
        each
        for each in failed
        if is_fatal(each.error) or all(up.fails or up.status not in ENDED for up in graph.lineage(each))
    ]


def _to_resolve(run: RunState, id: str) -> Node:
    if run.error is None:
        raise Refused("NOT_FAILED", f"Run {run.id} is {run.status}, so there is nothing to resolve.")
    failed = _failed(run)
    task = next((each for each in failed if each.id == id), None)
    if task is None:
        known = ", ".join(f"{each.id} ({each.name})" for each in failed[:20]) or "none, so retry it"
        raise Refused("UNKNOWN_TASK", f"Run {run.id} has no failed task {id!r}. Failed: {known}.")
    if task.id in run.graph.children:
        raise Refused("UNKNOWN_TASK", f"Task {task.id} is the child run {task.child}. Resolve the task there.")
    return task


def may_retry(run: RunState) -> bool:
    """Whether `retry` has something to run again."""
    return not run.ended and bool(run.error or run.stalled) and not _is_about_to_fail_unknown(run)


def _is_about_to_fail_unknown(run: RunState) -> bool:
    return run.failing and rank(run.fatal) is Rank.UNKNOWN


def fork(member: Member, command: Fork) -> list[Entry]:
    """The entries that follow a copied past. If that past has an unknown outcome, the fork fails on it too."""
    run = member.run
    if member.definition.name == QUESTION:
        raise Refused("NOT_FORKABLE", f"Run {command.source} is a question, and no step would receive a fork's answer.")
    if not member.definition.forkable:
        raise Refused("NOT_FORKABLE", f"Run {command.source} owns files, which a fork would share with it.")
    if has_open_tasks(run):
        message = f"Version {run.version} of {command.source} has open tasks. Fork an earlier or a later one."
        raise Refused("BUSY", message)
    data: Forked = {"source": command.source, "version": run.version, "nonce": command.nonce}
    if command.repeats:
        data["repeats"] = list(command.repeats)
    entries = [FORKED.entry(run, member.now, data, command.actor)]
    if run.error is None and unknown_outcomes(run):
        entries += _failing(run, command.source, member.now)
    return in_sequence(entries)


def has_open_tasks(run: RunState) -> bool:
    """Whether it cannot be forked as it stands. Tasks that an unknown outcome holds up go with it, but no child can."""
    # A reopened task hears that its child has completed only as it begins again.
    unheard = (each for each in run.graph.tasks.values() if each.status == "pending" and each.report is not None)
    if run.graph.children or any(each.report["status"] == "completed" for each in unheard):
        return True
    if unknown_outcomes(run):
        return False
    begun = (each for each in run.graph.tasks.values() if each.parent or each.attempts)
    return run.move is not None or any(each.status not in ENDED for each in begun)


def _failing(run: RunState, source: str, now: float) -> list[Entry]:
    """The entries that end the source's running attempts in the fork, and then fail it."""
    unknown, endings = unknown_outcomes(run), []
    errors = [task.error for task in unknown if task.status == "failed"]
    for task in run.graph.active.values():
        data: AttemptEnded = {"task": task.id, "name": task.name, "attempt": task.attempts, "forked": True}
        if task in unknown:
            cause = {"message": f"{task.name!r} had begun in run {source} when that was forked", "task": task.id}
            errors.append(unknown_error(task, cause))
            data["error"], data["final"] = errors[-1], True
        endings.append(INTERRUPTED.entry(run, now, data))
    return [*endings, FAILED.entry(run, now, {"error": errors[0]})]
