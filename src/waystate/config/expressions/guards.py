"""Guards, parsed at load. Each passes, fails or is undecidable. Nothing in them is ever evaluated as Python."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from waystate.config.expressions.comparisons import Undecidable, comparison
from waystate.config.expressions.paths import MISSING, Path, Site
from waystate.config.findings import Place, where
from waystate.definition.cel.expression import Expression
from waystate.definition.cel.scan import Unreadable
from waystate.definition.cel.values import Undecided
from waystate.definition.compiled import Guard
from waystate.engine.extension import Extension
from waystate.values.errors import WorkError
from waystate.values.strict import Json


class Case(NamedTuple):
    """What a guard judges: a step, or a step with the `context` and new `evidence` that its result would leave."""

    step: Any
    context: Json = MISSING
    evidence: Sequence[str] = ()


class No(NamedTuple):
    """Why a guard did not pass. If it is `undecidable`, `not` does not turn it into a pass."""

    reason: str
    undecidable: bool = False
    # Whether values of the wrong kinds left it undecided, and not only missing paths.
    mismatched: bool = False


Test: TypeAlias = Callable[[Case], No | None]

_VARIABLES = ("arguments", "context", "input")


def guard(specs: Sequence[Json], site: Site) -> Guard | None:
    """A guard that passes if all of `specs` do, and otherwise raises with the reason of the first that does not."""
    if not specs:
        return None
    tests = [condition(spec, site) for spec in specs]

    def passes(step: Any) -> bool:
        for test in tests:
            if refusal := test(Case(step)):
                raise WorkError("GUARD_REJECTED", f"{refusal.reason}.")
        return True

    return passes


def condition(spec: Json, site: Site) -> Test:
    """The test for one guard, or for the `when` of a branch."""
    match spec:
        case {"kind": "cel", "expr": text}:
            return _cel(text, where(spec, "expr"), site)
        case {"expr": text}:
            return _expression(text, where(spec, "expr"), site)
        case {"kind": kind, "role": name} | {"kind": kind, "permission": name}:
            lacks = No(f"The caller lacks the {kind} {name!r}")
            return lambda case: None if case.step.actor and name in case.step.actor.roles else lacks
        case {"guard": inner}:
            return _not(inner, site)
        case {"requires": items}:
            return _evidence(items, site)
    tests = [condition(each, site) for each in spec.get("guards", ())]
    return _any(tests) if spec.get("kind") == "any_of" else _all(tests)


def _all(tests: Sequence[Test]) -> Test:
    def all_of(case: Case) -> No | None:
        undecided = []
        for test in tests:
            if refusal := test(case):
                if not refusal.undecidable:
                    return refusal
                undecided.append(refusal)
        return max(undecided, key=lambda refusal: refusal.mismatched, default=None)

    return all_of


def _any(tests: Sequence[Test]) -> Test:
    def any_of(case: Case) -> No | None:
        refusals = []
        for test in tests:
            if (refusal := test(case)) is None:
                return None
            refusals.append(refusal)
        reasons = "; ".join(refusal.reason for refusal in refusals) or "there are none"
        return No(
            f"No alternative holds ({reasons})",
            undecidable=any(refusal.undecidable for refusal in refusals),
            mismatched=any(refusal.mismatched for refusal in refusals),
        )

    return any_of


def _not(spec: Json, site: Site) -> Test:
    test = condition(spec, site)
    holds = No(f"{spec['expr']} must not be true" if "expr" in spec else f"The {spec.get('kind')} guard must not pass")

    def negated(case: Case) -> No | None:
        refusal = test(case)
        return holds if refusal is None else refusal if refusal.undecidable else None

    return negated


def _evidence(items: Sequence[Json], site: Site) -> Test:
    needs = [(item, 1) if isinstance(item, str) else (item.get("kind"), item.get("count", 1)) for item in items]
    site.evidence += [(kind, where(items, index)) for index, (kind, count) in enumerate(needs) if kind and count]

    def enough(case: Case) -> No | None:
        kinds = [*(record["kind"] for record in Extension(case.step).evidence), *case.evidence]
        for kind, count in needs:
            if (held := kinds.count(kind)) < count:
                return No(f"The run has {held} of the {count} {kind!r} evidence records that it needs")
        return None

    return enough


def _expression(text: str, place: Place, site: Site) -> Test:
    untrue, parsed = No(f"{text.strip()} is not true"), comparison(text, place, site)
    if parsed is None:
        return lambda case: untrue

    def compares(case: Case) -> No | None:
        context = case.step.context if case.context is MISSING else case.context
        verdict = parsed.verdict(site.scope(case.step, context))
        if not isinstance(verdict, Undecidable):
            return None if verdict else untrue
        return No(f"{text.strip()} cannot be decided: {verdict.why}", undecidable=True, mismatched=not verdict.missing)

    return compares


def _cel(text: str, place: Place, site: Site) -> Test:
    shown = " ".join(text.split())
    untrue = No(f"{shown} is not true")
    try:
        expression = Expression(text)
    except Unreadable as error:
        site.findings.error(place, f"This guard {error}.{' In CEL, a path has no $.' * ('$.' in text)}")
        return lambda case: untrue
    for problem in expression.problems(_VARIABLES, {}):
        site.findings.error(place, f"This guard {problem}")
    for each in expression.mentions:
        if each.arguments is None and each.name in _VARIABLES:
            site.reads.append((Path(".".join((each.name, *each.keys)), each.name, each.keys), place))

    def evaluates(case: Case) -> No | None:
        context = case.step.context if case.context is MISSING else case.context
        try:
            return None if expression.holds(site.scope(case.step, context)._asdict(), {}) else untrue
        except Undecided as error:
            return No(f"{shown} cannot be decided: {error}", undecidable=True, mismatched=not error.missing)

    return evaluates
