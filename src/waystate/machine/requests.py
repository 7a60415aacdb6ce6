"""The commands of callers and operators, each with all that comes before and after it in the family."""

from waystate.definition.actor import SYSTEM
from waystate.definition.codec.writer import writing
from waystate.definition.compiled import Definition
from waystate.machine import callers, messages, operators, progress
from waystate.machine import family as rules
from waystate.machine.commands import (
    Advance,
    Answer,
    Cancel,
    Declined,
    Explain,
    Fork,
    Migrate,
    Pending,
    Resolve,
    Resume,
    Revive,
    Send,
    Start,
    Submit,
    Taken,
)
from waystate.machine.entries import COMPLETED, RECORDED, RESUMED
from waystate.machine.family import record
from waystate.machine.members import Driven, Family, Member, as_text
from waystate.machine.migration import refit
from waystate.machine.timers import next_timer
from waystate.machine.transitions import leaves_claim, put_off_notification, take
from waystate.values.errors import Refused, WorkError

_WITHOUT_STARTING = Advance({}, {}, begin=False)


def start(family: Family, command: Start) -> None:
    """Create a root."""
    rules.start(family, family.create(command.run) if command.is_new else family.find(command.run), command)


def fit(family: Family, member: Member, code: Definition | None = None) -> None:
    """Bring a run under the loaded definition, or raise."""
    code = code or member.code()
    if member.fitted is code:
        return
    entries = refit(member, code)
    try:
        for entry in entries:
            as_text(entry.data)
    except WorkError as error:
        raise Refused("DEFINITION_CHANGED", f"Run {member.run.id} cannot be migrated. {error.message}") from None
    if not member.run.ended:
        member.use(code)
    record(family, member, entries)
    member.fitted = code


def _fit_when_idle(family: Family, member: Member, code: Definition | None = None) -> None:
    """As `fit`, but refuses while another process is running the run under the old definition."""
    run, wanted = member.run, code or member.code()
    if run.graph.active and run.shape != wanted.digest:
        driven = family.source.driven()
        if driven is Driven.HERE and member.fitted is not None and code is None:
            return
        if driven is not Driven.NOWHERE:
            refit(member, wanted)  # A run that will never fit is told that, and not to try again.
            raise Refused("BUSY", f"Run {run.id} is being worked on under another definition. Try again shortly.")
    fit(family, member, wanted)


def _unpark(family: Family, member: Member) -> None:
    if member.run.parked and not member.run.ended:
        record(family, member, [RESUMED.entry(member.run, family.now, {})])


def _fire_timers(family: Family, member: Member) -> bool:
    """Timers that are due come before a caller's transition. Says whether there were any."""
    fired = False
    while (timer := next_timer(member.definition, member.run)) and timer[0] <= family.now:
        if not (entries := progress.next_entries(member, _WITHOUT_STARTING)):
            break
        record(family, member, entries)
        fired = True
    return fired


def ready_for_caller(family: Family, member: Member) -> bool:
    """Bring a run under the loaded code and up to the present. Says whether any timer fired."""
    _fit_when_idle(family, member)
    _unpark(family, member)
    return _fire_timers(family, member)


def check_readable(member: Member) -> None:
    """Refuse to add a newer kind of entry while waystate 0.1.0, which could not read it, is running the run."""
    has_newer = member.run.tools is not None and bool(member.run.tools.uses)
    if not has_newer and member.source.is_held_by_layout_1(member.run.root):
        raise Refused("BUSY", f"Run {member.run.id} is being worked on by waystate 0.1.0. Try again shortly.")


def submit(family: Family, command: Submit) -> None:
    """Fire the timers that are due, and take one transition."""
    member = family.get(command.run)
    family.decision.answer = _submit(family, member, command)
    if member.lines:  # A run with nothing to do is driven by nobody, who would find that it is stranded.
        record(family, member, progress.stranded(member))


