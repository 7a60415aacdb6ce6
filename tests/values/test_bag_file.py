import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waystate import WaystateError
from waystate.bag.state_bag import StateBag

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits or signals")

# Files of this version are out there. It must load for ever, so add to it and never edit it.
VERSION_1 = """{"format":"waystate.bag","version":1,
"state":{"log":["b","é"],"n":2},
"turns":[
[["set",["log"],["a"]],["set",["tmp"],null]],
[["del",["tmp"]],["append",["log"],["b","é"]]],
[["splice",["log"],0,1,[]],["set",["n"],1]]
]}
"""
HISTORY_1 = [{"log": ["a"], "tmp": None}, {"log": ["a", "b", "é"]}, {"log": ["b", "é"], "n": 1}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bag.json"


def with_turns(*turns):
    return json.dumps({"format": "waystate.bag", "version": 1, "state": {}, "turns": turns})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_version_1_loads_however_an_editor_saved_it(path, encoding):
    path.write_bytes(VERSION_1.replace("\n", "\r\n").encode(encoding))
    bag = StateBag.load(path)
    assert (bag, bag.history) == ({"log": ["b", "é"], "n": 2}, HISTORY_1)


def test_a_bag_is_saved_as_version_1(path):
    bag = StateBag()
    for state in HISTORY_1:
        bag.reset_to(state)
        bag.push_turn()
    bag.increment("n")
    bag.save(str(path))
    assert path.read_bytes() == VERSION_1.encode()


def test_any_json_object_loads_with_no_history(path):
    value = {"version": 2, "state": "idle", "turns": [1], "format": ["other"]}
    path.write_text(json.dumps(value, indent=2))
    bag = StateBag.load(path)
    assert (bag, bag.turn_count) == (value, 0)


def test_awkward_values_come_back(path):
    bag = StateBag(json.loads(VERSION_1) | {"huge": 10**5000, "text": "\0\r\n\u2028\ufeff🦦"})
    bag["deep"] = json.loads("[" * 99 + "]" * 99)
    bag.push_turn()
    bag.save(path)
    loaded = StateBag.load(path)
    assert loaded == loaded.last_snapshot() == bag


def test_the_file_grows_with_the_changes_alone(path):
    bag = StateBag({"messages": []})
    for turn in range(200):
        bag["messages"].append({"text": f"{turn:04}" * 250})
        bag["messages"] = bag["messages"][-50:]
        bag.push_turn()
    bag.save(path)
    assert path.stat().st_size < 1.1 * (200 + 50) * 1000


BAD_FILES = [
    ("", "INVALID_BAG", "it is empty"),
    (VERSION_1[:-3], "INVALID_BAG", "truncated at line 7"),
    ('{"a": "unfinis', "INVALID_BAG", "truncated at line 1, column 7"),
    ("{\n'a': 1}", "INVALID_BAG", "at line 2, column 1"),
    ("[1]", "INVALID_BAG", "a list, not a JSON object"),
    ('{"a": [NaN]}', "INVALID_VALUE", "'a[0]' cannot be stored"),
    ('{"a": ' + "[" * 100_000, "TOO_LARGE", "nests too deeply"),
    (VERSION_1.replace('"version":1', '"version":2'), "STORE_TOO_NEW", "Upgrade waystate"),
    (VERSION_1.replace('"version":1', '"version":"1"'), "INVALID_BAG", "'version'"),
    (VERSION_1.replace('"state"', '"status"'), "INVALID_BAG", "'state'"),
    (VERSION_1.replace('"state"', '"note":1,"state"'), "INVALID_BAG", "'note' is outside 'state'"),
    (with_turns([], {}), "INVALID_BAG", "'turns[1]'"),
    (with_turns([["set", [], []]]), "INVALID_BAG", "'turns[0][0]'"),
    (with_turns([["set", [1], 1]]), "INVALID_BAG", "'turns[0][0]'"),
    (with_turns([["set", ["a"], []], ["append", ["a"], "text"]]), "INVALID_BAG", "'turns[0][1]'"),
    (with_turns([["set", ["a"], [0]], ["splice", ["a"], 1, 1, []]]), "INVALID_BAG", "'turns[0][1]'"),
    (with_turns([["set", ["a"], "\ud800"]]), "INVALID_VALUE", "lone surrogate"),
]


@pytest.mark.parametrize(("text", "code", "message"), BAD_FILES, ids=[message for *_, message in BAD_FILES])
def test_a_bad_file_is_refused_by_place_and_left_alone(path, text, code, message):
    path.write_bytes(text.encode())
    with pytest.raises(WaystateError, match=f"bag.json.*{re.escape(message)}") as caught:
        StateBag.load(path)
    assert (caught.value.code, path.read_bytes()) == (code, text.encode())


def test_a_file_cut_anywhere_is_refused(path):
    whole = VERSION_1.rstrip().encode()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(WaystateError, match=r"bag\.json"):
            StateBag.load(path)


PARTS = st.sampled_from(["a", "b", 0, 1, -1, True, None, 1.0, [], {}, [0], {"a": []}])
PLACES = st.lists(st.sampled_from(["a", "b", 0, -1, True, []]), max_size=3)
OPERATIONS = st.builds(
    lambda kind, place, rest: [kind, place, *rest],
    st.sampled_from(["set", "del", "append", "splice"]),
    PLACES,
    st.lists(PARTS, max_size=3),
)


@given(operations=st.lists(OPERATIONS, max_size=2))
def test_a_tampered_history_is_refused_or_reads_as_json_objects(tmp_path_factory, operations):
    path = tmp_path_factory.getbasetemp() / "tampered.json"
    path.write_text(with_turns([["set", ["a"], [{"a": 1}]], ["set", ["b"], {"a": []}]], operations))
    try:
        last = StateBag.load(path).history[1]
    except WaystateError as error:
        assert "turns[1]" in error.message
    else:
        assert type(last) is dict
        assert json.loads(json.dumps(last)) == last


SAVE = """
import os, resource, sys
from waystate import WaystateError
from waystate.bag.state_bag import StateBag

path, fault, when = sys.argv[1], sys.argv[2], int(sys.argv[3])
bag = StateBag.load(path)
bag["text"] = "x" * 50_000
bag.push_turn()
calls = 0

def kill_at_a_system_call(frame, event, function):
    global calls
    if event == "c_call" and (function.__module__ in ("posix", "fcntl") or function.__name__ == "write"):
        calls += function.__name__ not in ("fspath", "lstat")
        if calls > when:
            os.kill(os.getpid(), 9)

if fault == "kill":
    sys.setprofile(kill_at_a_system_call)
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (when, when))
try:
    bag.save(path)
except WaystateError as error:
    sys.exit(f"{error.code} with {bag.turn_count} turns: {error.message}")
"""


def save_in_a_process(path, fault, when):
    path.write_bytes(VERSION_1.encode())
    return subprocess.run([sys.executable, "-c", SAVE, path, fault, str(when)], capture_output=True, text=True)


@posix
def test_a_kill_at_any_point_of_a_save_leaves_the_old_file_or_the_new(path):
    found = []
    while (done := save_in_a_process(path, "kill", len(found))).returncode == -9:
        found.append(path.read_bytes())
    assert (done.returncode, done.stderr) == (0, "")
    assert set(found) == {VERSION_1.encode(), path.read_bytes()}
    assert StateBag.load(path).turn_count == 4
    assert os.listdir(path.parent) == ["bag.json"]


@posix
@pytest.mark.parametrize("room", [0, 1, 60_000])
def test_a_save_that_runs_out_of_room_says_so_and_leaves_the_old_file(path, room):
    done = save_in_a_process(path, "limit", room)
    assert re.match("UNWRITABLE_FILE with 4 turns: .*bag.json.*free space", done.stderr)
    assert (path.read_bytes(), os.listdir(path.parent)) == (VERSION_1.encode(), ["bag.json"])


@pytest.mark.parametrize("keep", [0, 1, 2, 70])
def test_what_only_forgotten_turns_held_leaves_the_file(tmp_path, keep):
    bag = StateBag({"key": "hunter2", "log": []})
    for turn in range(75):
        bag["log"].append(turn)
        bag.push_turn()
        bag.pop("key", None)
    history, state = list(bag.history), bag.snapshot()
    bag.forget(keep=keep)
    bag["log"].append("more")
    bag.push_turn()
    bag.save(tmp_path / "bag.json")
    assert "hunter2" not in (tmp_path / "bag.json").read_text()
    expected = [*history[75 - keep :], {"log": [*state["log"], "more"]}]
    assert list(bag.history) == list(StateBag.load(tmp_path / "bag.json").history) == expected


@pytest.mark.parametrize("keep", [-1, 1.5, True, None])
def test_forgetting_needs_a_number_of_turns(keep):
    bag = StateBag()
    bag.push_turn()
    with pytest.raises(WaystateError, match="whole number of at least 0"):
        bag.forget(keep)
    bag.forget(5)
    assert bag.turn_count == 1
