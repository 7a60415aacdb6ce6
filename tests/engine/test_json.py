"""A run as plain JSON, for scripts and web servers."""

import json
from dataclasses import asdict, replace
from datetime import date

from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel, TypeAdapter

from tests.engine.flows import one_step
from waystate import Run, Workflow


class Given(BaseModel):
    day: date


class Trip(Given):
    stops: list[str] = []


def waiting(plain, **options):
    def work(step):
        step.call(len, "abc")
        step.ask_human("Go?")

    rt = plain(one_step(work, workflow=Workflow("flow", context=Trip, **options)))
    return rt, rt.send(rt.start("flow", {"day": "2026-01-02"}).id, "hello", {"n": 1})


def test_a_run_and_its_entries_are_plain_json_of_the_readers_own(plain):
    rt, run = waiting(plain)
    plain_json = run.to_json()
    assert json.loads(json.dumps(plain_json)) == plain_json
    assert plain_json["input"] == run.input == {"day": "2026-01-02", "stops": []}
    assert [task["kind"] for task in plain_json["tasks"]] == ["call", "question"]
    assert plain_json["messages"][0]["arguments"] == {"n": 1}
    plain_json["context"]["stops"].append("changed")
    assert run.to_json()["context"]["stops"] == []
    assert json.loads(json.dumps(rt.history(run.id)[-1].to_json()))["data"] == {"name": "hello", "arguments": {"n": 1}}


def test_the_input_is_what_the_caller_may_give(plain):
    assert waiting(plain, input=Given)[1].input == {"day": "2026-01-02"}


def test_fastapi_and_pydantic_serialise_a_run_however_it_is_declared(plain):
    (_, run), app = waiting(plain), FastAPI()

    @app.get("/declared")
    def declared() -> Run:
        return run

    app.get("/bare")(lambda: run)
    app.get("/nested")(lambda: {"runs": [run]})
    client = TestClient(app)
    assert client.get("/declared").json() == client.get("/bare").json() == run.to_json()
    assert client.get("/nested").json() == {"runs": [run.to_json()]}
    assert client.get("/openapi.json").status_code == 200
    assert json.loads(TypeAdapter(list[Run]).dump_json([run])) == [run.to_json()]


def test_a_run_is_still_a_dataclass(plain):
    _, run = waiting(plain)
    assert replace(run, state="other").context == run.context and replace(run) == run
    assert asdict(run)["status"] == "waiting"
