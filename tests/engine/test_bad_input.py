"""Mistakes in definitions, arguments, values and stores each get an error that names the cause, and change nothing."""

import math
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from pydantic import BaseModel

from tests.engine.flows import ANA, approval, idle, one_step, refused
from waystate import Actor, DefinitionError, Limits, Migration, Retry, Runtime, Transition, WaystateError, Workflow
from waystate.definition.policy import pause


class Post(BaseModel):
    tags: list[str] = []


def problems(*workflows):
    with pytest.raises(DefinitionError) as caught:
        Runtime(":memory:", workflows)
    return caught.value


def test_all_of_a_definitions_problems_come_at_once():
    flow = Workflow("flow")
    flow.state("start", to=["hold", "dnoe"])
    flow.state("hold")
    flow.state("audit", to="done")
    flow.state("done", terminal=True)
    error = problems(flow)
    assert (error.code, len(error.problems)) == ("INVALID_DEFINITION", 4)
    for words in ("'hold' has no way out", "'audit' cannot be reached", "'dnoe'"):
        assert words in error.message


def way(**options):
    flow = Workflow("flow")
    flow.state("ask", to={"go": Transition("done", **options)})
    flow.state("done", terminal=True)
    return flow


def generator(step):
    yield


@pytest.mark.parametrize(
    ("define", "cause"),
    [
        (lambda: Workflow("flow"), "no states"),
        (lambda: one_step(idle, name=""), "name"),
        (lambda: one_step(idle, context=dict), "pydantic"),
        (lambda: one_step(idle, on_error="nowhere"), "nowhere"),
        (lambda: one_step(idle, retry=3), "Retry"),
        (lambda: one_step(idle, retries=3), "retries"),
        (lambda: one_step(idle, timeout=0), "timeout"),
        (lambda: one_step(idle, cost=-1), "cost"),
        (lambda: one_step(idle, cost=math.nan), "cost"),
        (lambda: one_step(idle, fallback="other"), "other"),
        (lambda: one_step(idle, retry=Retry(delay=-1)), "delay"),
        (lambda: one_step(idle, retry=Retry(delay=math.nan)), "delay"),
        (lambda: one_step(idle, retry=Retry(attempts=0)), "attempts"),
        (lambda: one_step(lambda: None), "the step as its only argument"),
        (lambda: one_step(generator), "generator"),
        (lambda: one_step(idle, to=5), "5"),
        (lambda: one_step(idle, workflow=one_step(idle)), "twice"),
        (lambda: one_step(idle, workflow=Workflow("flow", limits=Limits(parallel=0))), "parallel"),
        (lambda: one_step(idle, workflow=Workflow("flow", limits={"steps": 1})), "Limits"),
        (lambda: one_step(idle, workflow=Workflow("flow", version="2")), "version"),
        (lambda: one_step(idle, workflow=Workflow("flow", rules=["work"])), "Rule"),
        (lambda: one_step(idle, workflow=Workflow("flow", rules=5)), "Rule"),
        (lambda: one_step(idle, workflow=Workflow("flow", migrations={1: Migration()})), "below 1"),
        (lambda: one_step(idle, workflow=Workflow("flow", version=2, migrations=[Migration()])), "migrations"),
        (lambda: one_step(idle, workflow=Workflow("flow", version=2, migrations={1: Migration(idle)})), "states"),
        (lambda: one_step(idle, workflow=Workflow("flow", version=2, migrations={1: Migration({}, {})})), "function"),
        (lambda: way(after=-1), "after"),
        (lambda: way(after=math.inf), "after"),
        (lambda: way(after=1, actor="human"), "timer"),
        (lambda: way(actor="robot"), "robot"),
        (lambda: way(actor=ANA), "actor"),
        (lambda: way(guard=True), "guard"),
        (lambda: way(action="notify"), "notify"),
        (lambda: way(input=dict), "pydantic"),
        (lambda: "flow", "not a Workflow"),
    ],
)
def test_a_wrong_definition_is_refused_with_its_cause(define, cause):
    with refused("INVALID_DEFINITION", cause):
        Runtime(":memory:", [define()])


def test_two_workflows_cannot_share_a_name():
    assert "'approval'" in problems(approval(), approval()).message


ODD = [None, 5, -1, 2**70, 1.5, math.nan, True, "", "no\0such", "\ud800", "x" * 5000, b"x", [], {1: 2}, {"a": 1}, idle]
CALLS = {
    "start": {"wf": "approval", "input": None, "id": None, "actor": ANA, "labels": None, "limits": None},
    "submit": {"id": "run", "transition": "no", "arguments": None, "actor": ANA, "expected_version": 0, "key": None},
    "explain": {"id": "run", "transition": "approve", "arguments": None, "actor": ANA},
    "resume": {"id": "run"},
    "get": {"id": "run", "version": None},
    "list": dict.fromkeys(["workflow", "state", "status", "labels", "parent", "awaiting", "limit", "after"]),
    "history": {"id": "run", "after": None},
    "follow": {"id": "run", "after": None},
    "diff": {"id": "run", "a": 0, "b": 0},
    "verify": {"id": "run"},
    "fork": {"id": "run", "version": None},
    "cancel": {"id": "no", "actor": ANA},
    "delete": {"id": "run"},
    "retry": {"id": "run", "limits": None},
    "resolve": {"id": "run", "task_id": "1", "output": None},
    "migrate": {"wf": "approval"},
}


