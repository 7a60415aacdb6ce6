"""Authentication for the console, with its checks of the Host and Origin headers and its CSRF tokens."""

import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from ipaddress import ip_address

from starlette.requests import Request
from starlette.responses import Response

from waystate.console.sessions import LIFETIME, Sessions, digest
from waystate.definition.actor import Actor
from waystate.serving.addresses import LOOPBACK, host_name
from waystate.serving.tokens import is_same_secret, is_token
from waystate.values.errors import Refused

OPERATOR_ROLE = "operator"
SECRET_PREFIX = re.compile(r"~[0-9a-f]{24}/")


class Access:
    """The people who may sign in, and the host names that the console answers to."""

    def __init__(
        self, tokens: Mapping[str, Actor], identify: Callable[[Request], Actor | None] | None, hosts: Iterable[str]
    ) -> None:
        if not tokens and identify is None:
            raise Refused("INVALID_ARGUMENT", "Nobody could sign in to this console. Give tokens= or identify=.")
        for token, person in tokens.items():
            if not is_token(token):
                raise Refused("INVALID_ARGUMENT", "A token is at least 16 ASCII characters, with no space.")
            if not _is_human(person):
                raise Refused("INVALID_ARGUMENT", "The console is for people. Give each token an Actor.human(...).")
        self.sessions = Sessions(tokens)
        self._identify = identify
        hosts = [hosts] if isinstance(hosts, str) else hosts
        self._hosts = {*LOOPBACK, *(host_name(host.rstrip("/")) or host for host in hosts)}
        self.takes_tokens = bool(tokens)

    def check(self, request: Request) -> None:
        """Refuse an unknown Host (DNS rebinding), and a request from another site's page (CSRF)."""
        host = request.headers.get("host", "")
        if host_name(host) not in self._hosts:
            advice = "Whoever runs it can add the name with --host, or with hosts= in Python."
            raise Refused("UNKNOWN_HOST", f"This console does not answer to the name {host!r}. {advice}")
        origin = request.headers.get("origin")
        if (origin is not None or request.method == "POST") and origin not in (f"http://{host}", f"https://{host}"):
            raise Refused("FORBIDDEN", "This request did not come from a page of the console, so nothing was done.")

    def signed_in(self, request: Request) -> Actor | None:
        """The person whose session cookie the request carries, if any."""
        return self.sessions.person(request.cookies.get(_cookie(request), ""))

    def person(self, request: Request) -> Actor | None:
        """The person who makes the request, by `identify` or else by their session. None for anybody else."""
        named = self._identify(request) if self._identify else None
        return named if _is_human(named) else self.signed_in(request)


def _is_human(actor: object) -> bool:
    return isinstance(actor, Actor) and actor.kind == "human"


def _cookie(request: Request) -> str:
    # Browsers share cookies between the ports of a host, and two consoles must not sign each other out.
    return "waystate" + "".join(re.findall(r":(\d+)$", request.headers.get("host", "")))


def secret_prefix(request: Request, session: str) -> str:
    """The secret path prefix of a session's pages on loopback, and "" on any other host.

    A browser sends a cookie to every port of its host, where an agent may be listening, but only under the cookie's
    path. The secret path keeps the cookie from such a listener.
    """
    name = host_name(request.headers.get("host", "")) or ""
    try:
        local = ip_address(name).is_loopback
    except ValueError:
        local = name.rstrip(".").rpartition(".")[2] == "localhost"
    return f"~{digest('door', session.partition('.')[0])[:24]}/" if local else ""


def session(request: Request) -> tuple[str, bool]:
    """The browser's session, and whether it is new.

    A session that no token opened identifies nobody, and only serves the CSRF check.
    """
    known = request.cookies.get(_cookie(request))
    return known or secrets.token_hex(32), not known


def keep_session(request: Request, response: Response, value: str | None) -> None:
    """Set the session cookie, or clear it. It has no explicit path, so it is limited to the page's folder."""
    secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        _cookie(request), value or "", LIFETIME if value else 0, path=None, secure=secure, httponly=True
    )


def form_key(session: str) -> str:
    """The CSRF token that the forms of this session carry."""
    return digest("form", session)


def is_own_form(session: str, given: str) -> bool:
    """Whether a posted CSRF token belongs to this session."""
    return is_same_secret(given, form_key(session))
