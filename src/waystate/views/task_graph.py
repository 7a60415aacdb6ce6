"""A run's spawned tasks: those of each state, and a graph that stays readable however many there are."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from waystate.journal.replay import history
from waystate.journal.store import Store
from waystate.machine.node import TaskStatus
from waystate.machine.run import Run, Task, facts
from waystate.views import diagram

_BOXES = 30
_WORST_FIRST: tuple[TaskStatus, ...] = ("failed", "running", "waiting", "pending", "cancelled", "skipped", "completed")


class Round(NamedTuple):
    """The tasks that one step or action spawned. `until` is the seq at which the round ended, or None if it is open."""

    name: str
    time: float
    tasks: int
    until: int | None


class Box(NamedTuple):
    """A node of the graph, for one task or for several of a kind."""

    node: diagram.Node
    tasks: list[Task]


def spawned(run: Run) -> list[Task]:
    """Its tasks and child runs, without its calls."""
    calls = {node.id for node in facts(run).nodes if node.call is not None}
    return [task for task in run.tasks if task.id not in calls]


def rounds_of(store: Store, run: Run) -> list[Round]:
    """The run's rounds of spawned tasks, oldest first. This reads the whole journal."""
    rounds: list[Round] = []
    members: set[str] = set()
    for entry in history(store, run.id, 0, ("completed", "transition")):
        data, is_open = entry.data, bool(rounds) and rounds[-1].until is None
        if entry.seq > run.seq:
            break
        if spawns := data.get("spawns"):
            if data["task"] not in members:
                if is_open:
                    rounds[-1] = rounds[-1]._replace(until=entry.seq - 1)
                rounds.append(Round(data.get("name", ""), entry.time, 0, None))
                members = set()
            members.update(spawn["id"] for spawn in spawns)
            rounds[-1] = rounds[-1]._replace(tasks=rounds[-1].tasks + sum("internal" not in each for each in spawns))
        elif is_open and entry.kind == "transition" and data["to"] is not None:
            rounds[-1] = rounds[-1]._replace(until=entry.seq)
    return rounds


def boxes_of(run: Run, tasks: Sequence[Task]) -> list[Box]:
    """One box for each task. If that is too many, tasks are grouped by function and depth, or by function alone."""
    works = {node.id: node.work or node.workflow or node.name for node in facts(run).nodes}
    depths: dict[str, int] = {}
    for task in tasks:
        depths[task.id] = 1 + max((depths.get(other or "", 0) for other in (*task.after, task.parent)), default=0)
    keys: list[Callable[[Task], Hashable]] = [
        lambda task: task.id,
        lambda task: (works[task.id], depths[task.id]),
        lambda task: works[task.id],
    ]
    for key in keys:
        groups: dict[Hashable, list[Task]] = {}
        for task in tasks:
            groups.setdefault(key(task), []).append(task)
        if len(groups) <= _BOXES:
            break
    first = {task.id: group[0].id for group in groups.values() for task in group}
    is_grouped = len(groups) < len(tasks)
    return [Box(_node(group, works[group[0].id], first, is_grouped=is_grouped), group) for group in groups.values()]


def _node(group: list[Task], work: str, first: dict[str, str], *, is_grouped: bool) -> diagram.Node:
    own = group[0].id
    after = sorted({first[other] for task in group for other in task.after if other in first} - {own})
    parent = next((first[task.parent] for task in group if task.parent in first and first[task.parent] != own), None)
    if len(group) == 1:
        node = diagram.task_node(group[0])._replace(after=after, parent=parent)
        # Beside boxes that count their tasks, an id before the name would read as a count.
        return node._replace(label=group[0].name) if is_grouped else node
    counts = Counter(task.status for task in group)
    worst = next(status for status in _WORST_FIRST if status in counts)
    some = f"{counts[worst]:,} of " if len(counts) > 1 else ""
    return diagram.Node(own, f"{work}: {some}{len(group):,} tasks", worst, after, parent)
