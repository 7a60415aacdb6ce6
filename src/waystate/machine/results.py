"""What becomes of an attempt that returned, raised or was cut short, and of a child that changed."""

from dataclasses import replace

from waystate.definition.actor import SYSTEM
from waystate.definition.compiled import Definition, State
from waystate.definition.policy import pause, seconds
from waystate.machine.budget import shortfall
from waystate.machine.commands import Fail, Finish, Interrupt, Note, Report, Scope
from waystate.machine.entry import Entry
from waystate.machine.graph import ENDED, Node
from waystate.machine.moves import land, refused_by_guard, transition
from waystate.machine.overlap import merged
from waystate.machine.progress import due, work_of
from waystate.machine.spawns import cancelled, numbered
from waystate.machine.state import RunState, supersedes
from waystate.machine.unknown import unknown_error
from waystate.values.errors import WorkError
from waystate.values.strict import Json, printable

_LONGEST_MESSAGE = 8_000


def finish(workflow: Definition, run: RunState, result: Finish, scope: Scope) -> list[Entry]:
    """Its changes, spawns and choice of transition in one entry, or its failure. A late result gives nothing."""
    task = run.graph.active.get(result.task)
    if task is None or task.attempts != result.attempt:
        return []
    try:
        return [_finished(workflow, run, task, result, scope)]
    except WorkError as error:
        (entry,) = fail(workflow, run, Fail(task.id, task.attempts, error, returned=True), scope)
        if error.code == "WRITE_CONFLICT":
            entry.data["unmerged"] = {"output": result.output, "patch": result.patch}
        return [entry]


def _finished(workflow: Definition, run: RunState, task: Node, result: Finish, scope: Scope) -> Entry:
    data: Json = {"task": task.id}
    if result.patch:
        if run.writes is not None and run.writes.since(result.seq):
            result = replace(result, patch=merged(workflow.context, run, run.writes, task, result))
        data["patch"] = result.patch
    if result.memory:
        data["memory"] = result.memory
    if result.extra:
        data.update(result.extra)
    if task is run.work:
        state = workflow.states[run.state]
        name = chosen(state, result.output)
        if name is not None:
            edge = state.edges[name]
            alone = not result.spawns and edge.action is None and run.move is None
            # Other runs of its family may have used up the transitions since it began.
            if alone and not (run.parent and shortfall(scope, False, False, True, None)):
                reason = edge.guard and scope.judge(edge.guard, edge, {}, SYSTEM, result)
                if reason is not None:
                    raise WorkError("GUARD_REJECTED", refused_by_guard(run, edge, reason))
                data["name"], data["via"] = name, "step"
                return transition(workflow, run, edge, data, SYSTEM, scope, result)
            data["held"] = name
    elif task is run.move:
        blocked = "interrupts" in task.claim and run.graph.fragile > task.fragile
        if not (result.spawns or result.cancels or blocked or run.fatal):
            return land(workflow, run, task, data, scope, result)
    elif result.output is not None:
        data["output"] = result.output
    data["name"] = task.name
    if result.spawns:
        data["spawns"] = numbered(run, task, result.spawns)
    if result.cancels:
        data["cancels"] = cancelled(run, task, data.get("spawns", ()), result.cancels)
    return run.entry(scope.now, "completed", data)


def chosen(state: State, returned: object) -> str | None:
    """The transition that a step's return value names."""
    own = state.own
    if returned is None and len(own) < 2:
        return own[0] if own else None
    if isinstance(returned, str) and returned in own:
        return own[own.index(returned)]
    legal = f"Return one of: {', '.join(own)}." if own else "It has no transitions of its own, so return None."
    raise WorkError("STEP_FAILED", f"Step {state.name!r} returned {_shortened(repr(returned), 200)}. {legal}")


def fail(workflow: Definition, run: RunState, failure: Fail, scope: Scope) -> list[Entry]:
    """Another attempt, the fallback, or the task's end."""
    task, raised = run.graph.tasks.get(failure.task), failure.exception
    if task is None or task.status not in ("running", "waiting") or task.returned or task.attempts != failure.attempt:
        return []
    error: Json = {"code": "STEP_FAILED", "message": _said(task, raised), "task": task.id}
    if isinstance(raised, WorkError):
        error["code"] = raised.code
        if raised.details:
            error["details"] = dict(raised.details)
    if failure.timed_out:
        error["details"] = {"errorClass": "timeout"}
    if failure.traceback:
        error["traceback"] = printable(failure.traceback[-4 * _LONGEST_MESSAGE :])
    data: Json = {"task": task.id, "name": task.name, "attempt": task.attempts, "error": error}
    work = None if task.workflow is not None else work_of(workflow, run, task)
    if work is not None and failure.returned and not work.repeatable:
        data |= _returned_in_vain(workflow, task, error)
    elif work is None or error["code"] == "WRITE_CONFLICT":
        data["final"] = True
    elif error["code"] == "OUTCOME_UNKNOWN" or (failure.timed_out and not work.repeatable):
        data |= _unknown(workflow, task, error)
    elif error["code"] == "LIMIT_REACHED":
        # As when it is found before work starts: a caller is refused, an owner goes stale, and any other run fails.
        data["final"] = True
        if not (workflow.soft_limits or (task.claim is not None and task.claim["via"] == "caller")):
            error["fatal"] = True
    elif isinstance(raised, work.retry.on) and task.failures + task.crashes + 1 < work.retry.attempts:
        if wait := pause(work.retry, task.failures + 1, seconds(error.get("details", {}).get("retryAfter")) or 0):
            data["retry_at"] = scope.now + wait
    elif work.fallback is not None:
        data["fallback"] = work.fallback.name
    else:
        data["final"] = True
    return [run.entry(scope.now, "attempt_failed", data)]


