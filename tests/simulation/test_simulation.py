"""The engine keeps its promises on seeded schedules, and the simulation notices when it does not."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.regressions import REGRESSIONS, put_back
from tests.simulation.seeds import simulate

SEEDS, AT_ONCE = 300, 25


@pytest.mark.parametrize("first", range(0, SEEDS, AT_ONCE))
def test_no_seed_breaks_a_promise(first):
    results = [simulate(seed) for seed in range(first, first + AT_ONCE)]
    assert not any(each.check for each in results), "\n".join(each.report() for each in results if each.check)
    counts = sum((each.counts for each in results), Counter())
    assert counts["crashes"] and counts["takeovers"] and counts["call resolve"] and counts["call submit"]


def python(*arguments, **environment):
    command, top = [sys.executable, *arguments], Path(__file__).parents[2]
    return subprocess.run(command, cwd=top, env=os.environ | environment, capture_output=True, text=True)


def test_a_seed_gives_the_same_history_in_any_process_and_after_any_other_seed():
    program = "from tests.simulation.seeds import simulate\nfor seed in range(12): print(simulate(seed, True).digest)"
    here = [simulate(seed, traced=True).digest for seed in reversed(range(12))][::-1]
    assert len(set(here)) == 12
    for hash_seed in ("1", "2"):
        assert python("-c", program, PYTHONHASHSEED=hash_seed).stdout.split() == here


def search(name):
    """The first seed that breaks a promise with that fault, of the 2,000 from the one that last did."""
    first = REGRESSIONS[name].seed
    with put_back(name):
        return next((result for seed in range(first, first + 2000) if (result := simulate(seed)).check), None)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_fault_that_is_put_back_is_found(name):
    found = search(name)
    assert found is not None and found.check != "the_simulation_runs"
    assert simulate(found.seed).check is None


def test_a_failure_prints_its_trace_its_seed_and_how_to_see_it_again():
    name = "013c8dc-limit-hides-an-unknown-outcome"
    found = search(name)
    ran = python("-m", "tests.simulation", str(found.seed), "--put-back", name)
    assert ran.returncode == 1 and "commits run0 #1 started" in ran.stdout
    assert f"Seed {found.seed} broke {found.check}" in ran.stdout
    assert f'make simulate ARGS="{found.seed} --put-back {name}"' in ran.stdout
