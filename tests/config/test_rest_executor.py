import json
import select
import socket
from contextlib import suppress
from itertools import pairwise
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from tests.config.flows import error_class, go, journal, one_move, python
from waystate import Refused
from waystate.testing import Clock


def calling(url, reliability=None, **executor):
    move = {"executor": {"kind": "rest", "connection": "api", **executor}, "output": {"out": "$.output"}}
    api = {"kind": "rest", "baseUrl": url, "headers": {"X-Kept": 1, "X-Both": "connection"}}
    move |= {"reliability": reliability} if reliability else {}
    return one_move(move, {"connections": {"api": api}}, initialContext={"a": "context", "b": "context"})


def test_a_request_is_built_from_the_run(running, api):
    query, body = {"n": "$.arguments.n", "on": True}, {"deep": [{"n": "$.arguments.n"}]}
    content = calling(
        f"{api.url}/v1/", method="post", path="/{a}/{b}/{c}", query=query, body=body, headers={"x-both": "executor"}
    )
    api.answers.append((201, {"id": 7}))
    run = go(running(content), {"a": "argument", "n": 2}, {"a": "input", "b": "input", "c": "input"})
    (seen,) = api.seen
    assert (seen.method, seen.path) == ("POST", "/v1/argument/context/input?n=2&on=true")
    assert json.loads(seen.body) == {"deep": [{"n": 2}]}
    assert (seen.headers["X-Kept"], seen.headers.get_all("X-Both")) == ("1", ["executor"])
    assert run.context["out"] == {"status": 201, "body": {"id": 7}}


@pytest.mark.parametrize(("sent", "body"), [(b"plain", "plain"), (b"", None), (b"[NaN]", "[NaN]")])
def test_a_body_that_is_not_json_is_text(running, api, sent, body):
    api.answers.append((200, sent))
    assert go(running(calling(api.url))).context["out"]["body"] == body


def test_an_argument_stays_in_its_own_part_of_the_url(running, api):
    odd = "../../x?admin=1&q=#f %2e {b} é\r\nX-Added: 1"
    go(running(calling(api.url, path="{a}/view?p={a}", query={"q": "$.arguments.a"})), {"a": odd})
    url = urlsplit(api.seen[0].path)
    assert [unquote(part) for part in url.path.split("/")] == ["", odd, "view"]
    assert parse_qs(url.query) == {"p": [odd], "q": [odd]}
    assert "X-Added" not in api.seen[0].headers


@pytest.mark.parametrize("arguments", [{"id": ".."}, {"id": "."}, {"id": ""}, {}])
def test_a_value_that_would_name_another_resource_is_not_sent(running, api, arguments):
    assert "nothing was sent" in go(running(calling(api.url, path="/users/{id}")), arguments).message
    assert api.seen == []


def test_redirects_are_not_followed_and_cookies_are_not_kept(running, api):
    api.answers.append((302, b"", ("Location", f"{api.url}/elsewhere"), ("Set-Cookie", "user=ana")))
    rt = running(calling(api.url))
    assert "answered 302" in go(rt).message
    go(rt)
    assert [(seen.path, seen.headers["Cookie"]) for seen in api.seen] == [("/", None)] * 2


@pytest.mark.parametrize(
    ("status", "expected", "requests"),
    [
        (408, "timeout", 2),
        (504, "timeout", 2),
        (429, "rate_limited", 2),
        (503, "transient_error", 2),
        (404, "permanent_error", 1),
    ],
)
def test_a_status_has_a_class_that_decides_whether_to_retry(running, api, status, expected, requests):
    api.answers += [(status, b"because")] * 3
    rt = running(calling(api.url, {"retry": {"maxAttempts": 2}}))
    assert f"answered {status}: because" in go(rt).message
    assert (error_class(rt), len(api.seen)) == (expected, requests)


@pytest.mark.parametrize(
    ("backoff", "delays"), [("none", [0, 0, 0]), ("fixed", [100] * 3), ("exponential", [100, 200, 300])]
)
def test_retries_back_off(running, api, backoff, delays):
    api.answers += [(500, b"")] * 3
    retry = {"maxAttempts": 4, "backoff": backoff, "initialDelayMs": 100_000, "maxDelayMs": 300_000}
    rt = running(calling(api.url, {"retry": retry}), clock=Clock())
    times = [entry.time for entry in rt.history(go(rt).id) if entry.kind in ("attempt_failed", "transition")]
    assert [round(later - earlier) for earlier, later in pairwise(times)] == delays


