"""What an entry in one run means for the others of its family.

A child begins when its task does, reports each change to its parent, and is cancelled when its task is dropped.
"""

from typing import cast

from waystate.definition.actor import SYSTEM
from waystate.definition.codec.writer import writing
from waystate.definition.question import QUESTION, question
from waystate.machine import callers, operators, reports, results, timers
from waystate.machine.commands import Fail, Finish, Interrupt, Note, Outcome, Resolve, Revive, Start
from waystate.machine.entries import EMITTED, HELD, RECORDED, RELEASED, SPENT, Entry, Recorded, Spent
from waystate.machine.failures import Rank, is_fatal, rank
from waystate.machine.members import Family, Member
from waystate.machine.node import Node
from waystate.machine.tool_history import Use, ending_of, id_above
from waystate.values.errors import Refused, WorkError
from waystate.values.strict import fingerprint

_DEEPEST = 100


def record(family: Family, member: Member, entries: list[Entry], *, report: bool = True) -> None:
    """Apply entries to their run, and carry what follows to its children and, with `report`, to its parent."""
    run, decision = member.run, family.decision
    for entry in entries:
        was_changed, was_interrupting = run.id in decision.changed, entry.kind == "refused" and run.interrupting
        events = 0 if run.tools is None else len(run.tools.events)
        decision.changed[run.id] = member  # First, so that a Ctrl-C in the middle is undone too.
        try:
            member.add(entry)
        except WorkError:
            if not was_changed:
                del decision.changed[run.id]
            raise
        family.agenda[run.id] = None
        if run.tools is not None and member.parent is not None:
            _pass_on_outcomes(family, member, run.tools.events[events:])
        if entry.kind == "began":
            task = run.graph.task(entry.data["task"])
            if task.workflow is not None:
                _begin_child(family, member, task)
            elif task.status == "running":
                decision.start.append((member, task))
        while run.graph.dropped:
            _drop(family, member, run.graph.dropped.pop())
        if was_interrupting and not run.interrupting:
            _hear_unknown_outcomes(family, member)
    if run.undated and entries and member.fitted is not None and run.error is None and not run.parked:
        record(family, member, timers.schedule(member), report=False)
    if report and entries and member.parent is not None:
        _report(family, member)


def _pass_on_outcomes(family: Family, child: Member, events: list[tuple[Use, bool]]) -> None:
    """The calls of tools in a child count for its parent too."""
    parent = _parent(family, child)
    for use in [use for use, is_end in events if is_end]:
        data = {"use": id_above(child.run.id, use.id), "tool": use.tool, **ending_of(use)}
        record(family, parent, [RECORDED.entry(parent.run, family.now, cast(Recorded, data))])


def start(family: Family, member: Member, command: Start, task: Node | None = None) -> None:
    """Create a run, unless it exists with this input. `task` is the one in its parent that waits for it."""
    if not member.run.seq:
        member.use(command.code)
        member.fitted = command.code
    with writing(member):
        entries = callers.start(member, command, task)
    record(family, member, entries)


def take_outcome(family: Family, command: Outcome) -> None:
    """Record how an attempt ended."""
    member, result = family.find(command.run), command.result
    if member.fitted is None:  # It was read afresh. The result is judged by the code that produced it.
        if member.run.shape != command.code.digest or result.task not in member.run.graph.active:
            return
        member.use(command.code)
        member.fitted = command.code
    task = member.run.graph.active.get(result.task)
    if task is not None and task.calls is not None:
        cut_off_calls(family, member, task)
        run = member.run
        # It cannot finish past a call that is about to fail the run.
        if isinstance(result, Finish) and run.fatal and any(is_fatal(each.error) for each in run.graph.tree(task)):
            result = Interrupt(task.id, crash=False)
    try:
        record(family, member, results.outcome(member, result))
    except WorkError as error:
        record(family, member, results.not_stored(member, result, error))


def cut_off_calls(family: Family, member: Member, task: Node) -> None:
    """Calls do not outlive their caller's attempt."""
    for call in [each for each in member.run.graph.active.values() if each.call and each.parent == task.id]:
        take_outcome(family, Outcome(member.run.id, member.definition, Interrupt(call.id, crash=False)))
        family.decision.stop.append((member.run.id, call.id))


def take_note(family: Family, note: Note) -> None:
    """Record it. What a child spends counts for its ancestors, even those that have gone on without it."""
    member = family.find(note.run)
    if not member.run.seq or note.nonce not in (None, member.run.nonce):
        return
    if note.kind is EMITTED:  # Nothing follows from that, for any run.
        for entry in results.note(member, note):
            family.decision.changed[note.run] = member
            member.add(entry)
        return
    before = member.run.spent
    record(family, member, results.note(member, note))
    cost = round(member.run.spent - before, 12)
    while cost and member.parent is not None and member.parent.run.seq:
        child, parent = member.run, _parent(family, member)
        if reports.awaiting(parent.run, child) is None:
            task, name = child.parent_task or "", child.workflow
            data: Spent = {"task": task, "name": name, "attempt": 0, "cost": cost, "work": name}
            record(family, parent, [SPENT.entry(parent.run, family.now, data)])
        member = parent


