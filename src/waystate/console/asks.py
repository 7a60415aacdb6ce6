"""What a run asks of the person who looks at it."""

from typing import NamedTuple

from waystate.console.forms import Form
from waystate.console.journals import Seen
from waystate.console.visit import Visit
from waystate.definition.compiled import Edge


class Choice(NamedTuple):
    """A transition as a form. `hindrance` says why this person cannot take it."""

    edge: Edge
    label: str
    form: Form
    hindrance: str | None


class Ask(NamedTuple):
    """A run's choices: the `first` are those for humans alone, if it has any. `timers` are (name, target, time)."""

    seen: Seen
    first: list[Choice]
    others: list[Choice]
    timers: list[tuple[str, str, float]]

    def choice(self, name: str) -> Choice | None:
        """The one of that name."""
        return next((each for each in (*self.first, *self.others) if each.edge.name == name), None)


def asked(visit: Visit, seen: Seen) -> Ask:
    """The transitions that a run offers now."""
    run, state = seen.run, seen.definition.states.get(seen.run.state)
    choices = [
        Choice(edge, _label(edge), Form(edge.input.schema), visit.hindrance(run.workflow, edge.role))
        for edge in run._facts.edges
    ]
    human = [each for each in choices if each.edge.human]
    edges = state.edges.items() if state and choices else ()
    timers = [(name, edge.target, at) for name, edge in edges if edge.target and (at := run._facts.timers.get(name))]
    return Ask(seen, human or choices, [each for each in choices if human and not each.edge.human], timers)


def _label(edge: Edge) -> str:
    words = str(edge.about.get("title") or edge.name.replace("_", " "))
    return words[:1].upper() + words[1:]
