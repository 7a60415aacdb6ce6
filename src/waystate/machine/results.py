"""What becomes of an attempt that returned, raised or was cut short."""

from collections.abc import Mapping

from waystate.definition.actor import SYSTEM
from waystate.definition.codec import jsonable
from waystate.definition.compiled import Definition, State
from waystate.definition.policy import pause, seconds
from waystate.machine.commands import Fail, Finish, Interrupt, Note
from waystate.machine.entries import ATTEMPT_FAILED, COMPLETED, INTERRUPTED, RETURNED, SPENT, Entry
from waystate.machine.limits import shortfall
from waystate.machine.members import Member
from waystate.machine.node import Node
from waystate.machine.overlap import merged
from waystate.machine.spawns import cancelled, numbered
from waystate.machine.state import RunState
from waystate.machine.tasks import SUSPECT_AFTER, goes_on_at_limit, work_of
from waystate.machine.transitions import land, refused_by_guard, transition
from waystate.machine.unknown import unknown_error
from waystate.values.errors import WorkError, origins
from waystate.values.merge import Writes
from waystate.values.patch import diff
from waystate.values.size import check_size
from waystate.values.strict import Json, printable

_LONGEST_MESSAGE = 8_000


def outcome(member: Member, result: Finish | Fail | Interrupt) -> list[Entry]:
    """The entry for an attempt's end. A late one gives nothing."""
    if isinstance(result, Finish):
        return _finish(member, result)
    return fail(member, result) if isinstance(result, Fail) else _interrupt(member, result)


def not_stored(member: Member, result: Finish | Fail | Interrupt, error: WorkError) -> list[Entry]:
    """The failure of an attempt whose entry was refused."""
    task = member.run.graph.task(result.task)
    return fail(member, Fail(task.id, task.attempts, error, returned=isinstance(result, Finish)))


def _finish(member: Member, result: Finish) -> list[Entry]:
    """Its changes, spawns and choice of transition in one entry, or its failure."""
    task = member.run.graph.active.get(result.task)
    if task is None or task.attempts != result.attempt:
        return []
    try:
        return [_finished(member, task, result)]
    except WorkError as error:
        (entry,) = not_stored(member, result, error)
        if error.code == "WRITE_CONFLICT":
            entry.data["unmerged"] = {"output": result.output, "patch": result.patch}
        return [entry]


def _finished(member: Member, task: Node, result: Finish) -> Entry:
    workflow, run = member.definition, member.run
    data: Json = {"task": task.id}
    if task.call is not None:
        data |= {"name": task.name, **(result.extra or {})}
        return RETURNED.entry(run, member.now, data if result.output is None else data | {"output": result.output})
    if result.patch:
        writes = run.writes if task.calls is None else _writes_since(run, result)
        if writes is not None and writes.since(result.seq):
            result = result.with_patch(merged(workflow.context, run, writes, task, result))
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
            if alone and not (run.parent and shortfall(member, move=True)):
                reason = edge.guard and member.judge(edge.guard, edge, {}, SYSTEM, result)
                if reason is not None:
                    raise WorkError("GUARD_REJECTED", refused_by_guard(run, edge, reason))
                data["name"], data["via"] = name, "step"
                return transition(member, edge, data, SYSTEM, result)
            data["held"] = name
    elif task is run.move:
        blocked = "interrupts" in task.claim and run.graph.fragile > task.fragile
        if not (result.spawns or result.cancels or blocked or run.fatal):
            return land(member, task, data, result)
    elif result.output is not None:
        data["output"] = result.output
    data["name"] = task.name
    if result.spawns:
        data["spawns"] = numbered(run, task, result.spawns)
    if result.cancels:
        data["cancels"] = cancelled(run, task, data.get("spawns", ()), result.cancels)
    return COMPLETED.entry(run, member.now, data)


def _writes_since(run: RunState, result: Finish) -> Writes:
    """Work that makes calls sees the context as its first attempt did, which may be long ago and in another process."""
    writes = Writes()
    writes.record(diff(result.base, run.context.root), result.seq + 1, "other work")
    return writes


