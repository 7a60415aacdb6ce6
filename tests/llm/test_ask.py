import asyncio
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from tests.llm.flows import City, asked, emitted, entries, one_step
from tests.llm.provider import KEY, MODEL, hangs_up, refuses, says, sends
from tests.services import wait_until
from waystate import AsyncRuntime, Limits, Retry, Runtime, Step, Transition, Workflow
from waystate.llm import ModelUnavailable, ask, ask_async

OSLO = '{"name": "Oslo", "large": false}'


def test_a_reply_streams_and_is_charged_at_the_listed_price(provider):
    provider.script += [says("Hello", " there")]
    with asked(lambda step: ask(step, MODEL, "Hi", instructions="Be brief."), cost=1) as (rt, run):
        assert run.context["answer"] == emitted(rt, run) == "Hello there"
        (spent,) = entries(rt, run, "spent")
    assert spent["details"] == {"model": "gpt-4o-mini", "input_tokens": 1000, "output_tokens": 100}
    assert run.spent == pytest.approx((1000 * 0.15 + 100 * 0.6) / 1e6)
    assert [message["content"] for message in provider.requests[0]["messages"]] == ["Be brief.", "Hi"]


def test_a_typed_reply_is_held_to_its_schema_and_given_prices_count(provider):
    provider.script += [says(OSLO)]
    with asked(lambda step: ask(step, MODEL, "A city", City, prices=(2, 10), stream=False)) as (rt, run):
        assert (run.context["answer"], emitted(rt, run)) == (json.loads(OSLO), "")
    assert run.spent == pytest.approx(0.003)
    assert provider.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["name", "large"]


@pytest.mark.parametrize("model", ["test", TestModel()], ids=["name", "object"])
@pytest.mark.parametrize(("kind", "answer"), [(City, {"name": "a", "large": False}), (list[int], [0]), (bool, False)])
def test_the_test_model_fills_any_type(model, kind, answer):
    with asked(lambda step: ask(step, model, "Anything", kind)) as (_, run):
        assert run.context["answer"] == answer


def test_an_unpriced_model_is_charged_the_reservation_once(provider):
    provider.script += [says("Yes")]

    def twice(step):
        return [ask(step, "openai-chat:homemade", "Well?") for _ in range(2)]

    with asked(twice, cost=0.25) as (rt, run):
        assert [data["details"]["priced"] for data in entries(rt, run, "spent")] == [False, False]
    assert run.spent == 0.25


def test_a_budget_that_cannot_see_a_model_is_warned_of(caplog):
    with asked(lambda step: ask(step, TestModel(model_name="free"), "Hi"), Limits(cost=1)) as (_, run):
        assert (run.status, run.spent) == ("completed", 0)
    assert "No price is listed for the model 'free'" in caplog.text


def test_an_agent_keeps_its_tools_and_type_and_each_request_is_charged():
    agent, seen = Agent(TestModel(), output_type=City), []

    @agent.tool
    def look(context: RunContext[str]) -> str:
        seen.append(context.deps)
        return "found"

    workflow = one_step(lambda step: ask(step, agent, "A city", prices=(1, 1)))
    with Runtime(":memory:", [workflow], deps="atlas") as rt:
        run = rt.start(workflow)
        assert len(entries(rt, run, "spent")) == 2
    assert (seen, list(run.context["answer"])) == (["atlas"], ["name", "large"])


@pytest.mark.parametrize("awaited_runtime", [False, True])
def test_it_is_awaited_in_an_async_step_and_runs_in_parallel_tasks(awaited_runtime):
    workflow, model = Workflow("fan"), TestModel(custom_output_text="one two")

    @workflow.task
    def plain(step) -> str:
        return ask(step, model, "Count")

    @workflow.task
    async def awaiting(step) -> str:
        return await ask_async(step, model, "Count")

    @workflow.step(to="done")
    async def fan(step):
        step.context["own"] = await ask(step, model, "Count")
        for task in (plain, awaiting) * 2:
            step.spawn(task)

    workflow.state("done", terminal=True)

    async def main():
        async with AsyncRuntime(":memory:", [workflow]) as rt:
            return await rt.start(workflow)

    with Runtime(":memory:", [workflow]) as rt:
        run = asyncio.run(main()) if awaited_runtime else rt.start(workflow)
    assert [run.context["own"], *(task.output for task in run.tasks)] == ["one two"] * 5


