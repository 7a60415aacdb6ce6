"""What each entry does to a run. It needs no definition, so any reader can replay any journal."""

from collections.abc import Callable

from waystate.definition.actor import SYSTEM
from waystate.definition.policy import Limits
from waystate.machine import call_effects as calls
from waystate.machine import entries, parking
from waystate.machine import tool_effects as tools
from waystate.machine.entries import Entry
from waystate.machine.failures import is_fatal, replaces_coming, worst
from waystate.machine.node import ENDED, Node
from waystate.machine.snapshot import node_from
from waystate.machine.state import RunState
from waystate.values.merge import Writes
from waystate.values.patch import Document
from waystate.values.strict import Json


def apply(run: RunState, entry: Entry) -> None:
    """Bring `run` past its next entry."""
    if entry.version != run.version:
        run.migrations = run.migrations + 1 if entry.kind == "migrated" else 0
    run.seq, run.version, run.updated = entry.seq, entry.version, entry.time
    _EFFECTS[entry.kind](run, entry, entry.data)
    if run.writes is not None and not run.graph.active:
        run.writes = None
    if run.tools is not None and run.tools.in_steps:
        tools.close_abandoned(run, entry, run.tools)


def _started(run: RunState, entry: Entry, data: entries.Started) -> None:
    run.workflow, run.revision, run.shape = data["workflow"], data["revision"], data["shape"]
    run.nonce, run.fingerprint, run.input = data["nonce"], data["fingerprint"], data.get("input")
    run.parent, run.parent_task, run.root = data.get("parent"), data.get("parent_task"), data.get("root", run.id)
    run.labels, run.deadline, run.expires = data.get("labels", {}), data.get("deadline"), data.get("expires")
    run.limits = Limits(**data["limits"]) if "limits" in data else None
    run.context, run.created, run.opening = Document(data["context"]), entry.time, data
    run.validators = data.get("validators", ())
    run.actor = run.caller = entry.actor
    _enter(run, data["state"], entry.time, data)


def _enter(run: RunState, state: str, time: float, data: entries.Visit) -> None:
    run.state, run.entered, run.stepped = state, time, False
    if run.keys or run.stalled:
        run.keys, run.stalled = {}, None
    if run.permits:
        tools.drop_permits(run, time)
    _open(run, data)


def _open(run: RunState, data: entries.Visit) -> None:
    run.terminal, run.chaining, run.timers = "terminal" in data, "chain" in data, data.get("timers", _NONE)
    run.undated = data.get("undated", ())
    if "step" in data:
        run.numbered += 1
        run.stepped = True
        run.work = Node(str(run.numbered), run.state)
        run.graph.plant(run.work)


def _transition(run: RunState, entry: Entry, data: entries.Transition) -> None:
    via, target, graph = data["via"], data["to"], run.graph
    if "task" in data:
        _write(run, entry, data, graph.task(data["task"]))
    run.transitions += 1
    if run.move is not None and "beside" not in data:
        digest = run.move.claim.get("digest")
        run.keys = {key: task for key, task in run.keys.items() if key != digest}
        _unclaim(run, entry.time)
    if run.work is not None and (target is not None or via == "step" or "interrupts" in data):
        graph.remove(run.work, entry.time)
        run.work = None
    if via != "step":
        calls.take_message(run, data.get("sent"))
        _count(run, entry, data)
    if target is not None:
        run.entered_by, run.arguments = (data["from"], data["name"]), data.get("arguments")
        run.unset = data.get("unset", ())
        run.actor, run.caught = entry.actor if via == "caller" else SYSTEM, data.get("error")
        _enter(run, target, entry.time, data)
        if "began" in data:
            begin_plainly(run, entry)


def begin_plainly(run: RunState, entry: Entry) -> None:
    """The plain first attempt at a step or a call has no entry of its own, if it follows the one that made the task."""
    _began(run, entry, {"task": str(run.numbered)})


