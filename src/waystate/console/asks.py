"""What a run asks of the person who looks at it."""

from typing import NamedTuple

from waystate.console.forms import Form
from waystate.console.visit import Visit
from waystate.definition.compiled import Edge
from waystate.views.detail import Detail
from waystate.views.facts import facts
from waystate.views.questions import starting_values


class Choice(NamedTuple):
    """A transition as a form. `hindrance` says why this person cannot take it."""

    edge: Edge
    label: str
    form: Form
    hindrance: str | None


class Ask(NamedTuple):
    """A run's choices: the `first` are those for humans alone, if it has any."""

    detail: Detail
    first: list[Choice]
    others: list[Choice]

    def choice(self, name: str) -> Choice | None:
        """The one of that name."""
        return next((each for each in (*self.first, *self.others) if each.edge.name == name), None)


def asked(visit: Visit, detail: Detail) -> Ask:
    """The transitions that a run offers now."""
    run = detail.run
    choices = [
        Choice(
            edge,
            _label(edge),
            Form(edge.input.schema, starting_values(run, edge.name)),
            visit.hindrance(run, edge.role),
        )
        for edge in facts(run).edges
    ]
    human = [each for each in choices if each.edge.human]
    return Ask(detail, human or choices, [each for each in choices if human and not each.edge.human])


def _label(edge: Edge) -> str:
    words = str(edge.about.get("title") or edge.name.replace("_", " "))
    return words[:1].upper() + words[1:]
