"""Asking upstreams for the tools that `proxy.import` wants of them, and for the schemas that transitions inherit."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from waystate.config.doors import lets_through, prefixed
from waystate.config.executors.upstream import Upstream
from waystate.config.failures import ExecutorError
from waystate.config.inheritance import Schemas, inherited
from waystate.config.inputs import CLOSED
from waystate.config.loader import Config
from waystate.definition.actor import is_name
from waystate.definition.compiled import Edge
from waystate.gateway.audit import Audit
from waystate.values.errors import WaystateError, WorkError
from waystate.values.log import log
from waystate.values.strict import Json, plain

SLOW_SECONDS = 5


class Imported(NamedTuple):
    """An imported tool. `name` is its name here, `listed` is its server's listing, and `spec` is its `proxy.import`."""

    name: str
    upstream: Upstream
    listed: Json
    spec: Json


@dataclass(frozen=True)
class Imports:
    """A `config` with its imported `tools`.

    By connection, `listed` has all of a server's tools, or `failed` the error.
    """

    config: Config
    upstreams: Mapping[str, Upstream]
    listed: Mapping[str, list[Json]]
    failed: Mapping[str, str]
    tools: list[Imported]

    @cached_property
    def schemas(self) -> Schemas:
        """The input schema of each (connection, tool)."""
        return _schemas(self.listed)

    def unannounced(self) -> set[str]:
        """The connections whose tools may change without a notification, and so are polled."""
        return {*self.failed, *(name for name in self.listed if "url" in self.config.connections[name].declared)}


def input_schema(imports: Imports | None, workflow: str, state: str, edge: Edge) -> Json:
    """The input schema that callers are shown for a transition.

    A schema that is inherited from an MCP tool is not part of the definition, which must be the same in a process that
    contacts no server.
    """
    if edge.input.schema is not None:
        return edge.input.schema
    if imports is None or (executor := imports.config.heirs.get((workflow, state, edge.name))) is None:
        return CLOSED
    return inherited(executor, imports.schemas)


class Importer:
    """Lists the tools of upstreams. They run on the current loop, and call `on_change` when a list changes."""

    def __init__(self, audit: Audit, on_change: Callable[[str, str], None]) -> None:
        self._audit, self._on_change = audit, on_change
        self._awaited: set[asyncio.Task[list[Json] | str]] = set()

    async def read(self, config: Config, before: Imports | None) -> Imports:
        """Import the tools of a config. An import that fails is skipped, but raises if it worked `before`."""
        loop = asyncio.get_running_loop()
        upstreams = {
            name: connection.keep(lambda it: Upstream(it, loop, self._on_change))
            for name, connection in config.connections.items()
            if connection.kind == "mcp"
        }
        imported = dict.fromkeys(spec["connection"] for spec in config.imports)
        others = dict.fromkeys(it["connection"] for it in config.heirs.values() if it["connection"] not in imported)
        listed, failed = await _lists(
            {name: _tools(upstreams[name]) for name in imported}
            | {name: self._tools_if_quick(upstreams[name]) for name in others}
        )
        for name, why in failed.items():
            log().warning("No tools were listed by %r. %s", name, why)
            self._audit.note("capability.discovery_failed", {"connection": name, "error": why})
        if lost := [name for name in imported if name in failed and before is not None and name in before.listed]:
            advice = "Fix the connection, or remove its import."
            raise WaystateError("IMPORT_FAILED", f"The tools of {', '.join(map(repr, lost))} would be lost. {advice}")
        return await self._made(config, upstreams, listed, failed, known=())

    async def read_again(self, before: Imports, names: Collection[str]) -> Imports:
        """List those connections again, and return `before` itself if nothing changed.

        One that fails keeps its tools.
        """
        asked = [name for name in names if name in before.listed or name in before.failed]
        listed = {**before.listed, **(await _lists({name: _tools(before.upstreams[name]) for name in asked}))[0]}
        if listed == before.listed:
            return before
        failed = {name: why for name, why in before.failed.items() if name not in listed}
        return await self._made(before.config, before.upstreams, listed, failed, {each.name for each in before.tools})

    async def _tools_if_quick(self, upstream: Upstream) -> list[Json] | str:
        """The tools of a server that only supplies schemas, if it answers quickly. A late answer counts as a change."""

        def late(asking: "asyncio.Task[list[Json] | str]") -> None:
            self._awaited.discard(asking)
            if not asking.cancelled() and isinstance(asking.result(), list):
                self._on_change(upstream.connection.name, "tools")

        asking = asyncio.create_task(_tools(upstream))
        await asyncio.wait([asking], timeout=SLOW_SECONDS)
        if asking.done():
            return asking.result()
        self._awaited.add(asking)
        asking.add_done_callback(late)
        return f"Connection {upstream.connection.name!r} has not listed its tools yet."

    async def _made(
        self,
        config: Config,
        upstreams: Mapping[str, Upstream],
        listed: Mapping[str, list[Json]],
        failed: Mapping[str, str],
        known: Collection[str],
    ) -> Imports:
        answered = [spec for spec in config.imports if spec["connection"] in listed]
        tools = [tool for spec in answered for tool in _wanted(spec, upstreams[spec["connection"]], listed)]
        entries = [_entry(tool) for tool in tools]
        for entry in entries:
            if entry["name"] not in known:
                self._audit.note("capability.discovered", {"capability": entry["name"], **entry["executor"]})
        names = {spec["connection"] for spec in answered}
        repeatable = {(name, tool["name"]) for name in names for tool in listed[name] if _is_harmless(tool)}
        config = await asyncio.to_thread(config.with_tools, entries, repeatable, _schemas(listed))
        return Imports(config, upstreams, listed, failed, tools)


