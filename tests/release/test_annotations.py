"""An annotation may name what is declared later or only for type checkers, as each Python allows."""

import sys

import pytest

from tests.release.tour import output

PROGRAM = """
from typing import TYPE_CHECKING

from pydantic import BaseModel
from waystate import Runtime, Team, Workflow, Workspace

if TYPE_CHECKING:
    from waystate import Change, Step

wf, team, site = Workflow("wf"), Team("team"), Workspace("site")

@wf.task
def total(step: Step, parts: list[Later]) -> Later | None:
    return Later(n=sum(part.n for part in parts))

@wf.step(to="done")
def go(step: Step[Later]) -> None:
    step.spawn(total, [Later(n=1), Later(n=2)])

wf.state("done", terminal=True)

@team.agent
def first(step: Step) -> Later:
    return Later(n=4)

@team.agent
def second(step: Step, first: Later) -> int:
    return first.n + 1

@site.owner("*")
def owner(step: Step, change: Change) -> str | None:
    return change.message

class Later(BaseModel):
    n: int

with Runtime(":memory:", [wf, team, site]) as rt:
    rt.submit(rt.start(site, id="site").id, "add", {"item": "a"})
    item = rt.submit("site", "tell", {"item": "a", "message": "six"}).context.items["a"]
    print(rt.start(wf).tasks[0].output.n, rt.start(team).context.second, item.content)
"""
lazy = pytest.param("", marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="It needs Python 3.14."), id="lazy")


@pytest.mark.parametrize("first_line", [pytest.param("from __future__ import annotations", id="text"), lazy])
def test_annotations_are_read_only_when_they_are_needed(first_line, tmp_path):
    assert output(tmp_path, sys.executable, "-c", first_line + PROGRAM).split() == ["3", "5", "six"]
