"""Reading the `--people` file: the console's users, and the reverse proxy that may authenticate them."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from starlette.requests import Request

from waystate.config.document import at_home, read_alone
from waystate.config.findings import Findings, Map, where
from waystate.config.shape import well_shaped
from waystate.definition.actor import Actor
from waystate.serving.secret_files import SECRET, SecretFindings, callers, callers_schema, record, secret
from waystate.serving.tokens import is_same_secret
from waystate.values.strict import Json
from waystate.values.suggestions import suggest

SECRET_HEADER = "Waystate-Proxy-Secret"


class People(NamedTuple):
    """Who may sign in, as the `tokens` and `identify` that `Console` takes."""

    tokens: Mapping[str, Actor]
    identify: Callable[[Request], Actor | None] | None


def read_people(path: str) -> People:
    """Read a people file. Its layout differs from the gateway's tokens file, so that the two cannot be mixed up."""
    findings = SecretFindings(at_home(path))
    document = _read(findings)
    listed = list(callers(document.get("people", {}), findings))
    proxy = document.get("proxy", {})
    shared = secret(proxy, "secret", findings)
    if "header" in proxy and not re.fullmatch(r"[\w-]+", proxy["header"], re.ASCII):
        findings.error(where(proxy, "header"), "'header' is not a header's name. Write one such as X-Forwarded-User.")
    if findings.errors:
        raise findings.refusal()
    named = {each.name: Actor.human(each.name, each.roles) for each in listed}
    tokens = {each.token: named[each.name] for each in listed if each.token is not None}
    return People(tokens, None if shared is None else _by_proxy(proxy["header"], shared, named))


def _read(findings: Findings) -> Map:
    written = read_alone(findings.file, findings)
    people = written.get("people")
    if people == {}:
        findings.error(where(written, "people"), """'people' names nobody. Write, for each: NAME: {token: "SECRET"}""")
    if isinstance(people, Map):  # A name alone is a person with no roles.
        people.update({name: Map(where(people, name)) for name, entry in people.items() if entry is None})
    # A misspelt 'proxy' is one mistake, and not also a missing token for each person.
    proxied = bool(suggest("proxy", [key for key in written if not key.startswith("x-")]))
    return well_shaped(written, findings, _schema(proxied=proxied))


def _schema(*, proxied: bool) -> Json:
    advice = 'Write: proxy: {header: X-Forwarded-User, secret: "SECRET"}'
    proxy = record(["header", "secret"], advice, header={"type": "string"}, secret=SECRET)
    advice = 'Write: people: {NAME: {token: "SECRET"}}'
    return record(["people"], advice, people=callers_schema(needs_token=not proxied), proxy=proxy)


def _by_proxy(header: str, shared: str, named: Mapping[str, Actor]) -> Callable[[Request], Actor | None]:
    def identify(request: Request) -> Actor | None:
        # An address would not do: an agent on the proxy's machine has the same one.
        vouched = is_same_secret(request.headers.get(SECRET_HEADER, ""), shared)
        names = request.headers.getlist(header)
        return named.get(names[0].encode("latin-1").decode(errors="replace")) if vouched and len(names) == 1 else None

    return identify
