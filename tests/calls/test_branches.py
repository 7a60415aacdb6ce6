"""Steps whose branches make calls and wait side by side."""

import asyncio
from functools import partial
from itertools import permutations

import anyio
import pytest

from tests.calls.flows import marked
from tests.engine.flows import one_step
from waystate import Retry, current_step


def pay(order):
    return marked(order.pop("to"))


@pytest.mark.parametrize("given", [lambda order: (pay, order), lambda order: (partial(pay, order=order),)])
def test_a_call_runs_on_its_arguments_as_they_were_when_it_was_made(runtime, given):
    async def work(step):
        order, calls = {}, []
        for order["to"] in "abc":
            calls.append(step.call(*given(order)))
        step.context.update(paid=await asyncio.gather(*calls), order=order)

    assert runtime(one_step(work)).start("flow").context == {"paid": ["a", "b", "c"], "order": {"to": "c"}}


@pytest.mark.parametrize("order", [*permutations("abc")], ids="".join)
def test_a_woken_step_repeats_no_branchs_emit_or_spend(plain, order):
    async def branch(step, name, cost):
        await step.receive(name)
        step.emit(name)
        step.spend(cost)

    async def work(step):
        await asyncio.gather(*(branch(step, name, ord(name)) for name in "abc"))

    rt = plain(one_step(work))
    run = rt.start("flow")
    for name in order:
        rt.resume(rt.send(run.id, name).id)
    history = rt.history(run.id)
    assert [item for each in history if each.kind == "emitted" for item in each.data["items"]] == [*order]
    assert [each.data["cost"] for each in history if each.kind == "spent"] == [*map(ord, order)]


def test_one_retry_runs_again_all_the_failures_that_the_step_raised_together(plain):
    def flaky(number):
        if current_step().attempt == 1:
            raise ConnectionError
        return number

    async def work(step):
        results = await asyncio.gather(*(step.call(flaky, each) for each in range(4)), return_exceptions=True)
        if failures := [each for each in results if isinstance(each, Exception)]:
            raise ExceptionGroup("down", failures)
        step.context["results"] = results

    assert plain(one_step(work, retry=Retry(attempts=2))).start("flow").context == {"results": [0, 1, 2, 3]}


def test_a_call_is_a_coroutine_for_each_kind_of_task_group(plain, ledger):
    async def work(step):
        async with asyncio.TaskGroup() as ours, anyio.create_task_group() as theirs:
            repr(ours.create_task(step.call(marked, "a")))
            theirs.start_soon(step.call, marked, "b")

    assert plain(one_step(work)).start("flow").status == "completed" and sorted(ledger.lines) == ["a", "b"]
