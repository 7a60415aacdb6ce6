"""An MCP server behind a connection: opened once, shared by all calls, and started again after it dies."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Thread
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, ClientSession, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from mcp.types import PaginatedRequestParams, Tool

from waystate.config.connections import Connection
from waystate.config.executors.http_errors import status_failure
from waystate.config.failures import ExecutorError, failure
from waystate.config.outcomes import Outcome
from waystate.values.strict import MAX_BYTES, loads

Result = TypeVar("Result")

OPEN_SECONDS = 30.0
PROBE_SECONDS = 5.0
_LOOK_EVERY = 0.05
_MOST_PAGES = 10_000


@dataclass
class Heard:
    """The HTTP answer to a task's latest request. The SDK passes on neither its status nor its headers."""

    response: httpx2.Response | None = None


# The SDK sends each request in the context of the task that made it.
HEARD: ContextVar[Heard] = ContextVar("heard")


@dataclass
class _Link:
    """One life of the server. It is `suspect` after a request was left unanswered."""

    ready: "asyncio.Future[ClientSession | ExecutorError]"
    scope: anyio.CancelScope
    exited: Callable[[], bool] = field(default=lambda: False)
    users: int = 0
    suspect: bool = False

    @property
    def over(self) -> bool:
        return self.scope.cancel_called or self.exited()


