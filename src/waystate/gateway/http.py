"""Serving many clients over streamable HTTP."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import uvicorn
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from waystate.gateway.agents import ANYONE, Agent, Tokens
from waystate.gateway.front import AGENT_KEY, HUNG_UP_KEY, RUN_KEY, Front, explained
from waystate.gateway.intake import TOO_LARGE, Intake
from waystate.serving.addresses import LOOPBACK, host_name, listen, url_of
from waystate.values.errors import WaystateError
from waystate.values.strict import MAX_BYTES

_LONGEST_BODY = 2 * MAX_BYTES
_ADDRESS = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]:|(?P<host>[^:/\s]+):)?(?P<port>[0-9]{1,5})")


def parse_address(text: str) -> tuple[str, int] | None:
    """The host and port of `[HOST:]PORT`."""
    match = _ADDRESS.fullmatch(text)
    if match is None or int(match["port"]) > 65535:
        return None
    return match["bracketed"] or match["host"] or "127.0.0.1", int(match["port"])


class Http:
    """The HTTP transport. It binds its port at once, so that a wrong address is reported before any upstream is opened.

    It answers to the host names in `names`, besides `host` and localhost.
    """

    def __init__(self, host: str, port: int, tokens: Tokens | None, names: Iterable[str] = ()) -> None:
        self.tokens = tokens
        advice = "Give --tokens FILE, or only a port."
        exposed = WaystateError("TOKENS_REQUIRED", f"Other machines can reach {host}, so callers need tokens. {advice}")
        self._socket = listen(host, port, exposed if tokens is None else None)
        self.url = f"{url_of(host, self._socket)}mcp"
        self._names = {host.lower(), *LOOPBACK, *names}

    async def serve(self, front: Front, stop: Callable[[], None], drained: asyncio.Event) -> None:
        """Answer until `drained`."""
        self._front = front
        self._sessions = StreamableHTTPSessionManager(front.server, max_request_body_size=_LONGEST_BODY)
        settings = uvicorn.Config(
            self._respond,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        web = _Uvicorn(settings)
        async with self._sessions.run():
            serving = asyncio.create_task(web.serve([self._socket]))
            serving.add_done_callback(lambda _: stop())
            await drained.wait()
            web.should_exit = True
        await serving

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        authorization = headers.get("authorization", "").encode("latin-1")
        agent = ANYONE if self.tokens is None else self.tokens.bearer(authorization)
        # DNS rebinding needs a name, so the IP address that the request came to is safe as a Host.
        if host_name(host) not in {*self._names, scope["server"][0].removeprefix("::ffff:")}:
            advice = "Whoever runs it can add the name with --host."
            response = _error(421, "UNKNOWN_HOST", f"This gateway does not answer to the name {host!r:.300}. {advice}")
        elif origin not in ("", f"http://{host}", f"https://{host}"):
            response = _error(403, "FOREIGN_ORIGIN", "Pages of other sites cannot call this gateway.")
        elif agent is None:
            response = _error(401, "UNAUTHORIZED", "Send a token of this gateway, as: Authorization: Bearer TOKEN")
            response.headers["www-authenticate"] = "Bearer"
        elif isinstance(run := await self._admitted(scope, agent), JSONResponse):
            response = run
        elif (replay := await _read(headers, receive)) is None:
            response = _error(413, "TOO_LARGE", TOO_LARGE)
        else:
            # With a user, the SDK keeps each session to the agent that opened it, and so to its run.
            user = AuthenticatedUser(AccessToken(token="", client_id=f"{agent.actor.name}\n{run}", scopes=[]))
            hung_up = asyncio.Event()
            known = {AGENT_KEY: agent, RUN_KEY: run, HUNG_UP_KEY: hung_up, "user": user}
            try:
                await self._sessions.handle_request({**scope, **known}, replay, send)
            finally:
                hung_up.set()
            return
        await response(scope, receive, send)

    async def _admitted(self, scope: Scope, agent: Agent) -> str | JSONResponse:
        try:
            # Any page can have a browser send a GET, so only a POST starts a run.
            starts = agent.starts and scope["method"] == "POST"
            return await self._front.admit(scope["path"], agent._replace(starts=starts))
        except Exception as error:
            told = explained(error, "An address", "Try again later.")
            return _error(404 if told.code in ("NOT_FOUND", "UNKNOWN_RUN") else 503, told.code, told.message)


async def _read(headers: Headers, receive: Receive) -> Receive | None:
    """Read the body, and return a `receive` that replays it. Returns None as soon as the body is too large."""
    if int(headers.get("content-length", 0)) > _LONGEST_BODY:
        return None
    body = Intake(_LONGEST_BODY)
    while True:
        message = await receive()
        body.add(message.get("body", b""))
        if body.is_too_large:
            return None
        if not message.get("more_body"):
            break
    unread = [{**message, "body": body.received}]  # If the client has left, this is the disconnect message.

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the gateway, which drains before it stops."""
        yield


def _error(status: int, code: str, message: str) -> JSONResponse:
    # As JSON-RPC, which is what clients show.
    error = {"code": -32600, "message": f"{code}: {message}"}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status)
