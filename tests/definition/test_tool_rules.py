"""What a workflow with tools and tool rules must be like for a runtime to take it."""

import subprocess
import sys

import pytest
from pydantic import BaseModel

from waystate import Actor, DefinitionError, Refused, Rule, Runtime, ToolRule, Transition, Workflow
from waystate.definition.builder import compiled
from waystate.definition.compiled import from_shape
from waystate.definition.tool_checks import unmatched_rules


class Desk(BaseModel):
    limit: int = 100


def desk(*rules, **options):
    workflow = Workflow("desk", Desk, rules, **options)
    workflow.state("open", to=["closed"])
    workflow.state("closed", terminal=True)
    return workflow


def problems(workflow):
    try:
        Runtime(":memory:", [workflow]).close()
    except DefinitionError as error:
        return error.problems
    return []


async def awaited(call):
    return True


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "has no effect"),
        ({"when": "true", "reason": "No."}, "has no effect"),
        ({"at_most": -1}, "at least 0"),
        ({"at_most": True}, "whole number"),
        ({"at_most": 10**5000}, "64 bits"),
        ({"at_most": 0, "by": "human"}, "no call passes"),
        ({"since": "look"}, "Add 'after'"),
        ({"after": "look", "since": "l*"}, "no call could pass"),
        ({"same": "id", "by": "human"}, "'same' selects the calls"),
        ({"edit": ["amount"], "at_most": 1}, "Add by: human"),
        ({"after": "pay"}, "must come after itself"),
        ({"after": "look, pay"}, "Write several as a list"),
        ({"failed": "latest('look') == null"}, "cannot use latest()"),
        ({"after": []}, "a list of at least one"),
        ({"after": {"look"}}, "a list of at least one"),
        ({"after": "lock"}, "no state offers. Did you mean 'look'?"),
        ({"by": "agent"}, "by must be 'human'"),
        ({"role": ["a"]}, "role must be one name"),
        ({"at_most": 1, "reason": 5}, "reason must be some text"),
        ({"require": True}, "a CEL expression or a function"),
        ({"require": awaited}, "not an async one"),
        ({"require": lambda: True}, "with one argument"),
        ({"require": "arguments.n >"}, "not valid CEL at column 14"),
        ({"require": "1\xa0> 0"}, "'\\xa0'"),
        ({"require": ""}, "not valid CEL"),
        ({"require": "argumets.n > 1"}, "Did you mean 'arguments'?"),
        ({"require": "[1].all(x, x > 0) && x > 1"}, "reads 'x'"),
        ({"require": "tool.startswith('a')"}, "Did you mean 'startsWith'?"),
        ({"require": "startsWith(tool, 'a')"}, "Write value.startsWith(...)"),
        ({"require": "under(tool)"}, "1 argument, and it takes 2"),
        ({"require": "earlier.reslt.ok", "after": "look"}, "Did you mean 'result'?"),
        ({"require": "latest('look')['args'].ok"}, "has no 'args'"),
        ({"require": "latest('lock') != null"}, "no state offers"),
        ({"require": "earlier.result.ok"}, "Add 'after'"),
        ({"require": "context.limt > 1"}, "Did you mean 'limit'?"),
        ({"require": "result.ok"}, "only 'failed' can"),
        ({"require": "(" * 50_000 + "true" + ")" * 50_000}, "longer than 10,000 characters"),
        ({"require": "(" * 17 + "true" + ")" * 17}, "16 brackets"),
        ({"require": "1" + "+1" * 3000 + ">0"}, "more than 500"),
    ],
)
def test_a_faulty_rule_is_refused_with_the_line_that_made_it(keys, expected):
    rule, line = ToolRule("pay", **keys), sys._getframe().f_lineno
    (problem,) = problems(desk(rule, tools=["pay", "look"]))
    assert problem.startswith(f"{__file__}:{line}: The rule for 'pay': ") and expected in problem


@pytest.mark.parametrize(
    "rule",
    [
        ToolRule("pay", at_most=0, when="arguments.n > context.limit"),
        ToolRule("pay", after="*"),
        ToolRule("pay", after=["pay", "look"], since="pay"),
        ToolRule("*", after="login", when="tool != 'login'"),
        ToolRule("*", failed="error != null || type(result) == string"),
        ToolRule("pay", role="boss", edit="amount"),
        ToolRule("pay", require="tool != 'argumets(((((((((((((((((((' // a remark, with a ' in it"),
    ],
)
def test_a_rule_that_some_call_can_pass_or_fail_is_taken(rule):
    assert problems(desk(rule)) == []


def test_tools_that_wait_for_each_other_are_refused_unless_one_has_a_way_in():
    circle = [ToolRule("a", after="b"), ToolRule("b", after="c_1")]
    found = problems(desk(*circle, ToolRule("c_*", after="a")))
    assert len(found) == 3 and all("form a cycle" in each for each in found)
    assert problems(desk(*circle, ToolRule("c_*", after=["a", "d"]))) == []


def test_a_tool_cannot_wait_for_a_banned_one():
    (found,) = problems(desk(ToolRule("a", after="b"), ToolRule("b", at_most=0)))
    assert "another rule bans" in found


