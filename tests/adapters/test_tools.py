"""An agent's tools pass the workflow's rules, and the model reads what became of each call."""

import asyncio
import json
from threading import Barrier
from types import SimpleNamespace

import pytest

from tests.adapters.flows import answer, asking, completed, told
from tests.adapters.model import call, plan
from tests.engine.flows import ANA, one_step, refused
from waystate import Actor, Retry, ToolRule, Workflow, current_step
from waystate.testing import ForgetfulRuntime

BOSS = Actor.human("bo", roles=["boss"])
LOOKED_UP = ToolRule("refund", after="lookup", same="order")
LARGE = ToolRule("refund", when="arguments.amount > 100", by="human", role="boss", edit="amount")
LOOKUP, REFUND = call("lookup", order="a"), call("refund", order="a", amount=120)


@pytest.fixture
def start(framework, model, plain, shop):
    """Starts a run of an agent with the shop's tools, or others. Gives the runtime and the run."""

    def start(prompt, *rules, tools=shop.tools, how="async", **options):
        rt = plain(asking(framework, framework.agent(model.url, tools, **options), prompt, *rules, how=how))
        return rt, rt.start("flow")

    return start


def test_the_model_reads_a_refusal_and_recovers(framework, model, shop):
    flow = asking(framework, framework.agent(model.url, shop.tools), plan(*[REFUND] * 3, LOOKUP, REFUND), LOOKED_UP)
    with ForgetfulRuntime(":memory:", [flow]) as rt:
        *refusals, _, paid = told(rt.start(flow))
    assert ["Call lookup with" in each for each in refusals] == [True] * 3
    assert (paid, shop.done, len(model.requests)) == ("Refunded 120.", ["lookup a", "refund a 120"], 6)


def test_a_tool_that_the_workflow_does_not_list_is_refused(framework, model, plain, shop):
    flow = asking(framework, framework.agent(model.url, shop.tools), plan(REFUND, LOOKUP), tools=["lookup"])
    assert "refund" in told(plain(flow).start("flow"))[0] and shop.done == ["lookup a"]


def test_a_call_is_not_known_by_the_providers_id_alone(framework, model, shop):
    async def work(step):
        for each in (LOOKUP, LOOKUP, call("lookup", order="b")):
            await framework.run(agent, plan(each))

    agent = framework.agent(model.url, shop.tools)
    with ForgetfulRuntime(":memory:", [one_step(work)]) as rt:
        completed(rt.start("flow"))
    assert (shop.done, len(model.requests)) == (["lookup a", "lookup a", "lookup b"], 6)


def test_rules_see_the_tools_own_result(start, shop):
    cap = ToolRule("refund", after="lookup", require="arguments.amount <= earlier.result.total")
    completed(start(plan(LOOKUP, call("refund", order="a", amount=151), REFUND), cap)[1])
    assert shop.done == ["lookup a", "refund a 120"]


def test_rules_approver_and_tool_get_one_validated_value(start, shop):
    rt, run = start(plan(call("refund", order="a", amount="120")), LARGE)
    details = rt.get(run.pending[0]).context["details"]
    assert (details["tool"], details["arguments"], shop.done) == ("refund", {"order": "a", "amount": 120}, [])
    assert (told(answer(rt, run, "approve", {}, BOSS)), shop.done) == (["Refunded 120."], ["refund a 120"])


def test_the_model_reads_that_its_arguments_do_not_fit(start, shop):
    complaint, paid = told(start(plan(call("refund", order="a", amount="plenty"), REFUND))[1])
    assert "amount" in complaint and (paid, shop.done) == ("Refunded 120.", ["refund a 120"])


@pytest.mark.parametrize("how", ["async", "sync", "streamed"])
def test_the_model_reads_that_a_person_lowered_a_refund(start, shop, model, how):
    rt, run = start(plan(LOOKUP, REFUND), LARGE, how=how)
    _, paid = told(answer(rt, run, "approve", {"amount": 50}, BOSS))
    assert "Refunded 50." in paid and "bo approved this call after changing amount from 120 to 50." in paid
    assert (shop.done, len(model.requests)) == (["lookup a", "refund a 50"], 3)


