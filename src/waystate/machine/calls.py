"""What callers and operators ask of a run."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from waystate.machine.actor import Actor
from waystate.machine.budget import shortfall
from waystate.machine.checks import suggest
from waystate.machine.codec import jsonable
from waystate.machine.commands import Cancel, Fork, Resolve, Resume, Revive, Scope, Start, Submit
from waystate.machine.definition import Definition, Edge
from waystate.machine.entry import Entry
from waystate.machine.graph import ENDED
from waystate.machine.moves import entering, offered, refusal, refuse, take, unyielding
from waystate.machine.results import chosen
from waystate.machine.state import RunState
from waystate.values.errors import Refused, WorkError
from waystate.values.strict import Json, fingerprint, printable


def opened(workflow: Definition, given: Any) -> tuple[Json, Json]:
    """The first context and the input to keep, or a `WorkError`."""
    given = {} if given is None else given
    if workflow.opening is not None:
        return workflow.opening(given)
    model = workflow.context.model
    if not isinstance(given, Mapping) and not hasattr(given, "model_dump"):
        raise WorkError("INPUT_SCHEMA_VIOLATION", f"The input must be an object, not {type(given).__name__}.")
    if model is not None and isinstance(given, Mapping) and "extra" not in model.model_config:
        # pydantic would drop a misspelt key in silence. Aliases and validators may have their own use for one.
        fields = model.model_fields
        if workflow.context.container and not any(field.validation_alias for field in fields.values()):
            for key in given:
                if key not in fields:
                    message = f"{key!r} is not a field of {model.__name__}.{suggest(key, fields)}"
                    raise WorkError("INPUT_SCHEMA_VIOLATION", printable(message))
    return workflow.context.accept(dict(given) if isinstance(given, Mapping) else given), None


def input_digest(given: Any, context: Json) -> str:
    """What tells a repeated start from another. It goes by the raw input, since defaults may differ each time."""
    try:
        return fingerprint(jsonable({} if given is None else given))
    except WorkError:
        return fingerprint(context)


def start(workflow: Definition, run: RunState, command: Start, scope: Scope) -> list[Entry]:
    """The first entry; nothing if the run exists with this input."""
    context, kept = opened(workflow, command.input)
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
        arguments = edge.input.accept({} if command.arguments is None else command.arguments)
        if message := refusal(run, edge, "caller", arguments, command.actor, scope):
            raise WorkError("GUARD_REJECTED", message)
        if short := shortfall(scope, False, False, True, None):
            raise WorkError("LIMIT_REACHED", short.error["message"])
    except WorkError as error:
        name = printable(command.name[:255])
        return [refuse(run, name, "caller", {"code": error.code, "message": error.message}, scope.now, command.actor)]
    if arguments != {}:
        facts["arguments"] = arguments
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


def cancel(workflow: Definition, run: RunState, command: Cancel, scope: Scope) -> list[Entry]:
    """End it. Doing so twice is no mistake."""
    if run.ended and not run.cancelled:
        raise Refused("RUN_ENDED", f"Run {run.id} has completed, so there is nothing to cancel.")
    return [] if run.cancelled else [run.entry(scope.now, "cancelled", {"state": run.state}, command.actor)]


def revive(workflow: Definition, run: RunState, command: Revive, scope: Scope) -> list[Entry]:
    """Reopen a failed run, or give an open one other limits."""
    if run.ended or not (run.error or run.stalled or command.limits or command.task):
        raise Refused("NOT_FAILED", f"Run {run.id} is {run.status}, so there is nothing to retry.")
    if command.task is None and run.failing and run.fatal["code"] == "OUTCOME_UNKNOWN":
        raise Refused("BUSY", f"Run {run.id} is about to fail on an unknown outcome. Wait for that, or resume the run.")
    data: Json = {} if command.task is None else {"task": command.task}
    if command.limits is not None:
        data["limits"] = asdict(command.limits)
    return [run.entry(scope.now, "retried", data, command.actor)]


def resolve(workflow: Definition, run: RunState, command: Resolve, scope: Scope) -> list[Entry]:
    """Reopen the run, and complete one failed task with the output that an operator gives."""
    if run.error is None:
        raise Refused("NOT_FAILED", f"Run {run.id} is {run.status}, so there is nothing to resolve.")
    graph = run.graph
    failed = [each for each in graph.tasks.values() if each.fails and not each.returned]
    failed = [
        each
        for each in failed
        if "fatal" in each.error or all(up.fails or up.status not in ENDED for up in graph.lineage(each))
    ]
    task = next((each for each in failed if each.id == command.task), None)
    if task is None:
        known = ", ".join(f"{each.id} ({each.name})" for each in failed[:20]) or "none, so retry it"
        raise Refused("UNKNOWN_TASK", f"Run {run.id} has no failed task {command.task!r}. Failed: {known}.")
    if task.id in graph.children:
        raise Refused("UNKNOWN_TASK", f"Task {task.id} is the child run {task.child}. Resolve the task there.")
    data: Json = {"task": task.id, "name": task.name, "resolved": True}
    if task is run.work:
        try:
            held = chosen(workflow.states[run.state], command.output)
        except WorkError as error:
            raise Refused("INVALID_VALUE", f"A step's output is the name of its transition. {error.message}") from None
        data |= {} if held is None else {"held": held}
    elif task.work is not None:
        data["output"] = workflow.tasks[task.work].output.encode(command.output, ("output",), lenient=True)
    else:
        data["output"] = jsonable(command.output, ("output",))
    revived = run.entry(scope.now, "retried", {"task": task.id}, command.actor)
    return [revived, run.entry(scope.now, "completed", data, command.actor)._replace(seq=revived.seq + 1)]


def fork(workflow: Definition, run: RunState, command: Fork, scope: Scope) -> list[Entry]:
    """The entry that follows a copied past."""
    if not workflow.forkable:
        raise Refused("NOT_FORKABLE", f"Run {command.source} owns files, which a fork would share with it.")
    begun = (each for each in run.graph.tasks.values() if each.parent or each.attempts)
    if run.move is not None or run.graph.children or any(each.status not in ENDED for each in begun):
        message = f"Version {run.version} of {command.source} has open tasks. Fork an earlier or a later one."
        raise Refused("BUSY", message)
    data = {"source": command.source, "version": run.version, "nonce": command.nonce}
    return [run.entry(scope.now, "forked", data, command.actor)]


def resume(workflow: Definition, run: RunState, command: Resume, scope: Scope) -> list[Entry]:
    """Let a fork's work and timers go on."""
    return [run.entry(scope.now, "resumed", {})] if run.parked and not run.ended else []
