import json

import pytest

from tests.config.flows import go, one_move, python
from waystate import Actor
from waystate.config import load
from waystate.config.expressions.mappings import prefill
from waystate.definition.builder import compiled

CONTEXT = {"n": 3, "yes": True, "none": None, "text": "a == b", "items": ["x", {"k": 1}], "containsPii": False}
CONTEXT |= {"ones": [1], "trues": [True], "big": 10**30}


def expr(text):
    return {"kind": "expr", "expr": text}


def negated(guard):
    return {"kind": "not", "guard": guard}


GONE, TRUE, FALSE = expr("$.context.gone > 1"), expr("1 == 1"), expr("1 == 2")
GUARDS = [
    (expr("$.context.n == 3.0"), True),
    (expr("$.context.n>=3"), True),
    (expr("$.context.n < 3"), False),
    (expr("-1.5e1 <= $.arguments.size"), True),
    (expr("$.context.yes == 1"), False),
    (expr("$.context.ones == $.context.trues"), False),
    (expr("$.context.text == 'a == b'"), True),
    (expr('$.context.text contains "=="'), True),
    (expr("$.context.text starts_with 'b'"), False),
    (expr("$.context.items contains 'x'"), True),
    (expr("$.context.items contains $.context.items.1"), True),
    (expr("$.context.ones contains 1.0"), True),
    (negated(expr("$.context.trues contains 1")), True),
    (negated(expr("$.context.items contains 'x'")), False),
    (negated(expr("$.context.items contains 'k'")), True),
    (negated(expr("$.context.items contains null")), True),
    (expr("$.context.text contains $.context.none"), False),
    (expr("$.context.text starts_with $.context.n"), False),
    (expr("$.context.n contains 3"), False),
    (expr("$.context.text > 1"), False),
    (expr("$.context.containsPii == false"), True),
    (expr("$.context.items[1].k == $.context.items.1.k"), True),
    (expr("$.workflow.input.who == $.input.who"), True),
    (expr("$.context.none != 1"), True),
    (expr("$.context.gone == null"), True),
    (expr("null != $.context.items[7]"), False),
    (expr("$.context.gone != 'x'"), False),
    (expr("$.context.gone == $.context.none"), False),
    (negated(expr("$.context.gone != null")), True),
    (negated(GONE), False),
    (negated(negated(GONE)), False),
    (negated({"kind": "any_of", "guards": [FALSE, GONE]}), False),
    (negated({"kind": "all_of", "guards": [TRUE, GONE]}), False),
    (negated({"kind": "all_of", "guards": [FALSE, GONE]}), True),
    (negated({"kind": "all_of", "guards": [GONE, FALSE]}), True),
    ({"kind": "any_of", "guards": [GONE, TRUE]}, True),
    ({"kind": "any_of", "guards": []}, False),
    ({"kind": "all_of", "guards": []}, True),
    ({"kind": "jsonpath", "expr": "true != false"}, True),
    ({"kind": "role", "role": "editor"}, True),
    ({"kind": "permission", "permission": "editor"}, True),
    ({"kind": "permission", "permission": "admin"}, False),
]


def test_guards_pass_exactly_when_they_should(running):
    content = one_move(initialContext=CONTEXT)
    moves = {str(number): {"target": "z", "guards": [guard]} for number, (guard, _) in enumerate(GUARDS)}
    content["workflows"]["w"]["states"]["a"]["transitions"] = moves
    rt = running(content)
    run, actor = rt.start("w", {"who": "ana"}), Actor.agent(roles=["editor"])
    codes = [rt.explain(run.id, name, {"size": 2}, actor=actor).code for name in moves]
    assert [(guard, code or None) for (guard, _), code in zip(GUARDS, codes, strict=True)] == [
        (guard, None if passes else "GUARD_REJECTED") for guard, passes in GUARDS
    ]


def test_a_refusal_names_the_first_guard_that_failed(running):
    refusal = go(running(one_move({"guards": [TRUE, GONE, FALSE]})))
    assert "$.context.gone is missing" in refusal.message and "1 == 2" not in refusal.message


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("$.context.text > 1", "> compares only numbers, but $.context.text is text and 1 is a number"),
        ("$.context.none <= 1", "$.context.none is null"),
        ("$.context.yes >= 0", "$.context.yes is true or false"),
        ("$.context.items.1 contains 'k'", "or text with text, but $.context.items.1 is a map"),
        ("$.context.text contains $.context.n", "$.context.n is a number"),
        ("$.context.items starts_with 'x'", "only text, but $.context.items is a list"),
    ],
)
def test_a_comparison_that_cannot_be_made_refuses_wherever_it_stands_and_says_why(running, text, why):
    it = expr(text)
    guards = [it, negated(it), negated({"kind": "any_of", "guards": [FALSE, it]})]
    moves = [{"guards": [each]} for each in guards] + [branching(each) for each in guards]
    moves += [branching({"kind": kind, "guards": [GONE, it]}) for kind in ("all_of", "any_of")]
    moves += [branching(it, output={"text": "$.context.text", "none": None, "yes": True, "items": "$.context.items"})]
    for move in moves:
        refusal = go(running(one_move(move, initialContext=CONTEXT)))
        assert refusal.code == "GUARD_REJECTED"
        assert f"{text} cannot be decided" in refusal.message and why in refusal.message


def branching(*conditions, **keys):
    """A move that stays in `a` if any of the conditions holds."""
    return {"branches": [{"when": each, "target": "a"} for each in conditions], **keys}


