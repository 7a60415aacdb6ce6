"""Compiling the workflows and tools of a checked YAML document into `Definition`s."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from waystate.config.capabilities import Capabilities
from waystate.config.connections import Connection
from waystate.config.executors.job import Job, Surroundings
from waystate.config.executors.targets import Target, target
from waystate.config.expressions.branches import Branches
from waystate.config.expressions.guards import guard
from waystate.config.expressions.mappings import mapping
from waystate.config.expressions.paths import Site
from waystate.config.findings import Place, where
from waystate.config.inputs import CLOSED, arguments_of
from waystate.definition.actor import is_name
from waystate.definition.builder import Workflow
from waystate.definition.checks import problems
from waystate.definition.compiled import Deadline, Definition, Edge, Migration, Rule, State
from waystate.definition.policy import Limits
from waystate.definition.tool_checks import faults
from waystate.definition.tools.patterns import listed
from waystate.definition.tools.rule import ToolRule, clauses
from waystate.definition.work import Work
from waystate.values.size import check_size
from waystate.values.strict import Json, clone, plain
from waystate.values.suggestions import suggest

PROXY = "proxy_default"


class Loaded(Workflow):
    """A workflow from a file."""

    def __init__(self, definition: Definition, source: "Source") -> None:
        it = self._definition = definition
        self._source = source
        rules: list[Rule | ToolRule] = [*it.rules, *(clause.declared for clause in it.tool_rules if clause.declared)]
        super().__init__(it.name, None, rules, it.limits, it.version, it.migrations, it.internal, tools=it.tools)

    def _compile(self) -> Definition:
        if self._states or self._tasks:
            self._problems.append("It was loaded from a file. Declare its states and tasks there.")
        settings = {key: getattr(self, key) for key in ("name", "limits", "version", "migrations", "internal")}
        return replace(self._definition, **self._governance(), **settings)


def source_of(workflow: Loaded) -> "Source":
    """How the workflow was written in its file, for checks that need more than its definition."""
    return workflow._source  # noqa: SLF001


class Move(NamedTuple):
    """A transition as it is written in the file, or a state's `onEnter` if `transition` is None."""

    state: str
    transition: str | None
    spec: Json
    site: Site
    place: Place


class Call(NamedTuple):
    """What one executor or fallback of a `Move` calls, and where that move is written."""

    state: str
    transition: str | None
    target: Target
    place: Place


class Source(NamedTuple):
    """How a workflow was written. Only the proxy has `imports`."""

    place: Place
    moves: Sequence[Move]
    connections: Mapping[str, Connection]
    imports: Sequence[Json] = ()

    def calls(self) -> list[Call]:
        """Everything that the workflow's executors call."""
        return [
            Call(move.state, move.transition, found, move.place)
            for move in self.moves
            for executor in move.site.executors
            if (found := target(executor, self.connections))
        ]


