"""Finding open doors: calls that a rule guards in one workflow, but that an agent can also make in another way."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from waystate.config.compiler import PROXY, Call, Loaded, Source, source_of
from waystate.config.executors.targets import Target, target
from waystate.config.findings import Finding, Place, where
from waystate.definition.builder import Workflow, compiled
from waystate.definition.compiled import Definition, Rule
from waystate.definition.prover import alternatives, describe, moves, prove
from waystate.values.errors import DefinitionError
from waystate.values.strict import Json


class Door(NamedTuple):
    """A way to bypass a `rule` of a `workflow`. `finding` points at the line that offers the call.

    If a tool of the proxy offers it, `tool` is that tool's name.
    """

    workflow: str
    rule: Rule
    finding: Finding
    tool: str | None = None


class _Offer(NamedTuple):
    """A call that an agent can make. `how` and `remedy` are for the message."""

    target: Target
    place: Place
    how: str
    remedy: str
    tool: str | None = None


def open_doors(workflows: Iterable[Workflow]) -> list[Door]:
    """The open doors among workflows that are served together. Only YAML is analysed, and no server is contacted."""
    flows = {flow.definition.name: flow for flow in _flows(workflows)}
    doors = []
    for name, flow in flows.items():
        offered = list(_offered(name, flows)) if any(flow.gated.values()) else []
        for rule, gated in flow.gated.items():
            wanted = {call.target for call in _with_children(gated, flows, {name}, only_free=False)}
            for offer in (*_imported(wanted, flows), *offered):
                if any(offer.target.may_be(each) for each in wanted):
                    said = f"In {name!r}, {describe(rule)}, but {offer.how}, which bypasses that rule. {offer.remedy}"
                    doors.append(Door(name, rule, Finding(*offer.place, said), offer.tool))
    return list(dict.fromkeys(doors))


class _Flow:
    """A loaded workflow with the calls that each rule gates, and those that are `free` to any agent."""

    def __init__(self, source: Source, definition: Definition) -> None:
        self.source, self.definition, self.calls = source, definition, source.calls()
        self.gated = {rule: _gated(definition, rule, self.calls) for rule in definition.rules}
        held, unattended = {call for calls in self.gated.values() for call in calls}, _unattended(definition)
        self.free = [call for call in self.calls if call not in held and (call.state, call.transition) in unattended]


def _flows(workflows: Iterable[Workflow]) -> Iterator[_Flow]:
    for workflow in workflows:
        if isinstance(workflow, Loaded):
            try:
                definition = compiled(workflow, proved=False)
            except DefinitionError:  # It cannot be served, and whoever loads it is told why.
                continue
            yield _Flow(source_of(workflow), definition)


def _gated(definition: Definition, rule: Rule, calls: Sequence[Call]) -> list[Call]:
    """The calls that no path reaches before the rule's `after`.

    The `after` step's own call is left out if anybody may make it.
    """
    asked = []
    for call in calls:
        name = call.state if call.transition is None else f"{call.state}.{call.transition}"
        names = {name} if call.transition in definition.states else {name, call.transition}
        if names.isdisjoint(alternatives(rule.after)) or rule.reach in names or rule.by or rule.role:
            asked.append((call, replace(rule, reach=name, since=None)))
    proofs = prove(replace(definition, rules=tuple(each for _, each in asked))) if asked else []
    return [call for (call, _), proof in zip(asked, proofs, strict=True) if proof.holds]


def _unattended(definition: Definition) -> set[tuple[str, str | None]]:
    """The states, as (state, None), and the transitions that a run can get to with no person and no role."""
    queue, found = [definition.initial], set[tuple[str, str | None]]({(definition.initial, None)})
    for state in queue:
        for move in moves(definition, definition.states[state]):
            if not (move.human or move.roles):
                found.add((state, move.name))
                if move.target is not None and (move.target, None) not in found:
                    found.add((move.target, None))
                    queue.append(move.target)
    return found


def _with_children(
    calls: Iterable[Call], flows: dict[str, _Flow], seen: set[str], *, only_free: bool
) -> Iterator[Call]:
    """The calls, and those of the child workflows that they start, except for workflows in `seen`."""
    queue = list(calls)
    for call in queue:
        child = call.target.words[0] if call.target.kind == "workflow" else None
        if child in flows and child not in seen:
            seen.add(child)
            queue += flows[child].free if only_free else flows[child].calls
        yield call


def _offered(owner: str, flows: dict[str, _Flow]) -> Iterator[_Offer]:
    """What an agent can call through the workflows other than `owner`."""
    for name, flow in flows.items():
        if name == owner or flow.definition.internal:
            continue
        if name != PROXY:
            itself = Target("workflow", (name,), "")
            yield _Offer(itself, flow.source.place, f"any agent can start {name!r}", "Give it 'internal: true'.")
        for first in flow.free:
            if name == PROXY:
                way, remedy = f"{PROXY}'s {first.transition!r}", "Remove it from proxy.expose."
            else:
                step = f"the onEnter of {first.state!r}" if first.transition is None else repr(first.transition)
                way, remedy = f"{step} in {name!r}", "Put it behind a rule there too, or make that workflow internal."
            tool = first.transition if name == PROXY else None
            for call in _with_children([first], flows, {owner, name}, only_free=True):
                yield _Offer(call.target, first.place, f"{way} calls {call.target.text}", remedy, tool)


def _imported(wanted: Iterable[Target], flows: dict[str, _Flow]) -> Iterator[_Offer]:
    """The wanted MCP tools that `proxy.import` would offer, if their servers have them."""
    if PROXY not in flows:
        return
    proxy = flows[PROXY].source
    for tool in sorted({str(each.words[1]) for each in wanted if each.kind == "mcp"}):
        for spec in proxy.imports:
            found = target({"kind": "mcp", "connection": spec["connection"], "tool": tool}, proxy.connections)
            if found is not None and lets_through(spec, tool):
                remedy = f"Add {tool!r} to this import's 'exclude'."
                yield _Offer(found, where(spec), f"{PROXY} imports {found.text}", remedy, prefixed(spec, tool))


def prefixed(spec: Json, name: str) -> str:
    """The name under which an entry of `proxy.import` offers a tool or a prompt."""
    return f"{spec['prefix']}.{name}" if spec.get("prefix") else name


def lets_through(spec: Json, tool: str) -> bool:
    """Whether a tool passes the `include` and `exclude` of an entry of `proxy.import`."""
    return tool not in spec.get("exclude", ()) and tool in (spec.get("include") or (tool,))
