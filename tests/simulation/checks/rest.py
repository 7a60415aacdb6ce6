"""Every run ends or says why not."""

from tests.simulation.calls.people import receiving
from tests.simulation.definitions import definition_of
from tests.simulation.people import offers
from waystate.machine.messages import is_busy
from waystate.machine.timers import due, next_timer


def unrest(world, root=None, timers_too=True):
    """What shows that a family, or any, has not come to rest."""
    ledger = world.ledger
    for id, holder in ledger.holders.items():
        if root in (None, id):
            yield f"{holder} has the lease of {id}."
    for run in ledger.runs.values():
        if run.ended or run.parked or root not in (None, run.root):
            continue
        if run.graph.active or run.failing or (run.status == "running" and not _is_held(ledger, run)):
            yield f"Run {run.id} is {run.status}, and has work left."
        if run.parent is None and is_busy(definition_of(run), run):
            yield f"Run {run.id} is ready for a worker."
        time = due(definition_of(run), run) if run.parent is None and timers_too else None
        if time is not None and time < world.epoch + world.scheduler.now:
            yield f"Run {run.id} is overdue."


def _is_held(ledger, run):
    return any(each.halted for each in ledger.lineage(run)[1:])


def a_run_that_has_not_ended_says_why(world):
    ledger = world.ledger
    for run in ledger.runs.values():
        if run.ended or run.parked or run.error is not None or _is_held(ledger, run):
            continue
        asks = any(not edge.interrupts for edge in offers(run))
        children = [task for task in run.graph.children.values() if ledger.runs[task.child].status == "waiting"]
        waits = any(task.until is not None for task in run.graph.parked.values()) or receiving(run)
        if run.held or not (asks or children or waits or next_timer(definition_of(run), run)):
            yield f"Run {run.id} is {run.status} in {run.state!r} for nothing."


def nothing_is_left_open_below_an_ended_run(world):
    for run in world.ledger.runs.values():
        if not run.ended and run.error is None:
            yield f"Run {run.id} is {run.status}, though its root has ended."


def _is_under_way(run, entry):
    """An action that has been tried goes on to its end, and so does unrepeatable work, each with its calls.

    A permit is no work of the run's, so its question is put until the Stop has landed.
    """
    task = run.graph.find(entry.data.get("task"))
    if task is not None and task.kind == "approval" and run.graph.task(task.parent).kind == "permit":
        return True
    if task is not None and task.call is not None:
        return any(each.fragile for each in [*run.graph.lineage(task)][1:])
    if task is not None and "woken" in entry.data:
        return task.claim is not None
    return "attempt" in entry.data and "fragile" in entry.data


def nothing_new_starts_under_a_stop(world, entries):
    ledger = world.ledger
    for landed in entries:
        entry = landed.entry
        if landed.is_copy or not (entry.kind == "began" or "began" in entry.data):
            continue
        run = ledger.runs[entry.run_id]
        if _is_under_way(run, entry):
            continue
        for above in ledger.lineage(run)[1:]:
            if not above.interrupting or above.move.spawned:  # A Stop's own action may have children.
                continue
            # One commit's entries have no order across runs, so this may have come before the Stop did.
            news = (each.entry for each in entries if each.entry.run_id == above.id)
            if not any(each.kind == "claimed" or each.data.get("task") == above.move.id for each in news):
                yield f"{landed} began work while run {above.id} was being stopped."
