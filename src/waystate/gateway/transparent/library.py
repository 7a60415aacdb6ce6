"""Proxying the upstreams' resources and prompts. Their lists are not cached, and tool rules do not count their use."""

import asyncio
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from mcp import MCPError
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS

from waystate import Run
from waystate.config.doors import prefixed
from waystate.config.executors.upstream import Upstream
from waystate.config.failures import ExecutorError
from waystate.definition.compiled import Definition
from waystate.definition.tools.patterns import matches, may_overlap
from waystate.gateway.transparent.calls import servers_own
from waystate.gateway.transparent.client import Request
from waystate.gateway.transparent.eras import for_upstream
from waystate.gateway.transparent.menu import Menu, is_over
from waystate.values.log import log
from waystate.values.strict import Json


class _List(NamedTuple):
    """`kind` is a workflow's key for it, `key` is the result's, and `identity` is an item's."""

    kind: str
    key: str
    identity: str


LISTS = {
    "resources/list": _List("resources", "resources", "uri"),
    "resources/templates/list": _List("resources", "resourceTemplates", "uriTemplate"),
    "prompts/list": _List("prompts", "prompts", "name"),
}
USES = ("resources/read", "prompts/get", "completion/complete")

_BLANK = re.compile(r"\{[^{}]*\}")


def patterns(workflow: Definition, kind: str, run: Run | None) -> list[str]:
    """The patterns of the `resources` or `prompts` that the run is offered now, or without a run in any state."""
    if run is not None and is_over(run):
        return []
    if kind not in workflow.about and all(kind not in state.about for state in workflow.states.values()):
        return ["*"]
    states = [each for each in workflow.states.values() if not each.terminal]
    abouts = [workflow.about, *(each.about for each in states if run is None or each.name == run.state)]
    return [pattern for about in abouts for pattern in about.get(kind, ())]


class Library:
    """The resources and prompts of the servers that a menu imports from."""

    def __init__(self, menu: Menu) -> None:
        self._workflow, self._names, imports = menu.workflow, menu.names, menu.imports
        # A server's first import gives its prompts their prefix.
        self._specs: dict[Upstream, Json] = {}
        for spec in imports.config.imports if imports else ():
            assert imports is not None
            self._specs.setdefault(imports.upstreams[spec["connection"]], spec)
        # For each list method and item: the upstream that last listed it, and its name there.
        self._owners: dict[str, dict[str, tuple[Upstream, str]]] = {method: {} for method in LISTS}

    def offers(self, capability: str) -> bool:
        """Whether any upstream has `resources`, `prompts` or `completions`."""
        return any(self._having(capability))

    def instructions(self) -> list[str]:
        """The upstreams' own instructions for a model."""
        return [text for each in self._specs if each.peer and (text := each.peer.session.instructions)]

    def _having(self, capability: str) -> Iterator[Upstream]:
        return (each for each in self._specs if each.peer is not None and each.peer.offers(capability))

    async def listing(self, method: str, run: Run | None) -> Json:
        """The result of one of `LISTS`."""
        kind, key, identity = LISTS[method]
        offered = patterns(self._workflow, kind, run)
        items = [item for item in await self._gather(method) if _is_among(offered, item[identity], identity)]
        return {key: [item | {"name": self._names(item["name"])} for item in items] if kind == "prompts" else items}

    async def _gather(self, method: str) -> list[Json]:
        kind, key, identity = LISTS[method]

        async def listed(upstream: Upstream) -> list[Json]:
            try:
                return await upstream.listed(method, key, identity)
            except ExecutorError as error:
                log().warning("Some %s are missing from a list. %s", kind, upstream.connection.scrub(error.message))
                return []

        upstreams, items, owners = list(self._having(kind)), [], {}
        for upstream, found in zip(upstreams, await asyncio.gather(*map(listed, upstreams)), strict=True):
            for item in found:
                name = prefixed(self._specs[upstream], item["name"]) if kind == "prompts" else item[identity]
                if name in owners:
                    log().warning("Two servers list %.300r, and only the first one's is passed on.", name)
                else:
                    owners[name] = upstream, item[identity]
                    items.append(item | {identity: name})
        self._owners[method] = owners
        return items

    async def use(self, method: str, request: Request, run: Run) -> Json:
        """The result of one of `USES`."""
        params = for_upstream(request.params)
        completes = method == "completion/complete"
        about = params["ref"] if completes else params
        if method == "prompts/get" or (completes and about["type"] == "ref/prompt"):
            name, upstream, own = await self._prompt(about["name"])
            self._check("prompts", name, "name", run)
            upstreams, about = [upstream], about | {"name": own}
        else:
            self._check("resources", about["uri"], "uri" if method == "resources/read" else "uriTemplate", run)
            upstreams = await self._holders(about["uri"])
        if not completes:
            return await _first_answer(upstreams, method, about, request)
        if able := [each for each in upstreams if each in self._having("completions")]:
            return await _first_answer(able, method, params | {"ref": about}, request)
        return {"completion": {"values": []}}

    def _check(self, kind: str, name: str, identity: str, run: Run) -> None:
        if not _is_among(offered := patterns(self._workflow, kind, run), name, identity):
            said = f"{name!r:.300} is not offered in the state {run.state!r}."
            raise MCPError(INVALID_PARAMS, f"{said} The {kind} that are: {', '.join(offered) or 'none'}.")

    async def _prompt(self, spelling: str) -> tuple[str, Upstream, str]:
        def known() -> tuple[str, Upstream, str] | None:
            owners = self._owners["prompts/list"].items()
            return next(((name, *owner) for name, owner in owners if spelling in (name, self._names(name))), None)

        if known() is None:
            await self._gather("prompts/list")
        if (found := known()) is None:
            raise MCPError(INVALID_PARAMS, f"There is no prompt {spelling!a:.300}.")
        return found

    async def _holders(self, uri: str) -> list[Upstream]:
        """The servers that may have a resource. A tool can link one that no list has, so this may be all of them."""

        def known() -> list[Upstream]:
            if uri in (listed := self._owners["resources/list"]):
                return [listed[uri][0]]
            templates = self._owners["resources/templates/list"].items()
            return list(dict.fromkeys(owner for each, (owner, _) in templates if matches([_as_pattern(each)], uri)))

        having = list(self._having("resources"))
        if len(having) > 1 and not known():
            await asyncio.gather(self._gather("resources/list"), self._gather("resources/templates/list"))
        return known() or having


async def _first_answer(upstreams: list[Upstream], method: str, params: Json, request: Request) -> Json:
    report, errors = request.report if request.wants_progress else None, []
    for upstream in upstreams:
        try:
            return await upstream.ask(method, lambda peer: peer.request(method, params, report))
        except ExecutorError as error:
            errors.append(servers_own(error) or MCPError(INTERNAL_ERROR, upstream.connection.scrub(error.message)))
    raise errors[0] if errors else MCPError(INVALID_PARAMS, "No server behind this gateway has resources.")


def _as_pattern(template: str) -> str:
    return "*".join(re.sub(r"([*?\[])", r"[\1]", part) for part in _BLANK.split(template))


def _is_among(offered: list[str], name: str, identity: str) -> bool:
    if "*" in offered:
        return True
    if identity == "uriTemplate":
        return any(may_overlap(pattern, _as_pattern(name)) for pattern in offered)
    # A server may resolve `docs/../secret`, which a pattern for `docs/*` would match. Parsers of URLs drop white space.
    climbs = identity == "uri" and ".." in re.split(r"[/\\?#]", re.sub(r"\s", "", unquote(unquote(name))))
    return not climbs and matches(offered, name)
