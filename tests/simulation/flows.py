"""The workflows that are simulated, and the random plans that they follow.

A job is a dict: the `kind` of work, how long it takes, and the jobs that it spawns. To add a feature, add a kind with
`@kind`, a key to `job` that `_perform` acts on, or a state to `_workflow`. People take whatever a state offers.
"""

import asyncio
from typing import NamedTuple

from waystate import Retry, Rule, Transition, Workflow
from waystate.engine.extension import Extension
from waystate.values.errors import WorkError

TIMEOUT = 0.4
# The seconds after which each timer fires.
TIMERS = {"remind": 0.15, "late": 0.7, "expire": 1.2, "wake": 0.3}


class Kind(NamedTuple):
    """`behaviour(step, job, effect)` may yield seconds to wait. `policy` is as `@wf.task` takes it."""

    behaviour: object
    policy: dict


KINDS = {}


def kind(**policy):
    def declare(behaviour):
        KINDS[behaviour.__name__] = Kind(behaviour, policy)
        return behaviour

    return declare


@kind()
def plain(step, job, effect):
    """It only does what its job says."""


@kind()
def long(step, job, effect):
    yield step.deps.world.lease * 1.5 + 2 if step.attempt == 1 else 0


@kind(cost=1)
def broken(step, job, effect):
    if step.attempt == 1:
        raise ValueError("An operator must retry it.")


@kind(cost=1, retry=Retry(attempts=3, delay=0.15))
def flaky(step, job, effect):
    if step.attempt <= job["failures"]:
        raise ValueError("It will pass.")


@kind(retry=Retry(attempts=2), fallback="plain")
def hopeless(step, job, effect):
    raise ValueError("Its fallback must do it.")


@kind(timeout=TIMEOUT, retry=Retry(attempts=2, delay=0.05))
def slow(step, job, effect):
    yield TIMEOUT * 1.5 if step.attempt <= job["failures"] else 0


@kind()
def killer(step, job, effect):
    """With three `failures` it kills until it has been blamed."""
    if step.attempt <= job["failures"] or (job["failures"] == 3 and not step.deps.world.ledger.was_blamed(effect)):
        step.deps.end(has_crashed=True)


@kind(repeatable=False)
def pay(step, job, effect):
    effect.has_paid = True


@kind(repeatable=False, retry=Retry(attempts=2, delay=0.05))
def declined(step, job, effect):
    if step.attempt == 1:
        raise ValueError("Nothing was paid.")
    effect.has_paid = True


@kind(repeatable=False, retry=Retry(attempts=3), fallback="plain")
def lose(step, job, effect):
    effect.has_paid = True
    if step.attempt == 1:
        effect.is_lost = True
        raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")


@kind(repeatable=False, timeout=TIMEOUT, retry=Retry(attempts=3))
def stall(step, job, effect):
    effect.has_paid = True
    yield TIMEOUT * 1.5 if step.attempt == 1 else 0


@kind(repeatable=False, retry=Retry(attempts=3))
def garble(step, job, effect):
    effect.has_paid = True
    if step.attempt == 1:
        effect.is_lost, step.context["receipt"] = True, float("nan")


@kind(repeatable=False, retry=Retry(attempts=3), fallback="plain")
def clash(step, job, effect):
    """Two of them that run together write the same key."""
    effect.has_paid, step.context["last"] = True, effect.mark


def _perform(step, name, job, tag, choice=None):
    """Do a job, and tell the ledger. `tag` names it within its family, also in a child that is started anew."""
    effect = step.deps.world.ledger.called(step, name, tag, KINDS[name].policy)
    step.context["marks"].append(effect.mark)
    for index in range(job["emits"]):
        effect.emits.append([effect.mark, index])
        step.emit(effect.emits[-1])
    yield job["pause"]
    if job["spends"]:
        effect.spend = 0.5 + effect.mark / 2**12  # No two are alike.
        step.spend(effect.spend)
    yield from KINDS[name].behaviour(step, job, effect) or ()
    yield job["pause"] / 2
    if job["cancels"]:
        step.cancel(job["cancels"])
    handles = []
    for index, each in enumerate(job["spawns"]):
        handles.append(_spawn(step, each, f"{tag}.{index}", [handles[other] for other in each["needs"]]))
    effect.has_returned, effect.spawns, effect.choice = True, len(handles), choice
    return effect.mark


def _spawn(step, job, tag, needs):
    options = {"optional": job["optional"], "name": job["name"], "priority": job["priority"]}
    if job["kind"] != "child":
        return step.spawn(job["kind"] + " async" * job["is_async"], job, tag, *needs, **options)
    handle = step.spawn(job["workflow"], start_of(job, tag), after=needs, **options)
    if job["timeout"]:
        Extension(step).expire(handle, job["timeout"])
    return handle


def start_of(job, tag):
    """The input of a run that does this job."""
    return {"job": job, "tag": tag, "marks": []}


def _function(work, is_async):
    """A `def` or an `async def` that waits wherever the generator `work` yields."""

    def blocking(step, *args):
        pauses = work(step, *args)
        try:
            while True:
                step.deps.sleep(next(pauses))
        except StopIteration as end:
            return end.value

    async def awaited(step, *args):
        pauses = work(step, *args)
        try:
            while True:
                await asyncio.sleep(next(pauses))
        except StopIteration as end:
            return end.value

    return awaited if is_async else blocking


