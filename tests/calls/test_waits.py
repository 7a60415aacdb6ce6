"""A step that waits for a person, a time or a child is parked, and goes on as if it had not been."""

import asyncio
import gc
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel, field_validator

from tests.calls.flows import marked
from tests.engine.flows import ANA, approval, kinds, one_step, refused
from tests.engine.ledger import soon
from waystate import Actor, Answer, CallFailed, Runtime, Transition, Workflow

BOSS = Actor.human("bo", roles=["boss"])


class Refund(BaseModel):
    amount: int
    note: str = ""

    @field_validator("amount")
    @classmethod
    def even(cls, amount):
        assert amount % 2 == 0, "it must be even"
        return amount


def asking(answers, **options):
    def work(step):
        step.call(marked, "before")
        answers.append(step.ask_human("Refund?", **options))
        step.context["attempt"] = step.attempt

    return one_step(work, timeout=30)


def test_a_question_is_a_child_that_waits_for_a_human_with_the_role(stored, ledger):
    answers = []
    rt = stored(asking(answers, answer=Refund, details={"order": "o1"}, prefill={"amount": 8}, role="boss"))
    run = rt.start("flow")
    (question,) = rt.list(awaiting="human")
    assert (run.status, run.pending, question.goal) == ("waiting", [question.id], "Refund?")
    assert question.context == {"question": "Refund?", "details": {"order": "o1"}, "prefill": {"amount": 8}}
    assert question.transitions["approve"].schema == Refund.model_json_schema()
    assert rt._engine.store.row(run.id).holder is None
    for actor in (Actor.agent("model", roles=["boss"]), ANA):
        with refused("ACTOR_MISMATCH"):
            rt.submit(question.id, "approve", {"amount": 4}, actor=actor)
    with refused("INPUT_SCHEMA_VIOLATION", "'amount'", "must be even"):
        rt.submit(question.id, "approve", {"amount": 3}, actor=BOSS)
    rt.submit(question.id, "approve", {"amount": "4"}, actor=BOSS)
    assert answers == [Answer(True, Refund(amount=4), actor=BOSS)] and answers[0].value.model_fields_set == {"amount"}
    assert (rt.get(run.id).context, ledger.lines) == ({"attempt": 1}, ["before"])
    assert not kinds(rt, run, "interrupted") and not kinds(rt, run, "attempt_failed")


def test_a_rejection_has_its_reason_and_is_false(runtime):
    answers = []
    rt = runtime(asking(answers, answer=Refund))
    rt.submit(rt.start("flow").pending[0], "reject", {"reason": "no receipt"}, actor=ANA)
    assert answers == [Answer(False, None, "no receipt", ANA)] and not answers[0]


def test_an_answer_after_the_timeout_is_refused(plain, clock):
    answers = []
    rt = plain(asking(answers, timeout=timedelta(days=1)), clock=clock)
    one, other = rt.start("flow"), rt.start("flow")
    clock.advance(timedelta(days=1))
    with refused("INVALID_TRANSITION"):
        rt.submit(one.pending[0], "approve", actor=ANA)
    rt.work(until_idle=True)
    assert answers == [Answer(False, timed_out=True)] * 2 and rt.get(other.id).status == "completed"


