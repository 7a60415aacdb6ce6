"""A run's stored times: when they come, and what happens then."""

from waystate.definition.actor import SYSTEM
from waystate.definition.compiled import Definition
from waystate.machine.entries import SCHEDULED, TIMED_OUT, TRANSITION, Entry
from waystate.machine.limits import shortfall
from waystate.machine.members import Member
from waystate.machine.state import RunState
from waystate.machine.transitions import entering, fail_run, refusal, refuse, take
from waystate.values.errors import WorkError
from waystate.values.strict import Json


def next_timer(workflow: Definition, run: RunState) -> tuple[float, str | None] | None:
    """The time and name of the first timer that could fire. The deadline has no name."""
    if run.error is not None or run.parked or run.cancelled or run.terminal:
        return None
    move = run.move
    # A claimed action finishes first. A timer with a target overtakes one that only waits for its spawns or its
    # calls, and a notification that backs off.
    if move is not None and not (move.returned or move.is_parked or (run.notifying and move.not_before is not None)):
        return None
    times: list[tuple[float, str | None]] = [(time, name) for name, time in run.timers.items() if time is not None]
    if run.deadline is not None:
        times.append((run.deadline, None))
    if move is not None:
        times = [each for each in times if moves(workflow, run, each[1])]
    # Of two that are due together, one that stays put goes first, or it would never fire.
    return min(times, key=lambda each: (each[0], moves(workflow, run, each[1])), default=None)


def due(workflow: Definition, run: RunState) -> float | None:
    """The next stored time of the run and its descendants."""
    graph = run.graph
    if not (run.timers or run.deadline or run.expires or graph.has_times) or run.halted:
        return None
    timer = next_timer(workflow, run) if run.timers or run.deadline is not None else None
    first = timer and timer[0]
    going = run.error is None and not run.parked and not run.ended
    for time in (*((graph.wakes(), graph.alarm(), run.expires) if going else ()), graph.children_due()):
        if time is not None and (first is None or time < first):
            first = time
    return first


def moves(workflow: Definition, run: RunState, timer: str | None) -> bool:
    """Whether that timer, or the deadline, has a target."""
    if timer is None:
        return workflow.deadline is not None and workflow.deadline.target is not None
    state = workflow.states.get(run.state)
    return state is not None and timer in state.edges and state.edges[timer].target is not None


def schedule(member: Member) -> list[Entry]:
    """The times of the timers that take theirs from the run."""
    run = member.run
    edges = member.definition.states[run.state].edges
    try:
        times = {name: member.source.time_of(member, edges[name]) for name in run.undated}
    except WorkError as error:
        return fail_run(member, {"code": error.code, "message": error.message})
    return [SCHEDULED.entry(run, member.now, {"timers": times})]


def fire(member: Member, name: str | None) -> list[Entry]:
    """What follows when that timer, or the deadline, has come."""
    workflow, run, now = member.definition, member.run, member.now
    if name is None:
        target = workflow.deadline.target if workflow.deadline else None
        if target is None:
            return [TIMED_OUT.entry(run, now, {"state": run.state})]
        data: Json = {"name": "timeout", "via": "deadline", "from": run.state, "to": target, "interrupts": True}
        entering(workflow.states[target], now, data)
        data.pop("step", None)
        data.pop("chain", None)
        return [TRANSITION.entry(run, now, data)]
    edge = workflow.states[run.state].edges[name]
    has_waited = edge.after or (edge.at and (run.timers[name] or now) > run.entered)
    if short := shortfall(member, step=edge.target is not None and not has_waited, move=True):
        return fail_run(member, short.error)
    if message := refusal(member, edge, {"via": "timer"}, SYSTEM):
        return [refuse(member, name, "timer", {"code": "GUARD_REJECTED", "message": message})]
    return [take(member, edge, {"via": "timer"}, SYSTEM)]
