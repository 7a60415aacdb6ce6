"""What a run does by itself: it lands finished work, fires timers, follows chains and starts tasks, in that order."""

from waystate.definition.actor import SYSTEM, actor_from
from waystate.definition.compiled import Definition, State
from waystate.definition.work import Work
from waystate.machine.budget import crowded, shortfall
from waystate.machine.commands import Advance, Scope
from waystate.machine.entry import Entry
from waystate.machine.graph import Node
from waystate.machine.moves import entering, land, refusal, refuse, take
from waystate.machine.state import RunState
from waystate.values.strict import Json, fingerprint


def advance(workflow: Definition, run: RunState, command: Advance, scope: Scope) -> list[Entry]:
    """The next entry that needs no caller, if there is one."""
    if (run.error is not None and not run.failing) or run.parked or run.cancelled:
        return []
    if run.fatal is not None:
        return _fail(run, run.fatal, scope)
    if run.expires is not None and run.expires <= scope.now and not (run.ended or run.graph.fragile):
        return [run.entry(scope.now, "cancelled", {"state": run.state, "expired": True})]
    state, work, move = workflow.states[run.state], run.work, run.move
    if move is not None:
        if move.status == "failed":
            return _move_failed(workflow, run, move, scope)
        if move.status == "completed":
            waits = "interrupts" in move.claim and run.graph.fragile
            return [] if waits else [land(workflow, run, move, {}, scope, None)]
    elif work is not None:
        if work.status == "failed":
            return _state_failed(workflow, run, work.error, scope, {})
        if work.status == "completed" and work.held is not None:
            return _release(workflow, run, state, work.held, scope)
    if run.timers or run.deadline is not None:
        timer = next_timer(workflow, run)
        if timer is not None and timer[0] <= scope.now and not (run.graph.fragile and _moves(workflow, run, timer[1])):
            return _fire(workflow, run, timer[1], scope)
    if work is None and move is None:
        return _chain(workflow, run, state, scope) if run.chaining else []
    task = run.graph.upcoming(scope.now) if command.begin else None
    return [] if task is None else _begin(workflow, run, state, task, scope)


def next_timer(workflow: Definition, run: RunState) -> tuple[float, str | None] | None:
    """The time and name of the first timer that could fire. The deadline has no name."""
    if run.error is not None or run.parked or run.cancelled or run.terminal:
        return None
    # A claimed action finishes first; one that only waits for its spawns gives way to a timer with a target.
    if run.move is not None and not run.move.returned:
        return None
    times: list[tuple[float, str | None]] = [(time, name) for name, time in run.timers.items() if time is not None]
    if run.deadline is not None:
        times.append((run.deadline, None))
    if run.move is not None:
        times = [each for each in times if _moves(workflow, run, each[1])]
    # Of two that are due together, one that stays put goes first, or it would never fire.
    return min(times, key=lambda each: (each[0], _moves(workflow, run, each[1])), default=None)


def due(workflow: Definition, run: RunState) -> float | None:
    """The next stored time of the run and its descendants."""
    if run.halted:
        return None
    graph = run.graph
    timer = next_timer(workflow, run) if run.timers or run.deadline is not None else None
    first = timer and timer[0]
    going = run.error is None and not run.parked and not run.ended
    for time in (graph.wakes() if going else None, run.expires if going else None, graph.children_due()):
        if time is not None and (first is None or time < first):
            first = time
    return first


def work_of(workflow: Definition, run: RunState, task: Node) -> Work:
    """The function that the next attempt at `task` runs."""
    if task.work is not None:
        work: Work | None = workflow.tasks[task.work]
    elif task.claim is not None:
        work = workflow.states[run.state].edges[task.claim["name"]].action
    else:
        work = workflow.states[run.state].step
    assert work is not None, "a run is fitted to its definition before it is acted on"
    return work.stand_in(task.fallbacks) if task.fallbacks else work


def _moves(workflow: Definition, run: RunState, timer: str | None) -> bool:
    if timer is None:
        return workflow.deadline is not None and workflow.deadline.target is not None
    state = workflow.states.get(run.state)
    return state is not None and timer in state.edges and state.edges[timer].target is not None


def _fail(run: RunState, error: Json, scope: Scope, facts: Json = None) -> list[Entry]:
    """Fail the run, once what is running has been heard."""
    return [] if run.graph.active else [run.entry(scope.now, "failed", {"error": error, **(facts or {})})]


def _state_failed(workflow: Definition, run: RunState, error: Json, scope: Scope, facts: Json) -> list[Entry]:
    target = workflow.states[run.state].on_error
    if target is None or "fatal" in error or shortfall(scope, False, False, True, None):
        return _fail(run, error, scope, facts)
    data = {"name": "on_error", "via": "error", "from": run.state, "to": target, "error": error, **facts}
    return [run.entry(scope.now, "transition", entering(workflow.states[target], scope.now, data))]


def _move_failed(workflow: Definition, run: RunState, move: Node, scope: Scope) -> list[Entry]:
    claim, error = move.claim, dict(move.error)
    if error["code"] == "STEP_FAILED" or (move.returned and error["code"] == "CHILD_CANCELLED"):
        error["code"] = "EXECUTOR_FAILED"
    if claim["via"] == "step":
        return _state_failed(workflow, run, error, scope, {"claim": claim["seq"]})
    if claim["via"] == "chain":
        error["code"] = "CHAIN_FAILED"
    error["claim"] = claim["seq"]
    return [refuse(run, claim["name"], claim["via"], error, scope.now, actor_from(claim["actor"]))]


