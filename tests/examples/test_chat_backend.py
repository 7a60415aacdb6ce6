"""The app of docs/chat.md, as two uvicorn processes on one store."""

import json
import os
import select
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import Queue
from threading import Event

import httpx
import pytest

from tests.llm.provider import hangs_up, refuses, says, serving
from tests.services import ROOT, Server, wait_until
from tests.test_docs import FENCE


class Web(Server):
    """Its name is its key at the model's provider, which so knows who is replying."""

    def __init__(self, name, store):
        self.name, self.store = name, store

    def prepare(self):
        blocks = FENCE.finditer((ROOT / "docs" / "chat.md").read_text(encoding="utf-8"))
        (self.folder / "chat.py").write_text(next(each["body"] for each in blocks if "chat.py" in each["info"]))
        self.options["env"] = os.environ | {"WAYSTATE_STORE": self.store, "OPENAI_API_KEY": self.name}
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}/chats", timeout=60, trust_env=False)

    def command(self):
        # Both load the model's client as they start, side by side, and not one after the other at their first replies.
        program = "import openai.resources, pydantic_ai.models.openai, uvicorn; uvicorn.main()"
        return [sys.executable, "-c", program, "chat:app", "--host", "127.0.0.1", "--port", self.port]

    def say(self, id, text, **headers):
        assert self.client.post(f"/{id}/messages", json={"text": text}, headers=headers).status_code == 202

    @contextmanager
    def events(self, id, **options):
        with self.client.stream("GET", f"/{id}/events", **options) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            yield Stream(response)

    def rest(self, id, **options):
        with self.events(id, **options) as stream:
            return stream.until("idle")


class Stream:
    def __init__(self, response):
        self.lines, self.last_id = response.iter_lines(), None

    def until(self, wanted):
        """The (event, data) up to the first of that name."""
        events, fields = [], {}
        for line in self.lines:
            if line:
                name, _, fields[name] = line.partition(": ")
            elif "event" in fields:
                self.last_id = fields.get("id", self.last_id)
                events.append((fields["event"], json.loads(fields["data"])))
                if fields.pop("event") == wanted:
                    return events
        raise AssertionError(f"The stream ended without {wanted!r}: {events}")


class Stalled:
    """A model's reply that stops after its first piece, until it is released or its reader hangs up."""

    def __init__(self, first, second):
        self.pieces, self.readers, self.released, self.dropped = (first, second), Queue(), Event(), Event()

    def __call__(self, handler, request):
        def answer(status, body, headers):
            first, rest = body.encode().split(b"\n\n", 1)
            handler.send_response(status)
            handler.send_header("Content-Type", headers["Content-Type"])
            handler.end_headers()
            handler.wfile.write(first + b"\n\n")
            wait_until(lambda: self.released.is_set() or select.select([handler.connection], [], [], 0)[0])
            if self.released.is_set():
                handler.wfile.write(rest)
            else:
                self.dropped.set()

        self.readers.put(handler.headers["Authorization"].removeprefix("Bearer "))
        handler.answer = answer
        says(*self.pieces)(handler, request)

    def sides(self, webs):
        """The process that is replying, and the other."""
        name = self.readers.get(timeout=60)
        return sorted(webs, key=lambda web: web.name != name)


@pytest.fixture(scope="module")
def model():
    with pytest.MonkeyPatch.context() as patch, serving(patch) as server:
        yield server


@pytest.fixture(scope="module")
def servers(model, tmp_path_factory):
    store = str(tmp_path_factory.mktemp("chat") / "runs.db")
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            both = list(pool.map(stack.enter_context, [Web("one", store), Web("two", store)]))
        for web in both:
            stack.callback(web.client.close)
        yield both


@pytest.fixture
def webs(servers):
    for web in servers:
        web.start()
    yield servers
    assert [log for web in servers if "Exception in ASGI" in (log := web.log.read_text())] == []


def text(piece, attempt=1):
    return "text", {"attempt": attempt, "text": piece}


def prompt(model):
    return [message["content"] for message in model.requests[-1]["messages"]]


REPLIED, IDLE = ("end", {"reason": "replied"}), ("idle", {})


def test_a_message_during_a_reply_waits_its_turn_and_a_repeat_is_stored_once(webs, model):
    model.script[:] = [stalled := Stalled("Hel", "lo"), says("Fine")]
    webs[0].say("queue", "Hi")
    with webs[0].events("queue") as stream:
        assert stream.until("text") == [("said", {"text": "Hi"}), ("start", {"version": 1}), text("Hel")]
        for web in webs:
            web.say("queue", "And you?", **{"Idempotency-Key": "second"})
        assert stream.until("said") == [("said", {"text": "And you?"})]
        assert len(webs[1].client.get("/queue").json()["messages"]) == 1
        stalled.released.set()
        assert stream.until("idle") == [text("lo"), REPLIED, ("start", {"version": 3}), text("Fine"), REPLIED, IDLE]
    assert prompt(model) == ["Hi", "Hello", "And you?"]


