"""What a user writes to give a five-tool agent durability and three rules. added/ has each agent before and after."""

import json
import runpy
import sys
from difflib import ndiff
from pathlib import Path

import pytest

from tests.adapters import frameworks
from tests.adapters.model import KEY, call, plan
from waystate import Runtime

ADDED = Path(__file__).parent / "added"
REFUND = call("refund", order="A-17", amount=20)
LOOKUP = call("look_up_order", order="A-17")
OTHERS = [call("find_orders", email="a@b"), call("track", order="A-17"), call("send_email", email="a@b", text="Hi")]

pytestmark = pytest.mark.parametrize("name", frameworks.NAMES)


def test_at_most_14_lines_are_added_or_changed(name):
    before, after = ((ADDED / f"{name}_{each}.py").read_text().splitlines() for each in ("before", "after"))
    added = [line for line in ndiff(before, after) if line.startswith("+") and line[1:].strip()]
    assert 0 < len(added) <= 14


def test_those_lines_bring_the_three_rules(name, model, tmp_path, monkeypatch, capsys):
    def printed(version, *turns):
        monkeypatch.setattr(sys, "argv", ["agent.py", plan(*turns)])
        runpy.run_path(str(ADDED / f"{name}_{version}.py"))
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    before, after = (json.loads(printed(each, REFUND, LOOKUP, REFUND, REFUND, OTHERS)) for each in ("before", "after"))
    assert before[0] == before[3] == "Refunded 20." and "Call look_up_order" in after[0] and "only once" in after[3]
    assert (after[1:3], after[4:]) == (before[1:3], before[4:])

    printed("after", LOOKUP, call("refund", order="A-17", amount=120))
    with Runtime("runs.db") as rt:
        assert [run.status for run in rt.list("support")] == ["completed", "waiting"]
