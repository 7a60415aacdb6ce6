"""Asking upstreams for the tools that `proxy.import` wants of them."""

import asyncio
from collections.abc import Collection

from mcp.types import Tool

from waystate.config.connections import Connection
from waystate.config.doors import lets_through
from waystate.config.executors.upstream import Upstream, reason
from waystate.config.loader import Config
from waystate.definition.actor import is_name
from waystate.gateway.audit import Audit
from waystate.values.errors import WaystateError, WorkError
from waystate.values.log import log
from waystate.values.strict import Json, plain

_SLOW = 5


async def with_imports(config: Config, audit: Audit, working: Collection[str]) -> tuple[Config, set[str]]:
    """`config` with the imported tools and with its upstreams on this loop, and the connections that answered.

    An import that fails is skipped, unless its connection was `working`, so that runs rely on its tools.
    """
    loop = asyncio.get_running_loop()
    upstreams = {
        name: connection.keep(lambda it: Upstream(it, loop))
        for name, connection in config.connections.items()
        if connection.kind == "mcp"
    }
    names = list(dict.fromkeys(spec["connection"] for spec in config.imports))
    answers = await asyncio.gather(*(_listed(config.connections[name], upstreams[name], audit) for name in names))
    listed, tools = dict(zip(names, answers, strict=True)), []
    answered = {name for name in names if listed[name] is not None}
    if lost := [name for name in names if name in working and name not in answered]:
        message = f"The tools of {', '.join(map(repr, lost))} would be lost. Mend the connection, or remove its import."
        raise WaystateError("IMPORT_FAILED", message)
    for spec in config.imports:
        for tool in _wanted(spec, listed[spec["connection"]]):
            hide = config.connections[spec["connection"]].hide  # What a tool says of itself is stored, and shown.
            tools.append(tool | {key: hide(tool[key]) for key in ("title", "description")})
            audit.note("capability.discovered", {"capability": tool["name"], **tool["executor"]})
    repeatable = {(name, tool.name) for name in names for tool in listed[name] or () if _is_harmless(tool)}
    return await asyncio.to_thread(config.with_tools, tools, repeatable), answered


async def _listed(connection: Connection, upstream: Upstream, audit: Audit) -> list[Tool] | None:
    slow = asyncio.get_running_loop().call_later(_SLOW, log().warning, "Waiting for the tools of %r.", connection.name)
    try:
        return await upstream.tools()
    except Exception as error:
        why = connection.scrub(reason(error))
        log().warning("No tools were imported from %r: %s.", connection.name, why)
        audit.note("capability.discovery_failed", {"connection": connection.name, "error": why})
        return None
    finally:
        slow.cancel()


def _wanted(spec: Json, tools: list[Tool] | None) -> list[Json]:
    connection, include, wanted = spec["connection"], set(spec.get("include", ())), []
    if tools is not None and (absent := include - {tool.name for tool in tools}):
        log().warning("Connection %r has no tool %s.", connection, ", ".join(map(repr, sorted(absent))))
    for tool in tools or ():
        if not lets_through(spec, tool.name):
            continue
        name = f"{spec['prefix']}.{tool.name}" if spec.get("prefix") else tool.name
        if not is_name(name) or not _is_storable(tool.input_schema):
            log().warning("The tool %.300r of %r is skipped: its name or schema is unusable.", tool.name, connection)
            continue
        title = tool.title or (tool.annotations and tool.annotations.title) or name
        executor = {"kind": "mcp", "connection": connection, "tool": tool.name}
        about = {"name": name, "title": title, "description": tool.description or "", "tags": spec.get("tags", [])}
        wanted.append(about | {"inputSchema": tool.input_schema, "executor": executor})
    return wanted


def _is_storable(schema: Json) -> bool:
    try:
        plain(schema)
    except WorkError:
        return False
    return True


def _is_harmless(tool: Tool) -> bool:
    return bool(tool.annotations and (tool.annotations.read_only_hint or tool.annotations.idempotent_hint))
