"""What an agent can find: workflows, capabilities and connections, and the ranked search over them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from waystate.config.compiler import PROXY
from waystate.definition.compiled import Definition
from waystate.gateway.imports import Imports
from waystate.gateway.tools import KINDS, Names
from waystate.values.strict import Json

_WEIGHTS = {"title": 6, "id": 5, "tags": 3, "aliases": 3, "description": 2, "text": 1}
_WORD = re.compile(r"[^\W_]+")
_LEAST_LIKENESS = 0.3
_MOST_LINKED = 20


class Catalog:
    """The items of one configuration. It never changes; a reload makes another."""

    def __init__(self, workflows: Iterable[Definition], imports: Imports | None, names: Names) -> None:
        self._names, self.imports, config = names, imports, imports.config if imports else None
        failed = imports.failed.items() if imports else ()
        # Answers name the connections that failed, since a desktop client does not show the log.
        self._gaps = {"unavailable": [{"connection": name, "error": why} for name, why in failed]} if failed else {}
        wanted = ("workflows",) if config is None else config.discovery
        items = [*self._workflows(workflows)] if "workflows" in wanted else []
        tools = config.exposed if config is not None and "proxy" in wanted else ()
        items += [self._capability(tool) for tool in tools]
        # Whether search stands in for the proxy's links, which would fill a model's context on every call.
        self.crowded = len(tools) > _MOST_LINKED
        if config is not None and "connections" in wanted:
            for name, connection in config.connections.items():
                about = {"title": name, "tags": [connection.kind]}
                items.append(_item(f"connection:{name}", "connection", about, f"{name} {connection.kind}", []))
        self._items = sorted(items, key=lambda item: item["id"])
        self._fields = [
            [(weight, text, set(_WORD.findall(text))) for weight, text in _searched(item)] for item in self._items
        ]
        self._words = {word for fields in self._fields for _, _, words in fields for word in words}

    def _workflows(self, workflows: Iterable[Definition]) -> Iterator[Json]:
        for workflow in workflows:
            if workflow.name != PROXY and not workflow.internal:
                own = workflow.context.schema if workflow.opening is None else None
                link = self._start("start", workflow.name, workflow.name, workflow.about.get("inputSchema", own))
                yield _item(workflow.name, "workflow", workflow.about, " ".join(filter(None, _text(workflow))), [link])

    def _capability(self, tool: Json) -> Json:
        link = self._start("start_proxy_session", PROXY, f"a session to call {tool['name']}", tool["inputSchema"])
        return _item(tool["name"], "capability", tool, tool["name"], [link])

    def _start(self, rel: str, workflow: str, what: str, schema: Json) -> Json:
        link = self._names.link(rel, "workflow.start", {"definitionId": workflow, "input": {}}, title=f"Start {what}")
        return link if schema is None else link | {"input_schema": schema}

    def ways_back(self) -> list[Json]:
        """The links to `gateway.home` and `gateway.search`."""
        return [self._names.link("home", "gateway.home"), self._names.link("search", "gateway.search", {"query": ""})]

    def home(self) -> Json:
        """The answer of `gateway.home`."""
        searches: tuple[tuple[str, str, Json], ...] = (
            ("search", "Search everything", {}),
            ("list_workflows", "List the workflows", {"kind": "workflow"}),
            ("list_capabilities", "List the capabilities", {"kind": "capability"}),
        )
        return {
            "resource": {"type": "gateway", "id": "home"},
            "result": {"status": "ready", "message": "Search for what you need, start it, and follow its links."},
            "links": [
                self._names.link(rel, "gateway.search", {"query": "", **args}, title=title)
                for rel, title, args in searches
            ],
            **self._gaps,
        }

    def describe(self, id: str) -> Json:
        """The answer of `gateway.describe`."""
        item = next((item for item in self._items if item["id"] == id), None)
        return {"id": id, "item": item, "links": self.ways_back()} | (self._gaps if item is None else {})

    def search(self, query: str, kind: str | None, limit: int) -> Json:
        """The answer of `gateway.search`."""
        kind, terms = kind if kind in KINDS else None, _WORD.findall(query.lower())
        scores = [0.0 if terms else 1.0] * len(self._items)
        for term in terms:
            alike = self._alike(term)
            for at, fields in enumerate(self._fields):
                for weight, text, words in fields:
                    if term in text:
                        scores[at] += weight
                    elif alike:
                        scores[at] += weight * max((alike.get(word, 0.0) for word in words), default=0.0) * 0.5
        found = [
            {"score": score, "item": item}
            for score, item in zip(scores, self._items, strict=True)
            if score and kind in (None, item["kind"])
        ]
        found.sort(key=lambda each: -each["score"])
        return {
            "query": query,
            "kind": kind,
            "items": found[: limit or 10],
            "links": self.ways_back()[:1],
            **self._gaps,
        }

    def _alike(self, term: str) -> dict[str, float]:
        """The words that `term` may be a misspelling of, with how alike they are."""
        mine = _trigrams(term)
        if len(term.encode()) < 4 or not mine:
            return {}
        near = ((word, theirs) for word in self._words if not mine.isdisjoint(theirs := _trigrams(word)))
        likeness = ((word, len(mine & theirs) / len(mine | theirs)) for word, theirs in near)
        return {word: share for word, share in likeness if share > _LEAST_LIKENESS}


@lru_cache(maxsize=2**15)
def _trigrams(word: str) -> frozenset[str]:
    return frozenset(word[at : at + 3] for at in range(len(word) - 2))


def _item(id: str, kind: str, about: Json, text: str, links: list[Json]) -> Json:
    listed = {key: about.get(key, []) for key in ("tags", "examples", "aliases")}
    said = {"title": about.get("title", id), "description": about.get("description", "")}
    return {"id": id, "kind": kind, **said, **listed, "text": text, "links": links}


def _text(workflow: Definition) -> Iterator[str | None]:
    for state in workflow.states.values():
        yield from (state.name, state.about.get("description"), state.goal, state.about.get("guidance"))
        for edge in state.edges.values():
            yield from (edge.name, edge.about.get("title"), edge.about.get("description"))


def _searched(item: Json) -> Iterator[tuple[int, str]]:
    for field, weight in _WEIGHTS.items():
        yield weight, (" ".join(item[field]) if isinstance(item[field], list) else item[field]).lower()
