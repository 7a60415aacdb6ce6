"""The same rules hold for a step's tools and for a loop that asks for permits."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from tests.calls.flows import marked
from tests.engine.flows import ANA, kinds, one_step, refused
from waystate import Actor, Deny, Refused, Retry, Runtime, ToolRule, Transition, Workflow, current_step
from waystate.testing import ForgetfulRuntime

BOSS = Actor.human("bo", roles=["boss"])
LOOKED_UP = ToolRule("refund", after="lookup", same="order")
ONCE = ToolRule("refund", at_most=1, same="order")
LARGE = ToolRule("refund", when="arguments.amount > 100", by="human", edit=["amount"])


def lookup(order: str):
    return {"total": 150, "order": order}


def refund(order: str, amount: int = 10) -> str:
    return marked(f"refund {order} {amount!r}")


def desk(*rules, **options):
    flow = Workflow("desk", rules=rules, **options)
    flow.state("open", to={"close": "closed", "again": "open", "note": Transition(None)})
    flow.state("closed", terminal=True)
    return flow


def agent(*rules, calls, name="flow", **options):
    """Makes the calls, and keeps what each gave or why it was refused."""

    def work(step):
        for function, arguments in calls:
            try:
                said = step.tool(function, arguments)
            except Refused as error:
                said = f"{error.code}: {error.message}"
            step.context.setdefault("said", []).append(said)

    return one_step(work, workflow=Workflow(name, rules=rules), **options)


def use(rt, run, tool, result="ok", error=None, **arguments):
    permit = rt.permit(run.id, tool, arguments)
    if permit.allowed:
        rt.record(run.id, permit.call_id, result, error)
    return permit


def test_a_steps_refusal_says_what_to_do_and_is_replayed(tmp_path, ledger):
    calls = [(refund, {"order": "a"}), (lookup, {"order": "a"}), *[(refund, {"order": "a", "amount": "20"})] * 2]
    with ForgetfulRuntime(tmp_path / "runs.db", [agent(LOOKED_UP, ONCE, calls=calls)], ledger) as rt:
        run = rt.start("flow")
        rt.verify(run.id)
    early, _, paid, again = run.context["said"]
    assert early == ('TOOL_REFUSED: Call lookup with order="a" before refund. (Rule: refund after lookup, same order.)')
    assert "only once" in again and [paid] == ledger.lines == ["refund a 20"]
    assert [(task.kind, task.status) for task in run.tasks][:2] == [("tool", "failed"), ("tool", "completed")]


def deep():
    value = []
    for _ in range(100_000):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (lambda: {"amount": 5}, "order"),
        (lambda: [1], "object"),
        (lambda: {"order": "x" * 2**25}, "MB"),
        (lambda: {"order": deep()}, "deep"),
        (lambda: {"order": "a", "amount": float("nan")}, "nan"),
        (lambda: {"order": "a", "amount": "many"}, "amount"),
    ],
)
def test_odd_arguments_are_refused_either_way(plain, ledger, arguments, words):
    rt = plain(agent(ONCE, LARGE, calls=[(refund, arguments())]), desk(ONCE, LARGE))
    (said,) = rt.start("flow").context["said"]
    permit = rt.permit(rt.start("desk").id, "refund", arguments())
    assert said.startswith("TOOL_REFUSED") and words in said and ledger.lines == []
    assert (permit.code, bool(permit)) == ("TOOL_REFUSED", False) and words in permit.message


def test_the_rules_and_the_tool_get_one_value(plain):
    class Address(BaseModel):
        city: str

    def ship(to: Address, count: int = 2):
        return f"{count} to {to.city}"

    rule = ToolRule("ship", require="arguments.count == 2 && arguments.to.city == 'Oslo'")
    calls = [(ship, {"to": {"city": "Oslo"}}), (ship, {"to": {"city": "Oslo"}, "count": "2"}), (ship, {"too": 1})]
    said = plain(agent(rule, calls=calls)).start("flow").context["said"]
    assert said[:2] == ["2 to Oslo"] * 2 and "no argument 'too'" in said[2]


def test_of_parallel_calls_only_one_passes_at_most(stored, ledger):
    async def work(step):
        calls = (step.tool(refund, {"order": "a", "amount": amount}) for amount in range(5))
        await asyncio.gather(*calls, return_exceptions=True)

    flows = (one_step(work, workflow=Workflow("flow", rules=[ONCE])), desk(ONCE))
    rt = stored(*flows)
    rt.start("flow")
    run, others = rt.start("desk"), [stored(*flows) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        permits = list(pool.map(lambda other: other.permit(run.id, "refund", {"order": 1}), others))
    assert len(ledger.lines) == sum(map(bool, permits)) == 1 and rt.get(run.id).version == 0


def test_a_person_sees_the_call_and_may_lower_it(stored, ledger):
    rule = ToolRule("refund", after="lookup", same="order", by="human", role="boss", edit="amount")
    cap = ToolRule("refund", require=lambda call: call.arguments["amount"] <= call.latest("lookup").result["total"])
    calls = [(lookup, {"order": "a"}), *((refund, {"order": "a", "amount": each}) for each in (900, 120, 130, 140))]
    rt = stored(agent(rule, cap, calls=calls))
    run = rt.start("flow")
    details = rt.get(run.pending[0]).context["details"]
    assert (details["arguments"]["amount"], details["earlier"]["result"]["total"]) == (120, 150)
    for edit in ({"order": "b"}, {"amount": "less"}):
        with refused("INPUT_SCHEMA_VIOLATION"):
            rt.submit(run.pending[0], "approve", edit, actor=BOSS)
    with refused("ACTOR_MISMATCH"):
        rt.submit(run.pending[0], "approve", actor=ANA)
    for verdict, arguments in (("approve", {"amount": 50}), ("approve", {"amount": 151}), ("reject", {"reason": "no"})):
        rt.submit(rt.get(run.id).pending[0], verdict, arguments, actor=BOSS)
    _, too_much, lowered, raised, rejected = rt.get(run.id).context["said"]
    assert (
        "does not meet" in too_much
        and "had edited" in raised
        and rejected.endswith("bo rejected this call of refund: no")
    )
    assert ledger.lines == [lowered] == ["refund a 50"]


def test_an_approval_does_not_serve_a_call_that_runs_again(plain, ledger):
    def wire():
        raise ConnectionError(marked("wire"))

    flow = Workflow("flow", rules=[ToolRule("wire", by="human")])
    rt = plain(one_step(lambda step: step.tool(wire, {}), workflow=flow, retry=Retry(attempts=2)))
    run = rt.start("flow")
    rt.submit(run.pending[0], "approve", actor=ANA)
    assert ledger.lines == ["wire"] and rt.get(run.id).pending not in ([], run.pending)


@pytest.mark.parametrize(("policy", "code"), [({}, "OUTCOME_UNKNOWN"), ({"repeatable": True}, "STEP_FAILED")])
def test_a_tool_under_at_most_is_unrepeatable_unless_it_says_otherwise(plain, ledger, policy, code):
    def work(step):
        step.tool(lambda order: ledger.hold("wire"), {"order": "a"}, name="refund", timeout=0.01, **policy)

    assert plain(one_step(work, workflow=Workflow("flow", rules=[ONCE]))).start("flow").error.code == code


def test_a_resolved_call_is_a_success_and_a_retried_one_counts_once(plain, ledger):
    def work(step):
        step.tool(lambda order: ledger.hold("a"), {"order": "a"}, name="lookup", timeout=0.01, repeatable=False)
        step.tool(lambda order: ledger.count("b") or ledger.hold("b"), {"order": "a"}, name="refund", timeout=0.5)

    rt = plain(one_step(work, workflow=Workflow("flow", rules=[LOOKED_UP, ONCE])))
    run = rt.start("flow")
    assert rt.resolve(run.id, run.error.task_id, "found").error.code == "OUTCOME_UNKNOWN"
    assert rt.retry(run.id).status == "completed"


def test_a_view_shows_the_rules_the_tools_own_value(plain, ledger):
    def work(step):
        for order in "ab":
            envelope = {"content": "Error" if order == "a" else "fine"}
            step.tool(lambda order: envelope, {"order": order}, name="lookup", view=lambda each: each["content"])  # noqa: B023
        with pytest.raises(Refused, match="failed"):
            step.tool(refund, {"order": "a"})
        step.tool(refund, {"order": "b"})

    rules = [LOOKED_UP, ToolRule("lookup", failed="result == 'Error'")]
    assert plain(one_step(work, workflow=Workflow("flow", rules=rules))).start("flow").status == "completed"


def test_calls_at_any_depth_pass_their_ancestors_rules_and_count_for_them(stored, ledger):
    def work(step):
        step.call(lambda: current_step().tool(lookup, {"order": "a"}))
        step.context.update(step.call("middle"))
        with pytest.raises(Refused, match="only once"):
            step.tool(refund, {"order": "a"})
        step.tool(refund, {"order": "b"})

    calls = [(refund, {"order": "a"}), (refund, {"order": "b"}), (lookup, {"order": "b"})]
    middle = one_step(lambda step: step.context.update(step.call("child")), name="middle")
    flow = one_step(work, workflow=Workflow("flow", rules=[LOOKED_UP, ONCE]))
    run = stored(flow, middle, agent(calls=calls, name="child")).start("flow")
    assert "Call lookup" in run.context["said"][1] and ledger.lines == ["refund a 10", "refund b 10"]


def test_a_state_offers_only_its_tools(plain):
    flow = Workflow("desk", tools=["read_*"])
    flow.state("coding", to={"approve": Transition("approved", actor="human")})
    flow.state("approved", to="closed", tools=["push"])
    flow.state("closed", terminal=True)
    rt = plain(flow)
    run = rt.start("desk")
    assert use(rt, run, "read_file") and not use(rt, run, "delete")
    assert use(rt, run, "push").message.endswith("It is offered in: approved.")
    assert use(rt, rt.submit(run.id, "approve", actor=ANA), "push")
    assert "completed" in use(rt, rt.submit(run.id, "closed"), "read_file").message
    assert len(kinds(rt, run, "denied")) == 2


def test_since_sees_calls_that_overlap_from_either_side(runtime):
    rt = runtime(desk(ToolRule("push", after="test", since="edit")))
    run = rt.start("desk")
    edit = rt.permit(run.id, "edit", {})
    assert use(rt, run, "test") and "Wait for edit" in use(rt, run, "push").message
    rt.record(run.id, edit.call_id)
    assert not use(rt, run, "push") and use(rt, run, "test")
    push = rt.permit(run.id, "push", {})
    assert push and "while push is open" in use(rt, run, "edit").message
    rt.record(run.id, push.call_id)
    assert use(rt, run, "edit")


def test_only_a_failure_without_effect_gives_its_place_back(plain):
    rt = plain(desk(ToolRule("refund", at_most=1, same="order", failed="error == null && result.startsWith('Error')")))
    run = rt.start("desk")
    assert use(rt, run, "refund", "Error: no", order=1) and use(rt, run, "refund", error=TimeoutError(), order=1.0)
    assert [bool(use(rt, run, "refund", order=order)) for order in (1, True, "1")] == [False, True, True]


def test_a_call_id_is_allowed_once_and_the_first_word_stands(plain):
    rt = plain(desk(LOOKED_UP))
    run = rt.start("desk")
    assert [rt.permit(run.id, "lookup", {"order": 1}, "c1").allowed for _ in range(2)] == [True, False]
    rt.record(run.id, "c1", error="down")
    rt.record(run.id, "c1", "fine")
    assert not use(rt, run, "refund", order=1)
    with refused("UNKNOWN_CALL", "'c2'"):
        rt.record(run.id, "c2")


def test_a_permit_waits_for_each_approval_and_an_edit_voids_the_others(stored):
    rt = stored(desk(ToolRule("refund", by="human"), ToolRule("refund", role="boss", edit="amount")))
    run = rt.start("desk")

    def ask():
        return stored(desk(*rt._engine.catalog.sources["desk"].rules)).permit(run.id, "refund", {"amount": 500}, "c1")

    first = ask()
    assert (first.code, ask().pending, rt.get(run.id).pending) == ("APPROVAL_NEEDED", first.pending, [first.pending])
    assert "other arguments" in rt.permit(run.id, "refund", {"amount": 5}, "c1").message
    assert rt.submit(run.id, "note").status == "waiting"
    for actor, edit in ((ANA, {}), (BOSS, {"amount": 50}), (ANA, {})):
        rt.submit(ask().pending, "approve", edit, actor=actor)
    assert (ask().arguments, ask().code) == ({"amount": 50}, "TOOL_REFUSED")


@pytest.mark.parametrize("by", ["leaving", "another result", "the same result", "a fork"])
def test_what_voids_an_approval(plain, by):
    rt = plain(desk(ToolRule("refund", after="lookup", by="human")))
    run = rt.start("desk")
    use(rt, run, "lookup", "150")
    rt.submit(rt.permit(run.id, "refund", {}, "c1").pending, "approve", actor=ANA)
    if by == "a fork":
        run = rt.fork(rt.submit(run.id, "note").id)
    elif by == "leaving":
        rt.submit(run.id, "again")
    else:
        use(rt, run, "lookup", "150" if by == "the same result" else "15")
    assert rt.permit(run.id, "refund", {}, "c1").code == (None if by == "the same result" else "APPROVAL_NEEDED")


def test_a_fork_counts_the_calls_up_to_its_version(plain):
    rt = plain(desk(LOOKED_UP, ONCE))
    run = rt.start("desk")
    assert use(rt, run, "lookup", order=1) and rt.submit(run.id, "note") and use(rt, run, "refund", order=1)
    assert [bool(use(rt, rt.fork(run.id, version), "refund", order=1)) for version in (0, 1)] == [True, False]


def test_a_changed_rule_counts_the_whole_journal_from_a_snapshot(plain):
    def over(limit):
        return ToolRule("refund", when=lambda call: call.arguments["amount"] > limit, at_most=1)

    rt = plain(desk(over(100)))
    run = rt.start("desk")
    use(rt, run, "lookup", {"total": 7}, order="first")
    for order in range(100):
        assert use(rt, run, "refund", order=order, amount=50)
    assert rt._engine.store.snapshot(run.id) is not None
    assert not use(plain(desk(over(10))), run, "refund", amount=50)
    checked = ToolRule("refund", after="lookup", same="order", require="arguments.amount <= earlier.result.total")
    assert [bool(use(plain(desk(checked)), run, "refund", order="first", amount=each)) for each in (8, 7)] == [
        False,
        True,
    ]


def test_a_condition_that_cannot_decide_refuses_and_one_may_use_its_own_words(ledger):
    def acts(call):
        return bool(call.deps.submit(run.id, "close"))

    def denies(call):
        raise Deny(f"Not for {call.actor.name}.")

    rules = [ToolRule("a", when=lambda call: 1, at_most=5), ToolRule("b", require=acts), ToolRule("c", require=denies)]
    rules.append(ToolRule("d", require="false", reason="Ask the customer."))
    with Runtime(":memory:", [desk(*rules)]) as rt:
        rt._engine.deps, run = rt, rt.start("desk")
        a, b, c, d = (use(rt, run, tool).message for tool in "abcd")
    assert "not True or False" in a and "only reads" in b and (c, d) == ("Not for agent.", "Ask the customer.")


@pytest.mark.parametrize(
    ("rule", "size"), [(ToolRule("lookup", by="human", edit="order"), 9 * 2**20), (ONCE, 2**24 - 300)]
)
def test_arguments_that_only_just_fit_are_refused_and_the_step_goes_on(rule, size):
    with Runtime(":memory:", [agent(rule, calls=[(lookup, {"order": "x" * size})])]) as rt:
        run = rt.start("flow")
    assert run.status == "completed" and run.context["said"][0].startswith("TOOL_REFUSED")


def test_a_when_that_reads_earlier_says_which_call_to_make_first(plain):
    rt = plain(desk(ToolRule("refund", after="lookup", when="earlier.result.total > 100", by="human")))
    assert rt.permit(rt.start("desk").id, "refund", {}).message.startswith("Call lookup before refund.")
