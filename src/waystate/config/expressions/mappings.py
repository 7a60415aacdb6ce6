"""Values computed from a run: the mappings of `output` and `prefill`, and the templates that executors fill."""

import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import TypeAlias

from waystate.config.expressions.paths import MISSING, PATH_WITHIN, Scope, Site, as_text, is_number, is_path
from waystate.config.failures import failure
from waystate.config.findings import Findings, Place, leaves, where
from waystate.config.outcomes import Outcome
from waystate.values.size import check_size
from waystate.values.strict import Json, plain

Value: TypeAlias = Callable[[Scope], Json]

_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}


def mapping(spec: Mapping[str, Json], site: Site, output: bool) -> Value:
    """Compile an `output` or `prefill` mapping. All keys are computed from one scope, and a missing path is null."""
    values = {key: _value(value, where(spec, key), site, output) for key, value in spec.items()}

    def compute(scope: Scope) -> Json:
        computed = {key: value(scope) for key, value in values.items()}
        if output:
            check_size([*computed.values()], ("output",), over=[scope.context])
        return {key: plain(value, (key,)) for key, value in computed.items()}

    return compute


def prefill(spec: Mapping[str, Json], context: Json, input: Json) -> dict[str, Json]:
    """The suggested arguments of a transition, computed from its `prefill`."""
    suggested: dict[str, Json] = mapping(spec, Site(Findings("")), output=False)(Scope({}, context, input))
    return suggested


def template(spec: Json, place: Place, site: Site) -> Value:
    """Compile a value whose paths, at any depth, are filled in. A missing path fails the executor before it starts."""
    if isinstance(spec, dict):
        fields = {key: template(value, where(spec, key), site) for key, value in spec.items()}
        return lambda scope: {key: value(scope) for key, value in fields.items()}
    if isinstance(spec, list):
        items = [template(value, where(spec, index), site) for index, value in enumerate(spec)]
        return lambda scope: [item(scope) for item in items]
    if not is_path(spec):
        return lambda scope: spec
    path = site.path(spec, place)

    def required(scope: Scope) -> Json:
        if (value := path.read(scope)) is MISSING:
            message = f"{spec} is missing, so nothing was run. Set it, or give it a default."
            raise failure(Outcome.NOT_SENDABLE, message)
        return value

    return required


def _value(spec: Json, place: Place, site: Site, output: bool) -> Value:
    if is_path(spec) or (spec == "$" and output):
        path = site.path(spec, place, output)
        return lambda scope: None if (value := path.read(scope)) is MISSING else value
    name, operands = next(iter(spec.items())) if isinstance(spec, dict) and len(spec) == 1 else ("", ())
    if name == "concat" and isinstance(operands, list):
        parts = [_value(part, place, site, output) for part in operands]
        return lambda scope: "".join(as_text(part(scope)) for part in parts)
    if name in _ARITHMETIC:
        fit = isinstance(operands, list) and len(operands) == 2
        if not fit or not all(each is None or each == "$" or is_number(each) or is_path(each) for each in operands):
            site.findings.warn(place, f"{name!r} takes a list of two numbers or paths, so this is always null.")
            return lambda scope: None
        left, right = (_value(operand, place, site, output) for operand in operands)
        return lambda scope: _calculate(_ARITHMETIC[name], left(scope), right(scope))
    if name != "set":
        _check_literal(spec, place, site.findings)
    literal = plain(operands if name == "set" else spec)
    return lambda scope: literal


def _check_literal(literal: Json, place: Place, findings: Findings) -> None:
    """Warn of paths inside a value of `output` or `prefill`, where they stay text."""
    for value, at in leaves(literal, place):
        if isinstance(value, str) and (found := PATH_WITHIN.search(value)):
            advice = "Give it a key of its own, join text with concat, or keep it with set."
            findings.warn(at, f"{found[0]} stays text inside this value. {advice}")


def _calculate(operation: Callable[[Json, Json], Json], *operands: Json) -> Json:
    numbers = [0 if operand is None else operand for operand in operands]
    if not all(map(is_number, numbers)):
        return None
    try:
        exact = operation(*map(Fraction, numbers))  # So that large whole numbers lose no digits.
        if exact.denominator == 1 and all(type(number) is int for number in numbers):
            return int(exact)
        result = float(exact)
    except (ZeroDivisionError, OverflowError):
        return None
    return int(result) if result.is_integer() else result
