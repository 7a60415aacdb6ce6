"""The workflow that teams and workspaces share. After a submit, `working` repeats until no owner is due.

Each visit takes in how the last batch of owners ended, and spawns the next. It is the only place where the shape of the
graph changes, so owners that run in parallel write nothing but their own records.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from waystate.agents.owners.graph import Owners
from waystate.agents.owners.schedule import batch, reached
from waystate.definition.builder import Transition, Workflow, declared, unchecked
from waystate.definition.compiled import Definition
from waystate.definition.work import Work
from waystate.engine.extension import Extension
from waystate.engine.step.spawning import Handle
from waystate.engine.step.step import Step
from waystate.machine.node import Node
from waystate.values.errors import DefinitionError, WaystateError, WorkError

_CHECK = "(check)"


class Progress(BaseModel):
    """Since the last submit: who waits for a turn, how often each has run, and who failed and why."""

    due: list[str] = []
    runs: dict[str, int] = {}
    failed: dict[str, str] = {}


def propagating(
    source: Workflow,
    graph: Callable[[Step], Owners],
    offers: Mapping[str, Transition],
    goal: str,
    tasks: Mapping[str, Work],
    rounds: int = 1,
    ends_as_child: bool = False,
    human: Collection[str] = (),
) -> Definition:
    """The states and tasks for a graph of owners. `offers` are the transitions of `ready` that lead to `working`.

    Only a person may take those in `human`.
    """

    def working(step: Step[Any, Progress]) -> str:
        owners = graph(step)
        if _advance(owners, step.memory, rounds):
            return "continue"
        if ends_as_child and step.parent is not None:
            return "stall" if owners.context["stale"] else "finish"
        return "rest"

    def stalled(step: Step) -> None:
        # It is a state of its own so that what is stale is committed first, and so that a retry runs that again.
        if step.attempt == 1:
            name, reason = next(iter(graph(step).context["stale"].items()), ("", ""))
            code, _, message = reason.partition(": ")
            if name:
                raise WorkError(code, f"{name!r} is stale. {message}")

    def check(step: Step, name: str) -> bool:
        """Run an owner if those before it changed what it reads. Returns False if it is stale, for those after it."""
        before = Extension(step).dependencies
        if any(task.status != "completed" or (task.work == _CHECK and not task.output) for task in before):
            return False
        owners = graph(step)
        if owners.is_held_up(name):
            return False
        if owners.is_due(name):
            _spawn(owners, name, optional=False)
        return True

    own = declared(source)
    if own.states:
        problem = (
            f"A Team or Workspace has no states or steps of its own, so it cannot have {next(iter(own.states))!r}."
        )
        raise DefinitionError([f"{problem} Put that in a Workflow, and spawn this from there."], repr(source))
    ways = {"continue": "working", "rest": "ready"}
    flow = Workflow(source.name, None, (), source.limits, source.version, source.migrations, internal=source.internal)
    offers = {**offers, "finish": Transition("finished")}
    offers = {name: replace(each, actor="human") if name in human else each for name, each in offers.items()}
    flow.step(ways | ({"finish": "finished", "stall": "stalled"} if ends_as_child else {}), memory=Progress)(working)
    flow.state("ready", offers, goal=goal)
    if ends_as_child:
        flow.step({"continue": "working"})(stalled)
    flow.state("finished", terminal=True)
    return replace(
        unchecked(flow),
        tasks={**own.tasks, **tasks, _CHECK: Work(_CHECK, check)},
        soft_limits=True,
    )


def _advance(owners: Owners, progress: Progress, rounds: int) -> bool:
    """Spawn the next batch, and say whether there is one."""
    attempt = owners.attempt
    if attempt.entered_by and attempt.entered_by[0] == "working":
        touched = done = list(_outcomes(owners, progress))
    else:
        touched, done = [*owners.begin(), *owners.context["stale"]], []
    for name in dict.fromkeys(touched):
        try:
            owners.settle(name)
        except WaystateError as error:
            progress.failed[name] = _reason(error.code, error.message)
    near = dict.fromkeys([*progress.due, *touched, *(other for name in touched for other in owners.dependents(name))])
    due = [name for name in near if name not in progress.failed and owners.is_due(name)]
    for name in due:
        if progress.runs.get(name, 0) >= rounds:
            how = (
                "What it reads changed after it had run." if rounds == 1 else f"It has not settled in {rounds} rounds."
            )
            progress.failed[name] = _reason("UNSETTLED", how)
    stale = _stale(owners, progress.failed)
    progress.due = [name for name in due if name not in stale]

    def plain(name: str) -> bool:
        # An operator may resolve an owner with `repeatable=False`, and only this step stores that result.
        work: Work | None = owners.work(name)
        while work is not None and work.repeatable:
            work = work.fallback
        return work is None and name not in progress.runs

    def dependents(name: str) -> list[str]:
        return [other for other in owners.dependents(name) if other not in stale]

    chosen = batch(progress.due, dependents, progress.runs, plain)
    handles: dict[str, Handle] = {}
    for name, after in chosen.items():
        if after:
            label, waits = f"check {name}"[:255], [handles[other] for other in after]
            handles[name] = owners.step.spawn(_CHECK, name, after=waits, optional=True, name=label)
            attempt.make_internal(handles[name])
        else:
            handles[name] = _spawn(owners, name, optional=True, is_alone=len(chosen) == 1)
    _mark(owners, stale, done if chosen else list(owners.context["stale"]), last=not chosen)
    if not chosen:
        progress.runs, progress.failed = {}, {}
    return bool(chosen)


def _spawn(owners: Owners, name: str, optional: bool, is_alone: bool = False) -> Handle:
    arguments = name, owners.record(name)["runs"], is_alone
    handle = owners.step.spawn(owners.task(name), *arguments, optional=optional, name=name)
    if owners.has_parts(name):
        owners.attempt.make_internal(handle)
    return handle


def _outcomes(owners: Owners, progress: Progress) -> Iterator[str]:
    """Note how the last batch ended, and name the owners that committed something."""
    tasks = owners.attempt.shown
    checks = {task.id for task in tasks if task.work == _CHECK}
    root = tasks[0].parent
    for task in tasks:
        if (whole := owners.whole_of(task)) is not None:
            _part_ended(owners, progress, task, whole)
            continue
        if (task.parent != root and task.parent not in checks) or owners.record(name := task.args[0]) is None:
            continue  # An owner's own spawn, or an owner that a migration has removed.
        if task.id not in checks:
            progress.runs[name] = progress.runs.get(name, 0) + 1
        if task.id not in checks and task.returned:
            try:
                if not owners.has_landed(name, task.args[1]):  # It was resolved by an operator.
                    owners.complete(name, task.output)
            except WaystateError as error:
                progress.failed[name] = _reason(error.code, error.message)
            if task.status != "completed":
                owners.reopen(name)
            yield name
        if task.status != "completed":
            progress.failed[name] = _failure(task)


def _part_ended(owners: Owners, progress: Progress, task: Node, whole: str) -> None:
    name, runs = task.args[:2]
    if task.returned and not owners.has_landed(name, runs):  # It was resolved by an operator.
        owners.complete(name, task.output)
    if task.status != "completed":
        owners.reopen(name)
        progress.failed[name] = _failure(task)
        progress.failed.setdefault(whole, _reason(progress.failed[name].partition(":")[0], f"{name!r} is stale."))


def _failure(task: Node) -> str:
    cause = task.error or {"code": "STEP_FAILED", "message": f"Its task was {task.status}."}
    return _reason(cause["code"], cause["message"])


def _reason(code: str, message: str) -> str:
    """A reason for `stale`, kept short since thousands may fail at once. The journal has the whole message."""
    return f"{code}: {message[:500]}{'…' * (len(message) > 500)}"


def _stale(owners: Owners, failed: Mapping[str, str]) -> dict[str, str]:
    """The reason for each owner that failed, or that depends on one."""
    stale = dict(failed)
    for name, cause in reached(failed, owners.dependents).items():
        stale.setdefault(name, f"{stale[cause].partition(':')[0]}: It depends on {cause!r}, which is stale.")
    return stale


def _mark(owners: Owners, stale: Mapping[str, str], fresh: list[str], last: bool) -> None:
    before = owners.context["stale"]
    changes: dict[str, str | None] = {name: None for name in fresh if name in before and name not in stale}
    changes |= {name: reason for name, reason in stale.items() if before.get(name) != reason}
    owners.write([["set", ["stale", name], why] if why else ["del", ["stale", name]] for name, why in changes.items()])
    owners.show(changes, last)
