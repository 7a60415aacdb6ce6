"""An edit to a list's item never lands on another item that a parallel task moved into its place."""

import time
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from waystate import Runtime, Workflow


class Job(BaseModel):
    name: str
    done: bool = False
    rank: int = 0


class Board(BaseModel):
    plain: list[Job] = [Job(name="b"), Job(name="a")]
    bounded: Annotated[list[Job], Field(max_length=9)] = [Job(name="b"), Job(name="a")]


def race(first, second):
    """Two tasks change the same context, and commit in this order."""
    flow = Workflow("flow", context=Board)

    @flow.task
    def early(step):
        first(step.context)

    @flow.task(timeout=60)
    def late(step):
        second(step.context)
        while rt.get(step.run_id).tasks[0].status != "completed":
            time.sleep(0.005)

    @flow.step(to="done")
    def spread(step):
        step.spawn(early)
        step.spawn(late)

    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow]) as rt:
        return rt.start(flow)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("copy", [lambda job: job, Job.model_copy], ids=["moved", "copied"])
@pytest.mark.parametrize("field", ["plain", "bounded"])
def test_sorting_beside_an_edit_is_a_conflict(field, copy, order):
    def sort(board):
        setattr(board, field, sorted(map(copy, getattr(board, field)), key=lambda job: job.name))
        for rank, job in enumerate(getattr(board, field), 1):
            job.rank = rank

    def finish_b(board):
        getattr(board, field)[0].done = True

    run = race(*[sort, finish_b][::order])
    assert not any(job.done for job in getattr(run.context, field) if job.name == "a")
    assert run.error.code == "WRITE_CONFLICT"


@pytest.mark.parametrize("field", ["plain", "bounded"])
def test_edits_to_different_items_merge(field):
    def finish(index):
        return lambda board: setattr(getattr(board, field)[index], "done", True)

    assert [job.done for job in getattr(race(finish(0), finish(1)).context, field)] == [True, True]
