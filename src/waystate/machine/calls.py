"""The calls of a running attempt: recording each, letting it go on, and parking the attempt when none can."""

from waystate.definition.codec.writer import writing
from waystate.machine import tasks
from waystate.machine.commands import Ask, Fail, Interrupt, Outcome, Park
from waystate.machine.entries import ATTEMPT_FAILED, CALLED, PARKED, RETURNED, Entry, Parked, Returned
from waystate.machine.failures import is_fatal
from waystate.machine.family import cut_off_calls, record, take_outcome
from waystate.machine.limits import shortfall
from waystate.machine.members import Family, Member
from waystate.machine.node import ENDED, Node
from waystate.machine.parking import message_for, work_above
from waystate.machine.state import RunState
from waystate.machine.tools import step_tools
from waystate.machine.transitions import refuse_message
from waystate.values.errors import WorkError
from waystate.values.patch import diff
from waystate.values.strict import Json


def ask(family: Family, command: Ask) -> None:
    """Record the call if it is new, and take it as far as it can go. Asking again does no harm."""
    member = family.find(command.run)
    caller = member.run.graph.active.get(command.caller)
    if caller is None or caller.attempts != command.attempt:
        return
    if member.fitted is None:  # It was read afresh. The attempt goes on under the code that it began with.
        if member.run.shape != command.code.digest:
            return
        member.use(command.code)
        member.fitted = command.code
    try:
        if find(member.run, command) is None:
            record(family, member, [_called(member, caller, command)])
        call, seq = find(member.run, command), 0
        while call is not None and member.run.seq != seq:
            seq = member.run.seq
            _go_on(family, member, call, command)
    except WorkError as error:  # An entry is too large.
        refused = WorkError(error.code, f"In the call {command.call['name']!r}: {error.message}")
        take_outcome(family, Outcome(command.run, command.code, Fail(caller.id, caller.attempts, refused)))
        family.decision.stop.append((command.run, caller.id))


def find(run: RunState, command: Ask) -> Node | None:
    """The call that is asked for, once it is recorded."""
    caller = run.graph.awake.get(command.caller)
    return None if caller is None or caller.calls is None else run.graph.find(caller.calls.get(command.call["call"]))


def _called(member: Member, caller: Node, command: Ask) -> Entry:
    run = member.run
    data: Json = {"task": str(run.numbered + 1), "parent": caller.id, **command.call}
    if command.seconds is not None:
        data["until"] = member.now + command.seconds
    if caller.call is None and caller.saw is None and (back := diff(run.context.root, command.saw)):
        data["saw"] = back
    if command.spends > caller.spends:
        data["spends"] = command.spends
    return CALLED.entry(run, member.now, data)


def _go_on(family: Family, member: Member, call: Node, command: Ask) -> None:
    is_parked = call.status == "waiting" and bool(call.awaited)
    if is_parked and member.run.graph.task(call.awaited[0]).kind == "approval":
        return
    if call.status != "pending" and not is_parked:
        record(family, member, _ending(member, call, command))
    elif (held_up := _held_up(member, call, command)) is not None:
        record(family, member, held_up)
    elif command.tool is not None:
        step_tools.begin(family, member, call, command, command.tool)
    else:
        record(family, member, [tasks.began(member, call, command.work)])


def _ending(member: Member, call: Node, command: Ask) -> list[Entry]:
    if call.status in ENDED:
        return _resolved_in_vain(member, call, command.misfit) if call.resolved and command.misfit else []
    if call.kind == "receive" and (message := message_for(member.run, call)):
        return [_receive(member, call, command, message)]
    if call.until is not None and call.until <= member.now:
        return [RETURNED.entry(member.run, member.now, {"task": call.id, "name": call.name})]
    return []


def _held_up(member: Member, call: Node, command: Ask) -> list[Entry] | None:
    """None if it may start. Otherwise nothing for now, or its failure at a limit."""
    run = member.run
    if call.not_before is not None and call.not_before > member.now:
        return []
    # Work that can be parked stops at its next call for whatever would keep it from starting. Other work must finish.
    if command.may_wait and not (above := work_above(run.graph, call)).fragile:  # noqa: SIM102
        if not command.begin or run.fatal is not None or tasks.must_wait(member, above):
            return []
    short = None if call.awaited else shortfall(member, task=not call.counted, work=command.work)
    if short is None:
        return None
    if short.may_pass and any(each.call and each.reserved and not each.calls for each in run.graph.active.values()):
        return []
    error = {**short.error, "task": call.id}
    if not tasks.goes_on_at_limit(member, call):
        error["fatal"] = True
    return [_failed(member, call, error)]


def _failed(member: Member, call: Node, error: Json) -> Entry:
    return ATTEMPT_FAILED.entry(
        member.run, member.now, {"task": call.id, "name": call.name, "error": error, "final": True}
    )


def _resolved_in_vain(member: Member, call: Node, misfit: str) -> list[Entry]:
    """Fail a call whose resolved output has the wrong type. Only the step knows the type, so a replay finds this."""
    message = f"The output that task {call.id} was resolved with does not fit. {misfit} Resolve it again."
    details = {"effect": "happened"}
    return [
        _failed(
            member,
            call,
            {"code": "OUTCOME_UNKNOWN", "message": message, "task": call.id, "details": details, "fatal": True},
        )
    ]


def _receive(member: Member, call: Node, command: Ask, message: Json) -> Entry:
    try:
        with writing(member):
            arguments = command.input.accept(message["arguments"])
    except WorkError as error:
        return refuse_message(member, message, error)
    data: Returned = {"task": call.id, "name": call.name, "output": arguments, "sent": message["seq"]}
    return RETURNED.entry(member.run, member.now, data)


def is_blocked(call: Node, may_wait: bool) -> bool:
    """Whether a call that is not running holds up its caller. Work that cannot be parked sits out a back-off."""
    if call.status in ENDED:
        return is_fatal(call.error)
    if call.child is not None and call.status != "pending":
        return not call.report["running"]
    return may_wait and call.status != "running"


def park(family: Family, command: Park) -> None:
    """Suspend attempts that only wait. One that is not repeatable gets here only if the run is failing, and ends."""
    member = family.find(command.run)
    run = member.run
    for id, awaited, spends in command.attempts:
        task = run.graph.active[id]
        if task.fragile and not task.repeatable:
            take_outcome(family, Outcome(run.id, member.definition, Interrupt(id, crash=False)))
        else:
            cut_off_calls(family, member, task)
            data: Parked = {"task": id, "name": task.name, "calls": awaited}
            if spends != task.spends:
                data["spends"] = spends
            record(family, member, [PARKED.entry(run, family.now, data)])
        family.decision.stop.append((run.id, id))
