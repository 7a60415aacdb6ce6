"""Counts a workflow's runs by state."""

from collections import Counter
from dataclasses import dataclass, field

from waystate.definition.compiled import Definition
from waystate.engine.host import Host
from waystate.journal.store import Query
from waystate.machine.state import ENDED_STATUSES, OPEN_STATUSES


@dataclass
class StateFigures:
    """The runs in one state. `counts` has the columns "asking" (a person), "open", "completed" and "cancelled".

    `renamed` counts those still stored under each earlier name of the state. `partial` has the columns whose count
    stopped at the limit.
    """

    counts: Counter[str] = field(default_factory=Counter)
    renamed: Counter[str] = field(default_factory=Counter)
    partial: set[str] = field(default_factory=set)


def state_figures(host: Host, definition: Definition, most: int) -> dict[str, StateFigures]:
    """The figures for each state, then for states that only earlier versions have. Each count stops at `most`."""
    figures = {name: StateFigures() for name in definition.states}
    shapes = map(host.stored_shape, host.store.shapes_of(definition.name))
    for name in dict.fromkeys([*definition.states, *(name for shape in shapes for name in shape.states)]):
        for statuses in (OPEN_STATUSES, ENDED_STATUSES):
            tallies = host.store.tally(Query(definition.name, name, statuses, limit=most + 1))
            is_partial = sum(each.number for each in tallies) > most
            for each in tallies:
                state = figures.setdefault(_renamed(definition, name, each.revision), StateFigures())
                column = "asking" if each.asks else "open" if each.status in OPEN_STATUSES else each.status
                state.counts[column] += each.number
                if is_partial:
                    state.partial.add(column)
                if state is not figures.get(name):
                    state.renamed[name] += each.number
    return figures


def _renamed(definition: Definition, state: str, revision: int) -> str:
    for version, migration in sorted(definition.migrations.items()):
        if version >= revision:
            state = migration.states.get(state, state)
    return state
