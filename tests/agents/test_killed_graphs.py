"""On random graphs with `each` and renames, exactly the affected owners run, though processes are killed at random."""

import json
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.agents import graphs
from tests.agents.graphs import compute, taken, values
from tests.agents.website import on_disk
from waystate import Runtime

TURNS = 8


@pytest.fixture(scope="module")
def mortal():
    """Makes a submit in a process that dies after so many commits and writes. True if it did."""
    command, pipe = [sys.executable, "-m", "tests.agents.graphs"], subprocess.PIPE

    def submit(*job):
        print(json.dumps(job, default=str), file=process.stdin, flush=True)
        status = int(process.stdout.readline())
        assert status in (0, -signal.SIGKILL)
        return bool(status)

    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=Path(__file__).parents[2]) as process:
        yield submit


def submitted(rt, mortal, graph, turn, chance, transition, arguments):
    """The context after it, what was logged, and whether it was killed. Every other turn tries to."""
    killed = turn % 2 and mortal(*graph, transition, arguments, str(turn), chance.randrange(5))
    rt.resume("run")
    state = rt.submit("run", transition, arguments, key=str(turn)).context
    assert state.stale == {}
    return state, Counter(taken(graph[2])), bool(killed)


def assert_ran(ran, expected, killed):
    """An owner that was killed before its result was committed runs again, and no other does."""
    assert ran.keys() == expected.keys() and ran >= expected
    assert killed or ran == expected


def edited(given, chance):
    keyed, listed = dict(given["keyed"]), list(given["listed"])
    for _ in range(chance.randint(1, 2)):
        key, index, number = chance.choice("abcdef"), chance.randint(0, len(listed)), chance.randrange(9)
        match chance.randrange(6):
            case 0 | 1:
                keyed[key] = number
            case 2:
                keyed.pop(key, None)
            case 3 | 4:
                listed[index : index + chance.randrange(2)] = [number][: chance.randrange(4)]
            case 5:
                chance.shuffle(listed)
    return {"keyed": keyed, "listed": listed}


def afresh(wiring, given):
    now = {f"input.{key}": value for key, value in given.items()}
    for name, (each, reads) in wiring.items():
        others, items = [now[other] for other in reads], now.get(each)
        outputs = [compute(item, *others) for item in values(items)] if each else compute(*others)
        now[name] = dict(zip(items, outputs, strict=True)) if isinstance(items, dict) else outputs
    return now


def due(wiring, before, now):
    for name, (each, reads) in wiring.items():
        if any(before[other] != now[other] for other in reads):
            items = values(now[each]) if each else [None]
        elif each is None:
            items = []
        elif isinstance(now[each], dict):
            items = [item for key, item in now[each].items() if before[each].get(key) != item]
        else:
            items = (Counter(now[each]) - Counter(before[each])).elements()
        yield from ((name, item) for item in items)


@pytest.mark.parametrize("seed", range(12))
def test_a_team_runs_only_the_items_that_changed(tmp_path, mortal, seed):
    chance, wiring, kills = random.Random(seed), graphs.wiring(seed), 0
    given = {"keyed": {"a": 1, "b": 2, "c": 2}, "listed": [0, 1, 1, 5]}
    with Runtime(tmp_path / "runs.db", [graphs.team(seed, tmp_path)]) as rt:
        rt.start("graph", given, id="run")
        taken(tmp_path)
        for turn in range(TURNS):
            before, now = afresh(wiring, given), afresh(wiring, given := edited(given, chance))
            state, ran, killed = submitted(
                rt, mortal, ("team", seed, tmp_path), turn, chance, "update", {"input": given}
            )
            expected, kills = Counter(due(wiring, before, now)), kills + killed
            assert state.agent_outputs == {name: now[name] for name in wiring}
            assert_ran(ran, expected, killed)
            committed = Counter(each.partition("[")[0] for each in state.agent_execution_order)
            assert committed == Counter(name for name, _ in expected.elements())
        rt.verify("run")
    assert kills


@pytest.mark.parametrize("seed", range(10))
def test_a_workspace_follows_renames_and_runs_only_those_that_they_reach(tmp_path, mortal, seed):
    chance, reads, kills = random.Random(seed), {}, 0
    for index in range(chance.randint(4, 9)):
        reads[index] = chance.sample(list(reads), min(len(reads), chance.randint(0, 3)))
    names, numbers, runs, born = {each: f"n{each}" for each in reads}, dict.fromkeys(reads, 0), Counter(), {}

    def contents():
        return {each: " ".join([str(numbers[each]), *(names[other] for other in reads[each])]) for each in reads}

    with Runtime(tmp_path / "runs.db", [graphs.workspace(seed, tmp_path)]) as rt:
        rt.start("graph", id="run")
        for each, content in contents().items():
            rt.submit("run", "add", {"item": names[each], "content": content})
        for turn in range(TURNS):
            before, target, expected = contents(), chance.choice(list(reads)), []
            if renames := chance.random() < 0.6:
                arguments = {"item": names[target], "to": f"{chance.choice(['', 'sub/'])}m{turn}"}
                names[target] = arguments["to"]
            else:
                numbers[target] = chance.randrange(3)
                arguments, expected = {"item": names[target], "message": str(numbers[target])}, [target]
            for each, others in reads.items():
                if any(contents()[other] != before[other] for other in others):
                    numbers[each] = compute([numbers[other] for other in others])
                    expected.append(each)
                elif renames and target in others:
                    expected.append(each)
            graph, transition = ("workspace", seed, tmp_path), "rename" if renames else "tell"
            state, ran, killed = submitted(rt, mortal, graph, turn, chance, transition, arguments)
            assert_ran(ran, Counter((names[each],) for each in expected), killed)
            runs, born, kills = (
                runs + Counter(expected),
                {each: names[each] for each in expected} | born,
                kills + killed,
            )
            assert on_disk(tmp_path / "files") == {names[each]: content for each, content in contents().items()}
            kept = {name: (item.runs, item.memory.runs, item.memory.born) for name, item in state.items.items()}
            assert kept == {names[each]: (runs[each], runs[each], born.get(each, "")) for each in reads}
        rt.verify("run")
    assert kills
