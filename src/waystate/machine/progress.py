"""What a run does without a caller: finish work, fire timers, take messages, make automatic moves and start tasks."""

from waystate.definition.actor import SYSTEM, actor_from
from waystate.definition.compiled import State
from waystate.machine import messages, tasks, timers
from waystate.machine.chains import chain
from waystate.machine.commands import Advance
from waystate.machine.entries import CANCELLED, TRANSITION, Entry
from waystate.machine.failures import is_fatal
from waystate.machine.limits import shortfall
from waystate.machine.members import Member
from waystate.machine.node import Node
from waystate.machine.transitions import entering, fail_run, land, put_off_notification, refusal, refuse, take
from waystate.values.strict import Json


def next_entries(member: Member, command: Advance) -> list[Entry]:
    """The next thing that needs no caller, if there is one."""
    workflow, run, now = member.definition, member.run, member.now
    if (run.error is not None and not run.failing) or run.parked or run.cancelled:
        return []
    if run.fatal is not None:
        return fail_run(member, run.fatal)
    if run.expires is not None and run.expires <= now and not (run.ended or run.graph.fragile):
        return [CANCELLED.entry(run, now, {"state": run.state, "expired": True})]
    if run.undated:
        return timers.schedule(member)
    state, work, move = workflow.states[run.state], run.work, run.move
    if move is not None:
        if move.status == "failed":
            return _move_failed(member, move)
        if move.status == "completed":
            waits = "interrupts" in move.claim and run.graph.fragile
            return [] if waits else [land(member, move, {}, None)]
        has_chosen = work is not None and (work.status == "failed" or (work.status == "completed" and work.held))
        if has_chosen and run.notifying and (move.not_before is not None or move.is_parked):
            return [put_off_notification(member, run.state)]
    elif work is not None:
        if work.status == "failed":
            return _state_failed(member, work.error, {})
        if work.status == "completed" and work.held is not None:
            return _take_chosen(member, state, work.held)
    message = messages.next_message(workflow, run) if run.messages else None
    timer = timers.next_timer(workflow, run) if run.timers or run.deadline is not None else None
    # A message that came in time goes before a timer, however late the two are seen to.
    if timer is not None and timer[0] <= now and not (message and message["time"] <= timer[0]):  # noqa: SIM102
        if not (run.graph.fragile and timers.moves(workflow, run, timer[1])):
            return timers.fire(member, timer[1])
    if message is not None:
        return [messages.deliver(member, message)]
    if work is None and move is None:
        return chain(member, state) if run.chaining else stranded(member)
    task = run.graph.upcoming(now) if command.begin else None
    return [] if task is None else tasks.begin(member, state, task, command.permits)


def stranded(member: Member) -> list[Entry]:
    """Fail a run that nothing could ever move again, so that it does not wait for ever unnoticed."""
    workflow, run = member.definition, member.run
    state = workflow.states.get(run.state)
    if state is None or run.work or run.move or run.chaining or run.undated or run.error or run.ended or run.parked:
        return []
    if run.terminal or workflow.survives_unknown or run.expires is not None:
        return []
    # Transitions that stay put are a life of their own, unless one of them has ended the step that was to lead on.
    was_cut_short = state.own and state.exits and all(state.edges[name].by == "timer" for name in state.exits)
    if state.takes_callers and not was_cut_short:
        return []
    if timers.next_timer(workflow, run) is not None:
        return []
    advice = "Retry it to set its timers again" if state.exits else "Give the state a way out and retry it"
    message = f"No caller can leave {run.state!r}, and no timer is left to do so. {advice}, or cancel it."
    return fail_run(member, {"code": "NO_WAY_ON", "message": message})


def _state_failed(member: Member, error: Json, facts: Json) -> list[Entry]:
    states, run = member.definition.states, member.run
    target = states[run.state].on_error
    if target is None or is_fatal(error) or shortfall(member, move=True):
        return fail_run(member, error, facts)
    data = {"name": "on_error", "via": "error", "from": run.state, "to": target, "error": error, **facts}
    return [TRANSITION.entry(run, member.now, entering(states[target], member.now, data))]


def _move_failed(member: Member, move: Node) -> list[Entry]:
    claim, error = move.claim, dict(move.error)
    if error["code"] == "STEP_FAILED" or (move.returned and error["code"] == "CHILD_CANCELLED"):
        error["code"] = "EXECUTOR_FAILED"
    if claim["via"] == "step":
        return _state_failed(member, error, {"claim": claim["seq"]})
    if claim["via"] == "chain":
        error["code"] = "CHAIN_FAILED"
    error["claim"] = claim["seq"]
    return [refuse(member, claim["name"], claim["via"], error, actor_from(claim["actor"]))]


def _take_chosen(member: Member, state: State, name: str) -> list[Entry]:
    """The transition that the step chose, now that its spawns have ended."""
    edge = state.edges[name]
    if not member.definition.soft_limits and (short := shortfall(member, move=True)):
        return fail_run(member, short.error)
    if message := refusal(member, edge, {"via": "step"}, SYSTEM):
        return _state_failed(member, {"code": "GUARD_REJECTED", "message": message}, {})
    return [take(member, edge, {"via": "step"}, SYSTEM)]