class Talk(BaseModel):
    messages: list[dict] = []


@pytest.mark.parametrize("place", ["context", "memory"])
def test_a_conversation_survives_a_restart(provider, monkeypatch, tmp_path, place):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url.replace("://", "://ana:hunter2@"))
    provider.script += [says("Hello, Ana."), refuses(400), says("Ana.")]
    talk = Workflow("talk", context=Talk)
    talk.state("listening", to={"say": Transition("answer", input=City)})

    @talk.step(to="listening", memory=Talk)
    def answer(step: Step[Talk, Talk]):
        ask(step, MODEL, step.arguments.name, history=getattr(step, place).messages)

    with Runtime(tmp_path / "runs.db", [talk]) as rt:
        id = rt.submit(rt.start(talk).id, "say", {"name": "I am Ana.", "large": True}).id
    with Runtime(tmp_path / "runs.db", [talk]) as rt:
        assert rt.submit(id, "say", {"name": "Who am I?", "large": True}).status == "failed"
        assert rt.retry(id).status == "waiting"
        assert "hunter2" not in repr([entry.data for entry in rt.history(id)])
    assert [each["content"] for each in provider.requests[-1]["messages"]] == ["I am Ana.", "Hello, Ana.", "Who am I?"]


def test_only_the_steps_retry_repeats_a_request(provider):
    provider.script += [refuses(503)]
    with asked(lambda step: ask(step, MODEL, "Hi"), retry=Retry(3, on=ModelUnavailable)) as (_, run):
        assert (run.error.code, len(provider.requests)) == ("MODEL_UNAVAILABLE", 3)


@pytest.mark.parametrize(("asked_for", "waited"), [(20, 20), (1, 2), (9000, 60)])
def test_a_rate_limit_is_waited_out_within_the_retrys_bounds(provider, asked_for, waited):
    provider.script += [refuses(429, headers={"Retry-After": asked_for}), says("Hello")]
    with asked(lambda step: ask(step, MODEL, "Hi"), retry=Retry(2, delay=2, on=ModelUnavailable)) as (rt, run):
        (failure,) = (entry for entry in rt.history(run.id) if entry.kind == "attempt_failed")
    assert (failure.data["error"]["code"], run.context["answer"]) == ("MODEL_RATE_LIMITED", "Hello")
    assert failure.data["retry_at"] - failure.at.timestamp() == pytest.approx(waited, abs=0.01)


FAULTS = {
    "key": (refuses(401, f"Incorrect API key provided: {KEY}"), "MODEL_KEY", "Set a valid one"),
    "name": (refuses(404, code="model_not_found"), "UNKNOWN_MODEL", "Check its name"),
    "credit": (refuses(429, code="insufficient_quota"), "MODEL_REFUSED", "no credit"),
    "long": (refuses(400, code="context_length_exceeded"), "MODEL_REFUSED", "Shorten the prompt"),
    "outage": (refuses(500), "MODEL_UNAVAILABLE", "Try again later"),
    "cut off": (says('{"name": "Os', finish="length"), "REPLY_CUT_OFF", "max_tokens"),
    "invalid": (says('{"name": 3}'), "INVALID_REPLY", "simpler output type"),
    "empty": (says(), "INVALID_REPLY", "Try again"),
    "hung up": (hangs_up('{"name"'), "MODEL_UNAVAILABLE", "try again"),
    "web page": (sends("<html>Sign in</html>", "text/html"), "INVALID_REPLY", "Try again"),
    "garbled": (sends("data: {oops\n\n", "text/event-stream"), "INVALID_REPLY", "Try again"),
    "not JSON": (sends("{oops", "application/json"), "INVALID_REPLY", "Try again"),
}


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_says_what_to_do_holds_no_key_and_can_be_retried(provider, caplog, fault, stream):
    answer, code, advice = FAULTS[fault]
    provider.script += [answer]
    with asked(lambda step: ask(step, MODEL, "A city", City, stream=stream)) as (rt, run):
        assert (run.error.code, advice in run.error.message) == (code, True), run.error.message
        provider.script[:] = [says(OSLO)]
        assert rt.retry(run.id).context["answer"]["name"] == "Oslo"
        assert KEY not in repr([entry.data for entry in rt.history(run.id)]) + caplog.text


