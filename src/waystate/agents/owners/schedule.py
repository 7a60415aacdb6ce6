"""Chooses the owners that run next, from those that are due. It visits only them and their dependents."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

Neighbours: TypeAlias = Callable[[str], Iterable[str]]


def reached(starts: Iterable[str], neighbours: Neighbours) -> dict[str, str]:
    """The starts and all that they lead to, nearest first, each with the one that led to it."""
    found = {name: name for name in starts}
    queue = list(found)
    for name in queue:
        for other in neighbours(name):
            if other not in found:
                found[other] = name
                queue.append(other)
    return found


def cycle(name: str, wanted: Sequence[str], dependencies: Neighbours) -> str | None:
    """The shortest cycle that `name` would close by depending on `wanted`, spelled out."""
    found = reached(wanted, dependencies)
    if name not in found:
        return None
    path = [name]
    while found[path[-1]] != path[-1]:
        path.append(found[path[-1]])
    return " -> ".join([name, *reversed(path)])


def batch(
    due: Sequence[str], dependents: Neighbours, runs: Mapping[str, int], plain: Callable[[str], bool]
) -> dict[str, list[str]]:
    """The owners to spawn together, each with those that it waits for. One that waits may turn out not to be due.

    Waiting inside a batch lets a fast branch pass a slow one, and only `plain` owners take part in it. The members of a
    cycle run one at a time, whichever has had the fewest `runs`, and what lies behind them is left for a later batch.
    """
    if len(due) == 1:
        return {due[0]: []}
    graph = {name: list(dependents(name)) for name in reached(due, dependents)}
    upstream: dict[str, list[str]] = {name: [] for name in graph}
    for name, others in graph.items():
        for other in others:
            upstream[other].append(name)
    order = {name: index for index, name in enumerate(due)}
    first: dict[str, list[str]] = {}
    later: dict[str, list[str]] = {}
    awaitable: set[str] = set()
    for group in _groups(graph, upstream):
        after = [other for name in group for other in upstream[name] if other not in group]
        if not after:
            name = min(group & order.keys(), key=lambda each: (runs.get(each, 0), order[each]))
            first[name] = []
        elif len(group) == 1 and awaitable.issuperset(after) and plain(name := min(group)):
            later[name] = after
        else:
            continue
        if len(group) == 1 and plain(name):
            awaitable.add(name)
    first = {name: [] for name in due if name in first}
    # Looking ahead costs a task for each owner, so it is only done where one of them could start early.
    early = any(len(after) < len(first) and all(other in first for other in after) for after in later.values())
    return first | later if early else first


def _groups(graph: Mapping[str, list[str]], upstream: Mapping[str, list[str]]) -> Iterator[set[str]]:
    """The strongly connected components, upstream first, by Kosaraju's two searches."""
    finished: list[str] = []
    left = set(graph)
    stack = [("", iter(graph))]
    while stack:
        other = next((each for each in stack[-1][1] if each in left), None)
        if other is None:
            finished.append(stack.pop()[0])
        else:
            left.remove(other)
            stack.append((other, iter(graph[other])))
    placed: set[str] = set()
    for name in reversed(finished[:-1]):
        if name not in placed:
            group = set(reached([name], lambda each: (other for other in upstream[each] if other not in placed)))
            placed.update(group)
            yield group