def _declare(workflow, name, is_async, tasks):
    def work(step, job=None, tag=None, *needs):
        if job is None:  # It is an action, and each claim is another piece of work.
            job, tag = step.arguments.get("job", _SIMPLE), "/".join(step._attempt.place)
        return _perform(step, name, job, tag)

    policy = KINDS[name].policy
    policy = policy | {"fallback": tasks[policy["fallback"]]} if "fallback" in policy else policy
    return workflow.task(name=name + " async" * is_async, **policy)(_function(work, is_async))


def _plan(step):
    job = step.context["job"]
    yield from _perform(step, "plain", job, step.context["tag"], job["then"])
    return job["then"]


def _count(step):
    choice = "count" if len(step.context["marks"]) % 4 else "done"
    yield from _perform(step, "plain", _SIMPLE, "count", choice)
    return choice


def _ship(step):
    yield from _perform(step, "pay", _SIMPLE, step.context["tag"] + "/ship", "done")


def _workflow(name, *, is_async=False, reminder=None, is_hasty=False, on_error=None):
    workflow, tasks = Workflow(name, rules=[Rule(reach="ship", after="approve", by="human")]), {}
    for each in KINDS:
        tasks[each] = _declare(workflow, each, is_async, tasks)
        _declare(workflow, each, not is_async, tasks)

    def timer(name, target, action=None):
        return {name: Transition(target, after=TIMERS[name], action=action)}

    reminding = timer("remind", None, tasks[reminder]) if reminder else {}
    stops = {
        "stop": Transition("done", interrupts=True),
        "stop and ask": Transition("review", interrupts=True),
        **{f"stop {each}": Transition("done", interrupts=True, action=tasks[each]) for each in ACTIONS},
    }
    onward = {each: each for each in ("done", "review", "nap", "count")}
    late = timer("late", "done") if is_hasty else {}
    workflow.step(onward | stops | reminding | late, "plan", on_error)(_function(_plan, is_async))
    answers = {
        "approve": Transition("ship", actor="human"),
        "refer": Transition("review", guard=lambda step: len(step.context["marks"]) % 2),
        **{f"reject {each}": Transition("done", action=tasks[each]) for each in ACTIONS},
    }
    workflow.state("review", answers | reminding | (timer("expire", "done", tasks["plain"]) if is_hasty else {}))
    workflow.step("done", "ship", repeatable=False)(_function(_ship, is_async))
    workflow.state("nap", timer("wake", "count"))
    workflow.step({"count": "count", "done": "done", "stop": stops["stop"]}, "count")(_function(_count, is_async))
    workflow.state("done", terminal=True)
    return workflow


ACTIONS = ("plain", "broken", "flaky", "pay", "lose")
_SIMPLE = {"pause": 0.02, "emits": 0, "spends": False, "failures": 1, "cancels": None, "spawns": []}
_NAMES = ("a", "b")

WORKFLOWS = [
    _workflow("simple"),
    _workflow("awaiting", is_async=True, reminder="flaky", on_error="review"),
    _workflow("hasty", reminder="pay", is_hasty=True),
]


class Mix(NamedTuple):
    """What one seed's plans are made of. A seed that leaves most features out gets further with the rest."""

    kinds: list
    workflows: list
    pauses: list
    depth: int
    # How often a job has each of these.
    optional: float
    needs: float
    cancels: float
    timeouts: float
    is_async: float
    chatter: float
    nests: float


def mix(random):
    common = [name for name in KINDS if name not in ("killer", "long")]
    kinds = [*random.sample(common, random.randint(1, 4)), *["lose"] * random.randint(0, 2)]
    kinds += [name for name, share in (("flaky", 0.3), ("killer", 0.05), ("long", 0.15)) if random.random() < share]
    workflows = random.sample([each.name for each in WORKFLOWS], random.randint(1, len(WORKFLOWS)))
    pauses = random.choice([[0, 0.002, 0.01], [0, 0.02, 0.1], [0.01, 0.1, 0.25]])
    return Mix(
        kinds, workflows, pauses, random.choice([1, 2, 2, 3]), *(random.choice([0, 0.15, 0.5]) for _ in range(7))
    )


def job(random, mix, kind="child", depth=0, earlier=0):
    """A random job. `earlier` is how many were spawned before it, on which it may depend."""
    spawns = []
    if kind == "child" or (depth < mix.depth and random.random() < mix.nests):
        kinds = [*mix.kinds, *["child"] * (depth < mix.depth) * (1 + len(mix.kinds) // 2)]
        many = random.choice([1, 2] if depth else [2, 2, 3])
        spawns = [job(random, mix, random.choice(kinds), depth + 1, index) for index in range(many)]
    made = {
        "kind": kind,
        "name": random.choice(_NAMES),
        "pause": random.choice(mix.pauses),
        "failures": random.randint(1, 3),
        "priority": random.randint(0, 1),
        "is_async": random.random() < mix.is_async,
        "optional": random.random() < mix.optional,
        "needs": [other for other in range(earlier) if random.random() < mix.needs],
        "cancels": random.choice(_NAMES) if random.random() < mix.cancels else None,
        "emits": random.randint(1, 3) if random.random() < mix.chatter else 0,
        "spends": random.random() < mix.chatter,
        "spawns": spawns,
    }
    if made["cancels"] and kind != "child":  # So that what it cancels has got under way.
        made["pause"] = 3 * max(mix.pauses)
    if kind == "child":
        made["workflow"] = random.choice(mix.workflows)
        made["then"] = random.choice(["done", "done", "done", "review", "review", "nap", "count"])
        made["timeout"] = random.choice([0.1, 0.5, 2]) if random.random() < mix.timeouts else None
    return made
