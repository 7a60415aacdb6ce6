"""Loading a file: read it, check its shape, compile it, and report everything that is wrong at once."""

import gc
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from waystate.config import warnings
from waystate.config.capabilities import Capabilities
from waystate.config.compiler import PROXY, Compiler, Loaded, Source
from waystate.config.connections import VARIABLE, Connection, expand
from waystate.config.document import at_home, read_document
from waystate.config.executors.job import Surroundings
from waystate.config.failures import ExecutorError
from waystate.config.findings import Finding, Findings, Map, where
from waystate.config.inheritance import Schemas, inherited, inherits
from waystate.config.inputs import CLOSED
from waystate.config.literals import check_connection
from waystate.config.shape import well_shaped
from waystate.definition.builder import Workflow
from waystate.values.errors import StoreError
from waystate.values.strict import Json, plain


@dataclass(frozen=True)
class Config:
    """Everything that a YAML file declares. No connection or store is opened until it is used."""

    workflows: list[Workflow]
    version: str | None
    connections: Mapping[str, Connection]
    exposed: tuple[dict[str, Json], ...]
    imports: tuple[dict[str, Json], ...]
    audit: dict[str, str]
    discovery: tuple[str, ...]
    warnings: tuple[Finding, ...]
    _document: Map = field(repr=False)
    # The executor of each (workflow, state, transition) that takes its schema from the MCP tool that it calls.
    heirs: Mapping[tuple[str, str, str], Json] = field(default_factory=dict, repr=False)

    @property
    def store(self) -> str | None:
        """The location to give to a `Runtime`, or None if the file names none."""
        spec = self._document.get("store", {})
        if spec.get("kind") == "memory":
            return ":memory:"
        if "path" not in spec:
            return None
        try:
            path = expand(os.path.expanduser(spec["path"]), "The store")
        except ExecutorError as error:
            raise StoreError("STORE_UNAVAILABLE", error.message) from None
        if spec.get("kind") == "postgres" and not path.startswith(("postgresql://", "postgres://")):
            raise StoreError("STORE_UNAVAILABLE", "The path of a postgres store must be a postgresql:// URL.")
        return os.path.join(path, "waystate.db") if spec.get("kind") == "file" else path

    def with_tools(
        self,
        tools: Iterable[dict[str, Json]],
        repeatable: Collection[tuple[str, str]] = (),
        schemas: Schemas | None = None,
    ) -> "Config":
        """A copy of this config with imported tools, written like entries of `expose`, added to the proxy.

        `repeatable` has the (connection, tool) pairs that their servers declare read-only or idempotent. `schemas` has
        the input schema of each pair.
        """
        findings = Findings(self._document.place[0])
        return _compile(self._document, findings, self.connections, list(tools), repeatable, schemas=schemas)

    def close(self) -> None:
        """Close the connections. Each opens again on its next use."""
        for connection in self.connections.values():
            connection.close()


def load(path: str | os.PathLike[str]) -> list[Workflow]:
    """Load the workflows of a YAML file, sorted by name.

    Raises a `DefinitionError` that lists every error, each with its file and line.
    """
    return load_config(path).workflows


def load_config(path: str | os.PathLike[str]) -> Config:
    """Load everything that a YAML file declares. Rules are proved later, when a `Runtime` takes the workflows."""
    findings = Findings(at_home(os.fspath(path)))
    return checked(read_document(findings.file, findings), findings)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Pause garbage collection. A load makes no garbage, and collecting slows a large one by half."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_uncollected()
def checked(written: Map, findings: Findings) -> Config:
    """Check and compile a document that was just read."""
    document = well_shaped(written, findings)
    connections = {name: Connection(name, plain(spec)) for name, spec in document.get("connections", {}).items()}
    _check_settings(document, findings)
    misshapen = {
        name
        for name, spec in document.get("workflows", {}).items()
        if findings.errors and _outline(spec) != _outline(written["workflows"][name])
    }
    return _compile(document, findings, dict(sorted(connections.items())), misshapen=misshapen)