def chosen(state: State, returned: object) -> str | None:
    """The transition that a step's return value names."""
    own = state.own
    if returned is None and len(own) < 2:
        return own[0] if own else None
    if isinstance(returned, str) and returned in own:
        return own[own.index(returned)]
    legal = f"Return one of: {', '.join(own)}." if own else "It has no transitions of its own, so return None."
    raise WorkError("STEP_FAILED", f"Step {state.name!r} returned {shortened_message(repr(returned), 200)}. {legal}")


def fail(member: Member, failure: Fail) -> list[Entry]:
    """Another attempt, the fallback, or the task's end."""
    workflow, run = member.definition, member.run
    task, raised = run.graph.find(failure.task), failure.exception
    if task is None or task.status not in ("running", "waiting") or task.returned or task.attempts != failure.attempt:
        return []
    error: Json = {"code": "STEP_FAILED", "message": _said(task, raised) + failure.advice, "task": task.id}
    if isinstance(raised, WorkError):
        error["code"] = raised.code
        if raised.details:
            _add_details(error, raised.details)
    if failure.timed_out:
        error["details"] = {"errorClass": "timeout"}
    if failure.traceback:
        error["traceback"] = printable(failure.traceback[-4 * _LONGEST_MESSAGE :])
    data: Json = {"task": task.id, "name": task.name, "attempt": task.attempts, "error": error}
    if task.call is not None:
        work = failure.work
        error["details"] = {"type": type(raised).__name__, **error.get("details", {})}
    else:
        work = None if task.workflow is not None else work_of(workflow, run, task)
    if task.calls is not None and (blamed := _blamed(run, task, raised)):
        data["blames"] = blamed
    needs_operator = "blames" in data and _takes_on_a_final_failure(run, error, data["blames"])
    if error["code"] == "REPLAY_DIVERGED":
        data["final"] = error["fatal"] = True
    elif task.call is not None and failure.returned:
        data |= _result_lost(workflow, task, error)
    elif work is not None and failure.returned and not work.repeatable:
        data |= _returned_in_vain(workflow, task, error)
    elif work is None or error["code"] == "WRITE_CONFLICT":
        data["final"] = True
    elif error["code"] == "OUTCOME_UNKNOWN" or (failure.timed_out and not work.repeatable):
        data |= _unknown(workflow, task, error)
    elif error["code"] == "LIMIT_REACHED":
        # As when it is found before work starts: a caller is refused, an owner goes stale, and any other run fails.
        data["final"] = True
        if not goes_on_at_limit(member, task):
            error["fatal"] = True
    elif (
        not needs_operator
        and isinstance(raised, work.retry.on)
        and task.failures + task.crashes + 1 < work.retry.attempts
    ):
        if wait := pause(work.retry, task.failures + 1, seconds(error.get("details", {}).get("retryAfter")) or 0):
            data["retry_at"] = member.now + wait
    elif work.fallback is not None:
        data["fallback"] = work.fallback.name
    else:
        data["final"] = True
    return [ATTEMPT_FAILED.entry(run, member.now, data)]


def _add_details(error: Json, details: Mapping[str, object]) -> None:
    """A user's `CallFailed` may hold anything. It stays that failure, and says what it has lost."""
    error["details"] = {}
    for key, value in details.items():
        try:
            check_size(value, (key,))
            error["details"][key] = jsonable(value, (key,))
        except WorkError as problem:
            error["message"] += f" (The failure's {key} could not be stored: {problem.message})"


def _blamed(run: RunState, task: Node, raised: BaseException) -> list[str]:
    calls = (run.graph.find(id) for owner, id in dict.fromkeys(origins(raised)) if owner == run.id)
    return [call.id for call in calls if call is not None and call.parent == task.id and call.status == "failed"]


def _takes_on_a_final_failure(run: RunState, error: Json, blamed: list[str]) -> bool:
    """Only an operator restarts a child that was cancelled, or has had its effect. `error` tells the callers above."""
    for cause in (run.graph.task(id).error for id in blamed):
        if cause["code"] == "CHILD_CANCELLED":
            error["code"] = "CHILD_CANCELLED"
            return True
        if cause.get("details", {}).get("effect") == "happened":
            error["details"] = {**error.get("details", {}), "effect": "happened"}
            return True
    return False


