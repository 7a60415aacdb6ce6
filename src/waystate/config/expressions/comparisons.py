"""The one comparison of an `expr` guard: parsed at load, and true, false or undecidable for a run's values."""

import math
import operator
import re
from typing import NamedTuple

from waystate.config.expressions.paths import MISSING, Path, Scope, Site, is_number, is_path
from waystate.config.findings import Place
from waystate.values.strict import Json, loads

_OPERAND = r"""'[^']*'|"[^"]*"|[^\s'"<>=!()&|]+"""
_EXPRESSION = re.compile(
    rf"\s*((?>{_OPERAND}))\s*(starts_with\b|contains\b|<=|>=|==|!=|<|>)\s*({_OPERAND})\s*",
)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TAKES = dict.fromkeys(_ORDERS, "numbers") | {
    "contains": "a list with a value, or text with text",
    "starts_with": "text",
}


class Undecidable(NamedTuple):
    """Why a comparison cannot be made. `missing` if a path leads nowhere."""

    why: str
    missing: bool = False


class Comparison(NamedTuple):
    """`operands` are paths or values, and `written` is how each was spelled."""

    sign: str
    operands: tuple[Json, Json]
    written: tuple[str, str]

    def verdict(self, scope: Scope) -> bool | Undecidable:
        """Whether it holds. A reason names the kinds of the values and never quotes them."""
        values = [each.read(scope) if isinstance(each, Path) else each for each in self.operands]
        if self.sign in ("==", "!=") and None in self.operands:
            values = [None if value is MISSING else value for value in values]
        sides = dict(zip(self.written, values, strict=True))
        if absent := [text for text, value in sides.items() if value is MISSING]:
            return Undecidable(f"{absent[0]} is missing", missing=True)
        if (holds := _holds(self.sign, *values)) is not None:
            return holds
        found = " and ".join(f"{text} is {_kind(value)}" for text, value in sides.items())
        return Undecidable(f"{self.sign} compares only {_TAKES[self.sign]}, but {found}")


def split(expression: str) -> tuple[str, ...] | None:
    """The operand, operator and operand of an expression, if it is one."""
    match = _EXPRESSION.fullmatch(expression)
    return match.groups() if match else None


def comparison(text: str, place: Place, site: Site) -> Comparison | None:
    """Parse an expression. If it is invalid, report that and return None."""
    if (parts := split(text)) is None:
        site.findings.error(
            place,
            f"{text!r} is not 'operand operator operand'. The operators are ==, !=, <, <=, >, >=, contains and "
            "starts_with; combine comparisons with all_of, any_of and not.",
        )
        return None
    left, sign, right = parts
    operands = _operand(left, place, site), _operand(right, place, site)
    # A path may hold anything, so it is tried with each kind of value that an operator takes.
    lefts, rights = ((0, "", []) if isinstance(each, Path) else (each,) for each in operands)
    if all(_holds(sign, one, other) is None for one in lefts for other in rights):
        site.findings.warn(place, f"{text!r} is never true, and always refuses: {sign} compares only {_TAKES[sign]}.")
    return Comparison(sign, operands, (left, right))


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


def _holds(sign: str, left: Json, right: Json) -> bool | None:
    """The result of a comparison, or None if the operator does not take such values."""
    if sign in ("==", "!="):
        return _same(left, right) == (sign == "==")
    if sign in _ORDERS:
        return bool(_ORDERS[sign](left, right)) if is_number(left) and is_number(right) else None
    if sign == "contains" and isinstance(left, list):
        return any(_same(item, right) for item in left)
    if isinstance(left, str) and isinstance(right, str):
        return right in left if sign == "contains" else left.startswith(right)
    return None


def _same(left: Json, right: Json) -> bool:
    """Equality in which true is not 1, at any depth."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _kind(value: Json) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "true or false"
        case str():
            return "text"
        case list():
            return "a list"
        case dict():
            return "a map"
    return "a number"
