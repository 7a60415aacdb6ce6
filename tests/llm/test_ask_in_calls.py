"""A model that is asked inside a call is asked, charged and streamed once, however often its step replays."""

import asyncio

import pytest

from tests.engine.flows import ANA, one_step
from tests.llm.flows import emitted, entries
from tests.llm.provider import MODEL, refuses, says
from waystate import Limits, Retry, Runtime, current_step
from waystate.llm import ModelUnavailable, ask
from waystate.testing import ForgetfulRuntime

# The provider reports 1,000 tokens in and 100 out, so a request costs 1.
PRICES = (500, 5000)


def plain(prompt) -> str:
    return ask(current_step(), MODEL, prompt, prices=PRICES)


async def awaited(prompt) -> str:
    return await ask(current_step(), MODEL, prompt, prices=PRICES)


def with_current_step(step):
    step.context["said"] = [step.call(plain, "one"), step.call(awaited, "two")]
    step.ask_human("Fine?")


def with_a_closure(step):
    def think(prompt):
        return ask(step, MODEL, prompt, prices=PRICES)

    step.context["said"] = [step.call(think, "one"), step.call(think, "two")]
    step.ask_human("Fine?")


async def concurrently(step):
    async def think(prompt):
        return await ask(step, MODEL, prompt, prices=PRICES)

    step.context["said"] = await asyncio.gather(step.call(think, "one"), step.call(plain, "two"))
    await step.ask_human("Fine?")


@pytest.mark.parametrize("shell", [Runtime, ForgetfulRuntime])
@pytest.mark.parametrize("work", [with_current_step, with_a_closure, concurrently])
def test_a_replay_asks_and_charges_nothing(provider, shell, work):
    provider.script[:] = [says("Hi")]
    with shell(":memory:", [one_step(work)]) as rt:
        run = rt.start("flow")
        rt.submit(run.pending[0], "approve", actor=ANA)
        run = rt.get(run.id)
        assert (run.context["said"], emitted(rt, run), len(provider.requests)) == (["Hi", "Hi"], "HiHi", 2)
        assert run.spent == pytest.approx(2)
        assert {each["task"] for each in entries(rt, run, "spent")} == {task.id for task in run.tasks[:2]}


def test_an_outage_retries_only_its_own_call(provider):
    def work(step):
        for prompt in ("one", "two"):
            step.call(plain, prompt, retry=Retry(attempts=2, on=ModelUnavailable), cost=5)

    provider.script[:] = [says("Hi"), refuses(503), says("Hi")]
    with Runtime(":memory:", [one_step(work)]) as rt:
        assert rt.start("flow").status == "completed"
    assert [request["messages"][-1]["content"] for request in provider.requests] == ["one", "two", "two"]


def test_a_budget_stops_the_next_call_and_a_retry_pays_only_for_the_rest(provider):
    provider.script[:] = [says("Hi")]
    with Runtime(":memory:", [one_step(lambda step: [step.call(plain, each) for each in "abc"] and None)]) as rt:
        run = rt.start("flow", limits=Limits(cost=1.5))
        assert (run.error.code, run.spent) == ("LIMIT_REACHED", pytest.approx(2))
        run = rt.retry(run.id, Limits(cost=10))
    assert (run.status, run.spent, len(provider.requests)) == ("completed", pytest.approx(3), 3)
