"""Calls where they meet retries, Stops, conflicts and task groups."""

import asyncio

from tests.engine.flows import ANA, one_step


def test_a_step_waits_inside_a_task_group(plain):
    async def work(step):
        async with asyncio.TaskGroup() as group:
            answers = [group.create_task(step.ask_human(each)) for each in ("One?", "Two?")]
        step.context["approved"] = [each.result().approved for each in answers]

    def blocking(step):
        asyncio.run(work(step))

    def failing(step):
        raise ExceptionGroup("Both failed", [ValueError("one"), ValueError("two")])

    rt = plain(one_step(work), one_step(blocking, name="blocking"), one_step(failing, name="failing"))
    for run in (rt.start("flow"), rt.start("blocking")):
        for question in run.pending:
            rt.submit(question, "approve", actor=ANA)
        assert rt.get(run.id).context == {"approved": [True, True]}
    assert "Both failed" in rt.start("failing").error.message