def test_an_edit_that_does_not_fit_the_tool_is_refused(start, shop):
    rt, run = start(plan(REFUND), LARGE)
    with refused("INPUT_SCHEMA_VIOLATION"):
        answer(rt, run, "approve", {"amount": "less"}, BOSS)
    assert (rt.get(run.id).pending, shop.done) == (run.pending, [])


def test_the_model_reads_why_a_person_said_no(start, shop):
    rt, run = start(plan(REFUND, LOOKUP), LARGE)
    assert "worn twice" in told(answer(rt, run, "reject", {"reason": "worn twice"}, BOSS))[0]
    assert shop.done == ["lookup a"]


@pytest.mark.parametrize(("verdict", "done"), [("approve", ["refund a 120"]), ("reject", [])])
def test_the_frameworks_own_approval_mark_asks_a_person(start, shop, model, verdict, done):
    rt, run = start(plan(REFUND), marked=["refund"])
    details = json.dumps(rt.get(run.pending[0]).context["details"])
    assert "refund" in details and "120" in details and shop.done == []
    (said,) = told(answer(rt, run, verdict, {} if done else {"reason": "worn twice"}, ANA))
    assert ("Refunded 120." if done else "worn twice") in said and (shop.done, len(model.requests)) == (done, 2)


@pytest.mark.parametrize("how", ["async", "sync"])
def test_parallel_tools_run_in_parallel(start, how):
    def meet(name: str) -> str:
        both.wait(10)
        return name

    both = Barrier(2)
    assert told(start(plan([call("meet", name="a"), call("meet", name="b")]), tools=[meet], how=how)[1]) == ["a", "b"]


def test_of_parallel_refunds_only_one_passes_at_most(start, shop):
    _, run = start(plan([REFUND, call("refund", order="a", amount=5)]), ToolRule("refund", at_most=1, same="order"))
    assert (sorted("only once" in each for each in told(run)), len(shop.done)) == ([False, True], 1)


def test_a_tool_that_waits_for_a_person_does_not_cut_off_its_sibling(framework, model, plain, shop):
    async def slow() -> str:
        shop.done.append("slow")
        while not rt.list(parent="run"):
            await asyncio.sleep(0.01)
        return "At last."

    rt = plain(asking(framework, framework.agent(model.url, [slow, shop.refund]), plan([call("slow"), REFUND]), LARGE))
    run = answer(rt, rt.start("flow", id="run"), "approve", {}, BOSS)
    assert (told(run), shop.done) == (["At last.", "Refunded 120."], ["slow", "refund a 120"])


def test_a_tools_failure_is_replayed_and_satisfies_no_rule(framework, model, shop):
    def lookup(order: str) -> str:
        shop.done.append("lookup")
        raise framework.tool_failure("No such order.")

    flow = asking(framework, framework.agent(model.url, [lookup, shop.refund]), plan(LOOKUP, REFUND), LOOKED_UP)
    with ForgetfulRuntime(":memory:", [flow]) as rt:
        run = rt.start(flow)
    failure, refusal = told(run)
    assert "lookup" in refusal and (shop.done, run.tasks[1].status) == (["lookup"], "failed")
    bare = framework.agent(model.url, [lookup], durable=False)
    assert [failure] == json.loads(asyncio.run(framework.run(bare, plan(LOOKUP))).output)


def test_a_tool_has_an_idempotency_key_of_its_own(start):
    def key() -> str:
        return current_step().key

    assert len(set(told(start(plan(call("key"), call("key")), tools=[key])[1]))) == 2


def test_an_unknown_outcome_stops_the_run_until_an_operator_resolves_it(start, model, ledger):
    def wire() -> str:
        return ledger.hold("wire")

    policy = {"tools": {"wi*": {"repeatable": False, "timeout": 0.05}}}
    rt, run = start(plan(call("wire")), tools=[wire], options=policy)
    assert (run.error.code, len(model.requests)) == ("OUTCOME_UNKNOWN", 1)
    assert told(rt.resolve(run.id, run.error.task_id, "Sent by hand.")) == ["Sent by hand."]


