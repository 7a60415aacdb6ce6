"""The three transports to an MCP server: stdio, streamable HTTP, and the older HTTP with SSE."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from waystate.config.executors.mcp_answers import Answers
from waystate.config.failures import failure
from waystate.config.outcomes import Outcome
from waystate.values.strict import MAX_BYTES, Json, loads

_CONNECT_SECONDS = 30.0


@dataclass
class Heard:
    """The HTTP answer to a task's latest request. The SDK passes on neither its status nor its headers."""

    response: httpx2.Response | None = None


# The SDK sends each request in the context of the task that made it.
HEARD: ContextVar[Heard] = ContextVar("heard")


@dataclass
class Wire:
    """A transport sets `is_cut` to a function that tells whether its server has disconnected."""

    is_cut: Callable[[], bool] = field(default=lambda: False)


@asynccontextmanager
async def over_pipes(settings: dict[str, Json], wire: Wire) -> AsyncIterator[Any]:
    """The stdio transport. It starts the server's program, and stops it afterwards."""
    variables, folder = {**os.environ, **settings.get("env", {})}, settings.get("workingDirectory")
    if folder is not None and not os.path.isdir(folder):
        raise failure(Outcome.UNREACHABLE, f"its folder {folder!r} does not exist. Check its workingDirectory.")
    command = _found(settings["command"], variables.get("PATH", os.defpath))
    program = StdioServerParameters(command=command, args=settings.get("args", []), env=variables, cwd=folder)
    async with stdio_client(program, sys.__stderr__ or sys.stderr) as streams:
        heard: Any = streams[0]
        wire.is_cut = lambda: not heard.statistics().open_send_streams
        yield Answers(heard), streams[1]


def _found(command: str, path: str) -> str:
    """The program to run. It is also looked for beside Python, since a desktop client activates no environment."""
    if os.path.dirname(command) or shutil.which(command, path=path):
        return command
    if beside := shutil.which(command, path=os.path.dirname(sys.executable)):
        return beside
    advice = "A desktop client starts its servers with a short PATH. Install the program, or give its whole path."
    raise failure(Outcome.UNREACHABLE, f"the program {command!r} is not on the PATH ({path}). {advice}")


@asynccontextmanager
async def over_http(settings: dict[str, Json]) -> AsyncIterator[Any]:
    """The streamable HTTP transport. Each request is a separate exchange, so it needs no `Wire`."""
    async with (
        _http_client(settings, _keep_response) as http,
        streamable_http_client(
            settings["url"], http_client=http, max_sse_event_size=2 * MAX_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_sse(settings: dict[str, Json], wire: Wire) -> AsyncIterator[Any]:
    """The SSE transport, in which all responses come in one stream. After a refused message the SDK sends no more."""

    async def watch(response: httpx2.Response) -> None:
        if response.request.method == "GET":
            wire.is_cut = lambda: response.is_closed
        elif response.is_error:
            wire.is_cut = lambda: True
            await _keep_response(response)

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        return _http_client(settings, watch)

    async with sse_client(settings["url"], httpx_client_factory=client, max_sse_event_size=2 * MAX_BYTES) as streams:
        yield Answers(streams[0]), streams[1]


def _http_client(settings: dict[str, Json], on_response: Callable[[httpx2.Response], Any]) -> httpx2.AsyncClient:
    # Each call has its own limit on silence.
    timeout, limits = httpx2.Timeout(_CONNECT_SECONDS, read=None, pool=None), httpx2.Limits(max_connections=None)
    hooks: dict[str, Any] = {"request": [_forget_response], "response": [on_response]}
    return httpx2.AsyncClient(headers=settings.get("headers"), timeout=timeout, limits=limits, event_hooks=hooks)


async def _forget_response(request: httpx2.Request) -> None:
    """Clear the last response before each request, so that a followed redirect is not taken for the final status."""
    if await _is_request(request):
        HEARD.get(Heard()).response = None


async def _keep_response(response: httpx2.Response) -> None:
    if await _is_request(response.request):
        HEARD.get(Heard()).response = response


async def _is_request(sent: httpx2.Request) -> bool:
    """Whether it is a JSON-RPC request, and not a notification, a reply to the server or a stream's resumption."""
    return sent.method == "POST" and loads((await sent.aread()).decode()).keys() >= {"id", "method"}
