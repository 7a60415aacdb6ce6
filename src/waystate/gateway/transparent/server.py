"""The MCP server in front of one workflow. It answers as middleware, since the SDK's handlers drop unknown keys."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

from mcp import MCPError
from mcp.server.context import CallNext
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS, SubscriptionsListenRequestParams
from mcp.types.methods import validate_client_request

from waystate import Run
from waystate.config.compiler import PROXY
from waystate.config.doors import open_doors
from waystate.definition.actor import Actor
from waystate.definition.builder import Workflow, compiled
from waystate.definition.compiled import Definition
from waystate.engine.host import Host
from waystate.gateway.agents import ANYONE, Agent
from waystate.gateway.front import AGENT_KEY, RUN_KEY, Front, explained, stopping
from waystate.gateway.imports import Imports
from waystate.gateway.moves import blocks_of, own_moves
from waystate.gateway.tools import Names
from waystate.gateway.transparent import greeting
from waystate.gateway.transparent.announcing import Announcer, Lists
from waystate.gateway.transparent.approvals import InputRequired
from waystate.gateway.transparent.calls import Calls
from waystate.gateway.transparent.client import Request
from waystate.gateway.transparent.conversations import Conversation, Conversations
from waystate.gateway.transparent.eras import for_client
from waystate.gateway.transparent.exposed import Exposed
from waystate.gateway.transparent.library import LISTS, USES, Library, patterns
from waystate.gateway.transparent.menu import Menu, Tool
from waystate.gateway.transparent.permits import Permits
from waystate.gateway.transparent.wording import refusal, standing, text_block, tool_error
from waystate.gateway.transparent.workspaces import news
from waystate.values.errors import DefinitionError, Refused, WaystateError
from waystate.values.log import log
from waystate.values.strict import Json
from waystate.values.suggestions import suggest

_ANSWERED = frozenset({"tools/call", "tools/list", *LISTS, *USES})
# A greeting waits for the upstreams, to say what they offer. Some clients give up five seconds after the start.
_LONGEST_GREETING = 2.5
# Long enough for a client to be greeted, to ask for the tools, and to be told why the gateway cannot start.
_LAST_WORDS = 1


class Settings(NamedTuple):
    """What the operator chose. `run` and `person` are for stdio, and `input` is that of each run that is started."""

    declared: Sequence[Workflow]
    workflow: str
    over_stdio: bool
    run: str | None
    input: Json
    person: Actor | None
    only_legal: bool
    names: Names


class Transparent(Front):
    """The MCP server for `serve --workflow`. `_menu` and `_library` exist only once it is open."""

    def __init__(self, host: Host, settings: Settings) -> None:
        super().__init__(host, on_subscriptions_listen=self._listen, get_tool_input_schema=self._schema_of)
        self.server.middleware.append(self._intercept)
        self._settings, self._stamp = settings, self.server.server_info_stamp
        self._conversations = Conversations(host, settings.workflow, settings.input)
        self._permits, self._announcer = Permits(host, self._is_alone), Announcer(host, self._lists)
        self._calls = Calls(host, self._permits, Exposed(host, self), lambda name: self._menu.tools.get(name))
        self._failure: WaystateError | None = None

    def prepare(self, workflows: Mapping[str, Definition], imports: Imports | None, asked: bool) -> Callable[[], None]:
        name, served = self._settings.workflow, [each for each in workflows if each != PROXY]
        if name not in served:
            advice = suggest(name, served) or f" It has: {', '.join(served) or 'none'}."
            raise Refused("UNKNOWN_WORKFLOW", f"The app has no workflow {name!r} to serve.{advice}")
        # Many clients list the tools once, so they would never see those of a server that came late.
        wanted = {spec["connection"] for spec in imports.config.imports} if imports else ()
        if imports is not None and (failed := [why for each, why in imports.failed.items() if each in wanted]):
            raise WaystateError("IMPORT_FAILED", " ".join(failed))
        menu = Menu(name, workflows, imports, self._settings.names)
        if (problems := menu.unmatched_rules()) and asked:
            raise DefinitionError(
                [*problems, "If it is a tool of the client's own, name it under 'tools'."], repr(name)
            )
        for problem in problems:
            log().warning("%s", problem)

        def put_in_force() -> None:
            self._menu, self._library = menu, Library(menu)
            self._announcer.stir(*(("prompts", "resources") if asked else ()))

        return put_in_force

    def warnings(self, declared: list[Workflow]) -> Iterator[str]:
        workflow = self._menu.workflow
        for door in open_doors(declared):
            if door.workflow == workflow.name and door.tool is not None and workflow.offered_in(door.tool):
                yield str(door.finding)
        yield from self._menu.unmatched_patterns()

    async def begin(self, say: Callable[[str], None]) -> None:
        settings = self._settings
        if not settings.over_stdio:
            return say("Each conversation has the address /mcp/RUN, with the id of its run.")
        agent = ANYONE._replace(speaks_for=settings.person)
        run, is_new = await self._host.in_thread(partial(self._conversations.for_stdio, settings.run, agent))
        self._only = Conversation(run.id, agent)
        await self._host.in_thread(partial(self._permits.close_abandoned, run.id))
        return say(f"{'Started' if is_new else 'Continuing'} run {run.id}: {run.status} in {run.state}.")

    async def fail(self, error: WaystateError) -> None:
        self._failure = explained(error, "The start", "Its log says why.")
        self.open.set()
        await asyncio.sleep(_LAST_WORDS)

    async def ready(self) -> None:
        await super().ready()
        if self._failure is not None:
            raise self._failure

    async def admit(self, path: str, agent: Agent) -> str:
        await self.ready()
        agent = agent._replace(starts=agent.starts and not self.draining)
        return await self._host.in_thread(partial(self._conversations.at_address, path, agent))

    def changed(self, kind: str) -> None:
        self._announcer.stir(kind)

    def drain(self) -> None:
        super().drain()
        self._permits.approvals.drain()

    def cut_off(self) -> None:
        self._calls.cut_off()

    def _is_alone(self) -> bool:
        """Whether a store write may block the loop: over stdio, with one open request, no work and a local store."""
        host = self._host
        return self._settings.over_stdio and self.calls == 1 and host.store.is_local and not host.is_working

    async def _intercept(self, ctx: Any, call_next: CallNext) -> Any:
        try:
            if ctx.method in _ANSWERED and ctx.request_id is not None:
                return await self._answer(ctx)
            result = await call_next(ctx)
            if ctx.method in ("initialize", "server/discover"):
                return await self._greet(ctx, result)
            if ctx.method == "notifications/initialized":
                with suppress(WaystateError):
                    await self._announcer.serve_session(await self._conversation(ctx), ctx.session)
            return result
        except WaystateError as error:
            told = explained(error, ctx.method, "Try again later.")
            raise MCPError(INTERNAL_ERROR, f"{told.code}: {told.message}") from None

    async def _conversation(self, context: Any) -> Conversation:
        await self.ready()
        if context.request is None:
            return self._only
        return Conversation(context.request.scope[RUN_KEY], context.request.scope[AGENT_KEY])

    async def _look(self, conversation: Conversation) -> Run:
        return await self._host.in_thread(partial(self._conversations.look, conversation))

    async def _narrowing(self, conversation: Conversation) -> Run | None:
        """With `--only-legal`, the run whose state filters the lists. Otherwise None."""
        return await self._look(conversation) if self._settings.only_legal else None

    async def _greet(self, context: Any, result: Json) -> Json:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.open.wait(), _LONGEST_GREETING)
        # A client takes an error of `server/discover` for an older protocol, so its next request says what failed.
        if not self.open.is_set() or (self._failure is not None and context.method == "server/discover"):
            return result | await self._host.in_thread(self._early_greeting)
        run = await self._look(await self._conversation(context))
        return result | greeting.whole(self._menu.workflow, run.state, self._library)

    def _early_greeting(self) -> Json:
        """The greeting before the upstreams are open.

        The run may not exist yet, but its state is known. This blocks.
        """
        settings = self._settings
        declared = next((each for each in settings.declared if each.name == settings.workflow), None)
        if declared is None or self._failure is not None:
            return {"capabilities": greeting.capabilities(None)}
        workflow, row = compiled(declared, proved=False), self._host.store.row(settings.run) if settings.run else None
        return greeting.whole(workflow, workflow.initial if row is None else row.summary.state, None)

    async def _listen(self, context: Any, params: SubscriptionsListenRequestParams) -> Any:
        return await self._announcer.serve_subscription(await self._conversation(context), context, params)

    async def _lists(self, conversation: Conversation) -> Lists:
        run, menu = await self._narrowing(conversation), self._menu
        kinds = filter(self._library.offers, ("prompts", "resources"))
        passed = {kind: patterns(menu.workflow, kind, run) for kind in kinds}
        return Lists({"tools": menu.listing(conversation.agent.actor, run), **passed}, run)

    def _schema_of(self, name: str) -> Json:
        return self._menu.schema_of(name)

    async def _answer(self, context: Any) -> Json:
        method = context.method
        validate_client_request(method, context.protocol_version, context.params)
        self.calls += 1
        try:
            request = Request(context, await self._conversation(context))
            if method == "tools/call":
                result = await self._call(request)
            elif method == "tools/list":
                run = await self._narrowing(request.conversation)
                result = {"tools": self._menu.listing(request.actor, run)}
            elif method in LISTS:
                result = await self._library.listing(method, await self._narrowing(request.conversation))
            else:
                result = await self._library.use(method, request, await self._look(request.conversation))
        finally:
            self.calls -= 1
        return for_client(method, result, self._stamp if request.is_modern else None)

    async def _call(self, request: Request) -> Json:
        found = self._menu.find(request.params["name"])
        if found is None:
            raise MCPError(INVALID_PARAMS, f"There is no tool {request.params['name']!a:.200}.")
        try:
            try:
                if self.draining:
                    raise stopping()
                if isinstance(found, Tool):
                    return await self._calls.make(request, found)
                return await self._move(request, found)
            except Refused as refused:
                if refused.code in ("SHUTTING_DOWN", "UNKNOWN_RUN"):
                    raise
                name, run = found.name if isinstance(found, Tool) else found, await self._look(request.conversation)
                return refusal(refused, name, run, self._menu, request.actor)
        except InputRequired as asking:
            return asking.result
        except WaystateError as error:
            return tool_error(explained(error, "A call", "The call may have run.").message)

    async def _move(self, request: Request, transition: str) -> Json:
        """Take a transition, and say where that has left the run."""

        def move() -> tuple[Run, list[str], list[Json]]:
            before, key = self._conversations.look(request.conversation), uuid4().hex
            arguments = request.params.get("arguments")
            run = self._host.runtime.submit(request.run, transition, arguments, request.actor, key=key)
            return run, news(before, run), blocks_of(own_moves(self._host, run, before.version, key))

        run, lines, blocks = await self.relayed(request.report, move)
        await self._announcer.catch_up(run.id)
        said = "\n".join([*lines, standing(run, self._menu, request.actor)])
        if run.error is not None:
            return tool_error(f"{run.error.message}\n{said}")
        return {"content": [text_block(said), *blocks]}