def _parent(family: Family, child: Member) -> Member:
    assert child.parent is not None
    child.parent.now = family.now
    return child.parent


def _report(family: Family, child: Member) -> None:
    parent = _parent(family, child)
    before = parent.run.seq
    try:
        while before and (entries := reports.report(parent, child)):
            record(family, parent, entries, report=False)
    except WorkError as error:  # Its final context is too large to be an output.
        task = parent.run.graph.task(child.run.parent_task or "")
        record(family, parent, results.fail(parent, Fail(task.id, task.attempts, error)))
    # Only now, or the grandparent would hear that the child has stopped before it hears why.
    if parent.run.seq != before and parent.parent is not None:
        _report(family, parent)


def _hear_unknown_outcomes(family: Family, parent: Member) -> None:
    """Report failed children again. A retry left them for an interruption to cancel, and that was refused."""
    for task in [each for each in parent.run.graph.children.values() if each.status == "pending"]:
        if rank((child := family.find(task.child or "")).run.error) is Rank.UNKNOWN:
            _report(family, child)


def _begin_child(family: Family, parent: Member, task: Node) -> None:
    assert task.child is not None and task.workflow is not None
    try:
        if task.report is not None:  # It is there already, and was revived.
            child = family.get(task.child)
            if task.call is not None and rank(child.run.error) is Rank.ORDINARY and child.run.error is not None:
                revive(family, child, Revive(child.run.id, SYSTEM))  # It was reopened by its caller's own `retry=`.
            _report(family, child)
            return
        if len(parent.lineage) >= _DEEPEST:
            raise WorkError("TOO_LARGE", f"Child runs nest at most {_DEEPEST} deep.")
        run = parent.run
        code = question(task.args[0]) if task.workflow == QUESTION else family.source.code(task.workflow)
        nonce = fingerprint([run.nonce, task.child])[:24]
        command = Start(
            task.child, code, run.graph.inputs(task)[0], run.actor, nonce, run.labels, checked=not task.refs
        )
        start(family, family.create(task.child, parent), command, task)
    except (Refused, WorkError) as error:
        failure = Fail(task.id, task.attempts, WorkError(error.code, error.message))
        record(family, parent, results.fail(parent, failure))


def _drop(family: Family, parent: Member, task: Node) -> None:
    if task.child is None:
        family.decision.stop.append((parent.run.id, task.id))
        return
    child = family.find(task.child)
    if not child.run.seq or child.run.ended:
        return
    if child.run.error is None or parent.run.cancelled:
        record(family, child, operators.cancel(child, SYSTEM))
        return
    # A child that failed stays for inspection. Nothing leads to its open children any more, so those end.
    for below in list(child.run.graph.children.values()):
        _drop(family, child, below)


def hold_or_release(family: Family, member: Member) -> None:
    """Record that a run is held because an ancestor is halted, or that it no longer is."""
    run = member.run
    halted = next((above.id for _, above in member.lineage[1:] if above.halted), None)
    if halted is not None or run.halted:
        for id in sorted(run.graph.running_children, key=int):
            family.agenda[run.graph.task(id).child or ""] = None
    is_open = run.error is None and not run.ended
    stands_still = is_open and not run.graph.running and (run.has_work or bool(run.graph.busy_children))
    if halted is not None and stands_still:
        if not run.held:
            record(family, member, [HELD.entry(run, family.now, {"by": halted})])
    elif run.held:
        record(family, member, [RELEASED.entry(run, family.now, {})])


def revive(family: Family, member: Member, command: Revive | Resolve) -> None:
    """Revive it, with the children of the tasks that this reopens.

    That happens now, not when those tasks begin: by then a child may have failed anew, on an unknown outcome.
    """
    failed = [task for task in member.run.graph.children.values() if task.status == "failed"]
    entries = operators.revive(member, command) if isinstance(command, Revive) else operators.resolve(member, command)
    record(family, member, entries)
    if member.run.interrupting:  # The interruption is about to drop them.
        return
    for task in failed:
        if task.status == "pending" and (child := family.find(task.child or "")).run.error is not None:
            revive(family, child, Revive(child.run.id, SYSTEM))


def revive_ancestors(family: Family, member: Member, command: Revive | Resolve) -> None:
    """Reopen the tasks above a child that was revived."""
    resolved = command.run if isinstance(command, Resolve) else None
    while member.parent is not None:
        child, parent = member.run, _parent(family, member)
        task = reports.awaiting(parent.run, child)
        if task is None or not task.is_wanted:
            raise Refused("RUN_ENDED", f"Run {parent.run.id} has gone on without its child. Fork the child instead.")
        if task.fails:
            reopening = Revive(parent.run.id, command.actor, task=task.id, resolved=resolved)
            record(family, parent, operators.revive(parent, reopening))
        member = parent
