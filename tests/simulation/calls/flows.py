"""The workflows whose steps, tasks and actions follow scripts."""

from datetime import timedelta

from tests.simulation.calls import scripts
from tests.simulation.calls.acting import function, perform
from tests.simulation.calls.scripts import ACTIONS, CALLS, TASKS
from waystate import Transition, Workflow

# The seconds after which each timer fires.
TIMERS = {"remind": 0.15, "late": 1.5, "due": 0.6}
_CALL = {"verb": "call", "is_async": False, "pause": 0.02, "failures": 1, "catches": False, "has_id": False}
_PAY = _CALL | {"kind": "pay", "times": 1, "script": []}
# What a timer's action does, since no caller gives it a job.
_TIMED = {
    "script": [_PAY, {"verb": "sleep", "seconds": 0.2}, _PAY | {"kind": "plain"}],
    "pause": 0.02,
    "failures": 1,
    "clashes": False,
    "spawns": [],
}


def _do(is_async, step, kind, job, tag):
    script = job["unrepeatable script" if kind == "pay" else "script"]
    # After a write conflict it starts from another context, so its calls are other calls.
    run, task = step._attempt.place
    stored = (each.entry.data for each in step.deps.world.ledger.journals[run])
    tag += "'" * sum("unmerged" in data and data["task"] == task for data in stored)
    effect = yield from perform(is_async, step, kind, job, tag, script)
    step.context["marks"].append(effect.mark)
    if job["clashes"]:
        step.context["last"] = effect.mark
    for index, each in enumerate(job["spawns"]):
        step.spawn(each["kind"] + " async" * each["is_async"], each, f"{tag}+{index}", optional=each["optional"])
    effect.spawns = len(job["spawns"])
    return effect


def _declare(workflow, kind, is_async):
    def work(is_async, step, job=None, tag=None):
        if job is None:  # It is an action, and each claim is another piece of work.
            job, tag = step.arguments.get("job", _TIMED), f"{step.context['tag']}~{step._attempt.place[1]}"
        yield from _do(is_async, step, kind, job, tag)

    return workflow.task(name=kind + " async" * is_async, **CALLS[kind])(function(work, is_async))


def scripted(name, kind, *, is_async=False, is_hasty=False, on_error=None, rules=()):
    workflow, tasks = Workflow(name, rules=rules), {}
    for each in TASKS:
        tasks[each] = _declare(workflow, each, is_async)
        _declare(workflow, each, not is_async)

    def plan(is_async, step):
        job = step.context["job"]
        effect = yield from _do(is_async, step, kind, job, step.context["tag"])
        effect.choice = job["then"]
        return job["then"]

    def due(step):
        """A datetime has only microseconds, so it is a little later than the checks require."""
        return step.now + timedelta(seconds=TIMERS["due"] + 0.001) if len(step.context["marks"]) % 3 else None

    reminding = {"remind": Transition(None, after=TIMERS["remind"], action=tasks["plain"])} if is_hasty else {}
    late = {"late": Transition("review", after=TIMERS["late"])} if is_hasty else {}
    stops = {
        "stop": Transition("done", interrupts=True),
        "stop and ask": Transition("review", interrupts=True),
        **{f"stop {each}": Transition("done", interrupts=True, action=tasks[each]) for each in ACTIONS},
    }
    onward = {"done": "done", "review": "review"}
    workflow.step(onward | stops | reminding | late, "plan", on_error, **CALLS[kind])(function(plan, is_async))
    answers = {
        "approve": Transition("done", actor="human"),
        "remark": Transition(None),
        "refer": Transition("review", guard=lambda step: step.arguments["ticket"] % 2),
        "due": Transition("done", at=due, action=tasks["plain"] if is_hasty else None),
        **{f"reject {each}": Transition("done", action=tasks[each]) for each in ACTIONS},
    }
    workflow.state("review", answers | reminding)
    workflow.state("done", terminal=True)
    return workflow


_PLAIN, _AWAITING, _HASTY = scripts.WORKFLOWS
WORKFLOWS = [
    scripted(_PLAIN, "plain"),
    scripted(_AWAITING, "flaky", is_async=True),
    scripted(_HASTY, "plain", is_hasty=True, on_error="review"),
]
