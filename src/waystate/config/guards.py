"""Guards, parsed at load. Nothing in them is ever evaluated as Python."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from waystate.config.findings import Place, where
from waystate.config.paths import MISSING, Path, Site, is_number, is_path
from waystate.machine.definition import Guard
from waystate.values.errors import WorkError
from waystate.values.strict import Json, loads


class _No(NamedTuple):
    """Why a guard did not pass. It is `unsure` if it read something missing, which no `not` turns into a pass."""

    reason: str
    unsure: bool = False


_Test: TypeAlias = Callable[[Any], _No | None]

_OPERAND = r"""'[^']*'|"[^"]*"|[^\s'"<>=!()&|]+"""
_EXPRESSION = re.compile(
    rf"\s*((?>{_OPERAND}))\s*(starts_with\b|contains\b|<=|>=|==|!=|<|>)\s*({_OPERAND})\s*",
)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def guard(specs: Sequence[Json], site: Site) -> Guard | None:
    """Passes if all of `specs` do, and otherwise raises with the reason."""
    if not specs:
        return None
    test = _all(specs, site)

    def passes(step: Any) -> bool:
        if refusal := test(step):
            raise WorkError("GUARD_REJECTED", f"{refusal.reason}.")
        return True

    return passes


def condition(spec: Json, site: Site) -> Guard:
    """Whether a branch is taken."""
    test = _test(spec, site)
    return lambda step: test(step) is None


def split(expression: str) -> tuple[str, ...] | None:
    """The operand, operator and operand of an expression, if it is one."""
    match = _EXPRESSION.fullmatch(expression)
    return match.groups() if match else None


def _test(spec: Json, site: Site) -> _Test:
    match spec:
        case {"expr": text}:
            return _expression(text, where(spec, "expr"), site)
        case {"kind": kind, "role": name} | {"kind": kind, "permission": name}:
            lacks = _No(f"The caller lacks the {kind} {name!r}")
            return lambda step: None if step.actor and name in step.actor.roles else lacks
        case {"kind": "any_of", "guards": specs}:
            return _any(specs, site)
        case {"guard": inner}:
            return _not(inner, site)
        case {"requires": items}:
            return _evidence(items, site)
    return _all(spec.get("guards", ()), site)


def _all(specs: Sequence[Json], site: Site) -> _Test:
    tests = [_test(spec, site) for spec in specs]
    return lambda step: next((refusal for test in tests if (refusal := test(step))), None)


def _any(specs: Sequence[Json], site: Site) -> _Test:
    tests = [_test(spec, site) for spec in specs]

    def any_of(step: Any) -> _No | None:
        refusals = []
        for test in tests:
            if (refusal := test(step)) is None:
                return None
            refusals.append(refusal)
        reasons = "; ".join(refusal.reason for refusal in refusals) or "there are none"
        return _No(f"No alternative holds ({reasons})", any(refusal.unsure for refusal in refusals))

    return any_of


def _not(spec: Json, site: Site) -> _Test:
    test = _test(spec, site)
    holds = _No(f"{spec['expr']} must not be true" if "expr" in spec else f"The {spec.get('kind')} guard must not pass")

    def negated(step: Any) -> _No | None:
        refusal = test(step)
        return holds if refusal is None else refusal if refusal.unsure else None

    return negated


def _evidence(items: Sequence[Json], site: Site) -> _Test:
    needs = [(item, 1) if isinstance(item, str) else (item.get("kind"), item.get("count", 1)) for item in items]
    site.evidence += [(kind, where(items, index)) for index, (kind, count) in enumerate(needs) if kind and count]

    def enough(step: Any) -> _No | None:
        for kind, count in needs:
            if (held := sum(record["kind"] == kind for record in step._attempt.evidence)) < count:
                return _No(f"The run has {held} of the {count} {kind!r} evidence records that it needs")
        return None

    return enough


def _expression(text: str, place: Place, site: Site) -> _Test:
    untrue, parts = _No(f"{text.strip()} is not true"), split(text)
    if parts is None:
        site.findings.error(
            place,
            f"{text!r} is not 'operand operator operand'. The operators are ==, !=, <, <=, >, >=, contains and "
            "starts_with; combine comparisons with all_of, any_of and not.",
        )
        return lambda step: untrue
    operands, sign = (_operand(parts[0], place, site), _operand(parts[2], place, site)), parts[1]
    asks_for_null = sign in ("==", "!=") and None in operands
    if sign in _ORDERS and not all(isinstance(each, Path) or is_number(each) for each in operands):
        site.findings.warn(place, f"{text!r} is never true: {sign} compares only numbers.")
    if sign in ("contains", "starts_with") and not all(isinstance(each, Path | str) for each in operands):
        site.findings.warn(place, f"{sign} reads all but text as empty, so {text!r} tests nothing. Quote the value.")

    def compares(step: Any) -> _No | None:
        scope, values = site.scope(step, step.context), []
        for operand in operands:
            value = operand.read(scope) if isinstance(operand, Path) else operand
            if value is MISSING and not asks_for_null:
                return _No(f"{operand.text} is missing, so {text.strip()} cannot be decided", unsure=True)
            values.append(None if value is MISSING else value)
        return None if _holds(sign, *values) else untrue

    return compares


def _operand(text: str, place: Place, site: Site) -> Json:
    if text[0] in "'\"":
        return text[1:-1]
    if text in _WORDS:
        return _WORDS[text]
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return loads(text) if re.fullmatch(r"-?[1-9][0-9]*", text) else float(text)
    if is_path(text):
        return site.path(text, place)
    site.findings.error(place, f"The operand {text} is no value or path. For text, write '{text}' in quotes.")
    return 0


def _holds(sign: str, left: Json, right: Json) -> bool:
    if sign in ("==", "!="):
        return _same(left, right) == (sign == "==")
    if is_number(left) and is_number(right):
        return sign in _ORDERS and bool(_ORDERS[sign](left, right))
    if sign in _ORDERS:
        return False
    whole, part = (each if isinstance(each, str) else "" for each in (left, right))
    return part in whole if sign == "contains" else whole.startswith(part)


def _same(left: Json, right: Json) -> bool:
    """Equality in which true is not 1, at any depth."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)
