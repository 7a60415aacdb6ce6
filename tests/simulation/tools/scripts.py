"""Scripts as in `calls/scripts.py`, whose lines are mostly calls of a few tools."""

from tests.simulation.calls import scripts
from tests.simulation.calls.scripts import ACTIONS, job, start_of
from tests.simulation.tools.rules import RULES

__all__ = ["ACTIONS", "job", "mix", "start_of"]

# Tools that have a say in each other's rules.
_THEMES = [["edit", "push"], ["edit", "push"], ["refund"], ["refund"], ["wire"], ["refund", "wire"]]


def mix(random):
    verbs = ["tool"] * 4 + random.sample(["call", "together", "together", "child", "sleep"], random.randint(1, 3))
    return scripts.mix(random)._replace(
        verbs=verbs,
        workflows=random.sample(list(RULES), random.randint(1, len(RULES))),
        nests=0.8,
        tools=random.choice(_THEMES),
        orders=random.choice([[1], [1], [1, 1.0, 2]]),
    )