def _release(workflow: Definition, run: RunState, state: State, name: str, scope: Scope) -> list[Entry]:
    edge = state.edges[name]
    if not workflow.soft_limits and (short := shortfall(scope, False, False, True, None)):
        return _fail(run, short.error, scope)
    if message := refusal(run, edge, {"via": "step"}, SYSTEM, scope):
        return _state_failed(workflow, run, {"code": "GUARD_REJECTED", "message": message}, scope, {})
    return [take(workflow, run, edge, {"via": "step"}, SYSTEM, scope)]


def _fire(workflow: Definition, run: RunState, name: str | None, scope: Scope) -> list[Entry]:
    if name is None:
        target = workflow.deadline.target if workflow.deadline else None
        if target is None:
            return [run.entry(scope.now, "timed_out", {"state": run.state})]
        data = {"name": "timeout", "via": "deadline", "from": run.state, "to": target, "interrupts": True}
        entering(workflow.states[target], scope.now, data)
        return [run.entry(scope.now, "transition", {k: v for k, v in data.items() if k not in ("step", "chain")})]
    edge = workflow.states[run.state].edges[name]
    if short := shortfall(scope, edge.target is not None and not edge.after, False, True, None):
        return _fail(run, short.error, scope)
    if message := refusal(run, edge, {"via": "timer"}, SYSTEM, scope):
        return [refuse(run, name, "timer", {"code": "GUARD_REJECTED", "message": message}, scope.now)]
    return [take(workflow, run, edge, {"via": "timer"}, SYSTEM, scope)]


def _chain(workflow: Definition, run: RunState, state: State, scope: Scope) -> list[Entry]:
    if short := shortfall(scope, False, False, True, None):
        return _fail(run, short.error, scope)
    refusals = {name: refusal(run, edge, {"via": "chain"}, SYSTEM, scope) for name, edge in state.edges.items()}
    passing = [state.edges[name] for name, reason in refusals.items() if reason is None]
    if len(passing) != 1:
        names = ", ".join(edge.name for edge in passing) or "none"
        name, kind = "", "selection_error"
        message = f"Exactly one automatic transition of {run.state!r} must pass its guards. Passing: {names}."
        message += "" if passing else "".join(f" {reason}" for reason in list(refusals.values())[:5])
    elif run.chained >= workflow.longest_chain:
        name, kind = passing[0].name, "depth_exceeded"
        message = f"The run made {run.chained} automatic moves in a row, its limit. Submit {name!r} to go on."
    else:
        return [take(workflow, run, passing[0], {"via": "chain"}, SYSTEM, scope)]
    error = {"code": "CHAIN_FAILED", "message": message, "details": {"errorClass": kind}}
    return [refuse(run, name, "chain", error, scope.now)]


def _begin(workflow: Definition, run: RunState, state: State, task: Node, scope: Scope) -> list[Entry]:
    is_action = task.claim is not None
    if is_action:
        if "interrupts" in task.claim and run.graph.fragile:
            return []
        if run.parent and not task.attempts and _halted(run, task, scope, above=True):
            return []
    elif (run.move or run.graph.fragile or run.parent) and _halted(run, task, scope):
        return []
    work = None if task.workflow is not None else work_of(workflow, run, task)
    if work is not None and not is_action and crowded(scope):
        return []
    is_step = task is run.work
    new = not task.counted
    short = shortfall(scope, is_step and new, new and bool(task.parent), is_step and bool(state.own), work)
    # Under soft limits the steps only keep the books, and must be able to record that a limit was reached.
    if short and not (task.internal or (is_step and workflow.soft_limits)):
        error = {**short.error, "task": task.id}
        if short.may_pass:
            return []
        if (workflow.soft_limits and task.parent) or (is_action and task.claim["via"] == "caller"):
            return [run.entry(scope.now, "attempt_failed", {"task": task.id, "error": error, "final": True})]
        return _fail(run, error, scope)
    if task.crashes >= 2 and not scope.may_risk():
        return []
    data: Json = {"task": task.id, "name": task.name}
    if task.attempts:
        data["attempt"] = task.attempts + 1
    if work is None:
        anew = task.child is None or task.report is None or task.report["status"] == "cancelled"
        data["child"] = fingerprint([run.nonce, task.id, task.attempts])[:20] if anew else task.child
    else:
        if work.cost:
            data["cost"] = work.cost
        if is_action or not work.repeatable:
            data["fragile"] = True
        if is_action and work.repeatable:
            data["repeatable"] = True
    return [run.entry(scope.now, "began", data)]


def _halted(run: RunState, task: Node, scope: Scope, above: bool = False) -> bool:
    """Whether an interruption of the run, or only `above` it, is under way or waits for running attempts to end."""
    for workflow, owner in scope.lineage[1:] if above else scope.lineage:
        if owner.interrupting and not (owner is run and task.moving):
            return True
        if owner.graph.fragile:
            timer = next_timer(workflow, owner)
            if timer is not None and timer[0] <= scope.now and _moves(workflow, owner, timer[1]):
                return True
    return False
