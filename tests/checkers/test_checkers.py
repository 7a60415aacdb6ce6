"""mypy and pyright find every mistake that is planted in a user's program, and nothing in a correct one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel

from tests.needs import lacking
from waystate import Answer, Run, RunStatus, Runtime, Step, Transition, Workflow

HERE = Path(__file__).parent
PROGRAMS = ["mistakes.py", "correct.py"]


def output(folder, *arguments):
    done = subprocess.run([sys.executable, "-m", *arguments, *PROGRAMS], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def mypy(folder):
    found = map(json.loads, output(folder, "mypy", "--strict", "--output=json").splitlines())
    return {(each["file"], each["line"]): each["message"] for each in found if each["severity"] == "error"}


def pyright(folder):
    if not shutil.which("node"):
        lacking("pyright needs node.")
    (folder / "pyrightconfig.json").write_text('{"reportUnnecessaryComparison": "error"}')
    found = json.loads(output(folder, "pyright", "--outputjson", "--pythonpath", sys.executable))["generalDiagnostics"]
    return {(Path(each["file"]).name, each["range"]["start"]["line"] + 1): each["message"] for each in found}


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_reports_the_planted_mistakes_and_nothing_else(checker, tmp_path):
    for name in PROGRAMS:
        shutil.copy(HERE / name, tmp_path)
    lines = enumerate((HERE / "mistakes.py").read_text().splitlines(), 1)
    planted = {("mistakes.py", number): line for number, line in lines if line.endswith("# wrong")}
    found = checker(tmp_path)
    assert {place: line for place, line in planted.items() if place not in found} == {}
    assert {place: message for place, message in found.items() if place not in planted} == {}


def test_the_correct_program_runs():
    done = subprocess.run([sys.executable, HERE / "correct.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


class Post(BaseModel):
    title: str = "Otters"


def test_type_parameters_change_nothing_at_run_time():
    class Blog(Workflow[Post]): ...

    blog = Blog("blog", context=Post)
    blog.state("review", to=Transition[Post]("done"))
    blog.state("done", terminal=True)
    assert Step[Post, None, int, Post].__origin__ is Step and Answer[Post](True, Post()).value == Post()

    with Runtime(":memory:", [blog]) as rt:
        app = FastAPI()

        @app.post("/runs")
        def start() -> Run[Post]:
            return rt.start(blog)

        @app.get("/runs")
        def runs(status: RunStatus) -> list[Run]:
            return rt.list(status=status)

        client = TestClient(app)
        assert client.post("/runs").json()["context"] == {"title": "Otters"}
        assert len(client.get("/runs?status=waiting").json()) == 1
        assert client.get("/runs?status=done").status_code == 422
