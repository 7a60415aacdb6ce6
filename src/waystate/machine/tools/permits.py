"""`permit` and `record`, for an agent that runs outside waystate."""

from waystate.definition.actor import is_name
from waystate.definition.codec import OBJECT, jsonable
from waystate.machine.answers import Permit
from waystate.machine.commands import AskPermit, Record
from waystate.machine.entries import CALLED, DENIED, PERMITTED, RECORDED, Permitted, Recorded
from waystate.machine.family import record
from waystate.machine.members import Family, Member
from waystate.machine.node import Node
from waystate.machine.requests import check_readable, ready_for_caller
from waystate.machine.results import shortened_message
from waystate.machine.tool_history import permit_id
from waystate.machine.tools import admission
from waystate.machine.tools.admission import Admitted, Needed
from waystate.machine.tools.tally import same_value
from waystate.machine.tools.verdict import Proposal, Refusal
from waystate.values.errors import Refused, WorkError
from waystate.values.size import check_size
from waystate.values.strict import Json, clone, printable


def permit(family: Family, command: AskPermit) -> None:
    """Decide and claim in one commit. A refusal is an entry too."""
    member = family.get(command.run)
    check_readable(member)
    if not member.run.ended:
        ready_for_caller(family, member)
    tool, arguments = printable(str(command.tool)[:255]), None
    try:
        arguments = _arguments(command)
        command = _found(member, command, arguments) if command.find else command
        answer = _decide(family, member, command, arguments)
    except WorkError as error:
        answer = Refusal(f"The call of {tool} is not valid. {error.message}")
    if isinstance(answer, Refusal):
        data: Json = {"call_id": command.call_id, "tool": tool, "message": shortened_message(answer.message)}
        data |= {"rule": answer.clause.label} if answer.clause else {}
        if command.find and (task := member.run.graph.find(member.run.permits.get(command.call_id))):
            data |= {} if task.awaited else {"closes": True}
        if not member.run.ended:
            try:
                record(
                    family,
                    member,
                    [DENIED.entry(member.run, family.now, data | {"arguments": arguments}, command.actor)],
                )
            except WorkError:  # The arguments only just fit by themselves.
                record(family, member, [DENIED.entry(member.run, family.now, data, command.actor)])
        answer = Permit(False, "TOOL_REFUSED", data["message"], command.call_id, clone(arguments))
    family.decision.permit = answer


def _arguments(command: AskPermit) -> Json:
    if not is_name(command.tool):
        raise WorkError("INVALID_VALUE", "A tool's name is a short line of text.")
    check_size(command.arguments, ("arguments",))
    return command.signature.accept(
        OBJECT.encode({} if command.arguments is None else command.arguments, ("arguments",))
    )


def _found(member: Member, command: AskPermit, arguments: Json) -> AskPermit:
    for call_id, id in member.run.permits.items():
        task = member.run.graph.task(id)
        if task.name == command.tool and same_value(task.args[0]) == same_value(arguments):
            return command._replace(call_id=call_id)
    return command


def _decide(family: Family, member: Member, command: AskPermit, arguments: Json) -> Permit | Refusal:
    run, tool, call_id = member.run, command.tool, command.call_id
    task = run.graph.find(run.permits.get(call_id))
    if run.ended or run.error is not None or run.fatal is not None:
        return Refusal(f"The run is {'failed' if run.fatal else run.status}, so it calls no more tools.")
    if run.tools is not None and permit_id(call_id) in run.tools.uses:
        return Refusal(f"The call {call_id!r} has been allowed once. Another call needs another call_id.")
    if task is not None and (task.name, same_value(task.args[0])) != (tool, same_value(arguments)):
        return Refusal(f"The call {call_id!r} was first asked with another tool or other arguments.")
    if task is not None and task.awaited:
        return _pending(member, task, call_id)
    if (halted := next((owner for _, owner in member.lineage if owner.ended), None)) is not None:
        return Refusal(f"The run {halted.id} above it has ended.")
    answer = admission.admit(member, Proposal(tool, arguments, command.actor), command.signature, task)
    if isinstance(answer, Needed):
        if (refusal := admission.out_of_questions(member)) is not None:
            return refusal
        task = task or _keep(family, member, command, arguments)
        admission.ask_person(family, member, task, answer)
        return (
            _pending(member, task, call_id) if task.awaited else Refusal("The question to a person could not be put.")
        )
    return _allow(family, member, command, answer) if isinstance(answer, Admitted) else answer


def _keep(family: Family, member: Member, command: AskPermit, arguments: Json) -> Node:
    """A call that needs a person gets a task for its questions, until it is allowed or the state is left."""
    run, id = member.run, str(member.run.numbered + 1)
    data: Json = {"task": id, "call": command.call_id, "name": command.tool, "kind": "permit", "args": [arguments]}
    record(family, member, [CALLED.entry(run, family.now, data, command.actor)])
    return run.graph.task(id)


def _pending(member: Member, task: Node, call_id: str) -> Permit:
    question = member.run.graph.task(task.awaited[0])
    message = f"A person must approve this call of {task.name}. Ask again with the same call_id for their answer."
    arguments = clone(question.args[0]["shown"]["details"]["arguments"])
    return Permit(False, "APPROVAL_NEEDED", message, call_id, arguments, question.child)


def _allow(family: Family, member: Member, command: AskPermit, admitted: Admitted) -> Permit:
    run, id = member.run, permit_id(command.call_id)
    data: Permitted = {"use": id, "call_id": command.call_id, "tool": command.tool, "arguments": admitted.arguments}
    if admitted.when[0]:
        data["when"] = admitted.when[0]
    if command.process is not None:
        data["process"] = command.process
    record(family, member, [PERMITTED.entry(run, family.now, data, command.actor)])
    assert run.tools is not None
    admission.tell_ancestors(family, member, run.tools.uses[id], admitted, None)
    return Permit(True, None, f"{command.tool} may be called.", command.call_id, clone(admitted.arguments))


def record_outcome(family: Family, command: Record) -> None:
    """Store how a permitted call ended. A second report is ignored."""
    member = family.get(command.run)
    run = member.run
    use = None if run.tools is None else run.tools.uses.get(permit_id(command.call_id))
    if use is None:
        raise Refused("UNKNOWN_CALL", f"Run {run.id} has allowed no call {command.call_id!r}, so it has no outcome.")
    if use.ended is not None:
        return
    check_readable(member)
    data: Recorded = {"use": use.id, "tool": use.tool}
    if command.result is not None:
        data["result"] = jsonable(command.result, ("result",))
    if command.error is not None:
        data["error"] = shortened_message(command.error)
    if command.unknown:
        data["unknown"] = True
    record(family, member, [RECORDED.entry(run, family.now, data)])