def test_cut_off_text_fails_unless_allowed_and_is_paid_for_either_way(provider):
    provider.script += [says("Once upon", finish="length")]
    with asked(lambda step: ask(step, MODEL, "A tale")) as (_, run):
        assert (run.error.code, run.spent > 0) == ("REPLY_CUT_OFF", True)
    with asked(lambda step: ask(step, MODEL, "A tale", allow_cut_off=True)) as (_, run):
        assert run.context["answer"] == "Once upon"


def test_a_stream_that_just_ends_is_not_taken_for_a_reply(provider):
    provider.script += [says("Do", " not", finish=None)]
    with asked(lambda step: ask(step, MODEL, "Hi", prices=(0, 1e6))) as (_, run):
        assert (run.status, run.error and run.error.code, run.spent) == ("failed", "MODEL_UNAVAILABLE", 2)


@pytest.mark.parametrize(("reserved", "spent"), [(0, 2 * 0.6 / 1e6), (0.25, 0.25)])
def test_a_broken_stream_costs_its_listed_price_or_else_the_larger_reservation(provider, caplog, reserved, spent):
    provider.script += [hangs_up("Do", " not")]
    with asked(lambda step: ask(step, MODEL, "Hi"), Limits(cost=1), cost=reserved) as (_, run):
        assert (run.spent, "No price" in caplog.text) == (pytest.approx(spent), False)


