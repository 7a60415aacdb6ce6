"""The console as an ASGI app. All pages are in one folder and link relatively, so it can be mounted at any prefix."""

from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from waystate import AsyncRuntime, Runtime
from waystate.console import access, decisions, inbox, lists, operations, owners, run_pages, tasks, values
from waystate.console.display import STATIC, link
from waystate.console.visit import Visit, redirect
from waystate.definition.actor import Actor
from waystate.engine.host import Host
from waystate.values.arguments import wrong
from waystate.values.errors import Refused, StoreError, WaystateError
from waystate.values.strict import MAX_BYTES
from waystate.views.detail import Reader

_PAGES: Mapping[tuple[str, str], Callable[[Visit], Response]] = {
    ("GET", ""): lambda visit: redirect("inbox" if visit.waiting else "runs"),
    ("GET", "inbox"): inbox.inbox,
    ("GET", "runs"): lists.runs,
    ("GET", "workflows"): lists.workflows,
    ("GET", "workflow"): lists.workflow,
    ("GET", "run"): run_pages.run,
    ("GET", "version"): run_pages.version,
    ("GET", "value"): values.value,
    ("GET", "tasks"): tasks.tasks,
    ("GET", "task"): tasks.task,
    ("GET", "owner"): owners.owner,
    ("GET", "decide"): decisions.ask,
    ("POST", "decide"): decisions.decide,
    ("GET", "operate"): operations.confirm,
    ("POST", "operate"): operations.operate,
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_FIELDS = 10_000
# The pages on which people type. What they post is kept through a sign-in, up to this many bytes.
_TYPED_IN = ("decide", "operate")
_CARRIED = 2**20
_TROUBLES = {
    "FORBIDDEN": (403, "Not allowed"),
    "UNKNOWN_HOST": (400, "Wrong address"),
    "TOO_LARGE": (413, "Too large"),
    "UNKNOWN_OWNER": (404, "No such owner"),
    "UNKNOWN_PAGE": (404, "No such page"),
    "UNKNOWN_RUN": (404, "No such run"),
    "UNKNOWN_TASK": (404, "No such task"),
    "UNKNOWN_VALUE": (404, "No such value"),
    "UNKNOWN_VERSION": (404, "No such version"),
    "UNKNOWN_WORKFLOW": (404, "No such workflow"),
}


class Console:
    """The web console for a runtime's store, as an ASGI app.

    People can read every run, and act on the runs of the workflows that the runtime has.

    `tokens` maps each secret token to an `Actor.human`, who signs in with `?token=SECRET`. To use your own sign-in
    instead, give `identify`, which returns the person for a request, or None. `hosts` are the host names that the
    console answers to, besides localhost.
    """

    def __init__(
        self,
        runtime: Runtime | AsyncRuntime,
        *,
        tokens: Mapping[str, Actor] | None = None,
        identify: Callable[[Request], Actor | None] | None = None,
        hosts: Iterable[str] = (),
    ) -> None:
        if not isinstance(runtime, Runtime | AsyncRuntime):
            raise wrong("runtime", "a Runtime or an AsyncRuntime", type(runtime).__name__)
        self._reader = Reader(Host(runtime))
        self._access = access.Access(tokens or {}, identify, hosts)
        self._router = Router([Route("/{page:path}", self._respond, methods=["GET", "POST"])])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a request."""
        await self._router(scope, receive, send)

    def _other_code(self, workflow: str, shape: str) -> Reader | None:
        """A reader with the code of a workflow that the runtime lacks. A subclass may supply one."""
        return None

    async def _respond(self, request: Request) -> Response:
        visit = Visit(request, self._reader, self._other_code)
        try:
            self._access.check(request)
            if (found := STATIC.get(visit.page)) is not None:
                headers = {**_HEADERS, "cache-control": "max-age=31536000, immutable"}
                return Response(found.content, media_type=found.type, headers=headers)
            visit.person = await run_in_threadpool(self._access.person, request)
            strangers = _CARRIED if visit.page in _TYPED_IN else 4096
            visit.form = await _form(request, MAX_BYTES if visit.person else strangers)
            response = await run_in_threadpool(self._answer, visit)
        except WaystateError as error:
            response = await run_in_threadpool(_trouble, visit, error)
        except ClientDisconnect:
            return Response(status_code=400)
        # A live page polls, and has seldom changed.
        if response.status_code == 200 and request.method == "GET":
            tag = f'"{sha256(response.body).hexdigest()[:32]}"'
            response = Response(status_code=304) if request.headers.get("if-none-match") == tag else response
            response.headers["etag"] = tag
        response.headers.update({**_HEADERS, "cache-control": "no-store"})
        return response

    def _answer(self, visit: Visit) -> Response:
        request, method = visit.request, "POST" if visit.request.method == "POST" else "GET"
        if "/" in visit.page:
            return redirect("../" * visit.page.count("/") + "missing")
        if (token := visit.form.get("token", visit.query.get("token"))) is not None:
            return self._enter(visit, token)
        if visit.person is None:
            return visit.render("enter", 401, takes_tokens=self._access.takes_tokens, wrong=False)
        session, new = access.session(request)
        visit.form_key, visit.may_leave = access.form_key(session), self._access.signed_in(request) is visit.person
        visit.is_own_form = access.is_own_form(session, visit.form.get("form_key", ""))
        if method == "POST" and not visit.is_own_form and visit.page not in _TYPED_IN:
            raise Refused(
                "FORBIDDEN", "This form is from another session, so nothing was done. Reload it and try again."
            )
        if (method, visit.page) == ("POST", "leave"):
            if self._access.signed_in(request) is not None:
                self._access.sessions.end(session)
            response = redirect("./")
            access.keep_session(request, response, None)
            return response
        if (method, visit.page) not in _PAGES:
            raise Refused("UNKNOWN_PAGE", "The console has no page at this address.")
        response = _PAGES[method, visit.page](visit)
        if new:
            access.keep_session(request, response, session)
        return response

    def _enter(self, visit: Visit, token: str) -> Response:
        """Exchange a token for a session cookie, and redirect so that the token leaves the address bar."""
        session = self._access.sessions.open(token.strip())
        if session is None:
            visit.person = None
            return visit.render("enter", 401, takes_tokens=self._access.takes_tokens, wrong=True)
        page = visit.page if ("GET", visit.page) in _PAGES else ""
        if (prefix := access.secret_prefix(visit.request, session)) != visit.prefix:  # The cookie is only set under it.
            return redirect(link(f"{'../' if visit.prefix else './'}{prefix}{page}", **visit.query), 307)
        if page in _TYPED_IN and "form_key" in visit.form:  # It comes back filled in, for the person to send again.
            visit.person, visit.form_key = self._access.sessions.person(session), access.form_key(session)
            visit.may_leave, visit.query = True, {name: each for name, each in visit.query.items() if name != "token"}
            try:
                response = _PAGES["POST", page](visit)
            except Refused as error:
                response = _trouble(visit, error)
        else:
            response = redirect(link(f"./{page}", **{**visit.query, "token": None}))
        access.keep_session(visit.request, response, session)
        return response


def _trouble(visit: Visit, error: WaystateError) -> Response:
    usual = (503, "The store has a problem") if isinstance(error, StoreError) else (400, "That did not work")
    status, title = _TROUBLES.get(error.code, usual)
    return visit.render("trouble", status, title=title, error=error)


async def _form(request: Request, most: int) -> dict[str, str]:
    """The fields of the posted form. Starlette limits each field, and `most` limits the bytes of the whole body."""
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > most:
            raise Refused("TOO_LARGE", "This form is too large, so nothing was done. Go back, and shorten it.")
        return message

    try:
        form = await Request(request.scope, receive).form(max_files=0, max_fields=_FIELDS, max_part_size=most)
    except (HTTPException, MultiPartException) as error:  # The first if the console is mounted in an app.
        reason = error.detail if isinstance(error, HTTPException) else error.message
        raise Refused("INVALID_ARGUMENT", f"This form cannot be read, so nothing was done. {reason}") from None
    return {name: str(value).replace("\r\n", "\n") for name, value in form.items()}
