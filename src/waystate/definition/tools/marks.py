"""A digest of a tool rule's `when`. A verdict stored for a past call is reused only while the digest is the same."""

from functools import partial
from types import CodeType
from typing import Any

from waystate.definition.tools.conditions import PythonCondition
from waystate.definition.tools.rule import Clause
from waystate.values.strict import SCALARS, fingerprint


def when_mark(clause: Clause) -> str:
    """The digest. For a function it covers the code, and the scalars in its defaults, closure and globals."""
    assert clause.when is not None
    code = _facts(clause.when.function) if isinstance(clause.when, PythonCondition) else []
    return fingerprint([clause.when.text, clause.after, clause.same, clause.twins, ascii(code)])[:10]


def _facts(function: object) -> list[object]:
    if isinstance(function, partial):
        return [*_facts(function.func), *_plain([*function.args, *function.keywords.values()])]
    code = getattr(function, "__code__", None)
    if code is None:
        return []
    cells = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    named = map(getattr(function, "__globals__", {}).get, code.co_names)
    defaults = getattr(function, "__defaults__", None) or ()
    keyword_defaults = getattr(function, "__kwdefaults__", None) or {}
    return [*_code(code), *_plain([*cells, *named, *defaults, *keyword_defaults.values()])]


def _code(code: CodeType) -> list[object]:
    inner = [_code(each) for each in code.co_consts if isinstance(each, CodeType)]
    return [code.co_code, code.co_names, _plain(list(code.co_consts)), inner]


def _plain(values: list[Any]) -> list[object]:
    groups = [sorted(map(ascii, _plain(list(each)))) for each in values if type(each) in (tuple, list, set, frozenset)]
    return [*(each for each in values if type(each) in SCALARS), *groups]
