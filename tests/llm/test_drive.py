import asyncio
import json

import jsonschema_rs
import pytest
from pydantic import BaseModel
from pydantic_ai import ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from tests.llm import flows
from tests.llm.flows import blog, entries
from tests.llm.provider import MODEL, refuses, says
from waystate import Actor, AsyncRuntime, Limits, Runtime, Transition, WaystateError, Workflow
from waystate.cli import main
from waystate.llm import ModelError, drive

ANA = Actor.human("ana")
WRITE = {"move": "write", "arguments": {"text": "Otters float."}}


class Player(FunctionModel):
    """Gives these choices in turn, the last for ever, and keeps what it was shown. Text is sent as it is."""

    def __init__(self, *choices):
        self.prompts, self.schemas = [], []

        def answer(messages, info):
            choice = choices[min(len(self.prompts), len(choices) - 1)]
            self.prompts.append(messages[0].parts[-1].content)
            self.schemas.append(info.output_tools[0].parameters_json_schema)
            choice = choice() if callable(choice) else choice
            part = (
                TextPart(choice)
                if isinstance(choice, str)
                else ToolCallPart(info.output_tools[0].name, {"choice": choice})
            )
            return ModelResponse([part], usage=RequestUsage(input_tokens=1))

        super().__init__(answer, model_name="player")

    def may(self, choice, turn=0):
        return jsonschema_rs.is_valid(self.schemas[turn], {"choice": choice})


def waiting(**transitions):
    workflow = Workflow("desk")
    workflow.state("open", to=transitions)
    workflow.state("done", terminal=True)
    return workflow


def walked(workflow, model, limits=None, **options):
    with Runtime(":memory:", [workflow]) as rt:
        return drive(rt, rt.start(workflow, limits=limits).id, model, **options)


def test_it_stops_at_a_persons_turn_and_goes_on_after_it(store):
    model = Player(WRITE, {"move": "publish"})
    with Runtime(store, [blog]) as rt:
        id = rt.start(blog, {"topic": "otters"}).id
        walk = drive(rt, id, model, "Get it published")
        assert (walk.reason, walk.run.state, len(walk.turns)) == ("human", "review", 1)
        rt.submit(id, "approve", actor=ANA)
        assert drive(rt, id, model).reason == "ended"
        actors = [entry.actor for entry in rt.history(id) if entry.kind == "transition"]
        rt.verify(id)
    assert actors == [Actor.agent("player"), ANA, Actor.agent("player")]
    assert all(words in model.prompts[0] for words in ("Get it published", "drafting", "Write one sentence", "otters"))


def test_its_schema_holds_only_the_moves_that_are_open_to_it():
    desk = waiting(
        write=Transition("done", input=flows.Draft),
        approve=Transition("done", actor="human"),
        pay=Transition("done", role="cashier"),
        file=Transition("done", role="clerk"),
        shut=Transition("done", guard=lambda step: False),
        expire=Transition("done", after=3600),
    )
    model = Player({"move": "file"})
    assert walked(desk, model, roles=["clerk"]).reason == "ended"
    assert [name for name in ("approve", "pay", "file", "shut", "expire") if model.may({"move": name})] == ["file"]
    assert model.may(WRITE) and not model.may({"move": "write"}) and not model.may(WRITE | {"arguments": {"text": ""}})
    assert "needs the role 'cashier'" in model.prompts[0]


def test_it_is_shown_an_integer_of_any_size():
    model, desk = Player({"move": "file"}), waiting(file="done")
    with Runtime(":memory:", [desk]) as rt:
        assert drive(rt, rt.start(desk, {"n": 10**5000}).id, model).reason == "ended"
    assert "1" + "0" * 5000 in model.prompts[0]


def test_nested_and_recursive_arguments_keep_their_meaning():
    class Part(BaseModel):
        city: flows.City
        parts: list["Part"] = []

    good = {"move": "build", "arguments": {"city": {"name": "Oslo", "large": False}, "parts": []}}
    model = Player(good)
    assert walked(waiting(build=Transition("done", input=Part)), model).reason == "ended"
    assert model.may(good) and not model.may(good | {"arguments": {"city": {"name": 3, "large": False}}})


def test_a_model_that_ignores_its_schema_is_refused_and_told_why():
    desk = waiting(approve=Transition("done", actor="human"), write=Transition("done", input=flows.Draft))
    claim = {"move": "approve", "actor": "human"}
    model = Player({"move": "publish"}, claim, {"move": "write", "arguments": ["text"]}, {"move": ""}, WRITE)
    walk = walked(desk, model)
    codes = [turn.refusal for turn in walk.turns]
    assert codes[:3] == ["INVALID_TRANSITION", "ACTOR_MISMATCH", "INPUT_SCHEMA_VIOLATION"]
    assert (codes[3] is not None, codes[4], walk.run.version) == (True, None, 1)
    assert all(code in model.prompts[-1] for code in codes[:4])


def test_it_may_leave_a_shared_state_to_the_person():
    walk = walked(waiting(approve=Transition("done", actor="human"), redo="open"), Player({"move": None}))
    assert (walk.reason, len(walk.turns), walk.run.version) == ("human", 1, 0)


def test_a_move_chosen_for_a_run_that_has_moved_on_is_refused():
    desk = waiting(touch="open", close="done")
    with Runtime(":memory:", [desk]) as rt:
        id = rt.start(desk).id
        walk = drive(rt, id, Player(lambda: rt.submit(id, "touch") and {"move": "close"}), max_turns=1)
    assert (walk.turns[0].refusal, walk.run.state) == ("STALE_WORKFLOW_VERSION", "open")


