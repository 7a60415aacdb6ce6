"""The modules that all adapters share, without a framework."""

import re
import sys
import tomllib
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import pytest

from tests.engine.flows import ANA, one_step
from waystate import Retry, ToolRule, WaystateError, Workflow, current_step
from waystate.agents.adapters import requirement
from waystate.agents.adapters.known_tools import check_tools
from waystate.agents.adapters.model_calls import charge
from waystate.agents.adapters.options import Options
from waystate.agents.adapters.tool_calls import SchemaSignature, edit_note, with_signature
from waystate.agents.llm.charges import Tokens

EXTRAS = {"pydantic_ai": "llm", "langchain": "langchain", "openai_agents": "openai-agents"}
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def absent(package):
    raise PackageNotFoundError(package)


@pytest.mark.parametrize("name", EXTRAS)
@pytest.mark.parametrize(
    ("version", "words"),
    [(absent, "needs"), (lambda _: "0.0.1", "does not support"), (lambda _: "99.0", "does not support")],
    ids=["missing", "old", "new"],
)
def test_an_adapter_names_its_extra_and_the_versions_that_it_brings(monkeypatch, name, version, words):
    monkeypatch.setattr(requirement, "version", version)
    monkeypatch.delitem(sys.modules, f"waystate.{name}", raising=False)
    with pytest.raises(ImportError, match=f"{words} .* extra '{EXTRAS[name]}'") as raised:
        import_module(f"waystate.{name}")
    assert isinstance(raised.value, WaystateError) and raised.value.code == "MISSING_EXTRA"
    named = raised.value.message.partition(" needs ")[2].partition(". ")[0]
    brought = [re.sub(r"\[.*\]", "", each) for each in PROJECT["optional-dependencies"][EXTRAS[name]]]
    assert named.removesuffix(".0") in [each.removesuffix(".0") for each in brought]


@pytest.mark.parametrize("name", EXTRAS)
def test_an_adapter_names_its_extra_to_whoever_has_only_the_framework(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    monkeypatch.delitem(sys.modules, f"waystate.{name}", raising=False)
    with pytest.raises(ImportError, match=f"needs genai-prices.* extra '{EXTRAS[name]}'"):
        import_module(f"waystate.{name}")


@pytest.mark.parametrize(
    ("found", "fits"),
    [
        ("1.7", True),
        ("1.10.2", True),
        ("1.7.0rc1", True),
        ("1.8rc1", True),
        ("1.6.9", False),
        ("2", False),
        ("2.0.0a1", False),
    ],
)
def test_versions_are_compared_as_numbers(monkeypatch, found, fits):
    monkeypatch.setattr(requirement, "version", lambda _: found)
    if fits:
        assert requirement.require("extra", "package", (1, 7), (2, 0)) is None
    else:
        with pytest.raises(ImportError, match=f"package {found}"):
            requirement.require("extra", "package", (1, 7), (2, 0))


def test_a_tool_has_the_policy_of_all_its_patterns_and_the_later_counts():
    options = Options({"*": {"timeout": 5, "retry": Retry(attempts=2)}, "re*": {"timeout": 9}}, None)
    assert options.policy("refund") == {"timeout": 9, "retry": Retry(attempts=2)}
    assert (options.policy("Refund")["timeout"], Options(None, None).policy("refund")) == (5, {})


@pytest.mark.parametrize(
    ("tools", "prices", "words"),
    [
        (["refund"], None, "a dict like"),
        ({"refund": False}, None, "with a dict"),
        ({print: {}}, None, "a tool's name"),
        ({"refund": {"repeatble": False}}, None, "repeatble"),
        ({"refund": {"timeout": -1}}, None, "timeout"),
        (None, (1,), "prices"),
    ],
)
def test_a_bad_option_is_named(tools, prices, words):
    with pytest.raises(WaystateError, match=words) as raised:
        Options(tools, prices)
    assert raised.value.code == "INVALID_ARGUMENT"


class Agent:
    def __init__(self, **tools):
        self.tools = tools


def inside(value):
    return value.tools.items() if isinstance(value, Agent) else ()


def checked(plain, rule, policies=None, near=None, **options):
    def work(step):
        check_tools(step, ["lookup", "refund"], Options(policies, None), inside)
        step.context["near"] = near is not None

    return plain(one_step(work, workflow=Workflow("flow", rules=[rule], **options))).start("flow").error


def test_a_name_that_fits_no_tool_is_an_error_with_a_suggestion(plain):
    assert checked(plain, ToolRule("ref*", after="lookup"), {"look*": {}}) is None
    for error in (
        checked(plain, ToolRule("refnud", at_most=1)),
        checked(plain, ToolRule("lookup", after="refnud")),
        checked(plain, ToolRule("refund", at_most=1), {"refnud": {}}),
    ):
        assert error.code == "INVALID_DEFINITION" and "refnud" in error.message and "'refund'" in error.message


@pytest.mark.parametrize(
    "where",
    [
        {"tools": ["*", "wire"]},
        {"near": Agent(wire=print)},
        {"near": {"clerks": [Agent(wire=print)]}},
        {"near": Agent(delegate=partial(print, Agent(wire=print)))},
    ],
)
def test_a_rule_may_be_about_another_agents_tool(plain, where):
    assert checked(plain, ToolRule("wire", at_most=1), **where) is None


@pytest.mark.parametrize(
    ("prices", "model", "provider", "cost"),
    [
        ((500, 5000), "home-made", None, 1),
        (None, "gpt-4o-mini", "openai", 0.00021),
        (None, "gpt-4o-mini", "a proxy", 0.00021),
        (None, "home-made", None, 0),
    ],
)
def test_a_charge_is_at_the_given_price_or_the_listed_one_or_marked_unpriced(plain, prices, model, provider, cost):
    def request():
        charge(current_step(), Options(None, prices), model, provider, Tokens(1000, 100))

    rt = plain(one_step(lambda step: step.call(request)))
    run = rt.start("flow")
    (entry,) = [entry for entry in rt.history(run.id) if entry.kind == "spent"]
    assert (run.spent, "priced" in str(entry.data)) == (pytest.approx(cost), cost == 0)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({}, [120, None]),
        ({"amount": 120}, [120, None]),
        ({"amount": 50}, [50, "ana approved this call after changing amount from 120 to 50."]),
    ],
)
def test_a_tool_gets_validated_arguments_and_a_note_of_what_a_person_changed(plain, edit, said):
    def refund(**arguments):
        return [arguments["amount"], edit_note(current_step())]

    def work(step):
        step.context["said"] = step.tool(with_signature(refund, signature), {"amount": "120"})

    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    signature = SchemaSignature(schema, lambda given: {"amount": int(given["amount"])})
    rt = plain(one_step(work, workflow=Workflow("flow", rules=[ToolRule("refund", by="human", edit="amount")])))
    run = rt.start("flow")
    rt.submit(run.pending[0], "approve", edit, actor=ANA)
    assert rt.get(run.id).context["said"] == said