def test_a_stream_resumes_at_the_other_process_after_the_last_event_id(webs, model):
    model.script[:] = [stalled := Stalled("Hel", "lo")]
    webs[0].say("resume", "Hi")
    replying, other = stalled.sides(webs)
    with replying.events("resume") as first:
        first.until("text")
    with other.events("resume", params={"after": 1}, headers={"Last-Event-ID": first.last_id}) as second:
        stalled.released.set()
        assert second.until("idle") == [text("lo"), REPLIED, IDLE]
    assert replying.rest("resume", params={"after": second.last_id}) == [IDLE]


def test_a_stop_at_the_other_process_ends_its_own_reply_and_keeps_what_the_user_said(webs, model):
    model.script[:] = [stalled := Stalled("Once upon", " a time"), following := Stalled("The", " end")]
    webs[0].say("stop", "Tell a story")
    _, other = stalled.sides(webs)
    with other.events("stop") as stream:
        button = dict(stream.until("text"))["start"]
        assert other.client.post("/stop/stop", params=button).status_code == 202
        assert stream.until("idle") == [("end", {"reason": "stop"}), IDLE]
    assert stalled.dropped.wait(60)
    other.say("stop", "A short one")
    following.sides(webs)
    late = other.client.post("/stop/stop", params=button)
    assert (late.status_code, late.json()["code"]) == (409, "STALE_WORKFLOW_VERSION")
    following.released.set()
    assert other.rest("stop")[-2:] == [REPLIED, IDLE]
    assert prompt(model) == ["Tell a story\n\nA short one"]


def test_a_message_that_waits_at_a_stop_gets_its_reply(webs, model):
    model.script[:] = [stalled := Stalled("Once upon", " a time"), says("Fine")]
    webs[0].say("next", "Tell a story")
    _, other = stalled.sides(webs)
    with other.events("next") as stream:
        button = dict(stream.until("text"))["start"]
        other.say("next", "A short one")
        stream.until("said")
        other.client.post("/next/stop", params=button)
        assert stream.until("start") == [("end", {"reason": "stop"}), ("start", {"version": 3})]
        assert stream.until("idle") == [text("Fine"), REPLIED, IDLE]
    assert prompt(model) == ["Tell a story\n\nA short one"]


def test_a_reply_that_breaks_off_starts_again_and_its_text_stays_text(webs, model):
    model.script[:] = [hangs_up("Hel"), says(tricky := "Hello\n\nevent: idle\r\n")]
    webs[0].say("again", "Hi")
    assert webs[1].rest("again")[2:] == [text("Hel"), text(tricky, attempt=2), REPLIED, IDLE]


def test_a_reply_that_fails_says_so_and_keeps_what_the_user_said(webs, model):
    model.script[:] = [refuses(400)]
    webs[0].say("fails", "Hi")
    assert webs[1].rest("fails")[-2:] == [("end", {"reason": "failed"}), IDLE]
    assert webs[1].client.get("/fails").json()["context"] == {"history": [], "unanswered": ["Hi"]}


def test_an_unknown_chat_is_a_404(webs):
    client = webs[0].client
    answers = [client.get("/nobody"), client.get("/nobody/events"), client.post("/nobody/stop?version=1")]
    assert [(answer.status_code, answer.json()) for answer in answers] == [(404, {"code": "UNKNOWN_RUN"})] * 3


@pytest.mark.parametrize("position", ["-1", str(2**31), "first"])
def test_a_position_that_no_event_can_have_is_refused_before_the_stream_starts(webs, model, position):
    model.script[:] = [says("Hello")]
    webs[0].say("position", "Hi")
    webs[0].rest("position")
    for given in ({"params": {"after": position}}, {"headers": {"Last-Event-ID": position}}):
        assert webs[0].client.get("/position/events", **given).status_code == 422


def test_the_other_process_finishes_the_reply_and_the_queue_of_one_that_is_killed(webs, model):
    model.script[:] = [stalled := Stalled("Hel", "lo"), says("Hello"), says("Fine")]
    webs[0].say("kill", "Hi")
    replying, other = stalled.sides(webs)
    with replying.events("kill") as stream:
        stream.until("text")
        replying.say("kill", "And you?")
        stream.until("said")
        replying.stop(signal.SIGKILL)
    rest = other.rest("kill", headers={"Last-Event-ID": stream.last_id})
    assert rest == [text("Hello", attempt=2), REPLIED, ("start", {"version": 3}), text("Fine"), REPLIED, IDLE]
    assert prompt(model) == ["Hi", "Hello", "And you?"]
