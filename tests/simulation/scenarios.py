"""What a seed simulates. Each scenario has a million seeds of its own, so a change to one leaves the others' alone."""

from typing import NamedTuple

from tests.simulation import checks, flows
from tests.simulation.calls import flows as calling
from tests.simulation.calls.people import Correspondents
from tests.simulation.people import People
from tests.simulation.tools import flows as ruled
from tests.simulation.tools.people import Clerks

_SEEDS_EACH = 1_000_000


class Scenario(NamedTuple):
    """`timers` has the seconds after which each fires. `make simulate` runs the `usual` seeds."""

    workflows: list
    timers: dict
    people: type
    checks: checks.Checks
    usual: range


TASKS = Scenario(flows.WORKFLOWS, flows.TIMERS, People, checks.OF_TASKS, range(10_000))
CALLS = Scenario(calling.WORKFLOWS, calling.TIMERS, Correspondents, checks.OF_CALLS, range(1_000_000, 1_002_000))
TOOLS = Scenario(ruled.WORKFLOWS, calling.TIMERS, Clerks, checks.OF_TOOLS, range(2_000_000, 2_002_000))
SCENARIOS = [TASKS, CALLS, TOOLS]


def scenario_of(seed):
    return SCENARIOS[seed // _SEEDS_EACH % len(SCENARIOS)]
