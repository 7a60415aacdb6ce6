"""What callers ask of one run: to start it, and to take a transition."""

from dataclasses import asdict

from waystate.definition.actor import Actor
from waystate.definition.compiled import Edge
from waystate.definition.inputs import input_digest, opened, reopened
from waystate.machine.commands import Obstructed, Start, Submit
from waystate.machine.entries import STARTED, Entry, Started
from waystate.machine.limits import shortfall
from waystate.machine.members import Member
from waystate.machine.node import Node
from waystate.machine.state import RunState
from waystate.machine.timers import moves
from waystate.machine.transitions import entering, interrupts, is_occupied, offered, refusal, refuse
from waystate.values.errors import Refused, WorkError
from waystate.values.strict import Json, printable


def start(member: Member, command: Start, task: Node | None) -> list[Entry]:
    """The first entry; nothing if the run exists with this input."""
    workflow, run, now = command.code, member.run, member.now
    context, kept = (reopened if command.checked else opened)(workflow, command.input)
    digest = input_digest(command.input, context)
    if run.seq:
        if run.workflow == workflow.name and digest == run.fingerprint:
            return []
        what = "input" if run.workflow == workflow.name else f"workflow, {run.workflow!r}"
        raise Refused("RUN_EXISTS", f"Run {run.id!r} exists with another {what}. Use another id, or resume that run.")
    data: Started = {
        "workflow": workflow.name,
        "revision": workflow.version,
        "shape": workflow.digest,
        "nonce": command.nonce,
        "fingerprint": digest,
        "state": workflow.initial,
        "context": context,
    }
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
    if member.parent is not None and task is not None:
        data["parent"], data["parent_task"], data["root"] = member.parent.run.id, task.id, member.parent.run.root
        if task.timeout is not None:
            data["expires"] = now + task.timeout
    if workflow.deadline is not None:
        data["deadline"] = now + workflow.deadline.after
    entering(workflow.states[workflow.initial], now, data)
    return [STARTED.entry(run, now, data, command.actor)]


def admit(member: Member, command: Submit) -> tuple[Edge, Json]:
    """The transition and the facts to take it with, or a `WorkError` that says why not."""
    edge = _permitted(member, command)
    facts: Json = {"via": "caller"}
    arguments, unset = edge.input.receive({} if command.arguments is None else command.arguments)
    if arguments != {}:
        facts["arguments"] = arguments
    if unset:
        facts["unset"] = unset
    if message := refusal(member, edge, facts, command.actor):
        raise WorkError("GUARD_REJECTED", message)
    if short := shortfall(member, move=True):
        raise WorkError("LIMIT_REACHED", short.error["message"])
    if command.key is not None:
        facts["key"] = command.key
    return edge, facts


def decline(member: Member, command: Submit, error: WorkError) -> Entry:
    """The entry for a submit that `admit` refused."""
    name = printable(command.name[:255])
    return refuse(member, name, "caller", {"code": error.code, "message": error.message}, command.actor)


def may_take(actor: Actor, edge: Edge) -> bool:
    """Whether the transition is open to this caller."""
    return (not edge.human or actor.kind == "human") and (edge.role is None or edge.role in actor.roles)


def obstruction(member: Member, command: Submit) -> Obstructed | None:
    """Whether a submit waits for a claimed action: a timer's, or any if the submit interrupts."""
    run, state = member.run, member.definition.states.get(member.run.state)
    move, edge = run.move, state.edges.get(command.name) if state else None
    if move is None or run.error is not None or run.fatal is not None:
        return None
    if run.notifying and not _is_unyielding(run):
        # If it landed meanwhile, the version that the caller saw would be stale.
        may_linger = command.may_linger and command.expected_version is None
        is_under_way = move.not_before is None and move.status != "waiting"
        return Obstructed(briefly=True) if is_under_way and may_linger else None
    if run.notifying or (edge is not None and edge.interrupts):
        return Obstructed(briefly=False) if _is_unyielding(run) else None
    return Obstructed(briefly=False) if move.claim["via"] == "timer" and move.status != "waiting" else None


def overdue(member: Member) -> str | None:
    """The timer with a target that is due behind a notification which can give way. It comes before a submit."""
    run = member.run
    if not run.notifying or run.error is not None or _is_unyielding(run):
        return None
    times = [*run.timers.items(), (None, run.deadline)]
    due = (name for name, time in times if time is not None and time <= member.now)
    return next((name or "timeout" for name in due if moves(member.definition, run, name)), None)


def _is_unyielding(run: RunState) -> bool:
    """Whether a claim must finish before anything replaces it.

    One that only waits for its spawns gives way, as does a notification, unless unrepeatable work is running for it.
    """
    if run.move is None:
        return False
    if run.move.status != "waiting" and not run.notifying:
        return True
    if any(each.moving and each.fragile and not each.repeatable for each in run.graph.active.values()):
        return True
    return any(each.moving and each.report["fragile"] for each in run.graph.children.values())


def _permitted(member: Member, command: Submit) -> Edge:
    run = member.run
    name, expected, state = repr(command.name[:255]), command.expected_version, member.definition.states.get(run.state)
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
    needs_the_claim = edge.action is not None and run.move is not None and not run.notifying
    has_to_wait = not edge.interrupts or (needs_the_claim and not interrupts(member, edge))
    if run.fatal or _is_unyielding(run) or (is_occupied(run) and has_to_wait):
        raise WorkError("BUSY", f"The work of {run.state!r} is not finished. Wait for it, or resume the run.")
    if not may_take(command.actor, edge):
        who = ("a human" if edge.human else "a caller") + (f" with the role {edge.role!r}" if edge.role else "")
        raise WorkError("ACTOR_MISMATCH", f"Only {who} can take {name}, and the caller is {command.actor}.")
    return edge
