"""Fitting an attempt's spawns and cancels into the graph."""

from collections.abc import Sequence

from waystate.machine.node import ENDED, Node
from waystate.machine.state import RunState
from waystate.values.errors import WorkError
from waystate.values.strict import Json


def numbered(run: RunState, spawner: Node, spawns: Sequence[dict[str, Json]]) -> list[Json]:
    """The spawns as they are stored: with ids, which their dependencies use too."""
    first = run.numbered + 1

    def named(other: int | str) -> str:
        return other if isinstance(other, str) else str(first + other)

    stored = []
    for index, spawn in enumerate(spawns):
        spawn = {"id": str(first + index), **spawn}
        if "after" in spawn:
            _check(run, spawner, spawn["name"], [other for other in spawn["after"] if isinstance(other, str)])
            spawn["after"] = [named(other) for other in spawn["after"]]
        if "refs" in spawn:
            spawn["refs"] = [[path, named(other)] for path, other in spawn["refs"]]
        stored.append(spawn)
    return stored


def _check(run: RunState, spawner: Node, name: str, earlier: list[str]) -> None:
    """Refuse a dependency on a task that is gone, or that itself waits for the spawner."""
    tasks, seen = run.graph.tasks, set(earlier)
    for id in earlier:
        task = tasks.get(id)
        if task is None or task.moving != spawner.moving:
            raise WorkError("INVALID_SPAWN", f"{name!r} depends on task {id}, which is not part of this state's work.")
        if task is spawner:
            reason = f"what it depends on waits for {spawner.name!r}, which ends only when all its spawns have"
            raise WorkError("INVALID_SPAWN", f"{name!r} could never start: {reason}.")
        if task.status not in ENDED:
            fresh = {*task.after, *task.spawned} - seen
            seen |= fresh
            earlier += fresh


def cancelled(run: RunState, canceller: Node, spawns: Sequence[Json], cancels: Sequence[tuple[str, int]]) -> list[str]:
    """The ids of the open tasks that the names mean. A task never cancels itself, nor one that it runs under."""
    spared = {task.id for task in run.graph.lineage(canceller)}
    ids = []
    for name, spawned in cancels:
        ids += [task.id for task in run.graph.named(name) if task.id not in spared]
        ids += [spawn["id"] for spawn in spawns[:spawned] if spawn["name"] == name]
    return list(dict.fromkeys(ids))
