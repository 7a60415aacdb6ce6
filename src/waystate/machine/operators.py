"""What operators ask of a run: cancel, retry, resolve and fork."""

from dataclasses import asdict

from waystate.definition.codec import jsonable
from waystate.definition.compiled import Definition
from waystate.definition.inputs import amended
from waystate.machine.commands import Cancel, Fork, Resolve, Resume, Revive, Scope
from waystate.machine.entry import Entry
from waystate.machine.graph import ENDED, Node
from waystate.machine.results import chosen
from waystate.machine.state import RunState
from waystate.machine.unknown import unknown_error, unknown_outcomes
from waystate.values.errors import Refused, WorkError
from waystate.values.patch import diff
from waystate.values.strict import Json


def cancel(workflow: Definition, run: RunState, command: Cancel, scope: Scope) -> list[Entry]:
    """End it. Doing so twice is no mistake."""
    if run.cancelled:
        return []
    if run.ended:
        raise Refused("RUN_ENDED", f"Run {run.id} has completed, so there is nothing to cancel.")
    data: Json = {"state": run.state}
    if unknown := unknown_outcomes(run):
        data["unknown"] = [task.name for task in unknown]
    return [run.entry(scope.now, "cancelled", data, command.actor)]


def revive(workflow: Definition, run: RunState, command: Revive, scope: Scope) -> list[Entry]:
    """Reopen a failed run, or give an open one other limits."""
    if run.ended or not (run.error or run.stalled or command.limits or command.task):
        raise Refused("NOT_FAILED", f"Run {run.id} is {run.status}, so there is nothing to retry.")
    if command.task is None and run.failing and run.fatal["code"] == "OUTCOME_UNKNOWN":
        raise Refused("BUSY", f"Run {run.id} is about to fail on an unknown outcome. Wait for that, or resume the run.")
    data: Json = {} if command.task is None else {"task": command.task}
    if command.limits is not None:
        data["limits"] = asdict(command.limits)
    if command.resolved is not None:
        return [run.entry(scope.now, "reopened", data | {"run": command.resolved}, command.actor)]
    return [run.entry(scope.now, "retried", data, command.actor)]


def resolve(workflow: Definition, run: RunState, command: Resolve, scope: Scope) -> list[Entry]:
    """Reopen the run, and complete one failed task with the output and the changes that an operator gives."""
    task = _to_resolve(run, command.task)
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
    if command.context:
        before = run.context.freeze()
        if patch := diff(before, amended(workflow.context, before, command.context)):
            data["patch"] = patch
    reopened = run.entry(scope.now, "reopened", {"task": task.id}, command.actor)
    return [reopened, run.entry(scope.now, "completed", data, command.actor)._replace(seq=reopened.seq + 1)]


def resolvable(run: RunState) -> list[Node]:
    """The tasks that `resolve` takes now."""
    return [task for task in _failed(run) if task.id not in run.graph.children] if run.error is not None else []


def _failed(run: RunState) -> list[Node]:
    """The tasks whose own failure the run still has to get past."""
    graph = run.graph
    failed = (each for each in graph.tasks.values() if each.fails and not each.returned)
    return [
        each
        for each in failed
        if "fatal" in each.error or all(up.fails or up.status not in ENDED for up in graph.lineage(each))
    ]


def _to_resolve(run: RunState, id: str) -> Node:
    if run.error is None:
        raise Refused("NOT_FAILED", f"Run {run.id} is {run.status}, so there is nothing to resolve.")
    failed = _failed(run)
    task = next((each for each in failed if each.id == id), None)
    if task is None:
        known = ", ".join(f"{each.id} ({each.name})" for each in failed[:20]) or "none, so retry it"
        raise Refused("UNKNOWN_TASK", f"Run {run.id} has no failed task {id!r}. Failed: {known}.")
    if task.id in run.graph.children:
        raise Refused("UNKNOWN_TASK", f"Task {task.id} is the child run {task.child}. Resolve the task there.")
    return task


def may_retry(run: RunState) -> bool:
    """Whether `retry` has something to run again."""
    return not run.ended and bool(run.error or run.stalled)


def fork(workflow: Definition, run: RunState, command: Fork, scope: Scope) -> list[Entry]:
    """The entries that follow a copied past. If that past has an unknown outcome, the fork fails on it too."""
    if not workflow.forkable:
        raise Refused("NOT_FORKABLE", f"Run {command.source} owns files, which a fork would share with it.")
    if has_open_tasks(run):
        message = f"Version {run.version} of {command.source} has open tasks. Fork an earlier or a later one."
        raise Refused("BUSY", message)
    data: Json = {"source": command.source, "version": run.version, "nonce": command.nonce}
    if command.repeats:
        data["repeats"] = list(command.repeats)
    entries = [run.entry(scope.now, "forked", data, command.actor)]
    if run.error is None and unknown_outcomes(run):
        entries += [run.entry(scope.now, kind, data) for kind, data in _failing(run, command.source)]
    return [entry._replace(seq=entry.seq + index) for index, entry in enumerate(entries)]


def has_open_tasks(run: RunState) -> bool:
    """Whether it cannot be forked as it stands. Tasks that an unknown outcome holds up go with it, but no child can."""
    if run.graph.children or unknown_outcomes(run):
        return bool(run.graph.children)
    begun = (each for each in run.graph.tasks.values() if each.parent or each.attempts)
    return run.move is not None or any(each.status not in ENDED for each in begun)


def _failing(run: RunState, source: str) -> list[tuple[str, Json]]:
    """The kind and data of each entry that ends the source's running attempts in the fork, and then fails it."""
    unknown, endings = unknown_outcomes(run), []
    errors = [task.error for task in unknown if task.status == "failed"]
    for task in run.graph.active.values():
        data: Json = {"task": task.id, "name": task.name, "attempt": task.attempts, "forked": True}
        if task in unknown:
            cause = {"message": f"{task.name!r} had begun in run {source} when that was forked", "task": task.id}
            errors.append(unknown_error(task, cause))
            data |= {"error": errors[-1], "final": True}
        endings.append(("interrupted", data))
    return [*endings, ("failed", {"error": errors[0]})]


def resume(workflow: Definition, run: RunState, command: Resume, scope: Scope) -> list[Entry]:
    """Let a fork's work and timers go on."""
    return [run.entry(scope.now, "resumed", {})] if run.parked and not run.ended else []
