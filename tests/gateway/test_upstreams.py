"""Tools of other MCP servers, and those servers' faults."""

from queue import SimpleQueue

import pytest

from tests.gateway.harness import Answer, heard, lines, move, upstream
from tests.gateway.upstream import IMAGE
from tests.services import wait_until


def test_every_page_of_tools_is_imported_once(call):
    items = call("gateway.search", query="", kind="capability", limit=100)["items"]
    names = [each["item"]["id"] for each in items if "numbered" in each["item"]["tags"]]
    assert names == [f"many.tool{number:02}" for number in range(2, 27)]
    assert call.submit(call.start(), names[-1], a=1).last["tool"] == "tool26"


def test_a_proxy_with_many_tools_links_the_last_one_and_search(call):
    run = call.start()
    assert run.rels == ["search"] and "too many to link" in run["guidance"]["instructions"]
    (search,) = run["links"]
    found = call(search["method"], **search["args"] | {"query": "tool07"})["items"][0]["item"]
    run = call.submit(run, found["id"])
    assert (run.last["tool"], run.rels) == ("tool07", ["many.tool07", "search"])
    wrong = call.submit(run, "tool07")
    assert (wrong.code, wrong.rels, "many.tool26" in str(wrong)) == ("INVALID_TRANSITION", ["search"], False)
    assert "many.tool26" in call("workflow.explain", workflowId=run.id, transition="")["legalTransitionsNow"]


def test_an_import_that_fails_is_reported_and_skipped(desk):
    wait_until(lambda: any(each["event_type"] == "server.initialized" for each in lines(desk.folder / "audit.jsonl")))
    failed = [each for each in lines(desk.folder / "audit.jsonl") if each["event_type"].endswith("discovery_failed")]
    assert {each["payload"]["connection"] for each in failed} == {"endless", "absent"}
    assert "has no last page" in desk.said and "No such file" in desk.said


def test_structured_content_and_other_blocks_pass_through(call):
    run = call.submit(call.start(), "crm.total")
    assert (run.is_error, run.status, run.last, len(run.raw.content)) == (False, "executed", {"total": 7}, 1)
    run = call.submit(run, "crm.picture")
    assert (run.is_error, run.last) == (False, {"width": 1})
    assert [block.model_dump(by_alias=True, exclude_none=True) for block in run.raw.content[1:]] == [IMAGE]
    assert call.submit(run, "crm.words").last == {"content": [{"type": "text", "text": "only words"}]}


def test_a_default_that_the_tools_own_schema_refuses_is_not_sent(desk, call):
    assert call.submit(call.start(), "crm.words").status == "executed"
    assert heard(desk.folder, "crm", tool="words")[-1]["params"].get("arguments", {}) == {}
    assert call.submit(call.start(), "crm.words", language=1).code == "INPUT_SCHEMA_VIOLATION"


def test_tools_of_one_name_reach_their_own_servers(call):
    for server in ("crm", "billing"):
        assert call.submit(call.start(), f"{server}.notify").last["server"] == server


def test_tools_that_would_share_a_name_stop_the_start(site, tmp_path):
    connections = {name: upstream(tmp_path, name) for name in ("crm", "billing")}
    imports = [{"connection": name, "include": ["notify"]} for name in connections]
    done = site({"connections": connections, "proxy": {"import": imports}}).command("serve")
    assert (done.returncode, done.stdout) == (1, "")
    assert "INVALID_DEFINITION" in done.stderr
    assert "'notify' of connection 'crm', and 'notify' of connection 'billing'" in done.stderr


def test_a_server_that_dies_is_started_again_and_the_call_is_not_repeated(desk, call):
    run = call.submit(call.start(), "billing.notify")
    first, other = run.last["pid"], call.submit(call.start(), "crm.echo").last["pid"]
    deaths = len(heard(desk.folder, "billing", tool="die"))
    run = call.submit(run, "billing.die")
    assert (run.is_error, run.code) == (True, "OUTCOME_UNKNOWN")
    run = call.submit(run, "crm.echo")
    assert run.last["pid"] == other
    assert call.submit(run, "billing.notify").last["pid"] != first
    assert len(heard(desk.folder, "billing", tool="die")) == deaths + 1