def _said(task: Node, raised: BaseException) -> str:
    try:
        text = str(raised)
    except Exception:
        text = ""
    if not isinstance(raised, WorkError):
        text = f"{task.name!r} failed with {type(raised).__name__}{': ' if text else ''}{text}"
    return _shortened(text, _LONGEST_MESSAGE)


def _shortened(text: str, length: int) -> str:
    return printable(text if len(text) <= length else f"{text[:length]}…")


def _unknown(workflow: Definition, task: Node, error: Json) -> Json:
    survived = workflow.survives_unknown and task.moving
    return {"error": unknown_error(task, error, fatal=not survived), "final": True}


def _returned_in_vain(workflow: Definition, task: Node, error: Json) -> Json:
    """Unrepeatable work has had its effect, so nothing runs again. If its result is lost, a person must act."""
    said, error = error["message"], error | {"details": {"effect": "happened"}}
    if error["code"] in ("INVALID_VALUE", "TOO_LARGE"):
        message = f"{task.name!r} returned, so it has had its effect, but its result was lost. {said}"
        return _unknown(workflow, task, error | {"message": message})
    message = f"{said} {task.name!r} had returned, so it has had its effect, and running it again would repeat that."
    return {"error": error | {"message": message}, "final": True}


def interrupt(workflow: Definition, run: RunState, command: Interrupt, scope: Scope) -> list[Entry]:
    """Queue it again under the same key, unless it is unrepeatable or keeps crashing."""
    task = run.graph.active[command.task]
    work = work_of(workflow, run, task)
    data: Json = {"task": task.id, "name": task.name, "attempt": task.attempts}
    if command.crash:
        data["crash"] = True
    if not work.repeatable:
        data |= _unknown(workflow, task, {"message": f"{task.name!r} was interrupted", "task": task.id})
    elif command.crash and task.crashes + 1 >= max(3, work.retry.attempts - task.failures):
        message = f"The process died {task.crashes + 1} times while {task.name!r} ran. {_after_crashes(run, task)}"
        data |= {"error": {"code": "CRASH_LOOP", "message": message, "task": task.id}, "final": True}
    return [run.entry(scope.now, "interrupted", data)]


def _after_crashes(run: RunState, task: Node) -> str:
    """A caller's or a timer's action only refuses its transition, which leaves no failed run to retry."""
    via = run.move.claim["via"] if task.moving and run.move is not None else "step"
    if via == "timer":
        return "Mend it. The timer does not fire again in this visit."
    return "Mend it, then submit again." if via == "caller" else "Mend it, then retry the run."


def note(workflow: Definition, run: RunState, command: Note, scope: Scope) -> list[Entry]:
    """Money that is spent is recorded whatever became of the attempt; progress only while that is running."""
    task = run.graph.active.get(command.data["task"])
    heard = command.kind == "spent" or (task is not None and task.attempts == command.data["attempt"])
    return [run.entry(scope.now, command.kind, command.data)] if heard else []


def awaiting(run: RunState, child: RunState) -> Node | None:
    """The task that hears of that child, unless the run has gone on without it."""
    task = run.graph.tasks.get(child.parent_task or "")
    return None if task is None or task.child != child.id or task.status == "cancelled" else task


def report(workflow: Definition, run: RunState, command: Report, scope: Scope) -> list[Entry]:
    """First how the child stands and what it has used; when asked again, the end of the task that waits for it."""
    child, now = command.child, scope.now
    task = awaiting(run, child)
    if task is None:
        return []
    # An unknown outcome must reach the parent before anything there can interrupt the child.
    fragile = child.graph.fragile + child.failing
    # Under soft limits the run goes on without a failed child, so an unrepeatable attempt below that is heard first.
    unheard = workflow.soft_limits and child.error is not None and fragile
    standing = {
        "status": "running" if unheard else child.status,
        "busy": child.busy,
        "due": due(command.definition, child),
        "running": child.graph.running,
        "fragile": fragile,
    } | {name: getattr(child, name) for name in ("steps", "tasks", "transitions", "spent", "resets")}
    data: Json = {"task": task.id, "name": task.name, "child": child.id}
    if standing != task.report:
        reported = run.entry(now, "reported", data | {"report": standing})
        # A reopened task starts a new child only for one that was cancelled before the operator's command.
        if task.status == "pending" and child.cancelled and task.id in run.graph.children:
            return [reported, _child_failed(workflow, run, child, data, now)._replace(seq=reported.seq + 1)]
        return [reported]
    heard = task.status in ENDED and not supersedes(child.error, task.error)
    # A reopened task hears of a new failure at once, so that no other error of the run can hide it.
    early = task.status == "pending" and standing["status"] != "failed"
    if heard or early or standing["status"] in ("running", "waiting"):
        return []
    if standing["status"] == "completed":
        return [run.entry(now, "completed", data | {"output": child.context.freeze()})]
    return [_child_failed(workflow, run, child, data, now)]


def _child_failed(workflow: Definition, run: RunState, child: RunState, data: Json, now: float) -> Entry:
    cause = child.error or {"code": "CHILD_CANCELLED", "message": "It was cancelled."}
    if child.cancelled and child.expires is not None and child.expires <= child.updated:
        cause |= {"message": "It ran out of time.", "details": {"errorClass": "timeout"}}
    message = _shortened(f"Child run {child.id} did not complete. {cause['message']}", _LONGEST_MESSAGE)
    error = {key: value for key, value in cause.items() if key != "fatal"} | {"message": message, "task": data["task"]}
    fatal = not workflow.soft_limits if cause["code"] == "LIMIT_REACHED" else "fatal" in cause
    if fatal:
        error["fatal"] = True
    return run.entry(now, "attempt_failed", data | {"error": error, "final": True})