def _submit(family: Family, member: Member, command: Submit) -> Answer:
    run = member.run
    if command.key is not None:
        if run.move is not None and run.move.claim.get("key") == command.key and run.error is None:
            return Pending(run.move.claim["seq"])
        if family.source.has_key(run.id, command.key):
            return Taken()
    fired = ready_for_caller(family, member)
    while True:
        if command.may_wait and (obstructed := callers.obstruction(member, command)) is not None:
            return obstructed
        if (timer := callers.overdue(member)) is None:
            break
        record(family, member, [put_off_notification(member, timer, again=False)])
        _fire_timers(family, member)
        fired = True
    try:
        with writing(member):
            edge, facts = callers.admit(member, command)
    except WorkError as error:
        entry = callers.decline(member, command, error)
        record(family, member, [entry])
        return Declined(entry, stirred=fired)
    if run.notifying and not leaves_claim(member, edge):
        record(family, member, [put_off_notification(member, edge.name)])
    entry = take(member, edge, facts, command.actor)
    record(family, member, [entry])
    return Pending(entry.seq, beside_work=run.work is not None) if entry.kind == "claimed" else Taken()


def send(family: Family, command: Send) -> None:
    """Store a message, in a run that may have to be started first."""
    member, start = family.find(command.run), command.start
    run, is_new = member.run, not member.run.seq
    family.decision.answer = Taken()
    if start is not None and (is_new or run.workflow != start.code.name):
        rules.start(family, member, start)
    elif is_new:
        raise family.source.unknown(command.run)
    elif command.key is not None and family.source.has_key(run.id, command.key):
        return
    check_readable(member)
    with writing(member):
        entry = messages.send(member, command)
    if entry.kind == "refused":
        if is_new:
            raise Refused(entry.data["code"], entry.data["message"])
        family.decision.answer = Declined(entry, stirred=False)
    record(family, member, [entry])


def explain(family: Family, command: Explain) -> None:
    """Answer as a submit would be answered, once the actions in its way had ended well."""
    asked = command.submit
    member = family.get(asked.run)
    run = member.run
    fit(family, member)
    _unpark(family, member)
    _fire_timers(family, member)
    while run.move is not None and callers.obstruction(member, asked):
        if not run.move.returned:
            record(family, member, [COMPLETED.entry(run, family.now, {"task": run.move.id})])
        if not (entries := progress.next_entries(member, _WITHOUT_STARTING)):
            break
        record(family, member, entries)
        _fire_timers(family, member)
    while (timer := callers.overdue(member)) is not None:
        record(family, member, [put_off_notification(member, timer, again=False)])
        _fire_timers(family, member)
    try:
        callers.admit(member, asked)
    except WorkError as error:
        family.decision.answer = Declined(callers.decline(member, asked, error), stirred=False)
    else:
        family.decision.answer = Taken()


def resume(family: Family, command: Resume) -> None:
    """Ready a run to be driven, unless another process is at it."""
    member = family.get(command.run)
    if not member.run.ended and not (member.run.graph.active and family.source.driven() is Driven.ELSEWHERE):
        _fit_when_idle(family, member)
        _unpark(family, member)


def migrate(family: Family, command: Migrate) -> None:
    """Carry a run over to other code."""
    _fit_when_idle(family, family.get(command.run), command.code)


def cancel(family: Family, command: Cancel) -> None:
    """End it and its descendants."""
    member = family.get(command.run)
    record(family, member, operators.cancel(member, command.actor))
    # No task leads any more to a child that failed in an earlier state.
    for id in family.source.failed_below(command.run):
        if (left := family.find(id)).run.seq and not left.run.ended:
            record(family, left, operators.cancel(left, SYSTEM))


def revive(family: Family, command: Revive | Resolve) -> None:
    """Retry or resolve, and reopen the ancestors that it failed."""
    member = family.get(command.run)
    _fit_when_idle(family, member)
    _unpark(family, member)
    with writing(member):
        rules.revive(family, member, command)
    rules.revive_ancestors(family, member, command)


def fork(family: Family, command: Fork) -> None:
    """Copy another run's past."""
    member = family.decision.changed[command.run] = family.create(command.run)
    for entry in command.past:
        member.copy(entry)
    member.run.graph.dropped.clear()
    member.use(family.source.shape(member.run))
    record(family, member, operators.fork(member, command))
    for kind, data, actor in command.uses:
        record(family, member, [kind.entry(member.run, family.now, data, actor)])
    # Nobody will ever tell the fork how the rest ended.
    for use in [] if member.run.tools is None else list(member.run.tools.open.values()):
        record(
            family, member, [RECORDED.entry(member.run, family.now, {"use": use.id, "tool": use.tool, "unknown": True})]
        )
