"""What fuzzing has found, and that its targets reach the parsers. None of this needs atheris."""

import pytest

import waystate
from tests.fuzz.targets import PATCH, TARGETS
from waystate import WaystateError

FINDS = [
    ("yaml-text", 'include: ["~\\0"]', "INVALID_DEFINITION"),
    ("yaml-text", 'audit: {path: "~a\\0"}', "INVALID_DEFINITION"),
    ("yaml-text", 'store: {kind: sqlite, path: "~\\0"}', "INVALID_DEFINITION"),
]
REFUSED = [
    ("expressions", "1 +", "INVALID_DEFINITION"),
    ("paths", "$.nowhere.a", "INVALID_DEFINITION"),
    ("yaml-shape", "\6\0\1\0\0text", "INVALID_DEFINITION"),
    ("replay", PATCH.replace("del", "drop"), "JOURNAL_CORRUPT"),
    ("bag", "{", "INVALID_BAG"),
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


def test_a_path_that_no_system_could_have_is_refused():
    with pytest.raises(WaystateError, match="cannot be read"):
        waystate.load("~\0")
