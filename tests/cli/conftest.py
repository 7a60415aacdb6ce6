"""The command, called in this process or as one of its own, from a folder that holds shop.py."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from waystate.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("WAYSTATE_STORE", "COLUMNS", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WAYSTATE_APP", "shop.py")
    monkeypatch.setenv("LOGNAME", "ana")
    monkeypatch.setenv("TERM", "xterm")
    yield tmp_path
    for name, module in [*sys.modules.items()]:
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def on_each_store(store, monkeypatch):
    monkeypatch.setenv("WAYSTATE_STORE", store)
    return store


def spelled(words):
    return [json.dumps(word) if isinstance(word, dict) else str(word) for word in words]


@pytest.fixture
def waystate(capfd, monkeypatch):
    """Call the command and check its exit code. A dict among the words is given as JSON."""

    def call(*words, exits=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capfd.readouterr()
        result = Result(main(spelled(words)), *capfd.readouterr())
        assert exits is None or result.code == exits, result
        return result

    return call


@pytest.fixture
def refusal(waystate):
    """Call the command with --json, and give the code of the error that it must end in."""
    return lambda *words, exits=1: waystate("--json", *words, exits=exits).json["error"]["code"]


@pytest.fixture
def order(waystate):
    """Start an order, which then waits in review."""
    return lambda id="o1", *words, item="tea": waystate("start", "order", {"item": item}, "--id", id, *words)


@pytest.fixture
def process():
    """Start the command as a process, which does not outlive the test."""
    started = []

    def start(*words, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "waystate", *spelled(words)]
        started.append(subprocess.Popen(command, text=True, **streams | options))
        return started[-1]

    yield start
    for each in started:
        with each:
            each.kill()


@pytest.fixture
def marks():
    """What the shop's steps have done so far."""
    return lambda: Path("marks").read_text().splitlines() if Path("marks").exists() else []