@pytest.mark.parametrize("text", ["$.context.tries >= 3", "$.context.gone != 1", "$.arguments.note contains 'urgent'"])
def test_a_missing_path_refuses_a_guard_and_passes_a_branch_over_with_one_warning(running, caplog, text):
    for it in (expr(text), negated(expr(text))):
        assert "is missing" in go(running(one_move({"guards": [it]}))).message
        caplog.clear()
        rt = running(one_move(branching(it, executor=python(""))))
        assert [go(rt).state, go(rt).state] == ["z", "z"]
        (warning,) = caplog.messages
        assert "flow.yaml:" in warning and f"This branch was not taken. {text} cannot be decided" in warning


def test_a_branch_after_the_one_that_is_taken_is_not_asked(running):
    assert go(running(one_move(branching(TRUE, expr("'a' > 1"))))).state == "a"
    counted = {"kind": "evidence", "requires": ["cli_output"]}
    assert go(running(one_move(branching(counted, expr("'a' > 1"), executor=python(""))))).state == "a"


def test_a_branch_on_an_argument_refuses_before_the_executor_runs(running, tmp_path):
    paying = python("open(sys.argv[1], 'w')", str(tmp_path / "paid"))
    rt = running(one_move(branching(expr("$.arguments.amount > 500"), executor=paying)))
    assert [go(rt, arguments).code for arguments in ({"amount": "900"}, {"amount": None})] == ["GUARD_REJECTED"] * 2
    assert not (tmp_path / "paid").exists()
    assert [go(rt, {"amount": amount}).state for amount in (900, 9)] == ["a", "z"]


@pytest.mark.parametrize(("repeatable", "code"), [(True, "GUARD_REJECTED"), (False, "OUTCOME_UNKNOWN")])
def test_a_result_that_no_branch_can_judge_moves_nothing(running, repeatable, code):
    scoring = {"executor": python("print('high')", repeatable=repeatable), "output": {"risk": "$.output.json"}}
    rt = running(one_move(branching(expr("$.context.risk > 80"), **scoring)))
    error = go(rt) if repeatable else go(rt).error
    assert error.code == code and "$.context.risk is null" in error.message
    assert [(run.state, run.version) for run in rt.list()] == [("a", 0)]


def test_the_check_of_branches_is_no_guard_in_the_stored_shape(written):
    (workflow,) = load(written(one_move(branching(GONE))))
    assert json.loads(compiled(workflow).shape)["states"]["a"]["edges"]["go"]["guard"] is False


VALUES = [
    ("$.context.items.1", {"k": 1}),
    ("$.context.gone.deeper", None),
    ("$.arguments.size", 2),
    ("$", {}),
    ("costs $.5", "costs $.5"),
    ({"set": "$.context.n"}, "$.context.n"),
    ({"nested": "$.context.n"}, {"nested": "$.context.n"}),
    ({"add": ["$.context.n", 1]}, 4),
    ({"add": ["$.context.gone", 1.5]}, 1.5),
    ({"add": ["$.context.big", 1]}, 10**30 + 1),
    ({"add": ["$.context.yes", 1]}, None),
    ({"subtract": [1, "$.context.none"]}, 1),
    ({"multiply": [1.5, 2]}, 3),
    ({"multiply": [1e308, 10.5]}, None),
    ({"divide": [7, 2]}, 3.5),
    ({"divide": [7, 0]}, None),
    ({"concat": ["n=", "$.context.n", "$.context.gone", "$.context.ones", {"add": [1, 1]}]}, "n=3null[1]2"),
]


def test_an_output_is_computed_from_the_old_context_even_without_an_executor(running):
    output = {"n": 100} | {f"v{number}": spec for number, (spec, _) in enumerate(VALUES)}
    context = go(running(one_move({"output": output}, initialContext=CONTEXT)), {"size": 2}).context
    assert repr([context[key] for key in output]) == repr([100, *(value for _, value in VALUES)])


def test_a_prefill_reads_the_context_and_the_input():
    spec = {"a": "$.context.n", "b": {"concat": ["for ", "$.input.who"]}, "c": "$.arguments.x"}
    assert prefill(spec, CONTEXT, {"who": "ana"}) == {"a": 3, "b": "for ana", "c": None}


SCHEMA = {
    "type": "object",
    "required": ["size"],
    "properties": {
        "size": {"$ref": "#/$defs/size", "default": 1},
        "box": {"properties": {"lid": {"default": True}}},
    },
    "$defs": {"size": {"type": "integer"}},
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("given", "seen"),
    [(None, {"size": 1, "box": None}), ({"size": 2, "box": {}}, {"size": 2, "box": {"lid": True}})],
)
def test_defaults_fill_what_is_absent_in_objects_that_are_present(running, given, seen):
    output = {"size": "$.arguments.size", "box": "$.arguments.box"}
    assert go(running(one_move({"inputSchema": SCHEMA, "output": output})), given).context == seen


def test_arguments_that_do_not_fit_are_refused_by_name(running):
    refusal = go(running(one_move({"inputSchema": SCHEMA})), {"size": "large", "extra": 1})
    assert refusal.code == "INPUT_SCHEMA_VIOLATION"
    assert "'size'" in refusal.message and "'extra'" in refusal.message


def test_an_input_that_does_not_fit_starts_nothing(running):
    rt = running(one_move(inputSchema=SCHEMA))
    assert go(rt, input={"size": "large"}).code == "INPUT_SCHEMA_VIOLATION"
    assert not rt.list()
