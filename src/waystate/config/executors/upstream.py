"""An MCP server behind a connection: opened once, shared by all calls, and started again after it dies."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from threading import Thread
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, ClientSession, MCPError
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from mcp.types import METHOD_NOT_FOUND

from waystate.config.connections import Connection
from waystate.config.executors.http_errors import status_failure
from waystate.config.executors.mcp_requests import Peer, is_servers_own, login_advice, sorted_error
from waystate.config.executors.mcp_transports import HEARD, Heard, Wire, over_http, over_pipes, over_sse
from waystate.config.failures import ExecutorError, failure
from waystate.config.outcomes import Outcome
from waystate.values.strict import Json

Result = TypeVar("Result")

OPEN_SECONDS = 30.0
PROBE_SECONDS = 5.0
LISTS = ("tools", "prompts", "resources")
_LOOK_EVERY = 0.05
_LONGEST_PAUSE = 30
_CHANGES = {f"notifications/{kind}/list_changed": kind for kind in LISTS}
# How a server of the older HTTP transport answers a request of the newer one.
_NOT_STREAMABLE = (400, 404, 405)


@dataclass
class _Link:
    """One session with the server. It is `suspect` after a request was left unanswered."""

    ready: "asyncio.Future[Peer | ExecutorError]"
    scope: anyio.CancelScope
    wire: Wire = field(default_factory=Wire)
    users: int = 0
    suspect: bool = False

    @property
    def over(self) -> bool:
        return self.scope.cancel_called or (self.ready.done() and self.wire.is_cut())


class Upstream:
    """The client for one MCP server.

    It runs on `loop`, or else on its own thread, since it may outlive a runtime's loop. `on_change` is called with the
    connection's name and one of `LISTS` whenever that list may have changed.
    """

    def __init__(
        self,
        connection: Connection,
        loop: asyncio.AbstractEventLoop | None = None,
        on_change: Callable[[str, str], None] | None = None,
    ) -> None:
        self.connection, self._name, self._on_change = connection, f"Connection {connection.name!r}", on_change
        self._loop, self._owns_loop = loop or asyncio.new_event_loop(), loop is None
        self._link: _Link | None = None
        # The latest session, which may be over.
        self.peer: Peer | None = None
        self.open_requests = 0
        self._keepers: dict[asyncio.Task[None], _Link] = {}
        if self._owns_loop:
            Thread(target=self._serve, name="waystate-upstream", daemon=True).start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # It cancels what is left on the loop, and closes it.
            self._loop.run_forever()

    def wait_for(self, asking: Coroutine[Any, Any, Result], unwanted: Callable[[], bool]) -> Result:
        """Run an `ask` from another thread, and return its result. It is cancelled once `unwanted()` is true."""
        future = asyncio.run_coroutine_threadsafe(asking, self._loop)
        try:
            while not unwanted():
                with suppress(TimeoutError):
                    future.exception(_LOOK_EVERY)
                if future.done():
                    return future.result()
        finally:
            future.cancel()
        raise failure(Outcome.STOPPED, f"{self._name} had not answered when the call was cancelled.")

    async def ask(self, what: str, request: Callable[[Peer], Awaitable[Result]]) -> Result:
        """Run `request` with the open session, on the upstream's loop. `what` names it in an `ExecutorError`.

        If the server itself answered with an error, that error is the `__cause__` of the one that is raised.
        """
        name = f"{what} on {self.connection.name!r}"
        HEARD.set(heard := Heard())
        self.open_requests += 1
        try:
            return await self._use(request)
        except MCPError as error:
            cause = error if is_servers_own(error, heard.response) else None
            raise sorted_error(error, heard.response, name, self.connection) from cause
        except (ValueError, RuntimeError):
            raise failure(Outcome.UNREADABLE, f"{name} was sent, and what came back is not valid MCP.") from None
        finally:
            self.open_requests -= 1

    async def listed(self, method: str, key: str, identity: str = "name") -> list[Json]:
        """All the items of one of the server's lists. Empty if the server has no such list."""
        kind = method.partition("/")[0]

        async def pages(peer: Peer) -> list[Json]:
            try:
                with anyio.fail_after(OPEN_SECONDS):
                    # Some servers have tools and do not say so.
                    return await peer.listed(method, key, identity) if kind == "tools" or peer.offers(kind) else []
            except MCPError as error:
                if error.code == METHOD_NOT_FOUND and not (kind == "tools" and peer.offers(kind)):
                    return []
                raise

        try:
            return await self.ask(method, pages)
        except TimeoutError:
            raise failure(Outcome.TIMED_OUT, f"{self._name} did not list its {kind} in time.") from None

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

    async def _use(self, request: Callable[[Peer], Awaitable[Result]], again: bool = True) -> Result:
        """Run `request`, connecting first if needed. It is repeated only if the server says that it did not run."""
        link = self._link = self._open() if self._link is None or self._link.over else self._link
        peer = link.ready.result() if link.ready.done() else await asyncio.shield(link.ready)
        if isinstance(peer, ExecutorError):
            raise failure(peer.outcome, peer.message, peer.retry_after)
        if link.suspect and not link.users:
            answers = await _answers(peer.session)
            link.suspect = link.suspect and not answers
            if link.suspect and not link.users:
                link.scope.cancel()
            if link.over:
                return await self._use(request, again)
        link.users += 1
        try:
            return await request(peer)
        except MCPError as error:
            if not await _is_forgotten(error, link, peer):
                raise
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
        task = self._loop.create_task(self._keep(link, self.connection.settings()))
        self._keepers[task] = link
        task.add_done_callback(self._keepers.pop)
        return link

    async def _keep(self, link: _Link, settings: dict[str, Any]) -> None:
        """Hold one session open. It has its own task, since the SDK's transports must exit in the task that entered."""
        problem = failure(Outcome.UNREACHABLE, f"{self._name} did not answer within {OPEN_SECONDS:g} seconds.")
        HEARD.set(heard := Heard())
        try:
            with link.scope:
                await (self._keep_remote if "url" in settings else self._keep_program)(link, settings)
        except Exception as error:
            problem = self._unopened(error, heard.response, settings)
        finally:
            link.scope.cancel()
            if not link.ready.done():
                link.ready.set_result(problem)

    async def _keep_program(self, link: _Link, settings: dict[str, Any]) -> None:
        try:
            # Some programs exit if the first thing that they hear is not the older protocol's handshake.
            await self._hold(link, over_pipes(settings, link.wire), "legacy")
        except Exception as error:
            if link.ready.done() or type(_innermost(error)) is not MCPError:
                raise
            await self._hold(link, over_pipes(settings, link.wire), "auto")

    async def _keep_remote(self, link: _Link, settings: dict[str, Any]) -> None:
        heard = HEARD.get()
        try:
            await self._hold(link, over_http(settings), "auto")
        except Exception:
            if link.ready.done() or (first := heard.response) is None or first.status_code not in _NOT_STREAMABLE:
                raise
            try:
                await self._hold(link, over_sse(settings, link.wire), "legacy")
            except Exception as error:
                refused = getattr(_innermost(error), "response", first)
                heard.response = refused if login_advice(refused) else first
                raise

    def _unopened(self, error: Exception, response: httpx2.Response | None, settings: dict[str, Any]) -> ExecutorError:
        """The failure for a session that could not be opened. No tool was called yet, so nothing has happened."""
        unopened = f"{self._name} cannot be opened:"
        if isinstance(cause := _innermost(error), ExecutorError):
            return failure(Outcome.UNREACHABLE, f"{unopened} {cause.message}")
        if response is None or response.is_success:
            advice = "Check its url." if "url" in settings else "Check its command, and what that printed."
            return failure(Outcome.UNREACHABLE, f"{unopened} {_reason(cause)}. {advice}")
        suspect = "what its credentials allow" if response.status_code == 403 else "its url and headers"
        refused = status_failure(f"{unopened} it", response, login_advice(response) or f". Check {suspect}.")
        outcome = Outcome.RATE_LIMITED if refused.outcome is Outcome.RATE_LIMITED else Outcome.UNREACHABLE
        return failure(outcome, refused.message, refused.retry_after)

    async def _hold(self, link: _Link, transport: AbstractAsyncContextManager[Any], mode: str) -> None:
        client = Client(transport, mode=mode, cache=None, validate_tool_results=False, message_handler=self._hear)
        async with client, anyio.create_task_group() as chores:
            link.scope.deadline = float("inf")
            if self.peer is not None:  # It may have come back as another version.
                self._changed(*LISTS)
            peer = self.peer = Peer(client.session, over_http="url" in self.connection.declared)
            link.ready.set_result(peer)
            if peer.is_modern and self._on_change is not None:
                chores.start_soon(self._subscribe, client)
            while not link.wire.is_cut():
                await anyio.sleep(1)
            chores.cancel_scope.cancel()

    async def _subscribe(self, client: Client) -> None:
        """Subscribe to list changes, which the 2026 protocol only sends on request. They arrive at `_hear`."""
        kinds = [kind for kind in LISTS if getattr(getattr(client.server_capabilities, kind), "list_changed", False)]
        wanted: dict[str, Any] = {f"{kind}_list_changed": True for kind in kinds}
        pause = 1
        while kinds:
            with suppress(MCPError, RuntimeError):
                async with client.listen(**wanted) as events:
                    self._changed(*kinds)  # What changed while nobody listened.
                    async for _ in events:
                        pause = 1
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _hear(self, message: object) -> None:
        if (kind := _CHANGES.get(getattr(message, "method", ""))) is not None:
            self._changed(kind)

    def _changed(self, *kinds: str) -> None:
        if self._on_change is not None:
            for kind in kinds:
                self._on_change(self.connection.name, kind)


async def _is_forgotten(error: MCPError, link: _Link, peer: Peer) -> bool:
    """Whether the server has lost the session. Many say so with 400 in place of 404, and then refuse a ping too."""
    if isinstance(error, SessionNotFoundError):
        return True
    response = HEARD.get().response
    if response is None or response.status_code != 400 or "mcp-session-id" not in response.request.headers:
        return False
    before = HEARD.set(ping := Heard())
    with anyio.move_on_after(PROBE_SECONDS), suppress(MCPError, ValueError):
        await peer.request("ping", None)
    HEARD.reset(before)
    return link.over or (ping.response is not None and ping.response.status_code in (400, 404))


async def _answers(session: ClientSession) -> bool:
    """Whether the server still responds. This lists its tools, since the newer protocol has no ping."""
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


def _reason(error: BaseException) -> str:
    """A one-line reason for an error. It never quotes a URL or a response, which may hold a secret."""
    match error:
        case OSError(strerror=str(text)):
            return text
        case MCPError():
            return error.message.rstrip(".")
        case TimeoutError():
            return "it timed out"
        case ValueError():
            return "what it sent is not valid MCP"
    return type(error).__name__
