"""A request to a model is made, streamed and charged once, however often its step replays."""

import asyncio
import json
from functools import partial
from threading import Event

import pytest
from pydantic import BaseModel

from tests.adapters.flows import PRICES, Shop, answer, asking, completed, pieces, told
from tests.adapters.model import GATEWAY, GATEWAY_KEY, KEY, call, plan
from tests.engine.flows import ANA, one_step
from waystate import Limits, Runtime, ToolRule
from waystate.testing import ForgetfulRuntime

REFUND = plan(call("lookup", order="a"), call("refund", order="a", amount=20))
DONE = ["lookup a", "refund a 20"]


class Verdict(BaseModel):
    fair: bool
    score: int


@pytest.mark.parametrize("durable", [False, True], ids=["bare", "adapted"])
def test_outside_a_step_an_agent_works_as_ever(framework, model, durable):
    async def both():
        reply = await framework.run(agent, REFUND)
        return reply, "".join([piece async for piece in framework.stream(agent, REFUND)])

    shop = Shop()
    agent = framework.agent(model.url, shop.tools, durable=durable)
    reply, streamed = asyncio.run(both())
    assert (json.loads(reply.output)[1], reply.tokens, streamed) == ("Refunded 20.", 3300, reply.output)
    assert shop.done == DONE * 2
    assert [bool(request.get("stream")) for request in model.requests] == [False] * 3 + [True] * 3


@pytest.mark.parametrize("how", ["async", "sync", "streamed"])
def test_a_replay_asks_runs_emits_and_charges_nothing(framework, model, runtime, how):
    shop = Shop()
    agent = framework.agent(model.url, shop.tools, options={"prices": PRICES})
    rt = runtime(asking(framework, agent, REFUND, how=how, then_wait=True))
    run = answer(rt, rt.start("flow"), "approve", {}, ANA)
    assert (told(run)[1], shop.done, len(model.requests)) == ("Refunded 20.", DONE, 3)
    assert [task.name for task in run.tasks][:5] == ["model", "lookup", "model", "refund", "model"]
    assert ("".join(pieces(rt, run)), run.spent) == (run.context["output"], pytest.approx(3))
    assert how == "streamed" or run.context["tokens"] == 3300


@pytest.mark.parametrize("how", ["async", "sync", "streamed"])
def test_a_step_may_be_replayed_after_every_call(framework, model, how):
    shop = Shop()
    flow = asking(framework, framework.agent(model.url, shop.tools), REFUND, how=how)
    with ForgetfulRuntime(":memory:", [flow]) as rt:
        assert (told(rt.start(flow))[1], shop.done, len(model.requests)) == ("Refunded 20.", DONE, 3)


def test_text_is_emitted_while_the_model_writes(framework, model, plain):
    def first_half():
        early.extend(next(entry for entry in rt.follow("run") if entry.kind == "emitted").data["items"])

    early, model.midway = [], first_half
    rt = plain(asking(framework, framework.agent(model.url), plan(answer="one two ")))
    run = completed(rt.start("flow", id="run"))
    assert (early, "".join(pieces(rt, run))) == (["one "], "one two ")


def test_the_frameworks_own_stream_is_live(framework, model, plain):
    async def work(step):
        async for _ in framework.stream(agent, plan(answer="one two ")):
            arrived.set()

    arrived, early, agent = Event(), [], framework.agent(model.url)
    model.midway = lambda: early.append(arrived.wait(10))
    completed(plain(one_step(work)).start("flow"))
    assert early == [True]


def test_a_known_model_is_charged_its_list_price(framework, model, plain):
    run = completed(plain(asking(framework, framework.agent(model.url), plan(answer="Hi"))).start("flow"))
    assert run.spent == pytest.approx((1000 * 0.15 + 100 * 0.60) / 1e6)


def test_a_budget_stops_the_agent_and_a_retry_pays_only_for_the_rest(framework, model, plain):
    shop = Shop()
    rt = plain(asking(framework, framework.agent(model.url, shop.tools, options={"prices": PRICES}), REFUND))
    run = rt.start("flow", limits=Limits(cost=1.5))
    assert (run.error.code, len(model.requests)) == ("LIMIT_REACHED", 2)
    run = completed(rt.retry(run.id, Limits(cost=10)))
    assert (run.spent, len(model.requests), shop.done) == (pytest.approx(3), 3, DONE)


