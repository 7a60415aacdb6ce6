"""Seeded teams and workspaces whose owners log each run. As a program it makes submits that are killed at a commit."""

import json
import os
import random
import signal
import sys
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from waystate import Runtime, Team, Workspace
from waystate.engine.host import Host


class Tally(BaseModel):
    born: str = ""
    runs: int = 0


def logged(folder, *facts):
    with open(Path(folder, "ran"), "a") as file:
        file.write(json.dumps(facts) + "\n")


def taken(folder):
    """What was logged since the last look."""
    path = Path(folder, "ran")
    lines = path.read_text().splitlines() if path.exists() else []
    path.write_text("")
    return [tuple(json.loads(line)) for line in lines]


def values(collection):
    return list(collection.values() if isinstance(collection, dict) else collection)


def compute(*arguments):
    return sum(each if isinstance(each, int) else sum(values(each)) for each in arguments) % 3


def wiring(seed):
    """`{agent: (its each, or None; the agents that it reads)}`."""
    chance, agents = random.Random(seed), {}
    for index in range(chance.randint(3, 7)):
        sources = ["input.keyed", "input.listed", *(name for name, (each, _) in agents.items() if each)]
        each = chance.choice(sources) if not agents or chance.random() < 0.6 else None
        agents[f"a{index}"] = (
            each,
            chance.sample(list(agents), min(len(agents), chance.randint(not each, 2 - bool(each)))),
        )
    return agents


def team(seed, folder):
    made = Team("graph")
    for name, (each, reads) in wiring(seed).items():
        scope = {"compute": compute, "log": lambda item, name=name: logged(folder, name, item)}
        listed = ", ".join(["item"] * bool(each) + reads)
        exec(f"def {name}(step, {listed}) -> int: log({'item' if each else None}); return compute({listed})", scope)
        made.agent(each=each)(scope[name])
    return made


def links(item, content):
    return content.split()[1:]


def workspace(seed, folder):
    """A file holds a number and the names that it depends on. The number is the sum of theirs, or what it is told."""
    made = Workspace("graph", root=Path(folder, "files"))

    @made.owner("*", memory=Tally, links=links)
    def owner(step, change):
        logged(folder, change.item)
        step.memory.born, step.memory.runs = step.memory.born or change.item, step.memory.runs + 1
        number, *names = change.content.split()
        names = [change.renamed.get(name, name) for name in names]
        if change.message or change.upstream:
            number = change.message or compute([int(change.dependencies[name].split()[0]) for name in names])
        return " ".join([str(number), *names])

    return made


def _submit(kind, seed, folder, transition, arguments, key, lives):
    moments = count()

    def mortal(call):
        def wrapper(*given):
            result = call(*given)
            if next(moments) == lives:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return wrapper

    with Runtime(Path(folder, "runs.db"), [globals()[kind](seed, folder)]) as rt:
        store = Host(rt).store
        store.commit, os.rename, os.replace = map(mortal, (store.commit, os.rename, os.replace))
        rt.submit("run", transition, arguments, key=key)


if __name__ == "__main__":
    for line in sys.stdin:
        if not os.fork():
            _submit(*json.loads(line))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
