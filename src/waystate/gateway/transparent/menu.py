"""The tools that a client is shown: those of the upstreams and of `proxy.expose`, and the agent's transitions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from waystate import Run
from waystate.config.compiler import PROXY
from waystate.config.inputs import Input
from waystate.definition.actor import Actor
from waystate.definition.compiled import Definition, Edge
from waystate.definition.tool_checks import unmatched_rules
from waystate.definition.tools.patterns import matches
from waystate.definition.tools.signature import SchemaSignature, Signature
from waystate.gateway.imports import Imported, Imports, input_schema
from waystate.gateway.tools import Names
from waystate.gateway.transparent.workspaces import readers
from waystate.values.errors import DefinitionError
from waystate.values.strict import Json
from waystate.values.suggestions import suggest
from waystate.views.facts import facts
from waystate.views.offers import has_role


class Tool(NamedTuple):
    """A tool that a client can call. `listed` is its entry in `tools/list`.

    It is `imported` from an upstream, or `reads` a workspace's run, or else comes from `proxy.expose`.
    """

    name: str
    listed: Json
    signature: Signature
    imported: Imported | None
    reads: Callable[..., str] | None = None


class Menu:
    """The tools and transitions of one workflow.

    It never changes: a reload or an upstream's change makes a new menu.
    """

    def __init__(
        self, workflow: str, workflows: Mapping[str, Definition], imports: Imports | None, names: Names
    ) -> None:
        self.workflow, self.imports, self.names = workflows[workflow], imports, names
        self.tools = {tool.name: tool for tool in (*self._readers(), *self._tools(workflows))}
        self._ways: dict[str, list[tuple[str, Edge]]] = {}
        for state, edge in self.workflow.edges():
            if edge.by in ("caller", "chain"):
                self._ways.setdefault(edge.name, []).append((state.name, edge))
        # A person's transition can be called too, so that whoever tries is told whose it is.
        self._spellings = {spelling: name for name in (*self._ways, *self.tools) for spelling in (names(name), name)}
        self._check_names()

    def _readers(self) -> Iterator[Tool]:
        for reads, schema in readers(self.workflow).items():
            listed = {"name": self.names(reads.__name__), "description": reads.__doc__, "inputSchema": schema}
            signature = SchemaSignature(schema, Input(schema).accept)
            yield Tool(reads.__name__, listed | {"annotations": {"readOnlyHint": True}}, signature, None, reads)

    def _tools(self, workflows: Mapping[str, Definition]) -> Iterator[Tool]:
        if self.imports is None or PROXY not in workflows:
            return
        imported, edges = {each.name: each for each in self.imports.tools}, workflows[PROXY].states["ready"].edges
        for entry in self.imports.config.exposed:
            name, checks = entry["name"], edges[entry["name"]].input
            assert isinstance(checks, Input)
            if name in imported:
                listed = imported[name].listed
            else:
                listed = {key: entry[key] for key in ("title", "description") if entry[key] not in ("", name)}
                listed["inputSchema"] = {"type": "object"} | checks.schema
            signature = SchemaSignature(checks.schema, checks.accept)
            yield Tool(name, listed | {"name": self.names(name)}, signature, imported.get(name))

    def _check_names(self) -> None:
        tools = (name for name in self.tools if self.workflow.offered_in(name))
        moves = (name for name, ways in self._ways.items() if not all(edge.human for _, edge in ways))
        firsts: dict[str, str] = {}
        for kind, name in (*(("tool", name) for name in tools), *(("transition", name) for name in moves)):
            if (spelling := self.names(name)) in firsts:
                problem = f"The {firsts[spelling]} and the {kind} {name!r} would both be listed as {spelling!r}."
                raise DefinitionError([f"{problem} Rename one, or give an import a prefix."], repr(self.workflow.name))
            firsts[spelling] = f"{kind} {name!r}"

    def unmatched_rules(self) -> list[str]:
        """An error for each tool name in a rule that matches no tool, since a typo would leave a tool unprotected.

        A name that a state lists is accepted: it may be one of the client's own tools.
        """
        return unmatched_rules(self.workflow, self.tools, self.workflow.listed_tools, each_name=True)

    def unmatched_patterns(self) -> Iterator[str]:
        """A warning for each entry of a `tools` list that matches none of the gateway's tools."""
        for pattern in self.workflow.listed_tools:
            if not any(matches([pattern], name) for name in self.tools):
                advice = suggest(pattern, self.tools) or " Import it, unless the client has it and asks `permit`."
                yield f"{self.workflow.name!r} offers {pattern!r}, which names none of the gateway's tools.{advice}"

    def find(self, spelling: str) -> Tool | str | None:
        """The tool of that name, or the name of a transition."""
        name = self._spellings.get(spelling)
        if name in self.tools and (name not in self._ways or self.workflow.offered_in(name)):
            return self.tools[name]
        return name

    def schema_of(self, spelling: str) -> Json:
        """What the tool of that name takes, for the SDK to compare a request's headers with."""
        found = self.find(spelling)
        return found.listed["inputSchema"] if isinstance(found, Tool) else None

    @cached_property
    def _offered(self) -> list[Tool]:
        return [tool for tool in self.tools.values() if self.workflow.offered_in(tool.name)]

    def legal_tools(self, run: Run) -> list[Tool]:
        """The tools that the run's state offers. The rules may still refuse a call."""
        return [] if is_over(run) else [tool for tool in self._offered if self.workflow.offers(run.state, tool.name)]

    def listing(self, actor: Actor, run: Run | None) -> list[Json]:
        """What is legal for that run now, or without a run all that some state offers."""
        if run is not None:
            # While an action runs the state's moves are busy, which is no reason to change the list twice.
            state = None if is_over(run) else self.workflow.states.get(run.state)
            own = (edge for edge in state.edges.values() if edge.by == "caller") if state else ()
            edges = legal_moves(run, actor) or [edge for edge in own if _is_open_to(edge, actor)]
            moves = [self._transition([(run.state, edge)]) for edge in edges]
            return [tool.listed for tool in self.legal_tools(run)] + moves
        all_ways = (
            [(state, edge) for state, edge in ways if edge.by == "caller" and _is_open_to(edge, actor)]
            for ways in self._ways.values()
        )
        return [tool.listed for tool in self._offered] + [self._transition(ways) for ways in all_ways if ways]

    def _transition(self, ways: Sequence[tuple[str, Edge]]) -> Json:
        """One tool for the transitions of one name, each with the state that it leaves."""
        said = dict.fromkeys(edge.about.get("description") or _plainly(state, edge) for state, edge in ways)
        schemas = [input_schema(self.imports, self.workflow.name, state, edge) for state, edge in ways]
        first = ways[0][1]
        title = {"title": first.about["title"]} if "title" in first.about else {}
        return {"name": self.names(first.name), **title, "description": " ".join(said), "inputSchema": _merged(schemas)}