def test_an_unknown_outcome_fails_a_workflow_until_an_operator_acts(call):
    run = call.submit(call.start("payment"), "pay")
    assert (run.is_error, run.status, run.code, run.rels) == (True, "failed", "OUTCOME_UNKNOWN", [])
    assert call.submit(run, "pay").code == "INVALID_TRANSITION"


@pytest.mark.parametrize(
    ("tool", "code", "words"),
    [
        ("crm.fail", "EXECUTOR_FAILED", "no such customer"),
        ("crm.malformed", "OUTCOME_UNKNOWN", "not valid MCP"),
        ("crm.surrogate", "OUTCOME_UNKNOWN", ""),
        ("crm.huge", "OUTCOME_UNKNOWN", "16 MB"),
        ("brief", "OUTCOME_UNKNOWN", "over 0.2 seconds"),
    ],
)
def test_a_bad_answer_or_none_has_a_code_and_the_session_goes_on(call, tool, code, words):
    run = call.submit(call.start(), tool)
    assert (run.status, run.code, run.place) == ("failed", code, ("ready", 0))
    assert words in run["error"]["message"]
    assert call.submit(run, "crm.echo").status == "executed"


def test_rubbish_between_answers_is_skipped(call):
    assert call.submit(call.start(), "crm.rubbish").last["tool"] == "rubbish"


def test_progress_is_passed_on_while_other_calls_share_the_server(call, tmp_path):
    progress, run = SimpleQueue(), call.start()

    async def report(*said):
        progress.put(said)

    waiting = call.begin("workflow.submit", move(run, "crm.wait", until=str(tmp_path / "go")), progress_callback=report)
    assert progress.get(timeout=60) == (1, None, "begun")
    pid = call.submit(call.start(), "crm.echo").last["pid"]
    busy = call.submit(run, "crm.echo")
    assert (busy.code, busy.rels) == ("BUSY", ["self"])
    (tmp_path / "go").touch()
    assert Answer(waiting.result(60)).last["pid"] == pid


@pytest.mark.parametrize("tool", ["hang", "look"])
def test_a_cancellation_is_passed_on(desk, call, tool):
    run, before = call.start(), len(heard(desk.folder, "crm", tool=tool))
    waiting = call.begin("workflow.submit", move(run, f"crm.{tool}"))
    wait_until(lambda: len(heard(desk.folder, "crm", tool=tool)) > before)
    waiting.cancel()
    sent = heard(desk.folder, "crm", tool=tool)[-1]

    def cancelled():
        found = heard(desk.folder, "crm", "notifications/cancelled")
        return (sent["pid"], sent["id"]) in [(each["pid"], each["params"]["requestId"]) for each in found]

    wait_until(cancelled)
    run = call.until(run, lambda run: run.status == "waiting_for_action")
    assert call.submit(run, "crm.echo").place == ("ready", 1)
    assert len(heard(desk.folder, "crm", tool=tool)) == before + 1


def test_a_client_is_told_the_wait_and_the_effect_of_a_proxied_call(site, tmp_path, api):
    answer = {"name": "answer", "inputSchema": {}, "executor": {"kind": "mcp", "connection": "crm", "tool": "answer"}}
    post = {"name": "post", "executor": {"kind": "rest", "connection": "api", "method": "POST"}}
    connections = {"crm": upstream(tmp_path, "crm"), "api": {"kind": "rest", "baseUrl": api.url}}
    call = site({"connections": connections, "proxy": {"expose": [answer, post]}}).open("stdio")
    api.answers.append((429, b"", ("Retry-After", "30")))
    run = call.submit(call.start(), "post")
    assert (run.code, run["error"]["errorClass"], run["error"]["retryAfter"]) == ("EXECUTOR_FAILED", "rate_limited", 30)
    run = call.submit(run, "answer", error={"code": -32001, "message": "Request timed out"})
    assert (run.is_error, run.code, run["error"]["effect"]) == (True, "OUTCOME_UNKNOWN", "unknown")
