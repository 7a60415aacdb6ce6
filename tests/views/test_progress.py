from collections import Counter

import pytest

from tests.views.helpdesk import one_step
from waystate import Runtime, Workflow
from waystate.engine.host import Host
from waystate.views.progress import Progress

fan = Workflow("fan")


@fan.task
def leaf(step, number: int):
    if number == 7:
        raise ValueError("unlucky")


@fan.step(to="done")
def spread(step):
    for number in range(step.context["tasks"]):
        step.spawn(leaf, number, optional=True)


fan.state("done", terminal=True)


@pytest.mark.parametrize("total", [10, 450])
def test_the_line_counts_the_tasks_as_each_commit_leaves_them(total):
    progress, lines, expected = Progress(), [], []

    def heard(run, definition, entries):
        progress(run, definition, entries)
        if run.state == "spread" and run.shown:
            tally = Counter(task.status for task in run.shown)
            open_and_failed = "".join(f", {tally[each]} {each}" for each in ("running", "failed") if tally[each])
            expected.append(f"spread: {tally['completed'] + tally['failed']} of {total} tasks{open_and_failed}")
            lines.append(progress.text)

    with Runtime(":memory:", [fan]) as rt:
        Host(rt).listen(heard)
        rt.start(fan, {"tasks": total})
    assert lines == expected != []
    assert progress.text == "done: step 1"


def test_the_line_counts_a_steps_calls_and_names_the_one_that_runs():
    progress, lines = Progress(), []

    def search():
        lines.append(progress.text)

    def agent(step):
        step.call(search)
        step.call(lambda: step.call(search), name="helper")

    with Runtime(":memory:", [one_step(agent)]) as rt:
        Host(rt).listen(progress)
        rt.start("agent")
    assert lines == ["agent: step 1, 1 call, in search", "agent: step 1, 3 calls, in search"]
    assert progress.text == "done: step 1"
