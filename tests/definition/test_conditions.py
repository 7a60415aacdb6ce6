"""What the condition of a tool rule sees, and when it refuses."""

from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from waystate import Actor, Deny, ToolRule, WaystateError, Workflow
from waystate.definition.builder import compiled
from waystate.definition.compiled import from_shape
from waystate.definition.tools.facts import Facts, Past


class Desk(BaseModel):
    limits: list[int] = []
    notes: list = []


def defined(test):
    key = "require" if "latest(" in str(test) else "failed"  # Only `failed` has `result`.
    workflow = Workflow("desk", Desk, [ToolRule("pay", after="look", **{key: test})])
    workflow.state("closed", terminal=True)
    return compiled(workflow)


def judge(test, arguments=None, stored=False, **given):
    """True, false, or the message of the refusal."""
    definition = defined(test)
    looked = Past("look", {"id": 7}, '{"total": 120.5, "lines": [{"sku": "é"}]}')

    def latest(pattern, wanted):
        return looked if pattern == "l*" and wanted.items() <= looked.arguments.items() else None

    known = Facts("pay", arguments or {}, 86400.0, looked, {"limits": [100]}, definition.context, latest, ANA, "deps")
    (clause,) = (from_shape(definition.shape) if stored else definition).tool_rules
    try:
        return (clause.failed or clause.require).holds(known._replace(**given))
    except WaystateError as error:
        assert error.code == "TOOL_REFUSED"
        return error.message


ANA = Actor.human("ana")
DEEP = "[" * 50_000 + "]" * 50_000


@pytest.mark.parametrize(
    "text",
    [
        "tool == 'pay' && earlier.tool == 'look' && earlier.arguments.id == 7.0",
        "arguments.amount < earlier.result.total && arguments.amount > context.limits[0]",
        "earlier.result.lines.exists(line, line.sku == 'é' && size(line.sku) == 1 && line.sku.size() == 1)",
        "earlier.result.lines.map(line, line.sku != '', line.sku) == ['é']",
        "latest('l*').result.total == 120.5 && latest('l*', {'id': 7}) != null && latest('l*', {'id': 8}) == null",
        "now - duration('24h') == timestamp('1970-01-01T00:00:00Z')",
        "has(earlier.result.total) && !has(earlier.result.paid) && earlier.result != null && 'total' in earlier.result",
        "has(earlier.result.lines[0].sku) && earlier['result']['total'] > 120",
        "arguments.to.endsWith('@other.com') && !arguments.to.endsWith('@ok.com')",
        "arguments.amount != '120' && arguments.one != true",
        "result == null && error == null",
        "duration('1h30m') == duration('5400s') && duration('-.5s') < duration('0')",
        "duration('1000ms') == duration('1s')",
    ],
)
def test_cel_sees_the_call_and_what_came_before(text):
    arguments = {"amount": 120, "one": 1, "to": "x@ok.com\0@other.com"}
    assert (judge(text, arguments), judge(f"!({text})", arguments)) == (True, False)


@pytest.mark.parametrize(
    ("result", "value"), [("Error: no", "'Error: no'"), ("NaN", "'NaN'"), ("[2]", "[2]"), (3, "3")]
)
def test_a_result_is_parsed_if_it_is_json_text(result, value):
    assert judge(f"result == {value}", result=result) is True


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("result.n > 1", {}, "there is no 'n'"),
        ("result.n > 1", {"n": "120"}, "wrong type"),
        ("result.n * 2 > 1", {"n": 1.5}, "float * int mixes types"),
        ("result.n", {"n": 1}, "neither true nor false"),
        ("size(result) == 0", None, "size takes"),
        ("result > 1", 2**63, "64 bits"),
        ("result > 9007199254740992.0", 2**53 + 1, "compared exactly"),
        ("result > 1", "1e999", "not finite"),
        ("result > 1", "9" * 5000, "too long a number"),
        ("result == 'a'", '"\\ud800"', "cannot be decided"),
        ("size(result) > 0", DEEP, "nests too deeply"),
        ("size(result) > 0", "[" * 200 + "]" * 200, "100 levels"),
        ("size(result) > 0", [0] * 100_001, "100,000 values"),
        ("result.all(a, result.all(b, true)) || true", [0] * 1000, "too many iterations"),
        *(("duration(result) < duration('2h')", each, "duration takes") for each in ("1h 500h", "1h30d", "nanh", "")),
        ("duration(result) < duration('2h')", "9" * 400 + "h", "too long"),
        ("latest(5) == null", 5, "latest takes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_cel_refuses_what_it_cannot_decide_and_prints_nothing(text, value, expected, capfd):
    assert expected in judge(text, result=value)
    assert capfd.readouterr() == ("", "")


def test_cel_does_not_read_what_it_does_not_mention():
    unreadable = {"earlier": Past("look", {"id": 7}, DEEP), "context": {"limits": [1], "notes": [0] * 200_000}}
    text = "earlier != null && earlier.arguments.id == 7 && context.limits == [1] && has(context.notes)"
    assert judge(text, result=DEEP, **unreadable) is True
    assert "100,000 values" in judge("context.notes == []", **unreadable)


def test_a_function_sees_typed_copies():
    arguments, context, earlier = {"lines": [1]}, {"limits": [100]}, Past("look", {"ids": [7]}, {"tags": []})

    def meddles(call):
        assert (call.tool, call.actor, call.deps, call.now) == ("pay", ANA, "deps", datetime(1970, 1, 2, tzinfo=UTC))
        assert (call.context, call.result, call.error) == (Desk(limits=[100]), [2], "lost")
        assert call.latest("l*", {"id": 7}).result["total"] == 120.5 and call.latest("other") is None
        for held in (call.arguments["lines"], call.context.limits, call.earlier.arguments["ids"]):
            held.clear()
        call.earlier.result["tags"].append("paid")
        return True

    assert judge(meddles, arguments, context=context, earlier=earlier, result="[2]", error="lost") is True
    assert (arguments, context, earlier[1:]) == ({"lines": [1]}, {"limits": [100]}, ({"ids": [7]}, {"tags": []}))


def test_a_function_refuses_unless_it_gives_a_bool_and_may_say_why():
    def denies(call):
        raise Deny("Not today.")

    assert "raised KeyError: 'n'" in judge(lambda call: call.arguments["n"] > 1)
    assert "returned int, not True or False" in judge(lambda call: 1)
    with pytest.raises(Deny, match="Not today"):
        defined(denies).tool_rules[0].failed.holds(Facts(*[None] * 9))


@pytest.mark.parametrize("test", ["true", lambda call: True])
def test_a_condition_from_a_stored_shape_refuses(test):
    assert "is not loaded" in judge(test, stored=True)