def test_structured_output_has_its_type_on_replay(framework, model):
    async def work(step):
        outputs.append((await framework.run(agent, prompt)).output)
        await step.ask_human("Fine?")

    outputs, agent = [], framework.agent(model.url, Shop().tools, output=Verdict)
    prompt = plan(call("lookup", order="a"), answer={"fair": True, "score": 7})
    with Runtime(":memory:", [one_step(work)]) as rt:
        completed(answer(rt, rt.start("flow"), "approve", {}, ANA))
    assert (outputs, len(model.requests)) == ([Verdict(fair=True, score=7)] * 2, 2)


def test_concurrent_runs_of_one_agent_keep_their_own_replies(framework, model):
    async def work(step):
        order = ["one", "two"] if len(model.requests) % 2 else ["two", "one"]
        replies = await asyncio.gather(*(framework.run(agent, plan(answer=each)) for each in order))
        step.context["said"] = {each: reply.output for each, reply in zip(order, replies, strict=True)}
        await step.ask_human("Fine?")

    agent = framework.agent(model.url)
    with Runtime(":memory:", [one_step(work)]) as rt:
        run = rt.start("flow")
        model.requests.append("so the replay starts them in the other order")
        run = completed(answer(rt, run, "approve", {}, ANA))
    assert (run.context["said"], len(model.requests)) == ({"one": "one", "two": "two"}, 3)


def test_an_edited_system_prompt_strands_no_waiting_run(framework, model, plain):
    def deploy(instructions):
        agent = framework.agent(model.url, shop.tools, instructions=instructions)
        return plain(asking(framework, agent, REFUND, ToolRule("refund", by="human")))

    shop = Shop()
    run = deploy("Be brief.").start("flow")
    completed(answer(deploy("Be kind."), run, "approve", {}, ANA))
    assert [request["messages"][0]["content"] for request in model.requests] == ["Be brief.", "Be brief.", "Be kind."]


def test_another_prompt_on_replay_fails_the_run_and_repeats_nothing(framework, model, plain):
    agent = framework.agent(model.url)
    run = plain(asking(framework, agent, plan(answer="one"), then_wait=True)).start("flow")
    run = answer(plain(asking(framework, agent, plan(answer="two"), then_wait=True)), run, "approve", {}, ANA)
    assert (run.error.code, len(model.requests)) == ("REPLAY_DIVERGED", 1)


def test_a_models_error_has_the_frameworks_type_on_replay(framework, model, plain):
    async def work(step):
        try:
            await framework.run(agent, plan(answer="Hi"))
        except framework.ModelError as error:
            caught.append((type(error), error.status_code, str(error)))
        step.context["output"] = (await framework.run(agent, plan(answer="Hi"))).output
        await step.ask_human("Fine?")

    caught, agent, model.errors = [], framework.agent(model.url), {1: 500}
    rt = plain(one_step(work))
    run = completed(answer(rt, rt.start("flow"), "approve", {}, ANA))
    first, replayed = caught
    assert (first, first[1], run.context["output"], len(model.requests)) == (replayed, 500, "Hi", 2)


@pytest.mark.parametrize("how", ["async", "sync", "streamed"])
def test_a_retry_after_an_outage_makes_only_the_failed_request_again(framework, model, plain, how):
    shop, model.errors = Shop(), {2: 500}
    rt = plain(asking(framework, framework.agent(model.url, shop.tools), REFUND, how=how))
    run = rt.start("flow")
    assert run.status == "failed" and "Not today" in run.error.message
    assert (told(rt.retry(run.id))[1], shop.done, len(model.requests)) == ("Refunded 20.", DONE, 4)


@pytest.mark.parametrize(("headers", "key"), [(None, KEY), (GATEWAY, GATEWAY_KEY)], ids=["the model's", "a header's"])
def test_a_key_that_the_provider_quotes_is_not_stored(framework, model, plain, monkeypatch, headers, key):
    model.errors = {1: 401}
    monkeypatch.setattr(framework, "chat", partial(framework.chat, headers=headers))
    rt = plain(asking(framework, framework.agent(model.url), plan(answer="Hi")))
    stored = str([entry.data for entry in rt.history(rt.start("flow").id)])
    assert "Not today" in stored and key not in stored


def test_neither_instructions_nor_prompt_are_stored(framework, model, plain):
    agent = framework.agent(model.url, instructions="Never mention the zebra.")
    rt = plain(asking(framework, agent, plan(answer="Hi")))
    stored = str([entry.data for entry in rt.history(completed(rt.start("flow")).id)])
    assert "Hi" in stored and "zebra" not in stored and "turns" not in stored
