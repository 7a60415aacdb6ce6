"""A tool that a step calls: it is judged each time that it is about to start afresh."""

from dataclasses import replace

from waystate.machine import tasks
from waystate.machine.commands import Ask, ToolAsk
from waystate.machine.entries import ATTEMPT_FAILED
from waystate.machine.family import record
from waystate.machine.members import Family, Member
from waystate.machine.node import Node
from waystate.machine.results import shortened_message
from waystate.machine.tools import admission
from waystate.machine.tools.admission import Admitted, Needed
from waystate.machine.tools.verdict import Proposal, Refusal
from waystate.values.strict import Json


def begin(family: Family, member: Member, task: Node, command: Ask, tool: ToolAsk) -> None:
    """Start it, ask a person about it, or refuse it. Between the attempts of one call, it stays let through."""
    run, work = member.run, command.work
    assert work is not None
    if tool.repeatable is None and admission.is_guarded(member, task.name):
        work = replace(work, repeatable=False)
    if run.tools is not None and task.use in run.tools.open:
        record(family, member, [tasks.began(member, task, work)])
        return
    repeats = task.use
    answer: Admitted | Needed | Refusal = Refusal(f"The call of {task.name} is not valid. {tool.problem}")
    if tool.problem is None:
        answer = admission.admit(member, Proposal(task.name, task.args[0], tool.actor, repeats), tool.signature, task)
    if isinstance(answer, Needed):
        refusal = admission.out_of_questions(member) if command.may_wait else Refusal(_CANNOT_WAIT.format(task.name))
        if refusal is None:
            admission.ask_person(family, member, task, answer)
            return
        answer = refusal
    if isinstance(answer, Refusal):
        _refuse(family, member, task, answer)
        return
    entry = tasks.began(member, task, work)
    if answer.when[0]:
        entry.data["when"] = answer.when[0]
    if answer.arguments is not task.args[0]:
        entry.data["arguments"] = answer.arguments
    record(family, member, [entry])
    assert run.tools is not None and task.use is not None
    admission.tell_ancestors(family, member, run.tools.uses[task.use], answer, repeats)


_CANNOT_WAIT = (
    "A person must approve this call of {}, and the work that makes it is repeatable=False, so it cannot wait."
)


def _refuse(family: Family, member: Member, task: Node, refusal: Refusal) -> None:
    details = {"refused": True} | ({"rule": refusal.clause.label} if refusal.clause else {})
    error = {"code": "TOOL_REFUSED", "message": shortened_message(refusal.message), "task": task.id, "details": details}
    data: Json = {"task": task.id, "name": task.name, "error": error, "final": True}
    record(family, member, [ATTEMPT_FAILED.entry(member.run, member.now, data)])
