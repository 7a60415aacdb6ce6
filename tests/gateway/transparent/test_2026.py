"""An upstream of the 2026 protocol, behind clients of both."""

import httpx2
import pytest
from mcp.server import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types import ListToolsResult

from tests.gateway.harness import Site
from tests.gateway.remote import served
from tests.gateway.transparent.talk import said
from tests.services import wait_until

REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
NUMBERS = {"type": "array", "items": {"type": "integer"}}


def upstream():
    bus, tools = (
        InMemorySubscriptionBus(),
        [{"name": name, "inputSchema": REGION} for name in ("where", "slow", "grow")],
    )
    tools.append({"name": "count", "inputSchema": {"type": "object"}, "outputSchema": NUMBERS})

    async def listed(context, params):
        return ListToolsResult.model_validate({"tools": tools, "ttlMs": 60_000, "cacheScope": "public"})

    async def call(context, params):
        if params.name == "count":
            return {"resultType": "complete", "content": [], "structuredContent": [1, 2]}
        if params.name == "slow" and len(state := params.request_state or "") < 2:
            return {"resultType": "input_required", "requestState": f"{state}x"}
        if params.name == "grow":
            tools.append({"name": params.arguments["region"], "inputSchema": REGION})
            await bus.publish(ToolsListChanged())
        text = f"{context.request.headers.get('mcp-param-region')} {params.request_state}"
        return {"resultType": "complete", "content": [{"type": "text", "text": text}]}

    return Server("new", on_list_tools=listed, on_call_tool=call, on_subscriptions_listen=ListenHandler(bus))


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with served(upstream().streamable_http_app()) as url:
        states = {"open": {"transitions": {"close": {"target": "done"}}}, "done": {"terminal": True}}
        app = {
            "connections": {"new": {"kind": "mcp", "url": f"{url}/mcp"}},
            "proxy": {"import": [{"connection": "new"}]},
            "workflows": {"work": {"initialState": "open", "states": states}},
        }
        with Site(tmp_path_factory.mktemp("new"), app) as site:
            site.serve("--workflow", "work", "--http", "0")
            yield site


@pytest.fixture
def call(gateway, mode):
    return gateway.connect(mode=mode, run=mode)


def test_an_argument_that_belongs_in_a_header_gets_there(call):
    assert said(call.use("where", region="eu")) == "eu None"


def test_a_header_that_differs_from_its_argument_is_refused(gateway):
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "where", "arguments": {"region": "eu"}, "_meta": meta}
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "where"}
    headers |= {"mcp-param-region": "us", "accept": "application/json, text/event-stream"}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    answer = httpx2.post(f"{gateway.url}/raw", json=body, headers=headers, trust_env=False)
    assert answer.json()["error"]["code"] == -32020


def test_a_server_that_asks_to_be_asked_again_is(call):
    assert said(call.use("slow", region="eu")) == "eu xx"


def test_structured_content_that_is_no_object_reaches_an_older_client_as_text(call, mode):
    (tool,), result = [each for each in call.tools() if each.name == "count"], call.use("count")
    expected = (NUMBERS, [1, 2], "") if mode == "auto" else (None, None, "[1,2]")
    assert (tool.output_schema, result.structured_content, said(result)) == expected


def test_a_new_tool_is_heard_of_and_its_header_is_learned(call, mode):
    call.use("grow", region=mode)
    wait_until(lambda: mode in [tool.name for tool in call.tools()], timeout=30)
    assert said(call.use(mode, region="eu")) == "eu None"


def test_only_what_the_upstreams_have_is_advertised(call):
    offered = call.client.server_capabilities
    assert (offered.tools.list_changed, offered.resources, offered.prompts) == (True, None, None)