class Upstream:
    """It lives on `loop`, or else on a thread of its own, since it may outlast any one runtime's loop."""

    def __init__(self, connection: Connection, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._connection, self._name = connection, f"Connection {connection.name!r}"
        self._loop, self._owns_loop = loop or asyncio.new_event_loop(), loop is None
        self._link: _Link | None = None
        self._keepers: dict[asyncio.Task[None], _Link] = {}
        if self._owns_loop:
            Thread(target=self._serve, name="waystate-upstream", daemon=True).start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # It cancels what is left on the loop, and closes it.
            self._loop.run_forever()

    def wait_for(self, request: Callable[[ClientSession], Awaitable[Result]], unwanted: Callable[[], bool]) -> Result:
        """What `request` makes of the open session, for another thread. It is cancelled once it is `unwanted`."""
        future = asyncio.run_coroutine_threadsafe(self._use(request), self._loop)
        try:
            while not unwanted():
                with suppress(TimeoutError):
                    future.exception(_LOOK_EVERY)
                if future.done():
                    return future.result()
        finally:
            future.cancel()
        raise failure(Outcome.STOPPED, f"{self._name} was not waited for any longer.")

    async def tools(self) -> list[Tool]:
        """The tools of all its pages, once each. It runs on the upstream's loop."""

        async def pages(session: ClientSession) -> list[Tool]:
            found: dict[str, Tool] = {}
            cursor, seen = None, set[str]()
            with anyio.fail_after(OPEN_SECONDS):
                while True:
                    page = await session.list_tools(params=PaginatedRequestParams(cursor=cursor) if cursor else None)
                    found |= {tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        return list(found.values())
                    if cursor in seen or len(seen) > _MOST_PAGES:
                        raise failure(Outcome.UNREADABLE, f"{self._name} lists its tools without end.")
                    seen.add(cursor)

        return await self._use(pages)

    def close(self) -> None:
        """Stop the server. It blocks, so it must not be called on the upstream's own loop."""

        async def stop() -> None:
            for link in self._keepers.values():
                link.scope.cancel()
            await asyncio.gather(*self._keepers, return_exceptions=True)

        if self._owns_loop or self._loop.is_running():
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(stop(), self._loop).result(10)
        if self._owns_loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    async def _use(self, request: Callable[[ClientSession], Awaitable[Result]], again: bool = True) -> Result:
        """A request is repeated only if the server says that it did not run."""
        link = self._link = self._open() if self._link is None or self._link.over else self._link
        session = link.ready.result() if link.ready.done() else await asyncio.shield(link.ready)
        if isinstance(session, ExecutorError):
            raise failure(session.outcome, session.message, session.retry_after)
        if link.suspect and not link.users:
            answers = await _answers(session)
            link.suspect = link.suspect and not answers
            if link.suspect and not link.users:
                link.scope.cancel()
            if link.over:
                return await self._use(request, again)
        link.users += 1
        try:
            return await request(session)
        except SessionNotFoundError:
            link.scope.cancel()
            if not again:
                raise failure(Outcome.UNREACHABLE, f"{self._name} forgets each session that it opens.") from None
        except (asyncio.CancelledError, TimeoutError):
            link.suspect = True
            raise
        finally:
            link.users -= 1
        return await self._use(request, again=False)

    def _open(self) -> _Link:
        link = _Link(self._loop.create_future(), anyio.CancelScope(deadline=anyio.current_time() + OPEN_SECONDS))
        task = self._loop.create_task(self._keep(link, self._connection.settings()))
        self._keepers[task] = link
        task.add_done_callback(self._keepers.pop)
        return link

    async def _keep(self, link: _Link, settings: dict[str, Any]) -> None:
        """The SDK's transports must be left by the task that entered them, so one task stays with each."""
        problem = failure(Outcome.UNREACHABLE, f"{self._name} did not answer within {OPEN_SECONDS:g} seconds.")
        HEARD.set(heard := Heard())
        try:
            with link.scope:
                try:
                    # Some programs exit if the first thing that they hear is not the older protocol's handshake.
                    await self._hold(link, settings, "auto" if "url" in settings else "legacy")
                except Exception as error:
                    if link.ready.done() or "url" in settings or type(_innermost(error)) is not MCPError:
                        raise
                    await self._hold(link, settings, "auto")
        except Exception as error:
            problem = self._unopened(error, heard.response, settings)
        finally:
            link.scope.cancel()
            if not link.ready.done():
                link.ready.set_result(problem)

    def _unopened(self, error: Exception, response: httpx2.Response | None, settings: dict[str, Any]) -> ExecutorError:
        """No tool has been called yet, so whatever the answer was, nothing happened."""
        if response is None or response.is_success:
            advice = "Check its url." if "url" in settings else "Check its command, and what that printed."
            return failure(Outcome.UNREACHABLE, f"{self._name} cannot be opened: {reason(error)}. {advice}")
        refused = status_failure(f"{self._name} cannot be opened: it", response, ". Check its url and headers.")
        outcome = Outcome.RATE_LIMITED if refused.outcome is Outcome.RATE_LIMITED else Outcome.UNREACHABLE
        return failure(outcome, refused.message, refused.retry_after)

    async def _hold(self, link: _Link, settings: dict[str, Any], mode: str) -> None:
        async with Client(_transport(link, settings), mode=mode, cache=None, validate_tool_results=False) as client:
            link.scope.deadline = float("inf")
            link.ready.set_result(client.session)
            while not link.exited():
                await anyio.sleep(1)


@asynccontextmanager
async def _transport(link: _Link, settings: dict[str, Any]) -> AsyncIterator[Any]:
    if "url" not in settings:
        variables = {**os.environ, **settings.get("env", {})}
        program = StdioServerParameters(command=settings["command"], args=settings.get("args", []), env=variables)
        async with stdio_client(program, sys.__stderr__ or sys.stderr) as streams:
            heard: Any = streams[0]
            link.exited = lambda: link.ready.done() and not heard.statistics().open_send_streams
            yield streams
        return
    # Each call has its own limit on silence.
    timeout, limits = httpx2.Timeout(OPEN_SECONDS, read=None, pool=None), httpx2.Limits(max_connections=None)
    hooks: dict[str, Any] = {"request": [_forget_response], "response": [_keep_response]}
    async with (
        httpx2.AsyncClient(headers=settings.get("headers"), timeout=timeout, limits=limits, event_hooks=hooks) as http,
        streamable_http_client(
            settings["url"], http_client=http, max_sse_event_size=2 * MAX_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _forget_response(request: httpx2.Request) -> None:
    """A redirect that is followed says nothing of what the next address does."""
    if await _is_request(request):
        HEARD.get(Heard()).response = None


async def _keep_response(response: httpx2.Response) -> None:
    if await _is_request(response.request):
        HEARD.get(Heard()).response = response


async def _is_request(sent: httpx2.Request) -> bool:
    """Whether it is a JSON-RPC request, and not a notification, a reply to the server or a stream's resumption."""
    return sent.method == "POST" and loads((await sent.aread()).decode()).keys() >= {"id", "method"}


async def _answers(session: ClientSession) -> bool:
    """Whether it still reacts at all. The newer protocol has no ping."""
    with anyio.move_on_after(PROBE_SECONDS):
        try:
            await session.list_tools()
        except (ConnectionClosedError, RequestTimeoutError):
            return False
        except (MCPError, ValueError):
            pass
        return True
    return False


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def reason(error: BaseException) -> str:
    """Why, in a line. It never quotes an address or an answer, which may hold a secret."""
    match error := _innermost(error):
        case OSError(strerror=str(text)):
            return text
        case MCPError() | ExecutorError():
            return error.message.rstrip(".")
        case TimeoutError():
            return "it timed out"
        case ValueError():
            return "what it sent is not valid MCP"
    return type(error).__name__
