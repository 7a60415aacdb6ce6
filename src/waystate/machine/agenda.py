"""Advancing a family without a caller: each run on the agenda goes as far as it can."""

from waystate.machine import progress, results
from waystate.machine.commands import Advance, Interrupt
from waystate.machine.family import hold_or_release, record
from waystate.machine.limits import crowded
from waystate.machine.members import Family, Member
from waystate.machine.requests import fit
from waystate.machine.tasks import suspects
from waystate.values.errors import Refused, StoreError, WorkError


def advance(family: Family, command: Advance) -> None:
    """Work through the agenda. Then give the free slots to the runs that found none, in turn."""
    agenda, crowded_out = family.agenda, family.crowded_out
    if command.also:
        family.problem = None
        agenda.update(dict.fromkeys(command.also))
    if family.suspects and (command.also or not command.begin):
        family.suspects.clear()
    while True:
        while agenda:
            _advance_run(family, family.find(next(iter(agenda))), command)
        if not crowded_out:
            return
        root = family.find(family.root)
        for _ in range(len(crowded_out)) if root.run.seq and not crowded(root) else ():
            _advance_run(family, family.find(crowded_out.popitem(last=False)[0]), command)
            if agenda:
                break
        if not agenda:
            return


def _advance_run(family: Family, member: Member, command: Advance) -> None:
    run = member.run
    if member.checked != family.epoch:
        _reconcile(family, member, command)
    if member.fitted is not None and run.seq:
        while entries := progress.next_entries(member, command):
            try:
                record(family, member, entries)
            except WorkError as error:
                raise StoreError(error.code, f"Run {run.id} cannot go on. {error.message}") from None
        if family.suspects:
            family.suspects.pop(run.id, None)
        if (task := run.graph.upcoming(family.now)) is not None:
            if run.parent is not None and not any(owner.halted for _, owner in member.lineage):
                family.crowded_out[run.id] = None
            if command.begin and (waiting := suspects(member, task, command.permits)):
                family.suspects[run.id] = waiting
    if run.seq and (run.parent is not None or run.error is not None):
        hold_or_release(family, member)
    family.agenda.pop(run.id, None)


def _reconcile(family: Family, member: Member, command: Advance) -> None:
    """Make the journal's running attempts agree with this process's, and find the children that have work."""
    run, graph = member.run, member.run.graph
    member.checked = family.epoch
    running = {task.id for other, task in family.decision.start if other is member}
    for (id, task), attempt in command.running.items():
        if id == run.id:
            if task in graph.active and graph.active[task].attempts == attempt.number:
                running.add(task)
            else:
                family.decision.stop.append((id, task))
    if run.seq and not run.ended and not (member.fitted and graph.active):
        try:
            fit(family, member)
        except Refused as error:
            family.problem, member.fitted = error, None
    if member.fitted is not None:
        for task in list(graph.active):
            if task not in running and task in graph.active:
                record(family, member, results.outcome(member, Interrupt(task, command.crashed)))
    for each in (*graph.busy_children.values(), *graph.overdue(family.now)):
        family.agenda[each.child or ""] = None