def is_over(run: Run) -> bool:
    """Whether it has ended or failed, so that nothing is offered."""
    return run.status not in ("waiting", "running")


def legal_moves(run: Run, actor: Actor) -> list[Edge]:
    """The transitions that this agent can submit now. Their guards may still refuse."""
    return [edge for edge in facts(run).edges if _is_open_to(edge, actor)]


def _is_open_to(edge: Edge, actor: Actor) -> bool:
    return not edge.human and has_role(actor, edge.role)


def _plainly(state: str, edge: Edge) -> str:
    """A default description for a transition: the docstring of its input model, or else where it leads."""
    if isinstance(described := (edge.input.schema or {}).get("description"), str):
        return described
    targets = " or ".join(repr(target) for target in dict.fromkeys(edge.targets) if target not in (None, state))
    return f"Move from the state {state!r} to {targets}." if targets else f"Legal in the state {state!r}."


def _merged(schemas: Sequence[Json]) -> Json:
    """One schema that accepts what any of these does.

    Model providers refuse an `anyOf` at the top of a tool's schema.
    """
    if all(schema == schemas[0] for schema in schemas):
        return {"type": "object"} | schemas[0]
    choices: dict[str, list[Json]] = {}
    merged: Json = {"type": "object"}
    for schema in schemas:
        for name, wanted in schema.get("properties", {}).items():
            if wanted not in choices.setdefault(name, []):
                choices[name].append(wanted)
        for key in ("$defs", "definitions"):
            with suppress(KeyError):
                merged[key] = schema[key] | merged.get(key, {})
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}
    required = [name for name in properties if all(name in schema.get("required", ()) for schema in schemas)]
    return merged | {"properties": properties, "required": required}