class Compiler:
    """Compiles one workflow. Parts that were already reported as wrong are missing, and are skipped."""

    def __init__(self, name: str, around: Surroundings, capabilities: Capabilities) -> None:
        self._name, self._around, self._capabilities = name, around, capabilities
        self._findings = around.findings
        self._tasks: dict[str, Work] = {}
        self.moves: list[Move] = []
        # False once a state or a transition is unknown. Errors about unreachable states would then mislead.
        self._whole = True

    def workflow(self, spec: Json, misshapen: bool) -> Definition:
        """The definition of an entry of `workflows`. A `misshapen` one may have lost some of its transitions."""
        self._declared = declared = spec.get("states", {})
        self._whole = not misshapen
        self._named(self._name, where(spec))
        checks, context = arguments_of(spec, self._findings), plain(spec.get("initialContext", {}))
        late = self._target(spec["onTimeout"]) if "target" in spec.get("onTimeout", {}) else None
        about = _about(spec, "title", "description", "tags", "aliases", "examples", "inputSchema", "linkFilter")
        about |= _about(spec, "resources", "prompts")
        rules = [rule for rule in spec.get("rules", ()) if {"reach", "after"} <= rule.keys()]
        definition = Definition(
            self._name,
            self._target(spec, "initialState"),
            {name: self._state(name, state) for name, state in declared.items()},
            version=spec.get("revision", 1),
            tasks=self._tasks,
            rules=tuple(Rule(**rule) for rule in rules),
            limits=Limits(**spec.get("limits", {})),
            migrations=dict(self._migrations(spec.get("migrations", {}))),
            internal=spec.get("internal", False),
            about=about | {"version": spec.get("version", "1.0.0")},
            deadline=Deadline(spec["timeoutMs"] / 1000, late) if "timeoutMs" in spec else None,
            longest_chain=spec.get("maxChainDepth", 50),
            opening=lambda given: (clone(context), checks.receive({} if given is None else given)[0]),
            tools=self._tools(spec),
        )
        for problem in problems(definition, proved=False):
            if self._whole or problem.startswith(("Rule", "Migration", "A migration")):
                self._findings.error(_place_of(problem, spec, rules), problem.replace(" with state() or @step()", ""))
        for rule in rules:
            if late in (listed(rule["after"]) or ()) and "onEnter" in declared.get(late, ()):
                message = f"A timeout enters {late!r} without its onEnter, so passing it would prove nothing."
                self._findings.error(where(rule), f"{message} Give onTimeout another target.")
        return self._governed(definition, [rule for rule in spec.get("rules", ()) if "tool" in rule])

    def _governed(self, definition: Definition, specs: Sequence[Json]) -> Definition:
        """The definition with those tool rules added. Each error is reported at the key that causes it."""
        definition = replace(definition, tool_rules=clauses(ToolRule(**plain(spec)) for spec in specs))
        written = dict(zip(definition.tool_rules, specs, strict=True))
        # The schema has dropped the keys that it refused, so what is left of such a rule may seem wrong in other ways.
        refused = {(each.file, each.line) for each in self._findings.errors}
        for fault in faults(definition):
            if refused.isdisjoint((spec := written[fault.clause]).places.values()):
                self._findings.error(where(spec, fault.key), fault.sentence)
        return definition

    def _tools(self, spec: Json) -> tuple[str, ...]:
        patterns = listed(spec.get("tools"))
        if patterns is None:
            self._findings.error(where(spec, "tools"), "A tool's name is one line of at most 255 characters.")
        return patterns or ()

    def proxy(self, tools: Sequence[Json]) -> Definition:
        """The definition of the proxy workflow: one state, in which every tool is a transition."""
        self._declared = {"ready": {}}
        edges: dict[str, Edge] = {}
        firsts: dict[str, Json] = {}
        for tool in sorted(tools, key=lambda tool: tool["name"]):
            name = tool["name"]
            if (first := firsts.setdefault(name, tool)) is not tool:
                message = f"Two tools are named {name!r}: {_origin(first)}, and {_origin(tool)}."
                self._findings.error(where(tool), f"{message} Rename one, or give its import a prefix.")
            spec = {"inputSchema": CLOSED, **tool, "target": "ready", "output": {"lastResult": "$.output"}}
            edges[name] = self._edge("ready", name, spec, where(tool, "name"))
        return Definition(
            PROXY,
            "ready",
            {"ready": State("ready", edges)},
            tasks=self._tasks,
            about={"version": "1.0.0"},
            opening=lambda given: ({}, _any_input(given)),
            survives_unknown=True,
        )

    def _state(self, name: str, spec: Json) -> State:
        self._named(name, where(spec))
        moves, step = spec.get("transitions", {}), None
        edges = {
            key: self._edge(name, key, self._capabilities.applied(moves[key]), where(moves, key))
            for key in sorted(moves)
        }
        if "onEnter" in spec:
            entry, site = self._capabilities.applied(spec["onEnter"]), Site(self._findings, given=False)
            self.moves.append(Move(name, None, entry, site, where(spec, "onEnter")))
            check = guard(entry.get("guards", ()), site)
            step = Job(self._name, name, "on_enter", entry, site, self._around, self._tasks, check).work()
        about = _about(spec, "description", "guidance", "linkFilter", "resources", "prompts")
        return State(
            name, edges, spec.get("terminal", False), spec.get("goal"), step, about=about, tools=self._tools(spec)
        )

    def _edge(self, state: str, name: str, spec: Json, place: Place) -> Edge:
        self._named(name, place)
        actor, site = spec.get("actor"), Site(self._findings)
        self.moves.append(Move(state, name, spec, site, place))
        if actor == "deterministic" and "role" in spec:
            self._findings.error(where(spec, "role"), "No caller takes a deterministic transition. Remove 'role'.")
        mapping(spec.get("prefill", {}), site, output=False)
        acts = spec.get("output") or spec.get("executor", {}) not in ({}, {"kind": "noop"})
        branches, targets = Branches(spec, site), map(self._target, spec.get("branches", ()))
        job = Job(
            self._name,
            f"{state}.{name}",
            name,
            spec,
            site,
            self._around,
            self._tasks,
            branches=branches if "branches" in spec else None,
        )
        return Edge(
            name,
            self._target(spec),
            "chain" if actor == "deterministic" else "caller",
            human=actor == "human",
            role=spec.get("role"),
            input=arguments_of(spec, self._findings),
            guard=guard(spec.get("guards", ()), site),
            precheck=branches.precheck(),
            action=job.work() if acts else None,
            branches=tuple(zip(branches.guards(), targets, strict=True)),
            about=_about(spec, "title", "description", "actor", "prefill"),
        )

    def _target(self, spec: Json, key: str = "target") -> str:
        name: str = spec.get(key, "")
        if name not in self._declared:
            self._whole = False
            if name and self._declared:
                advice = suggest(name, self._declared) or " Declare it under 'states'."
                self._findings.error(where(spec, key), f"{name!r} is not a state of {self._name!r}.{advice}")
            elif name:
                self._findings.error(where(spec, key), f"{self._name!r} has no states. Declare them under 'states'.")
        return name

    def _named(self, name: str, place: Place) -> None:
        if not is_name(name):
            self._findings.error(place, f"{name[:60]!r} cannot be a name. Use one line of at most 255 characters.")

    def _migrations(self, specs: Json) -> Iterable[tuple[int, Migration]]:
        for key, spec in specs.items():
            renames = spec.get("rename", {})
            if len(set(renames.values())) < len(renames):
                self._findings.error(where(spec, "rename"), "Two keys are renamed to one. Give each its own name.")
            if re.fullmatch("[0-9]{1,9}", key):
                rewrite = partial(_rewritten, renames, plain(spec.get("set", {})))
                yield int(key), Migration(dict(spec.get("states", {})), rewrite)
            else:
                message = f"A migration's key is the revision to migrate from, not {key!r}. Write a number, such as 1."
                self._findings.error(where(specs, key), message)


def _rewritten(renames: dict[str, str], values: dict[str, Json], context: dict[str, Json]) -> dict[str, Json]:
    for old, new in renames.items():
        if old in context and new in context and new not in renames:
            raise ValueError(f"renaming {old!r} would overwrite {new!r}")
    return {renames.get(key, key): value for key, value in context.items()} | dict(clone(values))


def _any_input(given: object) -> Json:
    check_size(given)
    return plain({} if given is None else given)


def _about(spec: Json, *keys: str) -> dict[str, Json]:
    return {key: plain(spec[key]) for key in keys if key in spec}


def _origin(tool: Json) -> str:
    file, line = where(tool)
    if line:
        return f"the one at {file}:{line}"
    return f"{tool['executor']['tool']!r} of connection {tool['executor']['connection']!r}"


def _place_of(problem: str, spec: Json, rules: Sequence[Json]) -> Place:
    """The file and line for a problem from `definition.checks`, which knows no lines."""
    if found := re.match(r"Rule ([0-9]+)", problem):
        return where(rules[int(found[1]) - 1])
    if found := re.match(r"State (['\"])(.*?)\1 ", problem):
        return where(spec.get("states"), found[2])
    return where(spec, "migrations" if problem.startswith(("Migration", "A migration")) else None)