def _count(run: RunState, entry: Entry, data: entries.Transition) -> None:
    match data["via"]:
        case "caller":
            run.caller = entry.actor
            run.reset_limits()
        case "chain":
            run.chained += 1
        case "deadline":
            run.deadline = None
            run.reset_limits()
        case "timer" if data["to"] is None:
            _fired(run, data["name"])
        case "timer" if "waited" in data:
            run.reset_limits()
        case "timer":
            run.steps += 1  # Or a loop of timers that do not wait would never meet a limit.


def _fired(run: RunState, timer: str) -> None:
    run.timers = {**run.timers, timer: None}


def _unclaim(run: RunState, time: float) -> None:
    if run.move is not None:
        run.graph.remove(run.move, time)
        run.move = None


def _write(run: RunState, entry: Entry, data: entries.Changes, task: Node) -> None:
    run.graph.stop(task)
    if "patch" in data:
        run.context.apply(data["patch"])
        if run.graph.active:
            run.writes = run.writes or Writes()
            run.writes.record(data["patch"], entry.seq, f"{task.name!r} (task {task.id})")
    if "memory" in data:
        run.memory.setdefault(run.state, Document(None)).apply(data["memory"])
    if "evidence" in data:
        run.evidence = [*run.evidence, *data["evidence"]]


def _claimed(run: RunState, entry: Entry, data: entries.Claimed) -> None:
    _unclaim(run, entry.time)
    calls.take_message(run, data.get("sent"))
    run.numbered += 1
    actor = entry.actor
    claim = {**data, "seq": entry.seq, "actor": {"kind": actor.kind, "name": actor.name, "roles": list(actor.roles)}}
    action = run.move = Node(str(run.numbered), data["name"], moving=True, claim=claim)
    if "digest" in data:
        run.keys = {**run.keys, data["digest"]: data.get("repeats", action.id)}
        run.graph.plant(action)
    else:  # An interruption with no action of its own, which only waits for its turn.
        action.status, action.returned = "completed", True
        run.graph.awake[action.id] = action
    if data["via"] == "timer":
        _fired(run, data["name"])
    elif data["via"] == "caller":
        run.reset_limits()


def _began(run: RunState, entry: Entry, data: entries.Began) -> None:
    task = run.graph.task(data["task"])
    if "woken" in data:
        task.not_before = task.until = None
        run.graph.parked.pop(task.id, None)
        run.graph.start(task)
        return
    task.attempts += 1
    if task.attempts == 1:
        task.began = entry.time
    if task.attempts > 1 or task.spare:
        task.not_before, task.spare = None, False
    if not task.counted:
        task.counted = True
        if task.parent:
            run.tasks += not task.internal
        elif not task.moving:
            run.steps += 1
    if "child" in data:
        if task.child != data["child"]:
            task.child, task.report = data["child"], None
        task.status = "waiting" if task.report and task.report["status"] == "waiting" else "running"
        return
    if task.kind in ("sleep", "receive"):
        task.status = "waiting"
        return
    if task.kind == "tool":
        tools.began(run, entry, data, task)
    if "cost" in data:
        task.reserved = data["cost"]
        _charge(run, task.reserved)
    if "fragile" in data or task.fragile:
        task.fragile, task.repeatable = "fragile" in data, "repeatable" in data
    task.shared = "shared" in data
    run.graph.start(task)


def _charge(run: RunState, cost: float) -> None:
    run.spent = round(run.spent + cost, 12)


def _completed(run: RunState, entry: Entry, data: entries.Completed) -> None:
    task = run.graph.task(data["task"])
    _write(run, entry, data, task)
    if "output" in data:
        task.output = data["output"]
    if "held" in data:
        task.held = data["held"]
    spawns = [node_from(each) for each in data.get("spawns", ())]
    if spawns:
        for each in spawns:
            each.parent, each.moving = task.id, task.moving
        run.numbered += len(spawns)
        root = run.move if task.moving else run.work
        if root is task:
            run.shown_root = task.id
            calls.forget_closed_calls(run)
        if root is not None and run.shown_root == root.id:
            run.graph.show(spawns, anew=root is task)
    run.graph.returned(task, spawns, data.get("cancels", ()), entry.time)
    _close_work(run, entry.time)