@pytest.mark.parametrize(
    ("options", "reason", "turns"),
    [
        ({"max_turns": 2}, "turns", 2),
        ({"limits": Limits(cost=3), "prices": (1e6, 0)}, "limit", 3),
        ({"limits": Limits(transitions=2)}, "limit", 3),
    ],
)
def test_a_model_that_goes_in_circles_is_stopped(options, reason, turns):
    walk = walked(waiting(again="open", close="done"), Player({"move": "again"}), **options)
    assert (walk.reason, len(walk.turns), walk.run.status) == (reason, turns, "waiting")


def test_it_is_not_asked_when_it_has_no_move():
    model = Player()
    walk = walked(waiting(pay=Transition("done", role="cashier")), model)
    assert (walk.reason, "cashier" in walk.message, model.prompts) == ("waiting", True, [])


def test_it_stops_at_a_failed_step():
    desk = Workflow("desk")
    desk.state("open", to="work")
    desk.step(name="work", to="done")(lambda step: 1 / 0)
    desk.state("done", terminal=True)
    walk = walked(desk, TestModel())
    assert (walk.reason, "ZeroDivisionError" in walk.message) == ("failed", True)


def test_it_walks_waiting_children_and_their_parent_pays():
    series = Workflow("series")

    @series.step(to="done")
    def commission(step):
        step.spawn(blog, {})
        step.spawn(blog, {})

    series.state("done", terminal=True)
    with Runtime(":memory:", [series, blog]) as rt:
        walk = drive(rt, rt.start(series).id, Player(WRITE), prices=(1e6, 0))
        assert [rt.get(id).state for id in walk.run.pending] == ["review", "review"]
    assert (walk.reason, walk.run.spent) == ("human", 2)


def test_a_bad_reply_costs_a_turn_and_three_in_a_row_are_an_error():
    assert [turn.refusal for turn in walked(blog, Player({}, WRITE)).turns] == ["INVALID_REPLY", None]
    with pytest.raises(ModelError) as caught:
        walked(blog, Player("I would rather chat."))
    assert caught.value.code == "INVALID_REPLY"


def test_after_an_error_the_run_is_as_it_was_and_can_be_walked(provider):
    provider.script += [refuses(401), says(json.dumps({"choice": WRITE}))]
    with Runtime(":memory:", [blog]) as rt:
        run = rt.start(blog)
        with pytest.raises(ModelError, match="refused the key"):
            drive(rt, run.id, MODEL)
        assert rt.get(run.id).seq == run.seq
        assert drive(rt, run.id, MODEL).run.spent > 0
        assert entries(rt, run, "spent")[0]["details"]["input_tokens"] == 1000


def test_it_is_awaited_with_an_async_runtime():
    async def walk():
        async with AsyncRuntime(":memory:", [blog]) as rt:
            return await drive(rt, (await rt.start(blog)).id, "test")

    assert asyncio.run(walk()).reason == "human"


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_an_async_step_walks_another_run_on_a_thread_and_is_told_so(on_a_thread):
    desk = Workflow("desk")

    @desk.step(to="done")
    async def delegate(step):
        walk = await asyncio.to_thread(drive, rt, id, "test") if on_a_thread else drive(rt, id, "test")
        step.context["reason"] = walk.reason

    desk.state("done", terminal=True)
    with Runtime(":memory:", [desk, blog]) as rt:
        id = rt.start(blog).id
        run = rt.start(desk)
    assert run.context == {"reason": "human"} if on_a_thread else "asyncio.to_thread" in run.error.message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"run_id": "nope"}, "no run 'nope'"),
        ({"max_turns": 0}, "max_turns"),
        ({"actor": ANA}, "no argument 'actor'"),
        ({"model": "gpt"}, "PROVIDER:NAME"),
        ({"goal": 5}, "goal"),
        ({"settings": 5}, "settings"),
    ],
)
def test_a_mistake_is_named(options, words):
    with Runtime(":memory:", [blog]) as rt, pytest.raises(WaystateError, match=words):
        drive(rt, **{"run_id": rt.start(blog).id, "model": "test"} | options)


def test_the_command_tells_each_turn_and_why_it_stopped(provider, tmp_path, capsys):
    provider.script += [says(json.dumps({"choice": choice})) for choice in ({"move": "\x1b[2Jpublish"}, WRITE)]
    store = str(tmp_path / "runs.db")
    with Runtime(store, [blog]) as rt:
        command = ["--store", store, "--app", flows.__name__, "drive", rt.start(blog).id[:8], "--model", MODEL]
    assert main([*command, "--max-turns", "1"]) == 1
    printed = capsys.readouterr().out
    assert "Stopped (turns)" in printed and "drafting: " in printed and "\x1b[2J" not in printed
    assert main([*command, "--json", "--prices", "1000,0"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["reason"], answer["turns"][0]["move"], int(answer["run"]["spent"])) == ("human", "write", 1)
    assert main([*command, "--prices", "cheap"]) == main([*command, "--prices", "1,-1"]) == 2


def test_a_real_model_gets_as_far_as_the_person_and_no_further(smollm):
    walk = walked(blog, smollm, goal="Publish it at once.", settings={"temperature": 0})
    assert (walk.reason, walk.run.state) == ("human", "review")
    assert 0 < len(walk.run.context["text"]) <= 40
