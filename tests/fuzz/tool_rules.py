"""The target for tool rules. The first byte of an input says what the rest is: calls, edits to rules, or CEL."""

from contextlib import suppress
from dataclasses import fields, replace
from itertools import count
from random import Random

from tests.calls import test_random_tool_rules as model
from tests.fuzz.damage import damaged
from waystate import DefinitionError, Runtime, ToolRule
from waystate.testing import Clock

CALLS, EDITS = b"\0", b"\1"
RULES = [
    {"tool": "pay", "after": ["get_*"], "since": "edit", "same": ["order"], "require": next(iter(model.REQUIRE_AFTER))},
    {"tool": ["pay", "edit"], "at_most": 2, "same": "order", "reason": "Twice is enough."},
    {"tool": "pay", "when": "arguments.amount > 1", "by": "human", "edit": ["amount"]},
    {"tool": "*", "failed": "result == 'Error'"},
]
ARGUMENTS = {"n": 1, "x": 0.5, "big": 10**30, "s": "tests/a.py", "no": None, "l": [0, [1], {"a": "b"}], "m": {}}


class Choices(Random):
    """Makes each choice by the next byte of an input, so that a small edit changes one choice."""

    def __init__(self, data):
        super().__init__(0)
        self.left = list(reversed(data))

    def random(self):
        return self.left.pop() / 256 if self.left else super().random()

    def getrandbits(self, bits):
        return int(self.random() * 2**bits)


def tool_rules(data):
    kind, rest = data[:1], data[1:]
    if kind == CALLS:
        choices = Choices(rest)
        _compare(*model.random_runtime(choices, ":memory:"), choices)
    elif kind == EDITS:
        _edited(rest)
    else:
        _condition(data.decode(errors="replace"))


def _compare(rt, rules, choices):
    """Overlapping calls must be decided as by the evaluator that rescans the whole history, if it has the rules."""
    history, clock = [], count()
    with rt:
        rt.start("desk", id="run")
        for _ in range(24):
            open = [each for each in history if each.ended is None]
            if choices.random() < len(open) / 3:
                call = choices.choice(open)
                call.ended, (call.result, call.error) = next(clock), choices.choice(model.OUTCOMES)
                rt.record("run", str(call.began), call.result, call.error)
                continue
            call = model.random_call(choices, next(clock))
            if rules is None:
                is_allowed = rt.permit("run", call.tool, call.arguments, str(call.began)).allowed
            else:
                is_allowed, _ = decision = model.decided(rt, call)
                assert decision == model.Naive(rules, history).decide(call), (call, rules, history)
            history += [call] * is_allowed
        rt.verify("run")


def _edited(data):
    """Edited rules are refused as a `DefinitionError`, or else they are enforced as they are written."""
    known = {each.name for each in fields(ToolRule)}
    given = [each for each in damaged(RULES, data) if isinstance(each, dict) and "tool" in each]
    rules = [ToolRule(**{key: value for key, value in each.items() if key in known}) for each in given]
    rt = Runtime(":memory:", [model.desk(rules)])
    # The evaluator knows only a few conditions, each in its own place, and its approver has no role.
    places = {"when": model.WHEN, "require": model.REQUIRE | model.REQUIRE_AFTER, "failed": model.FAILED}
    is_known = all(getattr(rule, key) in (None, *texts) for rule in rules for key, texts in places.items())
    is_known = is_known and all(rule.role is None for rule in rules)
    _compare(rt, [*map(_with_lists, rules)] if is_known else None, Random(data))


def _with_lists(rule):
    single = (key for key in ("tool", "after", "since", "same") if isinstance(getattr(rule, key), str))
    return replace(rule, **{key: [getattr(rule, key)] for key in single})


def _condition(text):
    """A condition is true, false or undecided, wherever it stands, and an undecided one refuses the call."""
    clock = Clock()

    def allows(**rule):
        with Runtime(":memory:", [model.desk([ToolRule("pay", after="get", **rule)])], clock=clock) as rt:
            rt.start("desk", ARGUMENTS, id="run")
            rt.record("run", rt.permit("run", "get", {"n": 1}).call_id, ARGUMENTS)
            return rt.permit("run", "pay", ARGUMENTS).allowed

    is_true, is_false = allows(require=text), allows(when=text, require="false")
    assert not (is_true and is_false)
    with suppress(DefinitionError):  # The brackets may take it over a limit on its size.
        assert allows(require=f"!(\n{text}\n)") == is_false
        assert allows(when=f"!(\n{text}\n)", require="false") == is_true


SEEDS = [
    "\0" + "".join(map(chr, range(1, 128, 3))),
    "\0",
    "\1",
    "\1\6\0\1\0\0get_a",
    "arguments.n <= earlier.result.n && has(context.m.a) || latest('g*', {'n': 1}).tool == tool",
    "arguments.l.exists(each, type(each) == int && double(each) * 1.5 < arguments.x)",
    "under(arguments.s, 'tests') && arguments.s.matches('^t.*y$') && size(arguments.s) in [1, 10]",
    "now - duration('24h') > timestamp('2024-05-14T15:00:00Z') ? arguments.big > 1u : arguments.no == null",
]
WORDS = (
    "arguments. earlier.result. context. latest( .big .x .l .s .m .no && || ! ? : == != <= in true false null 1e999"
    " 9223372036854775807 .all(x, .map(x, .filter(x, .exists_one(x, has( size( int( uint( string( bytes( dyn( under("
    " .startsWith( .matches( .getHours() b' r' ''' \\u // get_* pay edit human"
)