def _called(run: RunState, entry: Entry, data: entries.Called) -> None:
    calls.called(run, entry, data)
    if "began" in data:
        begin_plainly(run, entry)


def _scheduled(run: RunState, entry: Entry, data: entries.Scheduled) -> None:
    run.timers, run.undated = {**run.timers, **data["timers"]}, ()


def _close_work(run: RunState, time: float) -> None:
    """Work that holds no transition needs no further entry once it is complete."""
    if run.work is not None and run.work.status == "completed" and run.work.held is None:
        run.graph.remove(run.work, time)
        run.work = None


def _attempt_failed(run: RunState, entry: Entry, data: entries.AttemptEnded) -> None:
    task = run.graph.task(data["task"])
    run.graph.stop(task)
    task.reserved = 0.0
    task.error = data.get("error")
    if entry.kind == "interrupted":
        task.crashes += "crash" in data and task.call is None
    else:
        task.failures += 1
    if task.calls is not None:
        calls.caller_failed(run, task, data)
    if "final" in data:
        if task.resolved:
            task.status, task.resolved, task.returned, task.output = "running", False, False, None
        run.graph.end(task, "failed", entry.time)
        if task.use is not None:
            tools.ended(
                run, entry, task, {"unknown": True} if is_fatal(task.error) else {"error": task.error["message"]}
            )
        if task.call is not None and entry.kind != "interrupted":
            calls.call_ended(run, task)
        if is_fatal(task.error):
            run.graph.worsen(task)
        if replaces_coming(task.error, run.fatal):
            run.fatal = task.error
        _close_work(run, entry.time)
        return
    if "fallback" in data:
        task.fallbacks, task.failures, task.crashes = task.fallbacks + 1, 0, 0
    task.not_before = data.get("retry_at")
    run.graph.queue(task)


def _refused(run: RunState, entry: Entry, data: entries.Refused) -> None:
    calls.take_message(run, data.get("sent"))
    if "claim" in data:
        _unclaim(run, entry.time)
    if data["via"] == "timer":
        run.timers = {**run.timers, data["name"]: data.get("again")}
    elif data["via"] == "chain":
        run.chaining, run.stalled = False, data


def _failed(run: RunState, entry: Entry, data: entries.Failed) -> None:
    run.error, run.fatal = data["error"], None
    if "claim" in data:
        _unclaim(run, entry.time)


def _spent(run: RunState, entry: Entry, data: entries.Spent) -> None:
    task = run.graph.active.get(data["task"])
    if task is not None and task.attempts == data["attempt"] and task.reserved:
        _charge(run, -task.reserved)
        task.reserved = 0.0
    _charge(run, data["cost"])
    if data["cost"] and data["work"] not in run.spenders:
        run.spenders = [*run.spenders, data["work"]]


def _reported(run: RunState, entry: Entry, data: entries.Reported) -> None:
    task, report = run.graph.task(data["task"]), data["report"]
    before: Json = task.report or dict.fromkeys(report, 0)
    if report["resets"] != before["resets"]:
        run.reset_limits()
    run.steps += report["steps"] - before["steps"]
    run.tasks += report["tasks"] - before["tasks"]
    run.transitions += report["transitions"] - before["transitions"]
    _charge(run, report["spent"] - before["spent"])
    run.graph.track(task, report)
    if task.status not in ENDED and task.status != "pending":
        task.status = "waiting" if report["status"] == "waiting" else "running"


def _cancelled(run: RunState, entry: Entry, data: entries.Stopped) -> None:
    _unclaim(run, entry.time)
    if run.work is not None:
        run.graph.remove(run.work, entry.time)
    tools.drop_permits(run, entry.time)
    run.cancelled, run.chaining, run.work, run.fatal = True, False, None, None
    run.error, run.stalled, run.held, run.undated = None, None, False, ()


