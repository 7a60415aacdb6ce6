"""The engine keeps its promises on seeded schedules, and the simulation notices when it does not."""

import os
import subprocess
import sys
from collections import Counter
from itertools import chain
from pathlib import Path

import pytest

from tests.simulation.regressions import REGRESSIONS, put_back
from tests.simulation.scenarios import CALLS, TASKS, TOOLS
from tests.simulation.seeds import simulate

SEEDS, AT_ONCE = 300, 25


def counts_of_sound(seeds):
    results = [*map(simulate, seeds)]
    assert not any(each.check for each in results), "\n".join(each.report() for each in results if each.check)
    return sum((each.counts for each in results), Counter())


@pytest.mark.parametrize("first", range(0, SEEDS, AT_ONCE))
def test_no_seed_breaks_a_promise(first):
    counts = counts_of_sound(range(first, first + AT_ONCE))
    assert counts["crashes"] and counts["takeovers"] and counts["call resolve"] and counts["call submit"]


def test_no_seed_repeats_a_call_or_loses_a_message():
    counts = counts_of_sound(CALLS.usual[:AT_ONCE])
    assert counts["crashes"] and counts["entry parked"] and counts["entry returned"] and counts["call send"]


def test_no_seed_gets_a_call_past_a_rule():
    counts = counts_of_sound(TOOLS.usual[:AT_ONCE])
    assert counts["crashes"] and counts["call fork"] and counts["call permit"] and counts["error TOOL_REFUSED"]
    assert counts["tool push"] and counts["tool refund"] and counts["tool wire"]


def test_cancelling_a_child_survives_a_parent_that_was_read_before_the_childs_tool_call():
    assert counts_of_sound([2000746, 2001022, 2001306])["entry recorded"]


def test_a_call_that_starts_just_as_its_steps_loop_closes_is_ended():
    assert counts_of_sound([2001230])["entry interrupted"]


def test_each_check_of_calls_and_tools_has_a_fault_to_find():
    own = {*chain(*TOOLS.checks)} - {*chain(*TASKS.checks)}
    assert own == {each.check for each in REGRESSIONS.values() if each.check}


def python(*arguments, **environment):
    command, top = [sys.executable, *arguments], Path(__file__).parents[2]
    return subprocess.run(command, cwd=top, env=os.environ | environment, capture_output=True, text=True)


def test_a_seed_gives_the_same_history_in_any_process_and_after_any_other_seed():
    seeds = [*range(12), CALLS.usual[0], TOOLS.usual[0]]
    program = f"from tests.simulation.seeds import simulate\nfor seed in {seeds}: print(simulate(seed, True).digest)"
    here = [simulate(seed, traced=True).digest for seed in reversed(seeds)][::-1]
    assert len(set(here)) == len(seeds)
    for hash_seed in ("1", "2"):
        assert python("-c", program, PYTHONHASHSEED=hash_seed).stdout.split() == here


def search(name):
    """The first seed that breaks a promise with that fault, of the 2,000 from the one that last did."""
    first = REGRESSIONS[name].seed
    with put_back(name) as check:
        results = (simulate(seed, only=check) for seed in range(first, first + 2000))
        return next((each for each in results if each.check and (not check or each.check == check.__name__)), None)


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
