"""What fuzzing has found, and that its targets reach the parsers. None of this needs atheris."""

import re
from types import SimpleNamespace

import pytest

import waystate
from tests.fuzz.targets import PATCH, TARGETS
from waystate import Runtime, WaystateError, Workflow

FINDS = [
    ("yaml-text", 'include: ["~\\0"]', "INVALID_DEFINITION"),
    ("yaml-text", 'audit: {path: "~a\\0"}', "INVALID_DEFINITION"),
    ("yaml-text", 'store: {kind: sqlite, path: "~\\0"}', "INVALID_DEFINITION"),
    ("replay", PATCH.replace("[2]", "[3]"), "JOURNAL_CORRUPT"),
    ("replay", '[["set",[],5]]', "JOURNAL_CORRUPT"),
    ("replay", '[["set",["a"],NaN]]', "JOURNAL_CORRUPT"),
    ("replay", "[" * 100_000 + "]" * 100_000, "JOURNAL_CORRUPT"),
    ("replay", f'[["splice",["log"],1.0,{10**400},[]]]', "JOURNAL_CORRUPT"),
]
REFUSED = [
    ("expressions", "1 +", "INVALID_DEFINITION"),
    ("paths", "$.nowhere.a", "INVALID_DEFINITION"),
    ("yaml-shape", "\6\0\1\0\0text", "INVALID_DEFINITION"),
    ("replay", PATCH.replace("del", "drop"), "JOURNAL_CORRUPT"),
    ("bag", "{", "INVALID_BAG"),
    ("tool-rules", "arguments.n +", "INVALID_DEFINITION"),
    ("tool-rules", "\1\2\0\1\0\4", "INVALID_DEFINITION"),
]


@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_is_sound(name):
    for seed in TARGETS[name].seeds:
        assert TARGETS[name].run(seed.encode()) is None


@pytest.mark.parametrize(("name", "text", "code"), FINDS + REFUSED, ids=lambda value: ascii(value)[1:40])
def test_bad_input_is_refused_with_a_code(name, text, code):
    with pytest.raises(WaystateError) as caught:
        TARGETS[name].run(text.encode())
    assert caught.value.code == code


PLANTED = {
    "at_most is ignored": ("tool-rules", "waystate.machine.tools.verdict._Judge._is_used_up", lambda *_: False),
    "every condition is true": ("tool-rules", "waystate.definition.cel.expression.Expression.holds", lambda *_: True),
    "replay drops the answers": ("recordings", "waystate.recordings.trial._end", lambda *_: None),
    "a broken line hides the rest": ("recordings", "waystate.recordings.stream._LINE_THAT_OPENS", re.compile(r"\Z")),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_breaks_the_targets_property(fault, monkeypatch):
    name, place, wrong = PLANTED[fault]
    monkeypatch.setattr(place, wrong)
    with pytest.raises(AssertionError):
        for seed in TARGETS[name].seeds:
            TARGETS[name].run(seed.encode())


def test_a_path_that_no_system_could_have_is_refused():
    with pytest.raises(WaystateError, match="cannot be read"):
        waystate.load("~\0")
    with pytest.raises(WaystateError, match="no path can hold"):
        Runtime("~\0")


def test_a_journal_written_by_a_clock_of_whole_seconds_does_not_pass_for_damaged():
    flow = Workflow("flow")
    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow], clock=SimpleNamespace(now=lambda: 5, _skip_to=print)) as rt:
        assert rt.get(rt.start(flow).id).status == "completed"
