"""Calls that need a person."""

import time
from queue import SimpleQueue

import httpx2
import pytest

from tests.gateway.test_http import HELLO
from tests.gateway.transparent.talk import ANA, Person, Talk, echoed, said
from tests.services import wait_until
from waystate import Actor


def waiting(talk, tool, **arguments):
    """A call that has said that it waits, and the queue of its further progress."""
    progress = SimpleQueue()

    async def report(*told):
        progress.put(told)

    call = talk.begin(tool, arguments, progress_callback=report)
    assert progress.get(timeout=60) == (0, None, f"Waiting for a person to approve {tool}: question {talk.question()}")
    return call, progress


def test_a_call_waits_for_the_inbox_while_others_go_on(talk):
    call, progress = waiting(talk, "mail", id=talk.run, amount=500)
    assert echoed(talk.use("look")) == {} and talk.sent("mail") == []
    talk.rt.submit(talk.question(), "approve", {"amount": 80}, actor=ANA)
    result = call.result(60)
    assert echoed(result) == {"id": talk.run, "amount": 80}
    assert result.content[-1].text == 'A person changed these arguments before the call: {"amount":80}'
    assert progress.get(timeout=60)[0] > 0.5


def test_the_same_call_finds_the_same_question_and_its_approval_serves_once(talk):
    call, _ = waiting(talk, "mail", id=talk.run, amount=5)
    question = talk.question()
    call.cancel()
    call, _ = waiting(talk, "mail", amount=5.0, id=talk.run)
    assert talk.rt.get(talk.run).pending == [question]
    talk.rt.submit(question, "approve", actor=ANA)
    assert len(call.result(60).content) == 1
    call, _ = waiting(talk, "mail", id=talk.run, amount=5)
    assert talk.question() != question and len(talk.sent("mail")) == 1
    call.cancel()


def test_a_call_that_was_given_up_in_silence_makes_way_for_its_repeat(talk):
    first, _ = waiting(talk, "mail", id=talk.run)
    second, _ = waiting(talk, "mail", id=talk.run)
    assert "made again" in said(first.result(60))
    talk.rt.submit(talk.question(), "approve", actor=ANA)
    assert echoed(second.result(60)) == {"id": talk.run} and len(talk.sent("mail")) == 1


def test_a_client_that_hung_up_leaves_the_approval_to_its_repeat(shared):
    talk = Talk(shared, shared.connect(mode="legacy", run="hung-up"), "hung-up")
    url, accept = f"{shared.url}/{talk.run}", {"accept": "application/json, text/event-stream"}
    with httpx2.Client(headers=accept, trust_env=False, timeout=60) as http:
        http.headers["mcp-session-id"] = http.post(url, json=HELLO).headers["mcp-session-id"]
        http.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        call = {"method": "tools/call", "params": {"name": "mail", "arguments": {"id": talk.run}}}
        with http.stream("POST", url, json=HELLO | call):
            question = talk.question()
    talk.use("look")  # By its answer, the gateway has heard that the connection closed.
    talk.rt.submit(question, "approve", actor=ANA)
    time.sleep(1)
    assert talk.sent("mail") == []
    assert echoed(talk.use("mail", id=talk.run)) == {"id": talk.run}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (("reject", {"reason": "Not yet"}), "ana rejected this call of mail: Not yet"),
        (("approve", {"amount": 5000}), "edited"),
    ],
)
def test_a_refusal_is_told_once_and_the_same_call_may_then_ask_again(talk, answer, words):
    call, _ = waiting(talk, "mail", id=talk.run)
    first = talk.question()
    talk.rt.submit(first, *answer, actor=ANA)
    assert words in said(call.result(60)) and talk.sent("mail") == []
    call, _ = waiting(talk, "mail", id=talk.run)
    assert talk.question() != first
    talk.rt.cancel(talk.run)
    assert "cancelled" in said(call.result(60))
    talk.rt.verify(talk.run)


def test_an_answer_that_came_while_no_gateway_ran_is_found(own):
    own.serve("--workflow", "work", "--http", "0")
    talk = Talk(own, own.connect(run="one"), "one")
    calls = [talk.begin("mail", {"id": id}) for id in ("yes", "no")]
    wait_until(lambda: len(own.rt.get("one").pending) == 2)
    own.process.terminate()
    assert all("is stopping" in said(call.result(60)) for call in calls) and own.process.wait(60) == 0
    for question in map(own.rt.get, own.rt.get("one").pending):
        wanted = question.context["details"]["arguments"]["id"] == "yes"
        own.rt.submit(question.id, "approve" if wanted else "reject", actor=ANA)
    talk = Talk.over_stdio(own)
    assert echoed(talk.use("mail", id="yes")) == {"id": "yes"}
    assert "ana rejected" in talk.refused("mail", id="no")


def test_a_client_is_not_asked_unless_the_operator_says_whom_it_speaks_for(shared, mode):
    person, run = Person(("accept", {})), f"unasked-{mode}"
    talk = Talk(shared, shared.connect(mode=mode, run=run, elicitation_callback=person), run)
    call, _ = waiting(talk, "mail", id=run)
    call.cancel()
    if mode == "auto":
        responses = {talk.question(): {"action": "accept"}}
        call = talk.begin("mail", {"id": run}, input_responses=responses)
        with pytest.raises(TimeoutError):
            call.result(0.5)
    talk.rt.submit(talk.question(), "reject", actor=ANA)
    assert (person.forms, talk.sent("mail")) == ([], [])


def test_the_person_that_a_client_speaks_for_answers_there(own, mode):
    edit, misfit = ("accept", {"amount": 80, "id": "a\u202e"}), ("accept", {"amount": 0})
    person = Person(edit, ("decline", None), misfit, ("cancel", None))
    talk = Talk.over_stdio(own, "--speaks-for", "kim", mode=mode, elicitation_callback=person)
    assert echoed(talk.use("mail", id="a\u202e", amount=500)) == {"id": "a\u202e", "amount": 80}
    (form,) = person.forms
    assert form.message.startswith('Allow this call of mail?\n{\n  "id": "a\\u202e",\n  "amount": 500\n}')
    assert form.requested_schema["properties"]["amount"] == {"type": "number", "minimum": 1, "default": 500}
    (question,) = own.rt.list("waystate.question")
    (approval,) = (entry for entry in own.rt.history(question.id) if entry.kind == "transition")
    assert (approval.actor, approval.data["arguments"]) == (Actor.human("kim"), {"amount": 80})
    assert talk.entries("permitted")[0].actor.kind == "agent"

    assert "kim rejected" in talk.refused("mail", id="b")
    assert "still open" in talk.refused("mail", id="c")
    call = talk.begin("mail", {"id": "c"})
    wait_until(lambda: not person.replies)
    own.rt.submit(talk.question(), "approve", actor=ANA)
    assert echoed(call.result(60)) == {"id": "c"}

    call, _ = waiting(talk, "wire")  # It needs a role that kim lacks.
    own.rt.submit(talk.question(), "approve", actor=Actor.human("ana", ["finance"]))
    assert (echoed(call.result(60)), len(person.forms)) == ({}, 4)