def test_a_process_without_the_model_checks_the_schema_and_the_step_asks_again_if_need_be(plain):
    def work(step):
        class Odd(BaseModel):
            number: int

            @field_validator("number")
            @classmethod
            def odd(cls, number):
                assert number % 2, "it must be odd"
                return number

        step.context["number"] = step.ask_human("Which?", Odd).value.number

    def answer(id, number):
        Runtime(plain.store).submit(id, "approve", {"number": number}, actor=ANA)

    rt = plain(one_step(work))
    run = rt.start("flow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("waystate.definition.question._models_named", lambda name: ())
        with refused("INPUT_SCHEMA_VIOLATION", "'number'"):
            answer(run.pending[0], "many")
        answer(run.pending[0], 2)
        (again,) = rt.resume(run.id).pending
        assert "must be odd" in rt.get(again).context["problem"]
        answer(again, 3)
    assert rt.resume(run.id).context == {"number": 3}


def test_a_question_that_is_cancelled_fails_its_call(plain):
    def work(step):
        with pytest.raises(CallFailed) as caught:
            step.ask_human("Well?")
        step.context["code"] = caught.value.code

    rt = plain(one_step(work))
    run = rt.start("flow")
    rt.cancel(run.pending[0])
    assert rt.get(run.id).context == {"code": "CHILD_CANCELLED"}


def test_a_step_parks_only_when_no_other_call_is_running(runtime, ledger, background):
    async def chain(step):
        await step.call(ledger.hold, "slow")
        await step.call(marked, "next")

    async def work(step):
        async def sub_agent():
            return bool(await step.ask_human("Inner?"))

        await asyncio.gather(step.ask_human("One?"), step.call(sub_agent), chain(step))

    rt = runtime(one_step(work))
    starting = background(rt.start, "flow", id="run")
    ledger.reached("slow")
    soon(lambda: len(rt.get("run").pending) == 2)
    assert rt.get("run").status == "running"
    ledger.release("slow")
    run = starting.result(60)
    assert (run.status, ledger.lines) == ("waiting", ["slow", "next"])
    for question in reversed(run.pending):
        assert rt.get("run").status == "waiting"
        rt.submit(question, "approve", actor=ANA)
    assert (rt.get("run").status, ledger.lines) == ("completed", ["slow", "next"])


def test_an_answer_from_another_process_reaches_a_step_that_is_still_running(stored, ledger, background):
    async def work(step):
        async def asker():
            await step.ask_human("Now?")
            ledger.release("slow")

        await asyncio.gather(asker(), step.call(ledger.hold, "slow"))

    rt = stored(one_step(work))
    starting = background(rt.start, "flow", id="run")
    ledger.reached("slow")
    stored().submit(soon(lambda: rt.get("run").pending)[0], "approve", actor=ANA, wait=False)
    assert starting.result(60).status == "completed" and not kinds(rt, "run", "parked")


def test_a_coroutine_that_a_def_runs_is_parked_too(plain):
    def work(step):
        async def agent():
            return await asyncio.gather(step.ask_human("One?"), step.ask_human("Two?"))

        step.context["approved"] = [each.approved for each in asyncio.run(agent())]

    rt = plain(one_step(work))
    run = rt.start("flow")
    for question, verdict in zip(run.pending, ("approve", "reject"), strict=True):
        rt.submit(question, verdict, actor=ANA)
    assert rt.get(run.id).context == {"approved": [True, False]}


def test_a_sleep_is_a_stored_deadline(stored, clock, ledger):
    def work(step):
        step.sleep(timedelta(hours=1))
        step.call(marked, "woke")
        step.sleep(step.now + timedelta(days=1))
        step.sleep(0)

    run = stored(one_step(work), clock=clock).start("flow")
    assert run.status == "waiting" and run.tasks[0].until == datetime.fromtimestamp(clock.now() + 3600, UTC)
    later = stored(one_step(work), clock=clock)
    for seconds, lines, status in ((3599, [], "waiting"), (1, ["woke"], "waiting"), (82_800, ["woke"], "completed")):
        clock.advance(seconds)
        later.work(until_idle=True)
        assert (ledger.lines, later.get(run.id).status) == (lines, status)


def test_a_sleep_ends_beside_a_call_that_is_running(runtime, ledger):
    async def work(step):
        async def sleeper():
            await step.sleep(0.05)
            ledger.release("slow")

        await asyncio.gather(sleeper(), step.call(ledger.hold, "slow"))

    assert runtime(one_step(work)).start("flow").status == "completed"


def test_a_child_at_rest_parks_its_caller(runtime, ledger):
    rt = runtime(one_step(lambda step: step.context.update(step.call("approval", {"amount": 5}))), approval())
    run = rt.start("flow")
    assert run.status == "waiting"
    rt.submit(run.pending[0], "approve", actor=ANA)
    assert rt.get(run.id).context == {"amount": 5, "paid": True}


@pytest.mark.parametrize("by", ["timer", "stop", "cancel"])
def test_a_parked_step_is_busy_and_what_ends_it_cancels_its_question(plain, clock, by):
    ways = {"done": "done", "late": Transition("done", after=60), "stop": Transition("done", interrupts=True)}
    ways["other"] = Transition("done", actor="agent")
    rt = plain(one_step(lambda step: step.ask_human("Well?"), to=ways), clock=clock)
    run = rt.start("flow")
    with refused("BUSY"):
        rt.submit(run.id, "other")
    clock.advance(60 * (by == "timer"))
    ended = {"timer": rt.resume, "stop": lambda id: rt.submit(id, "stop"), "cancel": rt.cancel}[by](run.id)
    assert ended.status != "waiting" and rt.get(run.pending[0]).status == "cancelled"
    assert [task.status for task in ended.tasks] == ["cancelled"] and rt.list(awaiting="human") == []


@pytest.mark.parametrize("answered", [True, False])
def test_an_action_may_wait_and_a_timer_overtakes_it(plain, clock, answered):
    flow = Workflow("flow")
    pay = Transition("paid", action=lambda step: step.context.update(by=step.ask_human("Pay?").actor.name))
    flow.state("open", to={"pay": pay, "late": Transition("expired", after=60)})
    flow.state("paid", terminal=True)
    flow.state("expired", terminal=True)
    rt = plain(flow, clock=clock)
    run = rt.submit(rt.start("flow").id, "pay")
    assert (run.state, run.status) == ("open", "waiting")
    if answered:
        rt.submit(run.pending[0], "approve", actor=ANA)
    clock.advance(60)
    assert rt.resume(run.id).state == ("paid" if answered else "expired")


def test_a_parked_step_keeps_nothing_of_its_own_in_memory(plain):
    class Local:
        pass

    def work(step):
        kept = Local()
        step.call(lambda: bool(kept))
        step.sleep(600)

    rt = plain(one_step(work))
    rt.start("flow")
    gc.collect()
    assert not [each for each in gc.get_objects() if type(each) is Local]


def test_a_fork_makes_its_calls_anew(plain, ledger):
    rt = plain(asking([]))
    run = rt.start("flow")
    fork = rt.resume(rt.fork(run.id).id)
    assert (fork.status, ledger.lines) == ("waiting", ["before"] * 2) and fork.pending != run.pending
