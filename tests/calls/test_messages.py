"""A message waits for its turn, and is taken once."""

from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from tests.engine.flows import ANA, approval, kinds, one_step, path, refused
from tests.engine.ledger import soon
from waystate import Actor, Migration, Transition, Workflow
from waystate.testing import Clock


class Text(BaseModel):
    text: str


def chat():
    flow = Workflow("chat")
    say = Transition("reply", input=Text, guard=lambda step: step.arguments.text != "rude")
    flow.state("idle", to={"say": say, "close": "closed"})

    @flow.step(to="idle")
    def reply(step):
        step.context.setdefault("said", []).append(f"{step.actor.name}: {step.arguments.text}")

    flow.state("closed", terminal=True)
    return flow


def test_messages_are_taken_oldest_first_as_their_senders(stored):
    rt = stored(chat())
    for text in ("one", "rude", 3, "two"):
        run = rt.send("c", "say", {"text": text}, actor=ANA, workflow="chat", input={"topic": text})
    assert run.context == {"topic": "one"} and [each.arguments["text"] for each in run.messages] == [
        "one",
        "rude",
        3,
        "two",
    ]
    assert (run.messages[0].name, run.messages[0].actor) == ("say", ANA)
    stored(chat()).work(until_idle=True)
    run = rt.get("c")
    assert (run.context["said"], run.messages) == (["ana: one", "ana: two"], [])
    assert [each.data["code"] for each in kinds(rt, run, "refused")] == ["GUARD_REJECTED", "INPUT_SCHEMA_VIOLATION"]


def test_a_repeated_key_stores_nothing_and_an_ended_run_keeps_what_it_never_took(runtime):
    rt = runtime(chat())
    run = rt.start("chat")
    for name in ("unheard of", "close", "close", "say"):
        rt.send(run.id, name, key=name)
    assert [each.name for each in rt.resume(run.id).messages] == ["unheard of", "say"]
    assert rt.send(run.id, "close", key="close").status == "completed"
    with refused("RUN_ENDED"):
        rt.send(run.id, "say")


def test_an_approval_cannot_be_sent_ahead(plain):
    flow = Workflow("flow")
    flow.state("first", to={"skip": "second", "next": "third"})
    flow.state("second", to={"go": Transition("third", actor="human")})
    flow.state("third", to={"go": "done"})
    flow.state("done", terminal=True)
    rt = plain(approval(), flow)
    with refused("ACTOR_MISMATCH", "cannot be sent ahead"):
        rt.send("new", "approve", actor=ANA, workflow="approval")
    assert rt.list() == []
    run = rt.start("approval")
    with refused("ACTOR_MISMATCH"):
        rt.send(run.id, "approve", actor=ANA)
    assert len(kinds(rt, run, "refused")) == 1
    run = rt.send(rt.start("flow").id, "go", actor=ANA)
    assert rt.submit(run.id, "skip").state == "second"


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"id": "nobody"}, "UNKNOWN_RUN", "nobody"),
        ({"name": "two\nlines"}, "INVALID_ARGUMENT", "message's name"),
        ({"arguments": {"when": object()}}, "INVALID_VALUE", "when"),
        ({"arguments": [1]}, "INVALID_VALUE", "an object"),
        ({"input": {}}, "INVALID_ARGUMENT", "only with workflow"),
        ({"workflow": "approval"}, "RUN_EXISTS", "'chat'"),
    ],
)
def test_a_bad_message_is_refused_and_nothing_is_stored(plain, given, code, words):
    rt = plain(chat(), approval())
    run = rt.start("chat", id="c")
    with refused(code, words):
        rt.send(**{"id": "c", "name": "say", **given})
    assert rt.get("c").seq == run.seq


def test_a_full_mailbox_refuses_more(ledger):
    from waystate import Runtime

    with Runtime(":memory:", [chat()]) as rt:
        for _ in range(1000):
            rt.send("c", "other", workflow="chat")
        with refused("MAILBOX_FULL", "1,000", "'other'"):
            rt.send("c", "say")


def test_a_step_receives_each_message_once_and_in_order(stored):
    def work(step):
        while (message := step.receive("say", Text)).text != "bye":
            step.context.setdefault("heard", []).append(message.text)

    rt = stored(one_step(work))
    rt.send("run", "say", {"text": "early"}, workflow="flow")
    assert rt.resume("run").status == "waiting"
    for arguments in ({"wrong": 1}, {"text": "late"}, {"text": "bye"}, {"text": "left"}):
        stored().send("run", "say", arguments)
    rt.work(until_idle=True)
    run = rt.get("run")
    assert (run.context["heard"], [each.arguments for each in run.messages]) == (["early", "late"], [{"text": "left"}])
    assert len(kinds(rt, run, "refused")) == 1