@pytest.mark.parametrize(
    ("rules", "options"), [([ToolRule("refnud", at_most=1)], {}), ([], {"tools": {"refnud": {"repeatable": False}}})]
)
def test_a_misspelt_tool_fails_before_any_request(start, model, rules, options):
    _, run = start(plan(REFUND), *rules, options=options)
    assert "refnud" in run.error.message and "'refund'" in run.error.message and model.requests == []


@pytest.mark.parametrize("inside", [True, False], ids=["in a tool", "beside it"])
@pytest.mark.parametrize(
    "governed",
    [{"rules": [ToolRule("ref*", require="false")]}, {"tools": ["lookup", "delegate"]}],
    ids=["by a rule", "by the list"],
)
def test_an_agent_without_the_adapter_runs_no_governed_tool(framework, model, shop, plain, governed, inside):
    async def delegate() -> str:
        return (await framework.run(deps.helper, plan(REFUND))).output

    async def work(step):
        await framework.run(agent, plan(call("delegate") if inside else LOOKUP))
        await delegate()

    deps = SimpleNamespace(helper=framework.agent(model.url, shop.tools, durable=False))
    agent = framework.agent(model.url, [*shop.tools, delegate])
    run = plain(one_step(work, workflow=Workflow("flow", **governed))).start("flow")
    assert run.status == "failed" and "pass" in run.error.message and "the workflow's rules" in run.error.message
    assert shop.done == ([] if inside else ["lookup a"])


def test_an_agent_without_the_adapter_may_have_tools_that_nothing_governs(framework, model, shop, plain):
    framework.agent(model.url)
    agent = framework.agent(model.url, shop.tools, durable=False)
    assert told(plain(asking(framework, agent, plan(REFUND))).start("flow")) == ["Refunded 120."]


def test_a_sub_agents_calls_nest_and_pass_the_rules(framework, start, model, shop):
    async def delegate() -> str:
        return (await framework.run(clerk, plan(REFUND, LOOKUP, REFUND))).output

    clerk = framework.agent(model.url, shop.tools)
    rt, run = start(plan(call("delegate")), LOOKED_UP, LARGE, tools=[delegate])
    run = answer(rt, run, "approve", {"amount": 50}, BOSS)
    assert "Call lookup with" in told(run)[0] and (shop.done, len(model.requests)) == (["lookup a", "refund a 50"], 6)
    parents = {task.name: task.parent for task in run.tasks}
    assert parents["lookup"] == next(task.id for task in run.tasks if task.name == "delegate")


def test_a_sub_agents_unknown_outcome_is_shown_to_no_model(framework, start, model, ledger):
    def wire() -> str:
        return ledger.hold("wire")

    async def delegate() -> str:
        return (await framework.run(clerk, plan(call("wire")))).output

    clerk = framework.agent(model.url, [wire], options={"tools": {"wire": {"repeatable": False, "timeout": 0.05}}})
    _, run = start(plan(call("delegate")), tools=[delegate])
    assert (run.error.code, len(model.requests)) == ("OUTCOME_UNKNOWN", 2)


def test_a_policy_retries_a_tool_before_the_model_hears_of_it(framework, start):
    def flaky() -> str:
        if current_step().attempt == 1:
            raise framework.tool_failure("Busy.")
        return "Through."

    _, run = start(plan(call("flaky")), tools=[flaky], options={"tools": {"flaky": {"retry": Retry(attempts=2)}}})
    assert told(run) == ["Through."]


@pytest.mark.parametrize("options", [{"tools": {"refund": {"repeatble": False}}}, {"prices": "cheap"}])
def test_bad_options_are_refused_when_the_agent_is_built(framework, model, options):
    with refused("INVALID_ARGUMENT"):
        framework.agent(model.url, options=options)
