"""Running an agent in a step that is then replayed."""

from tests.adapters.flows import answer, completed
from tests.engine.flows import ANA, one_step
from waystate import Runtime, Workflow


def flow_of(work, *rules, **options):
    return one_step(work, workflow=Workflow("flow", rules=rules, **options))


def twice(function, *rules):
    """Awaits `function()` in a step that replays once. Gives its first and second result, and the run."""

    async def work(step):
        results.append(await function())
        await step.ask_human("Fine?")

    results = []
    with Runtime(":memory:", [flow_of(work, *rules)]) as rt:
        run = completed(answer(rt, rt.start("flow"), "approve", {}, ANA))
    first, second = results
    return first, second, run


async def caught(pending, kind):
    try:
        await pending
    except kind as error:
        return error
    raise AssertionError(f"No {kind.__name__} was raised.")


def names(run):
    return [task.name for task in run.tasks if task.name != "ask_human"]
