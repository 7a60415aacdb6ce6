"""What callers ask of a run: to start it, and to take a transition."""

from dataclasses import asdict

from waystate.definition.actor import Actor
from waystate.definition.compiled import Definition, Edge
from waystate.definition.inputs import input_digest, opened, reopened
from waystate.machine.budget import shortfall
from waystate.machine.commands import Scope, Start, Submit
from waystate.machine.entry import Entry
from waystate.machine.moves import entering, offered, refusal, refuse, take, unyielding
from waystate.machine.state import RunState
from waystate.values.errors import Refused, WorkError
from waystate.values.strict import Json, printable


def start(workflow: Definition, run: RunState, command: Start, scope: Scope) -> list[Entry]:
    """The first entry; nothing if the run exists with this input."""
    context, kept = (reopened if command.checked else opened)(workflow, command.input)
    digest = input_digest(command.input, context)
    if run.seq:
        if run.workflow == workflow.name and digest == run.fingerprint:
            return []
        what = "input" if run.workflow == workflow.name else f"workflow, {run.workflow!r}"
        raise Refused("RUN_EXISTS", f"Run {run.id!r} exists with another {what}. Use another id, or resume that run.")
    data: Json = {"workflow": workflow.name, "revision": workflow.version, "shape": workflow.digest}
    data |= {"nonce": command.nonce, "fingerprint": digest, "state": workflow.initial, "context": context}
    if kept is not None:
        data["input"] = kept
    if workflow.validators:
        data["validators"] = sorted(workflow.validators)
    if command.labels:
        data["labels"] = dict(command.labels)
    if command.trace:
        data["trace"] = command.trace
    if command.limits is not None:
        data["limits"] = asdict(command.limits)
    if command.parent is not None:
        parent, task = command.parent
        data |= {"parent": parent.id, "parent_task": task, "root": parent.root}
    if command.timeout is not None:
        data["expires"] = scope.now + command.timeout
    if workflow.deadline is not None:
        data["deadline"] = scope.now + workflow.deadline.after
    entering(workflow.states[workflow.initial], scope.now, data)
    return [run.entry(scope.now, "started", data, command.actor)]


def submit(workflow: Definition, run: RunState, command: Submit, scope: Scope) -> list[Entry]:
    """The transition, the claim to it, or why not."""
    try:
        edge = _permitted(workflow, run, command)
        facts: Json = {"via": "caller"}
        arguments, unset = edge.input.receive({} if command.arguments is None else command.arguments)
        if arguments != {}:
            facts["arguments"] = arguments
        if unset:
            facts["unset"] = unset
        if message := refusal(run, edge, facts, command.actor, scope):
            raise WorkError("GUARD_REJECTED", message)
        if short := shortfall(scope, False, False, True, None):
            raise WorkError("LIMIT_REACHED", short.error["message"])
    except WorkError as error:
        name = printable(command.name[:255])
        return [refuse(run, name, "caller", {"code": error.code, "message": error.message}, scope.now, command.actor)]
    if command.key is not None:
        facts["key"] = command.key
    return [take(workflow, run, edge, facts, command.actor, scope)]


def may_take(actor: Actor, edge: Edge) -> bool:
    """Whether the transition is open to this caller."""
    return (not edge.human or actor.kind == "human") and (edge.role is None or edge.role in actor.roles)


def _permitted(workflow: Definition, run: RunState, command: Submit) -> Edge:
    name, expected, state = repr(command.name[:255]), command.expected_version, workflow.states.get(run.state)
    if expected is not None and not run.version - run.migrations <= expected <= run.version:
        message = f"The run is at version {run.version} in {run.state!r}, not at {expected}. Read it and decide again."
        raise WorkError("STALE_WORKFLOW_VERSION", message)
    if run.error is not None or run.ended or state is None:
        advice = " An operator can retry it." if run.error else ""
        raise WorkError("INVALID_TRANSITION", f"The run is {run.status}, so it takes no {name}.{advice}")
    edge = state.edges.get(command.name)
    if edge is None or edge.by in ("step", "timer"):
        what = "is not a transition" if edge is None else f"is taken only by the {edge.by}"
        names = [each.name for each in offered(state, run)]
        legal = (", ".join(names[:20]) or "nothing") + (f", and {len(names) - 20} more" if names[20:] else "")
        raise WorkError("INVALID_TRANSITION", f"{name} {what} of {run.state!r}. Legal now: {legal}.")
    if run.fatal or (unyielding(run) if edge.interrupts else run.move or run.work or run.chaining):
        raise WorkError("BUSY", f"The work of {run.state!r} is not finished. Wait for it, or resume the run.")
    if not may_take(command.actor, edge):
        who = ("a human" if edge.human else "a caller") + (f" with the role {edge.role!r}" if edge.role else "")
        raise WorkError("ACTOR_MISMATCH", f"Only {who} can take {name}, and the caller is {command.actor}.")
    return edge
