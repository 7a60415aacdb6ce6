"""Whether a stored run can continue under the loaded definition, and the entries that migrate it."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from waystate.definition.codec import jsonable
from waystate.definition.compiled import Definition, Migration, State
from waystate.definition.fitting import fitted
from waystate.machine.entries import MIGRATED, REDEFINED, Entry, in_sequence
from waystate.machine.members import Member
from waystate.machine.node import ENDED
from waystate.machine.state import RunState
from waystate.values.errors import Refused, WorkError
from waystate.values.patch import diff
from waystate.values.strict import Json, clone, printable

if TYPE_CHECKING:
    from waystate.definition.prover import Move


class _Misfit(Exception):
    pass


def refit(member: Member, workflow: Definition) -> list[Entry]:
    """The entries that migrate a run to `workflow`, or `DEFINITION_CHANGED`. An ended run needs none."""
    run = member.run
    if run.ended:
        return []
    if run.revision > workflow.version:
        message = f"Run {run.id} is at version {run.revision} of {run.workflow!r}; this code has {workflow.version}."
        raise Refused("DEFINITION_CHANGED", f"{message} Use the newer code.")
    try:
        # Validators are code, and change without the shape. What they tidy must not change under running work.
        has_new_validators = not workflow.validators.issubset(run.validators)
        if run.shape != workflow.digest or (has_new_validators and not run.graph.active):
            return _carried(member, workflow)
        codec, stored = workflow.context, run.context.root
        if has_new_validators:
            codec.validated(stored, earlier=[(codec, stored)], excusable=run.validators)
        elif codec.model is not None:
            codec.decode(stored)
        return []
    except (_Misfit, WorkError) as error:
        message = f"Run {run.id} does not fit {run.workflow!r} as it is now defined. {error}"
        advice = "Restore the definition, or raise its version and declare a migration."
        raise Refused("DEFINITION_CHANGED", printable(f"{message} {advice}")) from error


def _carried(member: Member, workflow: Definition) -> list[Entry]:
    run = member.run
    context, name, moved = run.context.freeze(), run.state, False
    changes: list[Json] = []
    memories = {state: state for state in run.memory}
    names = set(member.definition.states)
    for version in range(run.revision, workflow.version):
        migration = workflow.migrations.get(version)
        if migration is not None:
            after = _migrated(migration, version, context)
            same = _renames(migration, names, workflow)
            # Only a state that gives up its name for a new one goes on with its visit.
            if (new := migration.states.get(name, name)) != name:
                moved |= name in workflow.states or new in names
            names = {migration.states.get(each, each) for each in names}
            changes.append({"revision": version + 1, "states": dict(migration.states), "renamed": same})
            changes[-1]["patch"] = diff(context, after)
            context, name = after, new
            memories = {old: migration.states.get(new, new) for old, new in memories.items()}
    state = workflow.states.get(name)
    if state is None:
        raise _Misfit(f"Its state {name!r} is no longer defined.")
    _check_work(workflow, run, state, moved)
    if workflow.rules:
        from waystate.definition.prover import past_problem

        initial, past = moves(member.past(), [change["renamed"] for change in changes])
        if problem := past_problem(workflow, initial, past, name):
            raise _Misfit(problem)
    kind = MIGRATED if changes else REDEFINED
    last: Json = changes.pop() if changes else {"patch": []}
    last |= {"revision": workflow.version, "shape": workflow.digest, **_standing(run, state, moved, member.now)}
    if not workflow.validators.issubset(run.validators):
        last["validators"] = sorted(workflow.validators.union(run.validators))
    expected = workflow.refit(context) if workflow.refit else context
    last["patch"] += diff(context, fitted(workflow.context, expected, "Its context", run.context.root, run.validators))
    for old, new in memories.items():
        codec = workflow.states[new].memory if new in workflow.states else None
        stored = run.memory[old].freeze()
        now = stored if codec is None else fitted(codec, stored, f"The memory of {new!r}", stored, run.validators)
        if patch := diff(stored, now):
            last.setdefault("memories", {})[new] = patch
    return in_sequence([kind.entry(run, member.now, data) for data in (*changes, last)])


def _renames(migration: Migration, names: set[str], workflow: Definition) -> dict[str, str]:
    """The states that a migration only renames. For the rules, only those keep their past visits."""
    targets = list(migration.states.values())
    return {
        old: new
        for old, new in migration.states.items()
        if old not in workflow.states and new not in names and targets.count(new) == 1
    }


def _migrated(migration: Migration, version: int, context: Json) -> Json:
    if migration.context is None:
        return context
    try:
        after = migration.context(clone(context))
    except Exception as error:
        raise _Misfit(f"Migration {version} raised {error!r}.") from error
    if not isinstance(after, dict):
        raise _Misfit(f"Migration {version} must return the new context as a dict, not {type(after).__name__}.")
    return jsonable(after)


def _check_work(workflow: Definition, run: RunState, state: State, moved: bool) -> None:
    work, move = run.work, run.move
    if moved and state.step is not None and (move is not None or (work is not None and work.returned)):
        raise _Misfit(f"Its work in {run.state!r} is still open, so the step of {state.name!r} would be skipped.")
    if work is None and move is None and run.stepped and not moved and 0 < len(state.own) == len(state.edges):
        raise _Misfit(f"Only its step can leave {state.name!r}, and that has already run.")
    if work is not None and not work.returned and state.step is None:
        raise _Misfit(f"The step of {state.name!r} is unfinished, and no longer defined.")
    if work is not None and work.held is not None and work.held not in state.own:
        raise _Misfit(f"Its step chose {work.held!r}, which is no longer a transition of its own.")
    if move is not None:
        edge, actor = state.edges.get(move.name), move.claim["actor"]
        if edge is None or (edge.action is None and not move.returned):
            raise _Misfit(f"The action of {move.name!r} is unfinished, and no longer defined.")
        if (edge.human and actor["kind"] != "human") or (edge.role and edge.role not in actor["roles"]):
            raise _Misfit(f"{move.name!r} is claimed by a caller who may no longer take it.")
    for task in run.graph.tasks.values():
        to_run = not task.returned and (task.status not in ENDED or task.fails or task.status == "skipped")
        if to_run and task.work is not None and task.work not in workflow.tasks:
            raise _Misfit(f"Its task {task.work!r} is unfinished, and no longer defined.")


def _standing(run: RunState, state: State, moved: bool, now: float) -> Json:
    """What the visit now has: its old deadlines, and any timer, step or end that the state has gained."""
    idle = run.work is None and run.move is None
    anew = moved and idle
    since = now if anew else run.entered
    gained = idle and not run.stepped and (bool(state.own) or state.name != run.state)
    flags = {
        "entered": anew,
        "timers": {name: run.timers.get(name, since + delay) for name, delay in state.timers.items()}
        | {name: run.timers[name] for name in state.dated if name in run.timers},
        "undated": [name for name in state.dated if name not in run.timers],
        "terminal": state.terminal,
        "step": state.step is not None and (anew or gained),
        "chain": state.chains and (anew or not run.stalled),
    }
    return {name: value for name, value in flags.items() if value}


def moves(entries: Iterable[Entry], renames: Iterable[Mapping[str, str]] = ()) -> "tuple[str, list[Move]]":
    """The first state and the moves of a run's past, under the names that migrations have given its states."""
    from waystate.definition.prover import Move

    initial = ""
    past: list[Move] = []

    def rename(states: Mapping[str, str]) -> None:
        nonlocal initial
        initial = states.get(initial, initial)
        for index, move in enumerate(past):
            target = move.target and states.get(move.target, move.target)
            past[index] = move._replace(source=states.get(move.source, move.source), target=target)

    for entry in entries:
        data, actor = entry.data, entry.actor
        if entry.kind == "started":
            initial = data["state"]
        elif entry.kind == "migrated":
            rename(data["renamed"])
        elif entry.kind == "transition":
            stopped = "interrupts" in data and data["via"] == "caller"
            past.append(
                Move(data["from"], data["name"], data["to"], data["via"], actor.kind == "human", actor.roles, stopped)
            )
    for states in renames:
        rename(states)
    return initial, past
