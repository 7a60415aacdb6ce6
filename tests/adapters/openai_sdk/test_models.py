"""The Responses API, the SDK's retries and timeouts, and models that cannot stream."""

import asyncio
import json

import pytest
from agents import (
    Agent,
    Model,
    ModelBehaviorError,
    ModelResponse,
    ModelRetrySettings,
    ModelSettings,
    Runner,
    Usage,
    function_tool,
    retry_policies,
)
from agents.testing import assistant_message
from openai import RateLimitError

from tests.adapters.flows import PRICES, completed, pieces
from tests.adapters.model import KEY, Handler, plan
from tests.adapters.openai_sdk.running import running
from tests.adapters.steps import caught, names, twice
from waystate.openai_agents import durable

HI = plan(answer="Hi")
USAGE = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "lookup", "arguments": '{"order": "a"}'}
TEXT = {"type": "output_text", "text": "Found it.", "annotations": []}
MESSAGE = {"type": "message", "id": "m_1", "role": "assistant", "status": "completed", "content": [TEXT]}


class Responses(Handler):
    """Looks an order up, and then answers. `server.ending` is the last event of that answer."""

    def do_POST(self):
        def send(kind, **fields):
            self.wfile.write(f"data: {json.dumps({'type': kind, 'sequence_number': 0, **fields})}\n\n".encode())

        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        is_last = request["input"][-1].get("type") == "function_call_output"
        head = {"id": f"resp_{len(self.server.requests)}", "model": request["model"], "instructions": "zebra"}
        self.begin(200, "text/event-stream")
        send("response.created", response=head | {"output": []})
        for piece in ("Found ", "it.") if is_last else ():
            send("response.output_text.delta", delta=piece, item_id="m_1", output_index=0, content_index=0)
        body = head | {"output": [MESSAGE] if is_last else [THOUGHT, CALL], "usage": USAGE}
        ending = self.server.ending if is_last else "completed"
        send(f"response.{ending}", response=body | {"status": ending})


@pytest.fixture
def responses(model, shop, monkeypatch):
    """An agent that names its model, and so gets the SDK's own provider."""
    model.RequestHandlerClass, model.ending = Responses, "completed"
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return durable(Agent("clerk", model="gpt-5-mini", tools=[function_tool(shop.lookup)]), prices=PRICES)


async def streamed(agent, prompt, said):
    result = Runner.run_streamed(agent, prompt)
    said.append("")
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            said[-1] += event.data.delta
    return result


@pytest.mark.parametrize("how", ["run", "run_streamed"])
def test_the_responses_api_replays_with_its_reasoning_and_usage(responses, model, shop, how):
    said = []
    first, second, run = twice(lambda: Runner.run(responses, "?") if how == "run" else streamed(responses, "?", said))
    assert first.to_input_list() == second.to_input_list() and model.requests[1]["input"][1:3] == [THOUGHT, CALL]
    assert (second.final_output, second.last_response_id, shop.done) == ("Found it.", "resp_2", ["lookup a"])
    assert (second.context_wrapper.usage.total_tokens, run.spent) == (2200, pytest.approx(2))
    assert said == ([] if how == "run" else ["Found it."] * 2) and "zebra" not in str([t.output for t in run.tasks])


def test_a_named_model_keeps_the_sdks_default_settings(responses, model, plain):
    asyncio.run(streamed(responses, "?", []))
    completed(plain(running(responses, "?")).start("flow"))
    assert model.requests[2] == model.requests[0] and model.requests[0]["text"] == {"verbosity": "low"}


@pytest.mark.parametrize(
    ("keyword", "sent"), [("previous_response_id", ["old", "resp_1"]), ("conversation_id", ["old", "old"])]
)
def test_a_conversation_that_the_server_keeps_gets_each_item_once(responses, model, keyword, sent):
    twice(lambda: Runner.run(responses, "?", **{keyword: "old"}))
    assert [each.get("previous_response_id") or each["conversation"] for each in model.requests] == sent
    assert [len(each["input"]) for each in model.requests] == [1, 1]


def test_a_stream_that_fails_is_charged_and_fails_on_replay_after_the_same_text(responses, model):
    said, model.ending = [], "incomplete"
    *_, run = twice(lambda: caught(streamed(responses, "?", said), ModelBehaviorError))
    assert (said, len(model.requests), run.spent) == (["Found it."] * 2, 2, pytest.approx(2))


def retrying(policy, **more):
    return ModelSettings(retry=ModelRetrySettings(1, {"initial_delay": 0}, policy), **more)


@pytest.mark.parametrize("how", ["run", "run_streamed"])
def test_the_sdks_retries_replay(llm, model, how):
    agent = durable(Agent("clerk", model=llm, model_settings=retrying(retry_policies.http_status([429]))))
    model.errors = {1: 429}
    first, second, run = twice(lambda: Runner.run(agent, HI) if how == "run" else streamed(agent, HI, []))
    assert (second.final_output, len(model.requests), names(run)) == ("Hi", 2, ["model", "model"])
    assert first.context_wrapper.usage == second.context_wrapper.usage
    model.errors = {3: 429, 4: 429}
    assert twice(lambda: caught(Runner.run(agent, HI), RateLimitError))[1].response.status_code == 429


class Plain(Model):
    """It cannot stream, and stalls as often as it is told to."""

    def __init__(self, stalls=0):
        self.asked, self.stalls = 0, stalls

    async def get_response(self, *_, **__):
        self.asked += 1
        if self.asked <= self.stalls:
            await asyncio.Event().wait()
        return ModelResponse([assistant_message("Hi")], Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


def test_a_model_that_cannot_stream_emits_its_text_whole(plain):
    rt = plain(running(durable(Agent("clerk", model=Plain())), "?"))
    assert pieces(rt, completed(rt.start("flow"))) == ["Hi"]


def test_a_request_that_timed_out_does_so_on_replay():
    model = Plain(stalls=1)
    agent = durable(Agent("clerk", model=model, model_settings=retrying(retry_policies.network_error(), timeout=0.05)))
    _, second, run = twice(lambda: Runner.run(agent, "?"))
    assert (second.final_output, model.asked, run.tasks[0].status) == ("Hi", 2, "failed")