def test_one_key_covers_retries_fallbacks_and_a_repeat_after_failure(running, api):
    api.answers += [(500, b"")] * 4
    fallbacks = [
        {"kind": "rest", "connection": "api", "path": "/spare"},
        python("sys.exit(os.getenv('IDEMPOTENCY_KEY'))"),
    ]
    reliability = {"retry": {"maxAttempts": 2}, "fallback": {"executors": fallbacks}}
    rt = running(calling(api.url, reliability, method="POST", idempotencyKey=True))
    run = rt.start("w")
    with pytest.raises(Refused) as caught:
        rt.submit(run.id, "go")
    rt.submit(run.id, "go")
    assert [seen.path for seen in api.seen] == ["/", "/", "/spare", "/spare", "/"]
    (key,) = {seen.headers["Idempotency-Key"] for seen in api.seen}
    assert key.startswith(f"{run.id}.go.") and key in caught.value.message
    go(rt)
    assert api.seen[-1].headers["Idempotency-Key"] != key


def test_a_fallback_s_output_is_mapped_like_the_primary_s(running, api):
    api.answers.append((404, b""))
    run = go(running(calling(api.url, {"fallback": {"executors": [python("print(1)")]}})))
    assert run.context["out"]["json"] == 1


def hang_up(handler):
    return None


def test_a_connection_lost_after_sending_leaves_the_outcome_unknown(running, api):
    api.answers.append(hang_up)
    run = go(running(calling(api.url, method="POST")))
    assert (run.status, run.error.code, len(api.seen)) == ("failed", "OUTCOME_UNKNOWN", 1)


@pytest.mark.parametrize(
    "keys", [{}, {"method": "POST", "repeatable": True}, {"method": "POST", "idempotencyKey": "k"}]
)
def test_a_repeatable_request_that_is_lost_merely_fails(running, api, keys):
    api.answers.append(hang_up)
    rt = running(calling(api.url, **keys))
    assert (go(rt).code, error_class(rt)) == ("EXECUTOR_FAILED", "connection_error")


def test_a_slow_attempt_times_out_and_is_retried(running, api):
    api.answers.append(lambda handler: handler.rfile.read(1))
    run = go(running(calling(api.url, {"timeoutMs": 1000, "retry": {"maxAttempts": 3}})))
    assert run.status == "completed" and not api.answers


def test_a_request_that_was_never_sent_is_known_to_have_failed(running):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        rt = running(calling(f"http://127.0.0.1:{deaf.getsockname()[1]}", method="POST"))
        assert (go(rt).code, error_class(rt)) == ("EXECUTOR_FAILED", "connection_error")


@pytest.mark.parametrize(("token", "status"), [("hunter2", 200), ("hunter2", 401), ("hunter2\nmore", None)])
def test_a_token_is_sent_but_never_stored_or_said(running, api, monkeypatch, caplog, token, status):
    monkeypatch.setenv("TOKEN", token)
    monkeypatch.setenv("API", api.url)
    content = calling("${API}")
    content["connections"]["api"]["headers"] = {"Authorization": "Bearer ${TOKEN}"}
    api.answers.append(lambda handler: (status, {"you": handler.headers["Authorization"]}))
    rt = running(content)
    said = repr(go(rt)) + journal(rt) + caplog.text
    assert [seen.headers["Authorization"] for seen in api.seen] == ["Bearer hunter2"] * bool(status)
    assert "hunter2" not in said and api.url not in said


def test_a_webhook_s_address_is_called_as_it_is_and_never_logged(running, api, monkeypatch, caplog):
    monkeypatch.setenv("HOOK", f"{api.url}/hooks/hunter2")
    caplog.set_level("INFO")
    assert go(running(calling("${HOOK}", method="POST", path=""))).status == "completed"
    assert [seen.path for seen in api.seen] == ["/hooks/hunter2"] and "hunter2" not in caplog.text


def test_an_answer_that_never_ends_times_out(running, api, monkeypatch):
    def trickle(handler):
        handler.send_response(200)
        handler.end_headers()
        with suppress(OSError):
            while not select.select([handler.connection], [], [], 0.01)[0]:
                handler.wfile.write(b".")

    monkeypatch.setattr("waystate.config.executors.rest._SECONDS", 0.3)
    api.answers.append(trickle)
    rt = running(calling(api.url))
    assert (go(rt).code, error_class(rt)) == ("EXECUTOR_FAILED", "timeout")
