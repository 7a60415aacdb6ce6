"""Whether the next step, task, action or child may begin."""

from collections.abc import Mapping

from waystate.definition.compiled import Definition, State
from waystate.definition.work import Work
from waystate.machine.commands import Place
from waystate.machine.entries import ATTEMPT_FAILED, BEGAN, Began, Entry
from waystate.machine.limits import crowded, shortfall
from waystate.machine.members import Member
from waystate.machine.node import Node
from waystate.machine.parking import work_above
from waystate.machine.state import RunState
from waystate.machine.timers import moves, next_timer
from waystate.machine.transitions import fail_run
from waystate.values.strict import Json, fingerprint

# A task whose process has died under it this often may be the cause, and starts only with a permit.
SUSPECT_AFTER = 2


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


def suspects(member: Member, upcoming: Node, permits: Mapping[Place, bool]) -> dict[Place, int]:
    """The crashes of each task that waits for a permit, if the run's next task is one of them."""
    run = member.run
    if upcoming.crashes < SUSPECT_AFTER or run.error is not None or run.fatal is not None or run.parked:
        return {}
    waiting = {(run.id, task.id): task.crashes for task in _suspects(member)}
    return {} if waiting.keys() & permits.keys() else waiting


def _suspects(member: Member) -> list[Node]:
    """Those that could start. A permit for one that an interruption holds up would keep it from that interruption."""
    tasks = member.run.graph.awake.values()
    pending = (task for task in tasks if task.status == "pending" and task.crashes >= SUSPECT_AFTER)
    return [task for task in pending if (task.not_before or 0) <= member.now and not must_wait(member, task)]


def begin(member: Member, state: State, task: Node, permits: Mapping[Place, bool]) -> list[Entry]:
    """The start of `task`, or its failure at a limit. Nothing, if it has to wait."""
    workflow, run, shared = member.definition, member.run, False
    if task.crashes >= SUSPECT_AFTER:
        permitted = [each for each in _suspects(member) if (run.id, each.id) in permits]
        if not permitted:
            return []
        task = permitted[0]
        shared = permits[run.id, task.id]
    is_action, is_step, is_new = task.claim is not None, task is run.work, not task.counted
    if (run.move or run.graph.fragile or run.parent) and must_wait(member, task):
        return []
    work = None if task.workflow is not None else work_of(workflow, run, task)
    if work is not None and not is_action and crowded(member):
        return []
    if task.awaited:
        return [began(member, task, work)]
    short = shortfall(
        member, step=is_step and is_new, task=is_new and bool(task.parent), move=is_step and bool(state.own), work=work
    )
    # Under soft limits the steps only keep the books, and must be able to record that a limit was reached.
    if short and not (task.internal or (is_step and workflow.soft_limits)):
        return [] if short.may_pass else _at_limit(member, task, {**short.error, "task": task.id})
    return [began(member, task, work, shared)]


def began(member: Member, task: Node, work: Work | None, shared: bool = False) -> Entry:
    """The entry that starts an attempt at `work`, a child run, a sleep or a receive."""
    run, is_action = member.run, task.claim is not None
    data: Began = {"task": task.id, "name": task.name}
    if task.awaited:
        data["woken"] = True
        return BEGAN.entry(run, member.now, data)
    if task.attempts:
        data["attempt"] = task.attempts + 1
    if task.workflow is not None:
        anew = task.report is None or task.report["status"] == "cancelled"
        data["child"] = (not anew and task.child) or fingerprint([run.nonce, task.id, task.attempts])[:20]
    if work is None:
        return BEGAN.entry(run, member.now, data)
    if work.cost:
        data["cost"] = work.cost
    if is_action or not work.repeatable:
        data["fragile"] = True
    if is_action and work.repeatable:
        data["repeatable"] = True
    if shared:
        data["shared"] = True
    return BEGAN.entry(run, member.now, data)


def goes_on_at_limit(member: Member, task: Node) -> bool:
    """Whether meeting a limit leaves the run open: only a caller's submit is refused, or a team's agent goes stale."""
    claim = work_above(member.run.graph, task).claim
    return member.definition.soft_limits or (claim is not None and claim["via"] == "caller")


def _at_limit(member: Member, task: Node, error: Json) -> list[Entry]:
    is_callers = task.claim is not None and task.claim["via"] == "caller"
    if is_callers or (member.definition.soft_limits and task.parent):
        return [ATTEMPT_FAILED.entry(member.run, member.now, {"task": task.id, "error": error, "final": True})]
    return fail_run(member, error)


def must_wait(member: Member, task: Node) -> bool:
    """Whether an interruption keeps it from starting. An action that has been tried before goes on to its end."""
    run, lineage = member.run, member.lineage
    if task.claim is not None:
        if "interrupts" in task.claim and run.graph.fragile:
            return True
        lineage = () if task.attempts else lineage[1:]
    for workflow, owner in lineage:
        if owner.interrupting and not (owner is run and task.moving):
            return True
        if owner.graph.fragile:  # A timer that is due waits for the running attempts, and no more may join them.
            timer = next_timer(workflow, owner)
            if timer is not None and timer[0] <= member.now and moves(workflow, owner, timer[1]):
                return True
    return False
