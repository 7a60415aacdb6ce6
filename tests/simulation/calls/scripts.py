"""The random scripts that work follows, as JSON.

A job is a step, a task, an action or a child run. Its `script` is a list of lines, each a dict with a `verb`.
To add a verb, draw its line here with `@line`, and act on it in `acting.py`.
"""

from typing import NamedTuple

from waystate import Retry

TIMEOUT = 0.4
# The policy of each kind of call. `acting.py` says how each behaves.
CALLS = {
    "plain": {},
    "costly": {"cost": 1},
    "broken": {},
    "flaky": {"cost": 1, "retry": Retry(attempts=3, delay=0.15)},
    "hopeless": {"retry": Retry(attempts=2)},
    "slow": {"timeout": TIMEOUT, "retry": Retry(attempts=2, delay=0.05)},
    "killer": {},
    "pay": {"repeatable": False},
    "declined": {"repeatable": False, "retry": Retry(attempts=2, delay=0.05)},
    "lose": {"repeatable": False, "retry": Retry(attempts=3)},
    "stall": {"repeatable": False, "timeout": TIMEOUT, "retry": Retry(attempts=3)},
    "garble": {"repeatable": False},
}
# The kinds that a task can be, and those that an action can.
TASKS = ("plain", "flaky", "slow", "pay", "broken")
ACTIONS = ("plain", "flaky", "pay")
WORKFLOWS = ("calling", "calling async", "calling in haste")
AMOUNTS = (40, 80, 120, 120, 200)


class Mix(NamedTuple):
    """What one seed's scripts are made of. A seed that leaves most features out gets further with the rest."""

    verbs: list
    calls: list
    workflows: list
    pauses: list
    # How often a line or a job has each of these.
    is_async: float
    catches: float
    nests: float
    timeouts: float
    spawns: float
    clashes: float
    # What a `tool` line draws from.
    tools: tuple = ()
    orders: tuple = ()


class Spot(NamedTuple):
    """Where a line stands. Nothing below unrepeatable work may wait. `branch` tells concurrent lines apart."""

    depth: int
    may_wait: bool
    branch: str = ""


LINES = {}


def line(*, waits=False, nests=False):
    def declare(draw):
        LINES[draw.__name__] = (draw, waits, nests)
        return draw

    return declare


@line()
def call(random, mix, spot):
    kind = random.choice(mix.calls)
    inside = Spot(spot.depth + 1, spot.may_wait and CALLS[kind].get("repeatable", True))
    return {
        "kind": kind,
        "is_async": random.random() < mix.is_async,
        "pause": random.choice(mix.pauses),
        "failures": random.randint(1, 3),
        "catches": kind == "hopeless" or random.random() < mix.catches,
        "has_id": random.random() < 0.3,
        "times": random.choice([1, 1, 1, 2]),
        "script": script(random, mix, inside) if spot.depth < 2 and random.random() < mix.nests else [],
    }


@line(nests=True)
def together(random, mix, spot):
    spots = (Spot(spot.depth + 1, spot.may_wait, f"{spot.branch}{index}") for index in range(random.randint(2, 3)))
    return {"is_strict": random.random() < 0.5, "branches": [script(random, mix, each) for each in spots]}


@line(waits=True)
def sleep(random, mix, spot):
    """Concurrent sleeps differ in length, since a replay could not tell two that are alike apart."""
    return {"seconds": random.choice([0, 0.05, 0.3, 1]) + int(f"1{spot.branch}") / 1e5}


@line(waits=True)
def receive(random, mix, spot):
    return {"name": f"note{spot.branch}", "timeout": _timeout(random, mix)}


@line(waits=True)
def ask(random, mix, spot):
    return {"timeout": _timeout(random, mix)}


@line(waits=True, nests=True)
def child(random, mix, spot):
    return {"job": job(random, mix, "child", spot.depth + 1), "catches": random.random() < mix.catches}


@line()
def chatter(random, mix, spot):
    """It emits and spends. A replay knows those by their order, so concurrent lines only pause."""
    return {"is_loud": not spot.branch, "pause": random.choice(mix.pauses)}


@line()
def tool(random, mix, spot):
    """As an agent does, it may look first. `fails_at` has the attempts that do nothing, and say so."""

    def use(name):
        drawn = call(random, mix, Spot(2, may_wait=False))
        return drawn | {"tool": name, "arguments": arguments, "fails_at": random.choice([[], [], [], [1], [2, 3]])}

    arguments = tool_arguments(random, mix)
    return {"uses": [*map(use, ["look"] * (random.random() < 0.5) + [random.choice(mix.tools)])]}


def tool_arguments(random, mix):
    return {"order": random.choice(mix.orders), "amount": random.choice(AMOUNTS)}


def _timeout(random, mix):
    return random.choice([0, 0.1, 0.5, 2]) if random.random() < mix.timeouts else None


def script(random, mix, spot):
    def fits(verb):
        _, waits, nests = LINES[verb]
        return (spot.may_wait or not waits) and (spot.depth < 2 or not nests)

    verbs = random.choices([*filter(fits, mix.verbs)], k=random.randint(1, 2) if spot.depth else random.randint(2, 4))
    return [{"verb": verb, **LINES[verb][0](random, mix, spot)} for verb in verbs]


def mix(random):
    verbs = ["call", "call", *random.sample([each for each in LINES if each != "tool"], random.randint(2, 5))]
    calls = ["plain", *random.sample([each for each in CALLS if each != "killer"], random.randint(1, 3))]
    calls += ["killer"] * (random.random() < 0.1)
    workflows = random.sample(WORKFLOWS, random.randint(1, len(WORKFLOWS)))
    pauses = random.choice([[0, 0.002, 0.01], [0, 0.02, 0.1], [0.01, 0.1, 0.2]])
    return Mix(verbs, calls, workflows, pauses, *(random.choice([0, 0.2, 0.6]) for _ in range(6)))


def job(random, mix, kind="child", depth=0):
    """One for an action may be given to any of them, so it has a script for those that may not wait as well."""
    made = {
        "kind": kind,
        "script": script(random, mix, Spot(depth, may_wait=True)),
        "unrepeatable script": script(random, mix, Spot(2, may_wait=False)),
        "is_async": random.random() < mix.is_async,
        "optional": random.random() < 0.2,
        "clashes": random.random() < mix.clashes,
        "pause": random.choice(mix.pauses),
        "failures": random.randint(1, 2),
        "spawns": [],
    }
    if kind == "child":
        made["workflow"], made["then"] = random.choice(mix.workflows), random.choice(["done", "review"])
        if not depth and random.random() < mix.spawns:
            made["spawns"] = [job(random, mix, random.choice(TASKS), 1) for _ in range(2)]
    return made


def start_of(job, tag):
    """The input of a run that does this job."""
    return {"job": job, "tag": tag, "marks": []}
