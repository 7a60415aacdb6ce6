"""The code of every simulated run."""

from tests.simulation import flows
from tests.simulation.calls import flows as calling
from tests.simulation.tools import flows as ruled
from waystate.definition.builder import compiled
from waystate.definition.question import QUESTION, question

_DEFINITIONS = {each.name: compiled(each) for each in (*flows.WORKFLOWS, *calling.WORKFLOWS, *ruled.WORKFLOWS)}


def definition_of(run):
    return question(run.input) if run.workflow == QUESTION else _DEFINITIONS[run.workflow]
