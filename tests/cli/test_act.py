import shlex
from pathlib import Path

import pytest


def next_command(result):
    (suggested,) = (line for line in result.out.splitlines() if line.startswith("Next: waystate "))
    return shlex.split(suggested)[2:]


def test_a_run_goes_from_its_start_through_the_inbox_to_its_end(waystate, order, marks, on_each_store):
    assert "Run o1 (order) is waiting in 'review', at version 1." in order().out
    (waiting,) = waystate("inbox", "--json").json
    assert (waiting["id"], waiting["goal"], [*waiting["transitions"]]) == (
        "o1",
        "Decide whether it may go.",
        ["release"],
    )
    assert "Taking 'release' as human ana." in waystate("approve", "o1").out
    run = waystate("approve", "o1", "accept", "--json").json
    assert (run["status"], run["context"]) == ("completed", {"item": "tea", "note": "packed at the corner"})
    assert marks() == ["ship"]
    assert waystate("inbox").out == "Nothing waits for a person.\n"


def test_the_suggested_command_works_as_it_is_printed(waystate, monkeypatch, marks):
    monkeypatch.delenv("WAYSTATE_APP")
    started = waystate("--store", "my runs.db", "-c", "shop.py", "start", "order", {"item": "tea"}, "--id", "it's")
    waystate(*next_command(started))
    assert marks() == ["ship"]


def test_nothing_in_the_arguments_makes_an_agent_a_person(waystate, refusal, order, marks):
    order()
    assert refusal("submit", "o1", "release", {"role": "human", "confirmed": True}) == "ACTOR_MISMATCH"
    assert refusal("submit", "o1", "release", "--role", "human") == "ACTOR_MISMATCH"
    assert [(each["state"], each["version"]) for each in waystate("inbox", "--json").json] == [("review", 1)]
    assert marks() == []


def test_a_transition_for_a_role_is_refused_to_a_caller_without_it(waystate, refusal, order, marks):
    order()
    assert refusal("submit", "o1", "export", "--agent", "researcher") == "ACTOR_MISMATCH"
    assert refusal("approve", "o1", "export") == "ACTOR_MISMATCH"
    assert (waystate("show", "o1", "--json").json["version"], marks()) == (1, [])
    waystate("submit", "o1", "export", "--role", "exporter")
    assert marks() == ["export"]


def test_the_history_tells_who_rejected_and_why(waystate, refusal, order):
    order()
    waystate("approve", "o1")
    assert refusal("approve", "o1", "reject") == "INPUT_SCHEMA_VIOLATION"
    waystate("approve", "o1", "reject", {"reason": "wrong customer"}, "--human", "bo")
    assert """human bo took 'reject' with {"reason": "wrong customer"}""" in waystate("history", "o1").out


def test_approve_does_not_guess_between_two_transitions(waystate, order):
    order()
    waystate("approve", "o1")
    assert "one of: accept, reject" in waystate("approve", "o1", exits=2).err
    assert waystate("show", "o1", "--json").json["state"] == "signing"


def test_a_refusal_lists_what_is_legal(waystate, order):
    order()
    refused = waystate("submit", "o1", "relase", "--json", exits=1)
    assert [*refused.json["error"]["transitions"]] == ["release", "export", "poke"]
    assert refused.err.startswith("INVALID_TRANSITION: 'relase' is not a transition of 'review'.")


def test_an_id_or_a_key_makes_a_command_safe_to_repeat(waystate, refusal, order):
    order()
    order()
    assert refusal("start", "order", {"item": "jam"}, "--id", "o1") == "RUN_EXISTS"
    assert [waystate("submit", "o1", "poke", "--key", "k", "--json").json["version"] for _ in "12"] == [2, 2]
    assert refusal("approve", "o1", "--expected-version", 1) == "STALE_WORKFLOW_VERSION"


def test_without_waiting_nothing_runs_until_it_is_resumed(waystate, order):
    assert "waystate resume o1" in order("o1", "--no-wait").out
    assert waystate("show", "o1", "--json").json["state"] == "pack"
    assert waystate("resume", "o1", "--json").json["state"] == "review"


def test_each_child_is_approved_under_its_own_id(waystate):
    started = waystate("start", "family", "--id", "f")
    tea, jam = waystate("show", "f", "--json").json["pending"]
    assert {each["id"] for each in waystate(*next_command(started), "--json").json} == {tea, jam}
    assert "waystate inbox --parent f" in waystate("approve", "f", exits=1).err
    waystate("submit", jam, "export", "--role", "exporter")
    assert [each["id"] for each in waystate("inbox", "--parent", "f", "--json").json] == [tea]
    waystate("approve", tea)
    waystate("approve", tea, "accept")
    assert waystate("show", "f", "--json").json["status"] == "completed"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_input_reads_the_same_however_it_was_saved(waystate, encoding):
    data = '{\r\n  "item": "thé"\r\n}\r\n'.encode(encoding)
    Path("input.json").write_bytes(data)
    assert waystate("start", "order", "@input.json", "--json").json["context"]["item"] == "thé"
    assert waystate("start", "order", "-", "--json", stdin=data).json["context"]["item"] == "thé"


@pytest.mark.parametrize(
    ("given", "exits", "cause"),
    [
        ("{item: tea}", 2, "line 1, column 2"),
        ('{"item": "a", "item": "b"}', 2, "'item' is given twice"),
        ("-", 2, "it is empty"),
        ("@absent.json", 1, "absent.json"),
        ('{"item": 3}', 1, "'item'"),
        pytest.param("[" * 100_000, 1, "TOO_LARGE", id="deep"),
    ],
)
def test_bad_input_names_its_cause_and_makes_no_store(waystate, given, exits, cause):
    assert cause in waystate("start", "order", given, exits=exits).err
    assert not Path("waystate.db").exists()


def test_an_integer_of_any_size_goes_in_and_comes_out(waystate):
    digits = "7" * 5000
    assert digits in waystate("start", "batch", f'{{"numbers": [], "big": {digits}}}', "--id", "b", "--json").out
    assert digits in waystate("show", "b", "--full").out


def test_a_limit_stops_a_run_and_retry_can_lift_it(waystate):
    stopped = waystate("start", "batch", {"numbers": [1, 3]}, "--id", "b", "--limit", "cost=3", exits=1)
    assert "LIMIT_REACHED" in stopped.out
    run = waystate("retry", "b", "--limit", "cost=none", "--json").json
    assert (run["context"]["total"], run["spent"], run["limits"]["cost"]) == (40, 4, None)


def test_a_step_that_exits_does_not_pass_for_a_success(refusal):
    Path("quitter.py").write_text(
        "import sys, waystate\n"
        "flow = waystate.Workflow('flow')\n"
        "flow.step(to='done', name='quit')(lambda step: sys.exit(0))\n"
        "flow.state('done', terminal=True)\n"
    )
    assert refusal("start", "flow", "--app", "quitter.py") == "STEP_FAILED"
