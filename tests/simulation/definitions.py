"""The code of every simulated run."""

from tests.simulation import flows
from tests.simulation.calls import flows as calling
from waystate.definition.builder import compiled
from waystate.definition.question import QUESTION, question

_DEFINITIONS = {workflow.name: compiled(workflow) for workflow in (*flows.WORKFLOWS, *calling.WORKFLOWS)}


def definition_of(run):
    return question(run.input) if run.workflow == QUESTION else _DEFINITIONS[run.workflow]
