"""Finding the variables and functions that a CEL expression uses, from its tokens. The evaluator exposes no AST."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from waystate.definition.cel.values import EXACT_BELOW

# The evaluator recurses once for each bracket and operator, and running out of stack would end the process.
MAX_CHARACTERS = 10_000
MAX_TOKENS = 500
MAX_BRACKETS = 16

MACROS = frozenset({"all", "exists", "exists_one", "filter", "map"})
_WORDS = frozenset({"true", "false", "null", "in"})
_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR] (?: \"\"\".*?\"\"\" | '''.*?''' | "[^"\n]*" | '[^'\n]*' )
    | [bB]? (?: \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?''' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' )
    | 0x[0-9a-fA-F]+[uU]? | (?:[0-9]*\.)?[0-9]+(?:[eE][-+]?[0-9]+)?[uU]?
    | \w+ | [=!<>]= | && | \|\| | \S""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_PLAIN_TEXT = re.compile(r"""(["'])([^"'\\]*)\1""")


class Unreadable(Exception):
    """Why a text is not an expression that can be run."""


class Mention(NamedTuple):
    """A variable or a call at token `at`, and the `keys` that are then read from its value."""

    at: int
    name: str
    keys: tuple[str, ...]
    # Whether it is only compared with null or given to `has`, so that nothing in it is read.
    is_shallow: bool
    # Of a call: how many arguments it has, the first if that is a plain text, and whether it is written `x.f()`.
    arguments: int | None = None
    subject: str | None = None
    is_method: bool = False


def tokens_of(text: str) -> list[str]:
    """The tokens without the comments, or `Unreadable` if there is more than the evaluator can safely parse."""
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"is longer than {MAX_CHARACTERS:,} characters. Split it")
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith("//")]
    if len(tokens) > MAX_TOKENS:
        raise Unreadable(f"has more than {MAX_TOKENS} names, values and operators. Split it")
    depth = 0
    for token in tokens:
        depth = max(depth + _nesting(token), 0)
        if depth > MAX_BRACKETS:
            raise Unreadable(f"nests more than {MAX_BRACKETS} brackets deep. Split it")
    return tokens


def mentions(tokens: Sequence[str]) -> Iterator[Mention]:
    """The calls and free variables of an expression that parses. A macro's own variable is not free inside it."""
    bound: list[tuple[str, range]] = []
    for at, name in enumerate(tokens):
        if not name.isidentifier() or name in _WORDS:
            continue
        is_member, is_tested = _at(tokens, at - 1) == ".", list(tokens[max(at - 2, 0) : at]) == ["has", "("]
        if _at(tokens, at + 1) == "(":
            end, count = _arguments(tokens, at + 1)
            if is_member and name in MACROS:
                bound.append((tokens[at + 2], range(at, end)))
            subject = _text(tokens[at + 2]) if _at(tokens, at + 3) in (",", ")") else None
            yield Mention(at, name, *_keys(tokens, end + 1, is_tested), count, subject, is_member)
        elif not is_member and not any(name == variable and at in scope for variable, scope in bound):
            yield Mention(at, name, *_keys(tokens, at + 1, is_tested))


def wide_numbers(tokens: Sequence[str]) -> frozenset[type]:
    """The types of the numbers in it that are too large to be compared exactly with the other type."""
    found: set[type] = set()
    for token in tokens:
        if re.match(r"\.?[0-9]", token):
            digits = token.rstrip("uU")
            number = int(digits, 16) if digits.startswith("0x") else int(digits) if digits.isdigit() else float(digits)
            if number >= EXACT_BELOW:
                found.add(type(number))
    return frozenset(found)


def _at(tokens: Sequence[str], at: int) -> str:
    return tokens[at] if 0 <= at < len(tokens) else ""


def _nesting(token: str) -> int:
    return (token in ("(", "[", "{")) - (token in (")", "]", "}"))


def _text(token: str) -> str | None:
    found = _PLAIN_TEXT.fullmatch(token)
    return found[2] if found else None


def _arguments(tokens: Sequence[str], opening: int) -> tuple[int, int]:
    """Where the bracket at `opening` closes, and how many arguments it holds."""
    at, depth, commas = opening, 1, 0
    while depth:
        at += 1
        depth += _nesting(tokens[at])
        commas += depth == 1 and tokens[at] == ","
    return at, commas + (at > opening + 1)


def _keys(tokens: Sequence[str], at: int, is_tested: bool) -> tuple[tuple[str, ...], bool]:
    """The `.key`s and `["key"]`s from `at` on, and whether the mention is shallow. It `is_tested` inside `has(`."""
    keys = []
    while True:
        first, second, third = (_at(tokens, at + ahead) for ahead in range(3))
        if first == "." and third != "(":
            keys.append(second)
            at += 2
        elif first == "[" and third == "]" and (key := _text(second)) is not None:
            keys.append(key)
            at += 3
        else:
            return tuple(keys), (is_tested and first == ")") or (first in ("==", "!=") and second == "null")
