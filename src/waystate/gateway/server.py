"""The MCP server: it hands each call of the seven tools to the catalog or the runtime, and words the answer."""

import asyncio
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import MCPError
from mcp.server import Server
from mcp.types import INVALID_PARAMS, CallToolRequestParams, ListToolsResult

from waystate.config.executors.mcp import RELAY, Relay
from waystate.definition.actor import is_name
from waystate.engine.host import Host
from waystate.gateway import tools
from waystate.gateway.agents import ANYONE, Agent
from waystate.gateway.catalog import Catalog
from waystate.gateway.runs import Answer, Runs
from waystate.values.errors import Refused, StoreError, WaystateError
from waystate.values.log import log
from waystate.values.strict import Json, dumps, printable

# Where the HTTP transport leaves the caller, in a request's scope.
AGENT_KEY = "waystate.agent"


class Gateway:
    """`catalog` is replaced on a reload. Calls wait until it is `open`, and while it is `draining` only read."""

    def __init__(self, host: Host, catalog: Catalog, names: tools.Names, all_links: bool) -> None:
        self.catalog, self.draining, self.calls = catalog, False, 0
        self.open, self._all_links = asyncio.Event(), all_links
        self._host, self._names, self._listing = host, names, {"tools": tools.listing(names)}
        self.server: Server[Any] = Server(
            "waystate",
            version=version("waystate"),
            instructions=tools.INSTRUCTIONS,
            on_list_tools=self._list,
            on_call_tool=self._call,
            # No argument travels in a header, so the SDK need not list the tools for each request to find that out.
            get_tool_input_schema=lambda name: None,
        )
        if host.tracer is None:  # All that it has is for tracing, which costs even with nobody listening.
            self.server.middleware.clear()

    async def _list(self, context: Any, params: object) -> Any:
        return ListToolsResult.model_validate(self._listing)

    async def _call(self, context: Any, params: CallToolRequestParams) -> Any:
        tool, given = tools.canonical(params.name), params.arguments or {}
        if tool is None:
            advice = f"Tools behind this gateway are transitions: find them with {self._names('gateway.search')}."
            raise MCPError(INVALID_PARAMS, f"There is no tool {params.name!a:.200}. {advice}")
        agent = ANYONE if context.request is None else context.request.scope[AGENT_KEY]
        relay = Relay(context.session.report_progress)
        token = RELAY.set(relay)
        self.calls += 1
        try:
            await self.open.wait()
            answer, text = await self._host.in_thread(partial(self._worded, tool, given, agent))
        except asyncio.CancelledError:
            if not self.draining:
                relay.cancel()
            raise
        finally:
            self.calls -= 1
            RELAY.reset(token)
        content = [{"type": "text", "text": text}, *answer.blocks]
        result = {"content": content, "structuredContent": answer.value, "isError": answer.is_error}
        return result | {"resultType": "complete"}

    def _worded(self, tool: str, given: Json, agent: Agent) -> tuple[Answer, str]:
        try:
            answer = self._answer(tool, tools.checked(tool, given), agent)
        except StoreError as error:  # Its message says where the store is, which is no agent's business.
            log().error("%s: %s", error.code, error.message)
            advice = "The move may have been recorded. Read the run before you repeat it."
            answer = self._refusal(error.code, f"The gateway cannot use its store. {advice}", given)
        except WaystateError as error:
            answer = self._refusal(error.code, error.message, given)
        except Exception:
            log().exception("%s failed.", tool)
            answer = self._refusal("INTERNAL_ERROR", "The gateway failed. Its log has the cause.", given)
        return answer, dumps(answer.value)

    def _answer(self, tool: str, arguments: list[Json], agent: Agent) -> Answer:
        group, _, verb = tool.partition(".")
        if group == "gateway":
            return Answer(getattr(self.catalog, verb)(*arguments))
        if self.draining and verb in ("start", "submit"):
            raise Refused("SHUTTING_DOWN", "The gateway is stopping. Nothing was done; try again when it is back.")
        runs = Runs(self._host, self._names, agent, self.catalog.crowded and not self._all_links)
        answer: Answer = getattr(runs, verb)(*arguments)
        return answer

    def _refusal(self, code: str, message: str, given: Json) -> Answer:
        links = self.catalog.ways_back()
        # The way to what the call lacked: the run's legal moves, or the workflow's schema.
        if is_name(run := given.get("workflowId")) and code != "UNKNOWN_RUN":
            links.insert(0, self._names.link("self", "workflow.get", {"workflowId": run}))
        if is_name(workflow := given.get("definitionId")) and code == "INPUT_SCHEMA_VIOLATION":
            links.insert(0, self._names.link("describe", "gateway.describe", {"id": workflow}))
        error = {"code": code, "message": printable(message)}
        return Answer({"result": {"status": "rejected"}, "error": error, "links": links}, is_error=True)