def _retried(run: RunState, entry: Entry, data: entries.Revived) -> None:
    graph = run.graph
    for root in (run.work, run.move):
        if root is not None:
            graph.revive(root, graph.find(data.get("task")))
    graph.rebuild(entry.time)
    parking.review_all(run)
    run.undated = data.get("undated", run.undated)
    errors = (task.error for task in graph.tasks.values() if task.status == "failed" and is_fatal(task.error))
    run.error, run.fatal = None, worst(errors)
    run.expires = data.get("expires", run.expires)
    if "timers" in data:
        run.timers = {**run.timers, **data["timers"]}
    if run.stalled:
        run.chaining, run.stalled = True, None
    if "limits" in data:
        run.limits = Limits(**data["limits"])
    run.reset_limits()


def _forked(run: RunState, entry: Entry, data: entries.Forked) -> None:
    run.nonce, run.fingerprint, run.keys, run.parked = data["nonce"], "", {}, True
    run.parent, run.parent_task, run.expires, run.root, run.created = None, None, None, run.id, entry.time
    run.held = False
    tools.forked(run, entry.time)


def _resumed(run: RunState, entry: Entry, data: entries.Nothing) -> None:
    run.parked = False


def _redefined(run: RunState, entry: Entry, data: entries.Redefined) -> None:
    run.revision, run.shape = data["revision"], data.get("shape", run.shape)
    run.validators = data.get("validators", run.validators)
    run.context.apply(data.get("patch", ()))
    for task in run.graph.awake.values() if data.get("patch") else ():
        if task.saw is not None:
            task.saw = run.context.freeze()
    if "states" in data:
        renamed = data["states"]
        run.state = renamed.get(run.state, run.state)
        kept = {name: memory for name, memory in run.memory.items() if name not in renamed}
        run.memory = kept | {renamed[name]: memory for name, memory in run.memory.items() if name in renamed}
        if run.entered_by:
            run.entered_by = (renamed.get(run.entered_by[0], run.entered_by[0]), run.entered_by[1])
    for name, patch in data.get("memories", _NONE).items():
        run.memory[name].apply(patch)
    if "entered" in data:
        run.entered_by, run.arguments, run.unset, run.actor, run.caught = (), None, (), SYSTEM, None
        _enter(run, run.state, entry.time, data)
    elif "shape" in data:
        _open(run, data)


def _timed_out(run: RunState, entry: Entry, data: entries.Stopped) -> None:
    run.deadline = None


def _held(run: RunState, entry: Entry, data: entries.Held) -> None:
    run.held = True


def _released(run: RunState, entry: Entry, data: entries.Nothing) -> None:
    run.held = False


_NONE: Json = {}
_EFFECTS: dict[str, Callable[[RunState, Entry, Json], None]] = {
    entries.STARTED.name: _started,
    entries.TRANSITION.name: _transition,
    entries.CLAIMED.name: _claimed,
    entries.REFUSED.name: _refused,
    entries.BEGAN.name: _began,
    entries.COMPLETED.name: _completed,
    entries.ATTEMPT_FAILED.name: _attempt_failed,
    entries.INTERRUPTED.name: _attempt_failed,
    entries.CALLED.name: _called,
    entries.RETURNED.name: calls.returned,
    entries.PARKED.name: calls.parked,
    entries.SENT.name: calls.sent,
    entries.PERMITTED.name: tools.permitted,
    entries.RECORDED.name: tools.recorded,
    entries.DENIED.name: tools.denied,
    entries.SCHEDULED.name: _scheduled,
    entries.EMITTED.name: lambda run, entry, data: None,
    entries.SPENT.name: _spent,
    entries.REPORTED.name: _reported,
    entries.HELD.name: _held,
    entries.RELEASED.name: _released,
    entries.FAILED.name: _failed,
    entries.CANCELLED.name: _cancelled,
    entries.TIMED_OUT.name: _timed_out,
    entries.RETRIED.name: _retried,
    entries.REOPENED.name: _retried,
    entries.FORKED.name: _forked,
    entries.RESUMED.name: _resumed,
    entries.REDEFINED.name: _redefined,
    entries.MIGRATED.name: _redefined,
}
