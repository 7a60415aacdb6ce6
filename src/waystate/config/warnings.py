"""Warnings about YAML that is valid, but almost certainly a mistake."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

from waystate.config.compiler import Move
from waystate.config.executors.job import EVIDENCE
from waystate.config.expressions.comparisons import split
from waystate.config.expressions.paths import is_path
from waystate.config.findings import Place, where
from waystate.definition.compiled import Definition
from waystate.definition.prover import dead_ends
from waystate.values.strict import Json
from waystate.values.suggestions import suggest

_Found: TypeAlias = Iterator[tuple[Place, str]]

_OUTPUTS = {
    "noop": (),
    "cli": ("json", "exitCode", "success", "stdout", "stderr"),
    "rest": ("body", "status"),
    "human": ("queue", "requestId", "status"),
}


def endless(workflow: Definition) -> list[tuple[str, str]]:
    """Each state from which no end can be reached, with a message."""
    advice = "Give it a way to a terminal state."
    return [(name, f"No end can be reached from {name!r}. {advice}") for name in dead_ends(workflow)]


def of_workflow(spec: Json, workflow: Definition, moves: Sequence[Move]) -> _Found:
    """The warnings about an entry of `workflows`."""
    for name, message in endless(workflow):
        yield where(spec["states"], name), message
    late = spec.get("onTimeout", {})
    for key in ("executor", "output"):
        if key in late:
            yield where(late, key), f"{key!r} does nothing in onTimeout. Move it to a transition of the target."
    if late and "timeoutMs" not in spec:
        yield where(spec, "onTimeout"), "onTimeout does nothing without 'timeoutMs'. Add it."
    if workflow.deadline and (target := workflow.deadline.target):
        skipped = f"A timeout enters {target!r} without its"
        if workflow.states[target].chains:
            yield where(late), f"{skipped} chain, so the run waits there. Let a caller take the transition."
        entered = target == workflow.initial or any(target in edge.targets for _, edge in workflow.edges())
        if workflow.states[target].step and not entered:
            yield where(late), f"{skipped} onEnter, which therefore never runs. Move it to a transition."
    for state in spec["states"].values():
        if "onEnter" in state and not state["onEnter"].keys() & {"executor", "output"}:
            yield where(state, "onEnter"), "onEnter has no 'executor' or 'output', so it does nothing. Add one."
    if workflow.deadline is None:
        yield from _undecided(spec, moves)
    yield from of_moves(spec, moves)


def of_moves(spec: Json, moves: Sequence[Move]) -> _Found:
    """The warnings about transitions and entry work, in a workflow or the proxy."""
    context = {*spec.get("initialContext", ()), *(key for move in moves for key in move.spec.get("output", ()))}
    for migration in spec.get("migrations", {}).values():
        context |= {*migration.get("set", ()), *migration.get("rename", {}).values()}
    yielded = {EVIDENCE.get(executor.get("kind")) for move in moves for executor in move.site.executors}
    for move in moves:
        known = {"context": context, "input": _keys(spec), "arguments": _keys(move.spec) if move.site.given else ()}
        yield from _paths(move, known)
        yield from _executors(move)
        for kind, place in move.site.evidence:
            if kind not in yielded:
                kinds = ", ".join(f"{executor} yields {record}" for executor, record in EVIDENCE.items())
                yield place, f"No executor here yields {kind!r} evidence, so the run never has it ({kinds})."
        for key in move.spec.get("prefill", ()):
            if (allowed := known["arguments"]) is not None and key not in allowed:
                message = f"The prefilled {key!r} would be refused: this inputSchema does not allow it."
                yield where(move.spec["prefill"], key), message + (suggest(key, allowed) or " Add it there.")
        if "evidence" in move.spec:
            yield where(move.spec, "evidence"), "A transition's 'evidence' does nothing. Use a guard of that kind."


def _keys(owner: Json) -> Collection[str] | None:
    """All the keys that an input can have, or None if it can have any."""
    schema = owner.get("inputSchema", {})
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    keys: Collection[str] = schema.get("properties", ())
    return keys if closed else None


def _paths(move: Move, known: dict[str, Collection[str] | None]) -> _Found:
    kinds = [executor.get("kind", "noop") for executor in move.site.executors]
    fixed = [key for kind in kinds for key in _OUTPUTS[kind]] if set(kinds) <= _OUTPUTS.keys() else None
    for path, place in move.site.reads:
        keys = fixed if path.root == "output" else known[path.root]
        if keys is None or not path.keys or path.keys[0] in keys:
            continue
        advice = suggest(path.keys[0], keys)
        if path.root == "context":
            yield place, f"Nothing sets {path.text}.{advice or ' Set it in initialContext or an output.'}"
        elif path.root != "output":
            yield place, f"No caller can give {path.text} here.{advice or ' Declare it in an inputSchema.'}"
        else:
            inside = f" Did you mean $.output.{next(iter(keys), '')}.{'.'.join(path.keys)}?"
            advice = advice or (inside if kinds[0] in ("cli", "rest") else "")
            has = ", ".join(keys) or "nothing"
            yield place, f"{path.text} is always null: a {kinds[0]} executor's output has {has}.{advice}"
    for name, place in move.site.placeholders:
        if all(keys is not None and name not in keys for keys in known.values()):
            yield place, f"No argument, context key or input is named {name!r}, so this request is never sent."


def _executors(move: Move) -> _Found:
    unattended = not move.site.given or move.spec.get("actor") == "deterministic"
    for executor in move.site.executors:
        kind = executor.get("kind")
        if kind == "human":
            advice = "To wait for a person, give the next transition 'actor: human'."
            yield where(executor), f"A human executor only records a request, and the run moves on. {advice}"
        elif kind == "workflow" and move.spec.get("reliability", {}).keys() & {"retry", "fallback"}:
            advice = "Put 'retry' and 'fallback' on the child's own executors."
            yield where(executor), f"A child run that fails is not retried or replaced. {advice}"
        elif kind == "mcp" and unattended and "map" not in executor:
            advice = "Add 'map', or 'map: {}' if it needs none."
            yield where(executor), f"{executor['tool']!r} gets no arguments, as no caller gives any here. {advice}"


def _undecided(spec: Json, moves: Sequence[Move]) -> _Found:
    """States whose every way out needs an executor's answer to equal one of a few values."""
    answered = {
        f"$.context.{key}"
        for move in moves
        for key, value in move.spec.get("output", {}).items()
        if is_path(value) and value.startswith("$.output") and value != "$.output.success"
    }
    for name, state in spec["states"].items():
        ways = [
            {
                parts[0]: parts[2]
                for each in transition.get("guards", ())
                if (parts := split(each.get("expr", ""))) and parts[1] == "==" and parts[0] in answered
            }
            for transition in state.get("transitions", {}).values()
        ]
        for path in ways[0] if ways else ():
            if all(path in way for way in ways):
                values = " or ".join(dict.fromkeys(way[path] for way in ways))
                message = f"A run is stuck in {name!r} unless {path} is {values}, which is up to an executor."
                yield where(spec["states"], name), f"{message} Guard one transition with != instead."