async def _lists(asked: Mapping[str, Awaitable[list[Json] | str]]) -> tuple[dict[str, list[Json]], dict[str, str]]:
    """The tools of those that answered, and why the others did not."""
    answers = dict(zip(asked, await asyncio.gather(*asked.values()), strict=True))
    listed = {name: answer for name, answer in answers.items() if isinstance(answer, list)}
    return listed, {name: answer for name, answer in answers.items() if isinstance(answer, str)}


async def _tools(upstream: Upstream) -> list[Json] | str:
    connection = upstream.connection
    loop = asyncio.get_running_loop()
    slow = loop.call_later(SLOW_SECONDS, log().warning, "Waiting for the tools of %r.", connection.name)
    try:
        return await upstream.listed("tools/list", "tools")
    except ExecutorError as error:
        return connection.scrub(error.message)
    finally:
        slow.cancel()


def _wanted(spec: Json, upstream: Upstream, listed: Mapping[str, list[Json]]) -> Iterator[Imported]:
    connection = spec["connection"]
    if absent := set(spec.get("include", ())) - {tool["name"] for tool in listed[connection]}:
        log().warning("Connection %r has no tool %s.", connection, ", ".join(map(repr, sorted(absent))))
    for tool in listed[connection]:
        if not lets_through(spec, tool["name"]):
            continue
        if is_name(name := prefixed(spec, tool["name"])) and _is_storable(tool["inputSchema"]):
            yield Imported(name, upstream, tool, spec)
        else:
            log().warning("The tool %.300r of %r is skipped: its name or schema is unusable.", tool["name"], connection)


def _entry(tool: Imported) -> Json:
    """The tool as an entry of `proxy.expose`. Its title and description are stored, so secrets in them are hidden."""
    listed, connection = tool.listed, tool.upstream.connection
    title = listed.get("title") or (listed.get("annotations") or {}).get("title") or tool.name
    about = {"title": connection.hide(title), "description": connection.hide(listed.get("description") or "")}
    executor = {"kind": "mcp", "connection": connection.name, "tool": listed["name"]}
    rest = {"tags": tool.spec.get("tags", []), "inputSchema": listed["inputSchema"], "executor": executor}
    return {"name": tool.name, **about, **rest}


def _schemas(listed: Mapping[str, list[Json]]) -> Schemas:
    return {(name, tool["name"]): tool["inputSchema"] for name, tools in listed.items() for tool in tools}


def _is_storable(schema: Json) -> bool:
    try:
        plain(schema)
    except WorkError:
        return False
    return True


def _is_harmless(tool: Json) -> bool:
    hints = tool.get("annotations") or {}
    return hints.get("readOnlyHint") is True or hints.get("idempotentHint") is True