def _result_lost(workflow: Definition, call: Node, error: Json) -> Json:
    """A call returned a result that cannot be stored. It has had its effect, so only an operator may run it again."""
    message = f"The call {call.name!r} returned, so it has had its effect, but its result was lost. {error['message']}"
    error = error | {"message": message, "details": {"effect": "happened"}}
    if call.fragile:
        return _unknown(workflow, call, error)
    advice = f" Resolve task {call.id}, or fix the function or its output= and retry, which calls it again."
    return {"error": error | {"message": message + advice, "fatal": True}, "final": True}


def _said(task: Node, raised: BaseException) -> str:
    try:
        text = str(raised)
    except Exception:
        text = ""
    if not isinstance(raised, WorkError):
        text = f"{task.name!r} failed with {type(raised).__name__}{': ' if text else ''}{text}"
    return shortened_message(text)


def shortened_message(text: str, length: int = _LONGEST_MESSAGE) -> str:
    """Text that can be stored and shown."""
    return printable(text if len(text) <= length else f"{text[:length]}…")


def _unknown(workflow: Definition, task: Node, error: Json) -> Json:
    survived = workflow.survives_unknown and task.moving and task.call is None
    return {"error": unknown_error(task, error, fatal=not survived), "final": True}


def _returned_in_vain(workflow: Definition, task: Node, error: Json) -> Json:
    """Work that is not repeatable returned a result that was refused. It has had its effect, so it is not retried."""
    said, error = error["message"], error | {"details": {"effect": "happened"}}
    if error["code"] in ("INVALID_VALUE", "TOO_LARGE"):
        message = f"{task.name!r} returned, so it has had its effect, but its result was lost. {said}"
        return _unknown(workflow, task, error | {"message": message})
    message = f"{said} {task.name!r} had returned, so it has had its effect, and running it again would repeat that."
    return {"error": error | {"message": message}, "final": True}


def _interrupt(member: Member, command: Interrupt) -> list[Entry]:
    """Queue it again under the same key, unless it is unrepeatable or keeps crashing."""
    workflow, run = member.definition, member.run
    task = run.graph.active.get(command.task)
    if task is None:
        return []
    # A call's function is gone with its caller's attempt, and a crash counts against that caller.
    work = work_of(workflow, run, task) if task.call is None else None
    data: Json = {"task": task.id, "name": task.name, "attempt": task.attempts}
    if command.crash:
        data["crash"] = True
    attempts_left = 0 if work is None else work.retry.attempts - task.failures
    if task.fragile if work is None else not work.repeatable:
        data |= _unknown(workflow, task, {"message": f"{task.name!r} was interrupted", "task": task.id})
    elif command.crash and not task.shared and task.crashes >= max(SUSPECT_AFTER, attempts_left - 1):
        message = f"The process died {task.crashes + 1} times while {task.name!r} ran. {_after_crashes(run, task)}"
        data |= {"error": {"code": "CRASH_LOOP", "message": message, "task": task.id}, "final": True}
    return [INTERRUPTED.entry(run, member.now, data)]


def _after_crashes(run: RunState, task: Node) -> str:
    """A caller's or a timer's action only refuses its transition, which leaves no failed run to retry."""
    via = run.move.claim["via"] if task.moving and run.move is not None else "step"
    if via == "timer":
        return "Fix it. The timer does not fire again in this visit."
    return "Fix it, then submit again." if via == "caller" else "Fix it, then retry the run."


def note(member: Member, command: Note) -> list[Entry]:
    """Money that is spent is recorded whatever became of the attempt; progress only while that is running."""
    task = member.run.graph.active.get(command.data["task"])
    heard = command.kind is SPENT or (task is not None and task.attempts == command.data["attempt"])
    return [command.kind.entry(member.run, member.now, command.data)] if heard else []
