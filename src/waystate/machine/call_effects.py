"""What the entries about calls and messages do to a run."""

from waystate.definition.actor import actor_json
from waystate.machine import entries, parking
from waystate.machine import tool_effects as tools
from waystate.machine.entries import Entry
from waystate.machine.failures import is_fatal
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.values.patch import patched


def called(run: RunState, entry: Entry, data: entries.Called) -> None:
    """Add the call as a task below its caller. A permit's task has no caller, and is not part of the run's work."""
    call = Node(data["task"], data["name"], optional=True, call=data["call"], args=data.get("args", ()))
    call.kind, call.workflow, call.until = data.get("kind"), data.get("workflow"), data.get("until")
    run.graph.awake[call.id] = call
    run.numbered += 1
    if call.kind == "permit":
        run.permits = {**run.permits, data["call"]: call.id}
        return
    caller = run.graph.task(data["parent"])
    call.parent, call.moving = caller.id, caller.moving
    if caller.calls is None:
        caller.calls = {}
    if caller.saw is None and caller.call is None:
        caller.saw = patched(run.context.freeze(), data.get("saw", ()))
    caller.calls[data["call"]], caller.awaited, caller.spends = call.id, (), data.get("spends", caller.spends)
    if call.kind == "approval":
        caller.status, caller.awaited = "waiting", [call.id]
    if caller.kind != "permit":
        root = run.move if call.moving else run.work
        if root is not None and run.called_root != root.id:
            run.called_root = root.id
            forget_closed_calls(run)
        run.called.append(call)


def forget_closed_calls(run: RunState) -> None:
    """Other work has made a call or a spawn, so the calls of earlier states are shown no more."""
    if run.called:
        run.called = [call for call in run.called if call.id in run.graph.awake]


def returned(run: RunState, entry: Entry, data: entries.Returned) -> None:
    """A call has its result."""
    call = run.graph.task(data["task"])
    call.output, call.resolved = data.get("output"), "resolved" in data
    run.graph.returned(call, (), (), entry.time)
    if "sent" in data:
        take_message(run, data["sent"])
        run.reset_limits()
    if call.use is not None:
        tools.ended(
            run, entry, call, {"unknown": True} if "unread" in data else {"result": data.get("result", call.output)}
        )
    call_ended(run, call)


def call_ended(run: RunState, call: Node) -> None:
    """Wake the work that waits for the call. That work has made progress, so its count of crashes starts again."""
    if call.kind == "approval":
        tool = run.graph.task(call.parent or "")
        tool.status, tool.awaited = "pending", ()
    above = parking.work_above(run.graph, call)
    above.crashes = 0
    if above.awaited:
        parking.review(run, above)


def parked(run: RunState, entry: Entry, data: entries.Parked) -> None:
    """An attempt has stopped to wait."""
    task = run.graph.task(data["task"])
    run.graph.stop(task)
    task.awaited, task.crashes, task.spends = data["calls"], 0, data.get("spends", task.spends)
    run.graph.park(task)
    if task.call is None:
        parking.review(run, task)


def caller_failed(run: RunState, task: Node, data: entries.AttemptEnded) -> None:
    """Reopen the calls whose failure ended an attempt. A fallback, or a retry on a new context, need not replay any."""
    task.awaited = ()
    if "unmerged" in data:  # On the context that it saw, it would conflict again.
        task.saw = None
    blamed = [*map(run.graph.task, data.get("blames", ()))]
    for call in blamed:
        call.optional = False
    for call in () if "final" in data else blamed:
        blamed += [each for each in map(run.graph.task, call.below) if each.fails and not is_fatal(each.error)]
        call.reopen()
        if call.fragile:  # Nobody has said that it had no effect, so the rules count its next start as another call.
            call.use = None
    for id in task.below if "fallback" in data or "unmerged" in data else ():
        run.graph.task(id).spare = True


def sent(run: RunState, entry: Entry, data: entries.Sent) -> None:
    """A message waits."""
    sender = {"seq": entry.seq, "time": entry.time, "actor": actor_json(entry.actor)}
    run.messages = [*run.messages, {**sender, "name": data["name"], "arguments": data["arguments"]}]
    parking.review_all(run)


def take_message(run: RunState, seq: int | None) -> None:
    """Remove the message that an entry has taken or refused, if any."""
    if seq is not None:
        run.messages = [each for each in run.messages if each["seq"] != seq]
