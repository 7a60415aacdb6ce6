"""The file that names a team's people, and the proxy that may vouch for them."""

import os
import re
from collections.abc import Callable, Mapping
from hmac import compare_digest
from typing import NamedTuple

from starlette.requests import Request

from waystate.config.findings import Findings, where
from waystate.config.secret_files import Wrong, read_secrets, roles_of, secret
from waystate.machine.actor import Actor, is_name
from waystate.values.strict import Json

SECRET_HEADER = "Waystate-Proxy-Secret"


class People(NamedTuple):
    """Who may enter, as `Console` takes it."""

    tokens: Mapping[str, Actor]
    identify: Callable[[Request], Actor | None] | None


def read_people(path: str) -> People:
    """The people of a file. Its layout is not that of the gateway's tokens, so that one cannot pass for the other."""
    path = os.path.expanduser(path)
    findings = Findings(path)
    document = read_secrets(findings)
    listed = document.get("people")
    if not isinstance(listed, dict) or not listed or document.keys() - {"people", "proxy"}:
        findings.error((path, 0), "It holds 'people' and perhaps 'proxy'. Write: people: {NAME: {token: SECRET}}")
        raise findings.refusal()
    named: dict[str, Actor] = {}
    tokens: dict[str, Actor] = {}
    for name, spec in listed.items():
        try:
            named[name], token = _person(name, {} if spec is None else spec, "proxy" in document)
            if token is not None and tokens.setdefault(token, named[name]) is not named[name]:
                raise Wrong("Two people have this token. Give each their own.")
        except Wrong as error:
            findings.error(where(listed, name), str(error))
    identify = None
    try:
        identify = _proxy(document["proxy"], named) if "proxy" in document else None
    except Wrong as error:
        findings.error(where(document, "proxy"), str(error))
    if findings.errors:
        raise findings.refusal()
    return People(tokens, identify)


def _person(name: str, spec: Json, proxied: bool) -> tuple[Actor, str | None]:
    if not is_name(name) or not isinstance(spec, dict) or spec.keys() - {"token", "roles"}:
        raise Wrong("A person has a name, a 'token' and 'roles'. Write: NAME: {token: SECRET, roles: [operator]}")
    roles = roles_of(spec, "operator")
    if "token" not in spec and not proxied:
        raise Wrong("Without a 'proxy', each person needs a 'token'.")
    return Actor.human(name, roles), secret(spec["token"], "token") if "token" in spec else None


def _proxy(spec: Json, named: Mapping[str, Actor]) -> Callable[[Request], Actor | None]:
    complete = isinstance(spec, dict) and spec.keys() == {"header", "secret"}
    if not complete or not isinstance(spec["header"], str) or not re.fullmatch(r"[\w-]+", spec["header"], re.ASCII):
        raise Wrong("Write: proxy: {header: X-Forwarded-User, secret: SECRET}")
    header, shared = spec["header"], secret(spec["secret"], "secret").encode()

    def identify(request: Request) -> Actor | None:
        # An address would not do: an agent on the proxy's machine has the same one.
        vouched = compare_digest(request.headers.get(SECRET_HEADER, "").encode("latin-1"), shared)
        names = request.headers.getlist(header)
        return named.get(names[0].encode("latin-1").decode(errors="replace")) if vouched and len(names) == 1 else None

    return identify