def test_an_endpoint_that_is_down_is_named_without_its_password(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://ana:hunter2@{address}/v1")
        with asked(lambda step: ask(step, MODEL, "Hi")) as (rt, run):
            assert "hunter2" not in repr([entry.data for entry in rt.history(run.id)])
    assert (run.error.code, address in run.error.message) == ("MODEL_UNAVAILABLE", True)


@pytest.mark.parametrize("key", [KEY + "\n", KEY + "é"], ids=["newline", "accent"])
def test_a_badly_pasted_key_is_not_stored(provider, monkeypatch, key):
    provider.script += [refuses(401)]
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with asked(lambda step: ask(step, MODEL, "Hi")) as (rt, run):
        assert KEY not in repr([entry.data for entry in rt.history(run.id)])
    assert run.error.code == "MODEL_KEY", run.error.message


def test_a_fallback_model_is_tried_and_their_common_outage_can_be_retried(provider):
    provider.script += [refuses(503)]
    with asked(lambda step: ask(step, FallbackModel(MODEL, MODEL), "Hi")) as (_, run):
        assert (run.error.code, len(provider.requests)) == ("MODEL_UNAVAILABLE", 2)


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        (lambda step: ask(step, MODEL, "Hi"), "MODEL_KEY", "OPENAI_API_KEY"),
        (lambda step: ask(step, "opneai:gpt", "Hi"), "UNKNOWN_MODEL", "PROVIDER:NAME"),
        (lambda step: ask(step, "", "Hi"), "UNKNOWN_MODEL", "PROVIDER:NAME"),
        (lambda step: ask(step, "cohere:command", "Hi"), "MISSING_EXTRA", "pip install"),
        (lambda step: ask(step, None, "Hi"), "INVALID_ARGUMENT", "A model is"),
        (lambda step: ask(step, Agent(), "Hi"), "INVALID_ARGUMENT", "model"),
        (lambda step: ask("test", "Hi", str), "INVALID_ARGUMENT", "the step first"),
        (lambda step: ask(step, "test", {"topic": "otters"}), "INVALID_ARGUMENT", "prompt"),
        (lambda step: ask(step, "test", "Hi", system="Be brief"), "INVALID_ARGUMENT", "instructions"),
        (lambda step: ask(step, "test", "Hi", prices=(1, float("nan"))), "INVALID_ARGUMENT", "two numbers"),
        (lambda step: ask(step, "test", "Hi", prices=(1, 2, 3, 4, 5)), "INVALID_ARGUMENT", "a fourth"),
        (lambda step: ask(step, "test", "Hi", prices=(1, 2, -3)), "INVALID_ARGUMENT", "cache"),
        (lambda step: ask(step, "test", "Hi", max_requests=0), "INVALID_ARGUMENT", "max_requests must be"),
        (lambda step: ask(step, "test", "Hi", max_requests=True), "INVALID_ARGUMENT", "max_requests must be"),
        (lambda step: ask(step, "test", "Hi", settings=200), "INVALID_ARGUMENT", "settings must be"),
        (lambda step: ask(step, "test", "Hi", instructions=3), "INVALID_ARGUMENT", "instructions must be"),
        (lambda step: ask(step, "test", "Hi", history="Hello"), "INVALID_ARGUMENT", "history must be"),
        (lambda step: ask(step, "test", "Hi", history=[{"role": "user"}]), "INVALID_ARGUMENT", "history[0]"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(monkeypatch, call, code, words):
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with asked(call) as (_, run):
        assert (run.error.code, words in run.error.message) == (code, True), run.error.message


def test_bytes_of_another_encoding_are_spelled_out_for_the_model(provider):
    provider.script += [says("A file.")]
    with asked(lambda step: ask(step, MODEL, "caf\udce9.txt", instructions="\udcff")) as (_, run):
        assert run.error is None
    assert [each["content"] for each in provider.requests[0]["messages"]] == [r"\udcff", r"caf\udce9.txt"]


def test_a_tools_own_error_is_not_blamed_on_the_model():
    agent = Agent(TestModel(), tools=[pydantic_ai.Tool(lambda: json.loads("{oops"), name="read")])
    with asked(lambda step: ask(step, agent, "Go")) as (_, run):
        assert (run.error.code, "JSONDecodeError" in run.error.message) == ("STEP_FAILED", True)


def test_without_the_extra_it_imports_and_says_what_to_install():
    program = """
import sys
sys.modules["pydantic_ai"] = None
from waystate import Runtime, Workflow
from waystate.llm import ask
workflow = Workflow("w")
workflow.step(to="done", name="think")(lambda step: ask(step, "test", "Hi"))
workflow.state("done", terminal=True)
error = Runtime(":memory:", [workflow]).start(workflow).error
print(error.code, error.message)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "MISSING_EXTRA" in printed and "its extra 'llm'" in printed


@pytest.mark.parametrize("awaited", [False, True])
def test_an_interruption_ends_the_stream_and_charges_what_came(awaited):
    closed = Event()

    async def endless(messages, info):
        try:
            yield "Once"
            await asyncio.Event().wait()
        finally:
            closed.set()

    def tell(step):
        return ask(step, FunctionModel(stream_function=endless), "A tale", prices=(0, 1e6))

    async def tell_async(step):
        await tell(step)

    tale = Workflow("tale")
    tale.step(name="tell", to={"told": "over", "stop": Transition("quiet", interrupts=True)})(
        tell_async if awaited else tell
    )
    tale.state("quiet", to="over")
    tale.state("over", terminal=True)
    with Runtime(":memory:", [tale]) as rt, ThreadPoolExecutor(1) as driver:
        run = rt.start(tale, wait=False)
        driven = driver.submit(rt.resume, run.id)
        wait_until(lambda: emitted(rt, run))
        assert rt.submit(run.id, "stop").state == "quiet"
        assert closed.wait(60)
        assert wait_until(lambda: rt.get(run.id).spent) == 1
        assert driven.result().state == "quiet"


def test_anthropics_sdk_is_not_left_to_retry_either(provider):
    provider.script += [refuses(529)]
    with asked(lambda step: ask(step, "anthropic:claude-haiku-4-5", "Hi"), retry=Retry(2)) as (_, run):
        assert (run.error.code, len(provider.requests)) == ("MODEL_UNAVAILABLE", 2), run.error.message


def test_a_real_model_streams_text_and_fills_a_type(smollm):
    def both(step):
        step.context["text"] = ask(step, smollm, "Say hello.", settings={"max_tokens": 8}, allow_cut_off=True)
        return ask(step, smollm, "Name a city.", City, prices=(1, 1), stream=False, settings={"temperature": 0})

    with asked(both) as (rt, run):
        assert run.error is None
        assert run.context["text"] == emitted(rt, run) != ""
        assert all(data["details"]["input_tokens"] > 0 for data in entries(rt, run, "spent"))
    assert (list(run.context["answer"]), run.spent > 0) == (["name", "large"], True)
