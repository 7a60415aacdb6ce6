"""A request that no entry could hold is refused unparsed, and one that is only spelled at length is not."""

import json

import httpx2
import pytest
from mcp import MCPError

from tests.gateway.harness import Site

APP = {"workflows": {"w": {"initialState": "a", "states": {"a": {"terminal": True}}}}}
CLIENT = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
HELLO = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": CLIENT}).encode()
READY = b'{"jsonrpc": "2.0", "method": "notifications/initialized"}'


def start(value, before='"jsonrpc": "2.0", "id": 7, ', after=""):
    params = f'{{"name": "workflow.start", "arguments": {{"definitionId": "w", "input": {{"id": 1, "v": {value}}}}}}}'
    return f'{{{before}"method": "tools/call", "params": {params}{after}}}'.encode()


@pytest.fixture(scope="module")
def over_stdio(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("stdio"), APP) as site:
        site.serve()

        def send(line):
            site.process.stdin.write(line + b"\n")
            site.process.stdin.flush()
            return json.loads(site.process.stdout.readline())

        send(HELLO)
        site.process.stdin.write(READY + b"\n")
        yield send


@pytest.fixture(scope="module")
def over_http(tmp_path_factory):
    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    with (
        Site(tmp_path_factory.mktemp("http"), APP) as site,
        httpx2.Client(headers=headers, timeout=60, trust_env=False) as client,
    ):
        site.serve("--http", "0")
        client.headers["mcp-session-id"] = client.post(site.url, content=HELLO).headers["mcp-session-id"]
        client.post(site.url, content=READY)

        def send(body):
            response = client.post(site.url, content=body)
            return response.json() if response.status_code == 413 else json.loads(response.text.rpartition("data:")[2])

        yield send


@pytest.fixture(params=["over_stdio", "over_http"])
def send(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("part", ["{},", "{}, ", "0,", '"some text",'])
def test_30_megabytes_are_refused_unparsed_and_the_gateway_goes_on(send, part):
    # The list is never closed, so a parser would have another complaint.
    assert send(start("[" + part * (30_000_000 // len(part))))["error"]["message"].startswith("TOO_LARGE: ")
    assert send(start("1"))["result"]["isError"] is False


@pytest.mark.parametrize(
    ("head", "part", "tail"),
    [('"', r"\u00e9", '"'), ("[", "1," + " " * 100, "1]"), ("[", "0.5" + "0" * 100 + ",", "1]")],
    ids=["escapes", "white space", "digits"],
)
def test_what_is_only_spelled_at_length_is_taken(send, head, part, tail):
    assert send(start(head + part * (30_000_000 // len(part)) + tail))["result"]["isError"] is False


def test_a_body_of_no_declared_length_is_refused_too(over_http):
    assert over_http(b" " * 2**20 for _ in range(40))["error"]["message"].startswith("TOO_LARGE: ")


@pytest.mark.parametrize(
    ("before", "after", "id"),
    [
        ('"jsonrpc": "2.0", "id": 7, ', "", 7),
        ("", ',"jsonrpc":"2.0","id":8', 8),
        ("", ', "id": "a\\"b", "jsonrpc": "2.0"', 'a"b'),
        ('"jsonrpc": "2.0", ', "", None),
    ],
)
def test_the_refusal_of_a_line_has_its_id_and_not_one_from_inside_it(over_stdio, before, after, id):
    assert over_stdio(start('"' + "x" * 20_000_000 + '"', before, after))["id"] == id


def test_the_sdks_client_is_told_why(call):
    with pytest.raises(MCPError, match="TOO_LARGE: This request"):
        call.start("door", value="x" * 20_000_000)
    assert call.start("door").status == "started"