def test_a_subclass_keeps_attributes_of_its_own():
    workflow = desk()
    workflow.tools, workflow.input = {"search": print}, "text"
    assert problems(workflow) == []


def test_tools_are_a_list_of_names_and_an_end_offers_none():
    workflow = desk(tools=[print])
    workflow.state("gone", terminal=True, tools=["pay"])
    found = " ".join(problems(workflow))
    assert "must be a list of names or patterns" in found and "cannot offer tools" in found


def coder(*rules, early=(), **shipping):
    workflow = Workflow("coder", rules=rules, tools="read_*")
    ways = {"approve": Transition("shipping", actor="human"), "waive": Transition("shipping", actor="human")}
    workflow.state("editing", to=ways, tools=["write", *early])
    workflow.state("shipping", to={"done": "done", **shipping}, tools=["git_push"])
    workflow.state("done", terminal=True)
    return workflow


def test_a_state_offers_its_own_tools_and_the_workflows_or_all_if_none_is_listed():
    for definition in (compiled(coder()), from_shape(compiled(coder()).shape)):
        offered = [definition.offered_in(tool) for tool in ("read_file", "git_push", "Write")]
        assert offered == [["editing", "shipping"], ["shipping"], []]
    assert compiled(desk()).offers("open", "anything")


PUSH = Rule("git_push", ["approve", "waive"], by="human", since=["amend", "editing"])


@pytest.mark.parametrize(
    ("workflow", "expected"),
    [
        (coder(PUSH, amend="editing"), None),
        (coder(PUSH, amend="shipping"), "--amend (agent)--> shipping"),
        (coder(PUSH, amend=None), "--amend (agent, stays put)--> shipping"),
        (coder(PUSH, amend="editing", early=["git_*"]), "a run starts there"),
        (coder(Rule("git_*", ["approve", "waive"]), early=["*_log"]), "a run starts there"),
        (coder(Rule("git_push", ["approve"])), "editing --waive (human)--> shipping"),
        (coder(Rule("read_file", "approve")), "a run starts there"),
        (coder(Rule("git_psh", "approve")), "Did you mean 'git_push'?"),
        (coder(Rule("done", ["approve", "write"])), "use a tool rule"),
        (coder(Rule("done", [])), "a list of at least one"),
        (desk(Rule("git_push", "closed")), "neither a state nor a transition."),
    ],
)
def test_a_proof_covers_every_state_that_offers_a_tool(workflow, expected):
    found = problems(workflow)
    assert found == [] if expected is None else len(found) == 1 and expected in found[0]


def test_a_stored_run_goes_on_under_other_tool_rules_but_not_past_a_rule_about_a_tool(tmp_path):
    with Runtime(tmp_path / "runs.db", [coder(ToolRule("git_push", at_most=1))]) as rt:
        for way in ("approve", "waive"):
            rt.submit(rt.start("coder", id=way).id, way, actor=Actor.human("ana"))
    stricter = Workflow("coder", rules=[Rule("git_push", ["approve"]), ToolRule("git_push", by="human")])
    stricter.state("editing", to={"approve": "shipping"})
    stricter.step(name="shipping", to={"done": Transition("done", actor="agent")}, tools=["git_*"])(lambda step: None)
    stricter.state("done", terminal=True)
    with Runtime(tmp_path / "runs.db", [stricter]) as rt:
        assert rt.submit("approve", "done").state == "done"
        with pytest.raises(Refused, match="every path to 'git_push' passes 'approve'"):
            rt.submit("waive", "done")


def test_each_rule_has_its_own_digest_which_its_stored_shape_keeps():
    rules = [
        ToolRule("pay", when=test, by="human") for test in (lambda call: True, lambda call: False, "true", "false")
    ]
    definition = compiled(desk(*rules, ToolRule("pay", at_most=0), ToolRule("pay", after="look", same="id")))
    named = [(clause.digest, clause.label) for clause in definition.tool_rules]
    assert len(dict(named)) == len({label for _, label in named}) == 6
    assert [(clause.digest, clause.label) for clause in from_shape(definition.shape).tool_rules] == named
    assert named[-1][1] == "pay after look, same id"
    assert "tool" not in compiled(desk()).shape


def test_a_rule_that_names_none_of_the_known_tools_is_reported():
    definition = compiled(desk(ToolRule(["pay", "gone"], after="l*", since="edti"), ToolRule("pya", at_most=1)))
    since, tool = unmatched_rules(definition, ["pay", "look", "edit"])
    assert "since names none of the tools. Did you mean 'edit'?" in since and "Did you mean 'pay'?" in tool


WITHOUT_CEL = """
import sys
sys.modules["cel"] = None
from waystate import *
for test in (lambda call: True, "true"):
    workflow = Workflow("w", rules=[ToolRule("pay", require=test)])
    workflow.state("a", terminal=True)
    try:
        Runtime(":memory:", [workflow]).close()
        print("taken")
    except WaystateError as error:
        print(error.code, error.message)
"""


def test_only_conditions_in_cel_need_the_extra():
    taken, missing = subprocess.check_output([sys.executable, "-c", WITHOUT_CEL], text=True).splitlines()
    assert taken == "taken" and missing.startswith("MISSING_EXTRA") and "its extra 'cel'" in missing
