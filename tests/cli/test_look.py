import json
import sqlite3
from contextlib import closing

import pytest


def ids(result):
    return [each["id"] for each in result.json]


def test_list_filters_and_pages_with_the_newest_first(waystate, order, on_each_store):
    order("o1", "--label", "team=red")
    order("o2", item="nul\0inside")
    waystate("start", "wire", "--id", "w", exits=1)
    assert ids(waystate("list", "--json")) == ["w", "o2", "o1"]
    assert ids(waystate("list", "--json", "--state", "review")) == ["o2", "o1"]
    assert ids(waystate("list", "--json", "--status", "failed")) == ["w"]
    assert ids(waystate("list", "--json", "--workflow", "order", "--label", "team=red")) == ["o1"]
    assert "--after o2" in waystate("list", "--limit", 2).err
    assert ids(waystate("list", "--json", "--after", "o2")) == ["o1"]
    assert ids(waystate("inbox", "--json", "--after", "o1")) == ["o2"]
    assert waystate("show", "o2", "--json").json["context"]["item"] == "nul\0inside"


def test_a_unique_prefix_names_a_run_and_a_whole_id_wins(waystate, refusal, order, on_each_store):
    for id in ("ab", "abc", "abd1", "x_y"):
        order(id)
    assert [waystate("show", given, "--json").json["id"] for given in ("ab", "abd", "x")] == ["ab", "abd1", "x_y"]
    assert refusal("cancel", "a") == "AMBIGUOUS_RUN"
    assert "abd1  order  waiting" in waystate("show", "a", exits=1).err
    assert {refusal("cancel", given) for given in ("", "%", "_", "X", "zz")} == {"UNKNOWN_RUN"}


def test_a_table_lines_up_and_fits_the_screen_without_cutting_an_id(waystate, order, monkeypatch):
    order("注文")
    order("o" * 12)
    heading, wide, plain = waystate("inbox").out.splitlines()
    assert heading.index("WORKFLOW") == plain.index("order") == wide.index("order") + 2
    order("p" * 30)
    waystate("approve", "p")
    assert "accept, reject" in waystate("inbox").out
    monkeypatch.setenv("COLUMNS", "72")
    lines = waystate("inbox").out.splitlines()
    assert max(map(len, lines)) <= 72
    assert any(line.startswith("p" * 30) and line.endswith("...") for line in lines)


def test_in_a_pipe_each_entry_of_a_history_is_one_line(waystate, order):
    order()
    waystate("submit", "o1", "x" * 100, exits=1)
    _, started, moved, refused = waystate("history", "o1").out.splitlines()
    assert started.endswith("v0  agent started order in pack")
    assert moved.endswith("v1  pack -> review: the step took 'review'; changed note")
    assert "was refused" in refused and refused.endswith("Legal now: release, export, poke.")


def test_a_history_tells_of_retries_fallbacks_errors_and_actions(waystate):
    waystate("start", "errand", "--id", "e")
    assert "waits for a timer" in waystate("submit", "e", "write", {"text": "hi"}).out
    assert [line.split(maxsplit=3)[3] for line in waystate("history", "e").out.splitlines()[1:]] == [
        "agent started errand in set_out",
        "set_out (task 1) spawned drive",
        "drive (task 2) failed, and will be tried again. STEP_FAILED: 'drive' failed with OSError: no fuel",
        "drive (task 2) failed, and falls back to walk. STEP_FAILED: 'drive' failed with OSError: no fuel",
        "drive (task 2) completed",
        "set_out -> knock: the step took 'knock'",
        "knock (task 3) failed. STEP_FAILED: 'knock' failed with LookupError: nobody in",
        "knock -> door: an error led there. STEP_FAILED: 'knock' failed with LookupError: nobody in",
        """agent asked for 'write' with {"text": "hi"}""",
        """door -> lingering: agent took 'write' with {"text": "hi"}; changed note""",
    ]
    full = waystate("history", "e", "--full").out
    assert all(text in full for text in ("began, attempt 2", "spent 1.5", "emitted: starting up"))


def test_show_draws_the_task_tree_with_the_error_where_it_arose(waystate):
    waystate("start", "batch", {"numbers": [1, 2]}, "--id", "b", exits=1)
    shown = waystate("show", "b").out
    heading, gather, first, second, error, total = shown[shown.index("Tasks:") :].split("\n\n")[0].splitlines()
    assert heading == "Tasks: 2 failed, 1 completed, 1 skipped"
    assert [line.split()[1] for line in (gather, first, second, total)] == ["failed", "completed", "failed", "skipped"]
    assert gather.index("gather: the whole shelf") + 2 == second.index("fetch (2 attempts)")
    assert total.endswith("total (after 3, 4)")
    assert "the shelf is empty" in error
    assert 'shop.py", line' in shown and "Spent: 6 of 100" in shown


def test_among_many_tasks_show_keeps_the_one_that_failed(waystate):
    waystate("start", "batch", {"numbers": [1] * 44 + [2]}, "--id", "b", exits=1)
    brief, full = waystate("show", "b").out, waystate("show", "b", "--full").out
    assert "fetch (2 attempts)" in brief and "and 7 more" in brief
    assert full.count("  fetch") == 45


def test_reading_needs_no_code(waystate, order, monkeypatch):
    order()
    monkeypatch.delenv("WAYSTATE_APP")
    assert "expire: due in 3 d" in waystate("show", "o1").out
    assert waystate("show", "o1", "--at", 0, "--json").json["context"]["note"] == ""
    changes = waystate("diff", "o1", 0, 1, "--json").json["changes"]
    assert changes == {"note": {"old": "", "new": "packed at the corner"}}
    assert waystate("diff", "o1").out.endswith('note\n  - ""\n  + "packed at the corner"\n')
    assert "UNKNOWN_VERSION" in waystate("diff", "o1", 0, 9, exits=1).err
    assert "--app" in waystate("approve", "o1", exits=2).err


@pytest.mark.parametrize("options", [[], ["--children"]])
def test_following_a_history_gives_the_same_entries(waystate, options):
    waystate("start", "family", "--id", "f")
    entries = waystate("history", "f", "--json", *options).json
    followed = [json.loads(line) for line in waystate("history", "f", "--json", "-f", *options).out.splitlines()]
    assert sorted(map(str, followed)) == sorted(map(str, entries))
    assert len({entry["run"] for entry in entries}) == (3 if options else 1)


def test_a_damaged_run_is_named_beside_the_inbox_and_can_be_deleted(waystate, order):
    order("o1")
    order("o2", item="jam")
    with closing(sqlite3.connect("waystate.db")) as db, db:
        db.execute("UPDATE entries SET data = replace(data, 'tea', 'gin')")
    inbox = waystate("inbox", "--json")
    assert ids(inbox) == ["o2"] and "JOURNAL_CORRUPT: Entry 1 of run o1" in inbox.err
    waystate("delete", "o1")
    assert ids(waystate("list", "--json")) == ["o2"]


def test_verify_names_a_journal_that_was_edited_and_goes_on(waystate, order):
    order("o1")
    order("o2", item="jam")
    assert waystate("verify").out == "Verified 2 runs.\n"
    with closing(sqlite3.connect("waystate.db")) as db, db:
        db.execute("UPDATE entries SET data = replace(data, 'tea', 'gin')")
    found = waystate("verify", "--json", exits=1).json
    assert ([*found["verified"]], [*found["broken"]]) == (["o2"], ["o1"])
