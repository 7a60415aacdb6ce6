"""Letting a call of a tool through: the rules of its run and of each ancestor, and the approvals that they ask for."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from waystate.definition.actor import actor_from
from waystate.definition.codec import jsonable
from waystate.definition.compiled import Definition
from waystate.definition.question import ALLOW_TOOL, QUESTION, question_input
from waystate.definition.tools.facts import Past, parsed
from waystate.definition.tools.rule import Clause
from waystate.definition.tools.signature import Signature
from waystate.machine import tasks
from waystate.machine.entries import CALLED, PERMITTED, Permitted
from waystate.machine.family import record
from waystate.machine.limits import shortfall
from waystate.machine.members import Family, Member
from waystate.machine.node import Node
from waystate.machine.tool_history import History, Use, id_above
from waystate.machine.tools.tally import same_value
from waystate.machine.tools.verdict import Proposal, Refusal, Scene, judge
from waystate.values.errors import Refused, WorkError
from waystate.values.size import leaves_room
from waystate.values.strict import Json, fingerprint


class Admitted(NamedTuple):
    """The call may start, on these `arguments`. `when` is what to store with it, for its run and each ancestor."""

    arguments: Json
    when: list[dict[str, bool]]


class Needed(NamedTuple):
    """A person must first answer the question with this `input`. `mark` is that of the rule and of `earlier`."""

    mark: str
    input: Json


def admit(member: Member, call: Proposal, signature: Signature, task: Node | None) -> Admitted | Needed | Refusal:
    """`task` has the approvals that the call has had, if it has been asked about. None of them is open."""
    given, arguments = [], call.arguments
    for question in approvals(member, task):
        if question.status != "completed" or question.output["outcome"] != "approved":
            return Refusal(_rejection(call.tool, question))
        try:
            arguments = _edited(question, signature)
        except WorkError as error:
            return Refusal(f"A person edited the call of {call.tool}, and their values do not fit. {error.message}")
        given.append(((question.call or "").partition("#")[0], same_value(arguments)))
    admitted, needed = Admitted(arguments, []), None
    for owner in _lineage(member):
        workflow = rules_of(owner)
        if not (workflow.tool_rules or workflow.listed_tools):
            admitted.when.append({})
            continue
        own = call._replace(arguments=arguments, repeats=_id_in(owner, member, call.repeats))
        verdict = owner.source.consult(owner, partial(judge, _scene(owner, workflow), own))
        if verdict.refusal is not None:
            edited = " A person had edited its arguments." * (arguments != call.arguments)
            return verdict.refusal._replace(message=verdict.refusal.message + edited)
        admitted.when.append(verdict.when)
        for clause, earlier in verdict.approvals:
            mark = fingerprint([len(owner.lineage), clause.digest, same_value(earlier and [*earlier])])[:16]
            if needed is None and (mark, same_value(arguments)) not in given:
                needed = Needed(mark, _question(own, clause, earlier, signature))
    if needed is not None and not leaves_room(needed.input):
        return Refusal(f"A person would have to approve this call of {call.tool}, and it is too large to show them.")
    return needed or admitted


def approvals(member: Member, task: Node | None) -> list[Node]:
    """The questions that were put about a call, oldest first, but for those that have served."""
    below = () if task is None else map(member.run.graph.task, task.below)
    return [each for each in below if each.kind == "approval" and not each.spare]


def _edited(question: Node, signature: Signature) -> Json:
    asked, edits = question.args[0]["shown"]["details"]["arguments"], question.output["arguments"]
    return signature.edited(asked, edits)


def _rejection(tool: str, question: Node) -> str:
    if question.status != "completed":
        return f"The question about this call of {tool} was cancelled, so it is not approved."
    reason = question.output["arguments"].get("reason")
    return f"{actor_from(question.output['actor']).name} rejected this call of {tool}" + (
        f": {reason}" if reason else "."
    )


def _question(call: Proposal, clause: Clause, earlier: Past | None, signature: Signature) -> Json:
    details = {"tool": call.tool, "arguments": call.arguments, "rule": clause.label}
    if earlier is not None:
        details["earlier"] = {"tool": earlier.tool, "arguments": earlier.arguments, "result": _shown(earlier.result)}
    shown = {"question": ALLOW_TOOL.format(call.tool), "details": details}
    if prefill := {name: call.arguments[name] for name in clause.edit if name in call.arguments}:
        shown["prefill"] = prefill
    return question_input(shown, clause.role, None, signature.form(clause.edit, call.arguments), None)


def _shown(result: Json) -> Json:
    """JSON text is parsed, unless what it holds could not be stored."""
    try:
        return jsonable(parsed(result), ("details", "earlier", "result"))
    except (WorkError, ValueError, RecursionError):
        return result


def _lineage(member: Member) -> Iterator[Member]:
    owner: Member | None = member
    while owner is not None:
        owner.now = member.now
        yield owner
        owner = owner.parent


def rules_of(member: Member) -> Definition:
    """The loaded definition. If there is none, the stored one, whose conditions refuse."""
    try:
        return member.code()
    except Refused:
        return member.definition


def _scene(member: Member, workflow: Definition) -> Scene:
    run = member.run
    run.tools = run.tools or History()

    def read(use: Use) -> Json:
        data = member.entry(use.ended or 0).data
        return data["result"] if "result" in data else data.get("output")

    return Scene(workflow, run.tools, run.state, run.context.freeze(), member.now, member.source.deps, read)


def is_guarded(member: Member, tool: str) -> bool:
    """Whether the tool is under an `at_most` or a `by`, which makes it unrepeatable unless it says otherwise."""
    rules = (clause for owner in _lineage(member) for clause in rules_of(owner).tool_rules)
    return any((clause.at_most is not None or clause.asks_human) and clause.names(tool) for clause in rules)


def ask_person(family: Family, member: Member, task: Node, needed: Needed) -> None:
    """Put the question, as a call below the one that it is about."""
    run, id = member.run, str(member.run.numbered + 1)
    data: Json = {"task": id, "parent": task.id, "call": f"{needed.mark}#{id}", "name": "approval", "kind": "approval"}
    record(family, member, [CALLED.entry(run, member.now, data | {"workflow": QUESTION, "args": [needed.input]})])
    record(family, member, [tasks.began(member, run.graph.task(id), None)])


def out_of_questions(member: Member) -> Refusal | None:
    """A question counts as a task, so that no agent can fill the inbox."""
    short = shortfall(member, task=True)
    return short and Refusal(f"A person would have to approve this call, and cannot be asked. {short.error['message']}")


def tell_ancestors(family: Family, member: Member, use: Use, admitted: Admitted, repeats: str | None) -> None:
    """The use has begun in its own run, and counts for those above it too. `record` passes its end on to them."""
    for owner, when in list(zip(_lineage(member), admitted.when, strict=True))[1:]:
        data: Permitted = {"use": _id_in(owner, member, use.id) or "", "tool": use.tool, "arguments": use.arguments}
        data["run"] = member.run.id
        if when:
            data["when"] = when
        if repeats is not None:
            data["repeats"] = _id_in(owner, member, repeats) or ""
        record(family, owner, [PERMITTED.entry(owner.run, member.now, data, use.actor)])


def _id_in(owner: Member, member: Member, id: str | None) -> str | None:
    return id if owner is member or id is None else id_above(member.run.id, id)