@pytest.mark.parametrize(("sent_after", "heard"), [(59, {"n": 1}), (61, None)])
def test_a_timeout_goes_by_when_the_message_came_and_not_by_when_it_is_seen(plain, clock, sent_after, heard):
    waits = Workflow("waits")
    waits.state("open", to={"paid": "done", "late": Transition("done", after=60)})
    waits.state("done", terminal=True)
    rt = plain(one_step(lambda step: step.context.update(heard=step.receive("paid", timeout=60))), waits, clock=clock)
    ids = [rt.start("flow").id, rt.start("waits").id]
    clock.advance(sent_after)
    for id in ids:
        rt.send(id, "paid", {"n": 1})
    clock.advance(100)
    rt.work(until_idle=True)
    assert (rt.get(ids[0]).context["heard"], path(rt, ids[1])) == (heard, ["paid" if heard else "late"])


def test_a_clock_that_goes_back_does_not_let_a_message_overtake_an_older_one(runtime, clock):
    flow, ahead = one_step(lambda step: step.context.update(step.receive("paid", timeout=60))), Clock()
    ahead.advance(3600)
    rt = runtime(flow, clock=clock)
    run = rt.start(flow)
    runtime(flow, clock=ahead).send(run.id, "paid", {"which": "first"})
    rt.send(run.id, "paid", {"which": "second"})
    assert rt.resume(run.id).context == {"which": "first"}


def test_a_message_for_a_child_wakes_a_worker(stored, background):
    rt = stored(one_step(lambda step: step.context.update(step.call("chat"))), chat())
    run = rt.start("flow")
    background(rt.work)
    stored().send(run.pending[0], "say", {"text": "hi"}, actor=Actor.agent("bot"))
    stored().send(run.pending[0], "close")
    assert soon(lambda: rt.get(run.id).context) == {"said": ["bot: hi"]}


def test_a_follower_stays_for_a_message_that_is_about_to_be_taken(plain, background):
    rt = plain(chat())
    entries = rt.follow(rt.send("c", "say", {"text": "hi"}, workflow="chat").id)
    assert [next(entries).kind for _ in range(2)] == ["started", "sent"]
    background(rt.resume, "c")
    assert [entry.data["name"] for entry in entries] == ["say", "idle"]


def reminder(at, **options):
    flow = Workflow("reminder", **options)
    flow.state("new", to={"set": Transition("waiting", action=lambda step: step.context.update(step.arguments))})
    flow.state("waiting", to={"remind": Transition("done", at=at), "drop": "done"})
    flow.state("done", terminal=True)
    return flow


def in_days(step):
    return step.now + timedelta(days=step.context["days"]) if step.context["days"] else None


def test_a_timer_takes_its_time_from_the_run_as_it_enters_the_state(stored, clock):
    rt = stored(reminder(in_days), clock=clock)
    ids = [rt.submit(rt.start("reminder").id, "set", {"days": days}, wait=days != 1).id for days in (1, 2, 0)]
    for done in (["done", "waiting", "waiting"], ["done", "done", "waiting"]):
        rt.work(until_idle=True)
        clock.advance(timedelta(days=1))
        rt.work(until_idle=True)
        assert [rt.get(id).state for id in ids] == done


@pytest.mark.parametrize(
    ("wrong", "words"), [(lambda step: datetime(2030, 1, 1), "no time zone"), (lambda step: 1 / 0, "ZeroDivisionError")]
)
def test_a_time_that_cannot_be_had_fails_the_run_until_it_is_mended(plain, wrong, words):
    rt = plain(reminder(wrong))
    run = rt.submit(rt.start("reminder").id, "set")
    assert run.status == "failed" and words in run.error.message and "'remind'" in run.error.message
    assert plain(reminder(lambda step: datetime(2020, 1, 1, tzinfo=UTC))).retry(run.id).state == "done"


def test_a_deploy_and_a_fork_keep_the_time(plain, clock):
    rt = plain(reminder(in_days), clock=clock)
    run = rt.submit(rt.start("reminder").id, "set", {"days": 1})
    fork = rt.resume(rt.fork(run.id).id)
    clock.advance(timedelta(hours=23))
    later = plain(reminder(in_days, version=2, migrations={1: Migration()}), clock=clock)
    assert later.resume(run.id).state == "waiting"
    clock.advance(timedelta(hours=1))
    assert [later.resume(each.id).state for each in (run, fork)] == ["done"] * 2