def _compile(
    document: Map,
    findings: Findings,
    connections: Mapping[str, Connection],
    imported: Sequence[Json] = (),
    repeatable: Collection[tuple[str, str]] = (),
    misshapen: Collection[str] = (),
    schemas: Schemas | None = None,
) -> Config:
    declared, proxy = document.get("workflows", {}), document.get("proxy", {})
    proxied = bool(proxy or imported)
    around = Surroundings(findings, connections, {*declared, *[PROXY] * proxied}, repeatable)
    capabilities = Capabilities(document.get("capabilities", {}), findings)
    for capability in capabilities.resolved.values():  # So that one that nothing uses yet is checked too.
        Compiler(PROXY, around, capabilities).proxy([{**capability, "name": "unused"}])
    definitions, sources, suspicions, heirs = {}, {}, [], {}
    for name, spec in declared.items():
        compiler = Compiler(name, around, capabilities)
        definitions[name] = compiler.workflow(spec, name in misshapen)
        sources[name] = Source(where(declared, name), compiler.moves, connections)
        suspicions.append(warnings.of_workflow(spec, definitions[name], compiler.moves))
        for move in compiler.moves:
            if move.transition is not None and inherits(move.spec):
                heirs[name, move.state, move.transition] = move.spec["executor"]
    exposed = [tool for tool in map(capabilities.exposed, proxy.get("expose", ())) if "name" in tool]
    heirs |= {(PROXY, "ready", tool["name"]): tool["executor"] for tool in exposed if inherits(tool)}
    tools = [*(_with_schema(tool, schemas or {}) for tool in exposed), *imported]
    if proxied:
        if PROXY in declared:
            findings.error(where(declared, PROXY), f"{PROXY!r} is the name of the proxy. Rename this workflow.")
        compiler = Compiler(PROXY, around, capabilities)
        definitions[PROXY] = compiler.proxy(tools)
        sources[PROXY] = Source(where(proxy), compiler.moves, connections, proxy.get("import", ()))
        suspicions.append(warnings.of_moves({}, compiler.moves))
    for spec in proxy.get("import", ()):
        around.connection(spec, "mcp")
    if findings.errors:
        raise findings.refusal()
    for found in suspicions:  # Lazy until here, since they rely on a file with no errors.
        for place, message in found:
            findings.warn(place, message)
    audit = document.get("audit", {})
    return Config(
        [Loaded(definitions[name], sources[name]) for name in sorted(definitions)],
        document.get("version"),
        connections,
        tuple(map(_listing, tools)),
        tuple(plain(proxy.get("import", []))),
        {"sink": "file" if "path" in audit else "none"} | {key: os.path.expanduser(audit[key]) for key in audit},
        tuple(document.get("discovery", {}).get("include", ("proxy", "workflows"))),
        tuple(sorted(set(findings.warnings))),
        document,
        heirs,
    )


def _with_schema(tool: Map, schemas: Schemas) -> Map:
    if not inherits(tool):
        return tool
    heir = Map(tool.place)
    for key, value in (tool | {"inputSchema": inherited(tool["executor"], schemas)}).items():
        heir.put(key, value, where(tool, key))
    return heir


def _listing(tool: Json) -> dict[str, Json]:
    blank = {"name": "", "title": tool["name"], "description": "", "tags": [], "aliases": [], "examples": []}
    return {key: plain(tool.get(key, value)) for key, value in (blank | {"inputSchema": CLOSED}).items()}


def _outline(spec: Json, depth: int = 5) -> Json:
    """A workflow's keys down to those of its transitions, to tell whether checking its shape removed any."""
    if isinstance(spec, dict) and depth:
        return {key: _outline(value, depth - 1) for key, value in spec.items() if not key.startswith("x-")}
    return type(spec)


def _check_settings(document: Map, findings: Findings) -> None:
    """Check the keys that depend on each other, which the schema does not express."""
    for name, spec in document.get("connections", {}).items():
        check_connection(spec, findings)
        if spec.get("kind") == "mcp" and not spec.keys() & {"command", "url"}:
            findings.error(where(spec), f"Connection {name!r} has no 'command' or 'url'. Add one.")
        for key in spec.keys() & {"url", "baseUrl"}:
            if not spec[key].lower().startswith(("http://", "https://")) and not VARIABLE.match(spec[key]):
                findings.error(where(spec, key), f"{key!r} is not an HTTP address. Start it with https:// or http://.")
    store, audit = document.get("store", {}), document.get("audit", {})
    if store.get("kind", "memory") != "memory" and "path" not in store:
        findings.error(where(store), f"A {store['kind']} store has no 'path'. Add it.")
    if audit.get("sink") == "file" and "path" not in audit:
        findings.error(where(audit), "A file sink has no 'path'. Add it.")