def test_no_argument_makes_a_call_raise_anything_but_a_waystate_error(stored):
    rt = stored(approval())
    rt.start("approval", id="run")
    escaped, codes = [], set()
    for call, usual in CALLS.items():
        for name in usual:
            for value in ODD:
                try:
                    result = getattr(rt, call)(**usual | {name: value})
                    list(result) if call == "follow" else None
                except WaystateError as error:
                    codes.add(error.code)
                    assert len(error.message.encode()) < 1000, (call, name)
                except Exception as error:
                    escaped.append(f"{call}({name}={value!r:.20}): {error!r:.100}")
    assert (escaped, [code for code in codes if code.startswith("STORE")]) == ([], [])
    assert (rt.get("run").state, rt.get("run").version) == ("ask", 0)


@pytest.mark.parametrize(
    "call", [call for call, usual in CALLS.items() if "id" in usual and call not in ("start", "explain")]
)
def test_an_unknown_run_is_named_and_looking_creates_no_store(tmp_path, call):
    with Runtime(tmp_path / "runs.db", [approval()]) as rt, refused("UNKNOWN_RUN", "'ghost'", "no store"):
        getattr(rt, call)(**CALLS[call] | {"id": "ghost"})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Runtime(None), "store"),
        (lambda: Runtime(":memory:", lease=0), "lease"),
        (lambda: Runtime(":memory:", clock=5), "clock"),
        (lambda: Runtime(":memory:").close(-1), "grace"),
        (lambda: Actor.human(""), "name"),
    ],
)
def test_a_wrong_setting_is_named(call, cause):
    with refused("INVALID_ARGUMENT", cause):
        call()


@pytest.mark.parametrize(("given", "cause"), [({"tags": 5}, "tags"), ({"tgas": []}, "'tags'?"), ("text", "object")])
def test_a_wrong_input_starts_no_run(plain, given, cause):
    rt = plain(one_step(idle, context=Post))
    with refused("INPUT_SCHEMA_VIOLATION", cause):
        rt.start("flow", given)
    assert rt.list() == []


def test_an_invalid_field_fails_the_step_or_refuses_the_call_and_the_old_context_stays(stored):
    failing = one_step(lambda step: setattr(step.context, "tags", None), context=Post)
    asking = Workflow("asking", context=Post)
    asking.state("ask", to={"tag": Transition(None, action=lambda step: setattr(step.context, "tags", [1, {}]))})
    rt = stored(failing, asking)
    error = rt.start(failing, {"tags": ["a"]}).error
    assert (error.code, "tags" in error.message) == ("INVALID_VALUE", True)
    with refused("INVALID_VALUE", "tags"):
        rt.submit(rt.start(asking, {"tags": ["a"]}).id, "tag")
    assert [(run.version, run.context) for run in stored(failing, asking).list()] == [(0, Post(tags=["a"]))] * 2


def nested(depth):
    return {"in": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize("make", [lambda: "x" * 17 * 2**20, lambda: nested(101)], ids=["large", "deep"])
def test_what_is_too_large_is_refused_wherever_it_enters(plain, make):
    value = make()
    flows = [
        one_step(lambda step: step.context.update(value=value), name="writes"),
        one_step(lambda step: step.emit(value), name="emits"),
        one_step(lambda step: step.spawn("give", value) and None, name="spawns"),
        one_step(lambda step: step.spawn("give") and None, name="returns"),
    ]
    for flow in flows:
        flow.task(lambda step, *_: value, name="give")
    rt = plain(approval(), *flows)
    assert [rt.start(flow).error.code for flow in flows] == ["TOO_LARGE"] * 4
    with refused("TOO_LARGE"):
        rt.start("approval", {"value": value}, id="run")
    with refused("TOO_LARGE"):
        rt.submit(rt.start("approval", id="run").id, "approve", {"value": value}, actor=ANA)
    assert rt.submit("run", "approve", actor=ANA).status == "completed"


def test_a_store_without_its_folder_is_named(tmp_path):
    with pytest.raises(WaystateError, match="folder"):
        Runtime(tmp_path / "missing" / "runs.db", [approval()]).start("approval")


@pytest.mark.parametrize("call", ["start", "submit", "get", "list", "work"])
def test_a_newer_store_is_refused_and_untouched(tmp_path, call):
    file = tmp_path / "runs.db"
    with Runtime(file, [approval()]) as rt:
        rt.start("approval", id="run")
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 999")
    before = file.read_bytes()
    with refused("STORE_TOO_NEW"), Runtime(file, [approval()]) as rt:
        getattr(rt, call)(**CALLS.get(call, {}))
    assert file.read_bytes() == before


@pytest.mark.parametrize("call", ["start", "submit", "get", "list", "resume"])
def test_a_closed_runtime_says_so(plain, call):
    rt = plain(approval())
    rt.start("approval", id="run")
    rt.close()
    with refused("STORE_CLOSED"):
        getattr(rt, call)(**CALLS.get(call, {}))


def test_a_backoff_that_is_given_as_a_timedelta_counts_as_its_seconds():
    retry = Retry(attempts=4, delay=1, backoff=timedelta(seconds=3))
    assert [pause(retry, failures) for failures in (1, 2, 3)] == [1, 3, 9]
