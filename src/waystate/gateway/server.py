"""The seven tools as an MCP server: it hands each call to the catalog or the runtime, and words the answer."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from mcp import MCPError
from mcp.types import INVALID_PARAMS, CallToolRequestParams, ListToolsResult

from waystate.config.compiler import PROXY, Loaded
from waystate.config.doors import open_doors
from waystate.definition.actor import is_name
from waystate.definition.builder import Workflow
from waystate.definition.compiled import Definition
from waystate.definition.inputs import describe_settable, settable
from waystate.engine.host import Host
from waystate.gateway import tools
from waystate.gateway.agents import ANYONE, Agent
from waystate.gateway.blocks import set_apart
from waystate.gateway.catalog import Catalog
from waystate.gateway.front import AGENT_KEY, Front, explained, stopping
from waystate.gateway.imports import Imports
from waystate.gateway.runs import Answer, Runs
from waystate.values.errors import Refused
from waystate.values.strict import Json, dumps, printable


class Gateway(Front):
    """The MCP server with the seven tools. `catalog` is replaced on a reload. While `draining`, calls can only read."""

    def __init__(self, host: Host, names: tools.Names, all_links: bool) -> None:
        super().__init__(
            host,
            instructions=tools.INSTRUCTIONS,
            on_list_tools=self._list,
            on_call_tool=self._call,
            # No argument travels in a header, so the SDK need not list the tools for each request to find that out.
            get_tool_input_schema=lambda name: None,
        )
        self.catalog, self._all_links = Catalog((), None, names), all_links
        self._names, self._listing = names, {"tools": tools.listing(names)}

    def prepare(self, workflows: Mapping[str, Definition], imports: Imports | None, asked: bool) -> Callable[[], None]:
        return partial(setattr, self, "catalog", Catalog(workflows.values(), imports, self._names))

    def warnings(self, declared: list[Workflow]) -> Iterator[str]:
        yield from (str(door.finding) for door in open_doors(declared))
        for name, definition in self._host.workflows.items():
            if not isinstance(self._host.sources[name], Loaded):
                if fields := settable(definition):
                    yield f"{name}: {describe_settable(fields)}"
            elif (definition.tool_rules or definition.listed_tools) and PROXY in self._host.workflows:
                advice = f"To put them in front of those tools, serve with --workflow {name}."
                yield f"The tools and tool rules of {name!r} do not bind the proxy's tools. {advice}"

    async def admit(self, path: str, agent: Agent) -> str:
        if path.rstrip("/") != "/mcp":
            raise Refused("NOT_FOUND", "The gateway is at /mcp.")
        return ""

    async def _list(self, context: Any, params: object) -> Any:
        return ListToolsResult.model_validate(self._listing)

    async def _call(self, context: Any, params: CallToolRequestParams) -> Any:
        tool, given = tools.canonical(params.name), params.arguments or {}
        if tool is None:
            advice = f"Tools behind this gateway are transitions: find them with {self._names('gateway.search')}."
            raise MCPError(INVALID_PARAMS, f"There is no tool {params.name!a:.200}. {advice}")
        agent = ANYONE if context.request is None else context.request.scope[AGENT_KEY]
        report = context.session.report_progress
        self.calls += 1
        try:
            await self.ready()
            answer, text = await self.relayed(report, partial(self._worded, tool, given, agent))
        finally:
            self.calls -= 1
        content = [{"type": "text", "text": text}, *answer.blocks]
        result = {"content": content, "structuredContent": answer.value, "isError": answer.is_error}
        return result | {"resultType": "complete"}

    def _worded(self, tool: str, given: Json, agent: Agent) -> tuple[Answer, str]:
        try:
            answer = self._answer(tool, tools.checked(tool, given), agent)
        except Exception as error:
            told = explained(error, tool, "The move may have been recorded. Read the run before you repeat it.")
            answer = self._refusal(told.code, told.message, given)
        return answer, dumps(answer.value)

    def _answer(self, tool: str, arguments: list[Json], agent: Agent) -> Answer:
        group, _, verb = tool.partition(".")
        if group == "gateway":
            return Answer(getattr(self.catalog, verb)(*arguments))
        if self.draining and verb in ("start", "submit"):
            raise stopping()
        catalog = self.catalog
        runs = Runs(self._host, self._names, agent, catalog.imports, catalog.crowded and not self._all_links)
        answer: Answer = getattr(runs, verb)(*arguments)
        # Only YAML has executors, so only its contexts hold what an upstream sent.
        if isinstance(self._host.sources.get(answer.value.get("workflow", {}).get("definitionId")), Loaded):
            context, blocks = set_apart(answer.value["context"], answer.blocks)
            return Answer(answer.value | {"context": context}, blocks, answer.is_error)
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
