"""What holds for every command: its options, its store, and its mistakes."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from waystate.journal.sqlite import store as sqlite

LOOKS = ["list", "inbox", "show o1", "history o1", "diff o1", "verify", "draw --run o1", "migrate --dry-run"]
CHANGES = ["submit o1 poke", "approve o1", "resume o1", "fork o1", "cancel o1", "retry o1", "resolve o1 1", "delete o1"]
ON_A_STORE = [each.split() for each in (*LOOKS, *CHANGES)]
START = ["start", "order", {"item": "tea"}]


def files():
    return {each.name: each.read_bytes() for each in Path().glob("*.db*")}


def sql(statement):
    with closing(sqlite3.connect("waystate.db")) as db, db:
        db.execute(statement)


def test_options_come_before_or_after_the_command_and_beat_the_environment(waystate, monkeypatch):
    monkeypatch.setenv("WAYSTATE_STORE", "from-environment.db")
    waystate(*START)
    monkeypatch.setenv("WAYSTATE_APP", "absent.py")
    waystate("--store", "before.db", "--app", "shop.py", *START)
    waystate(*START, "--store=after.db", "--config", "shop.py")
    waystate("-c", "shop.py", *START, "--store", "both.db")
    assert {*files()} == {"from-environment.db", "before.db", "after.db", "both.db"}


@pytest.mark.parametrize("words", [*ON_A_STORE, ["check"], ["copy"], ["start"], ["worker"]], ids=lambda words: words[0])
def test_each_command_is_listed_and_has_help(waystate, words):
    assert f"\n  {words[0]} " in waystate("--help").out
    told = waystate(words[0], "-h").out
    assert told.startswith(f"Usage: waystate {words[0]}") and "--json" in told
    assert not re.search(r"[{<][a-zA-Z=]|>=|\.\.\.\]\.\.\.", told)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("lsit", "'list'"),
        ("--store", "Name a command"),
        ("show", "RUN"),
        ("list --staus failed", "--status"),
        ("list --status done", "'completed'"),
        ("list --label team", "NAME=VALUE"),
        ("start order --limit costs=1", "cost"),
        ("start order --limit steps=many", "whole number"),
        ("start order --agent a --human b", "not both"),
        ("draw --tasks", "--run"),
        ("demo absent", "publish"),
    ],
)
def test_wrong_usage_exits_2_with_advice(waystate, refusal, words, advice):
    told = waystate(*words.split(), exits=2)
    assert advice in told.err and not told.out
    assert refusal(*words.split(), exits=2) == "USAGE"


@pytest.mark.parametrize(
    "words",
    [
        "start X",
        "start batch X",
        "start wire --id X",
        "start wire --label X=X",
        "start wire --limit cost=X",
        "start wire --human X --role X",
        "submit X poke",
        "submit o1 X",
        "submit o1 poke --key X",
        "list --workflow X --state X --label X=X",
        "list --after X",
        "show o1 --at X",
        "history o1 --after X",
        "diff o1 X",
        "resolve o1 X X",
        "migrate X",
        "delete --ended-before X",
        "copy waystate.db X",
        "check X",
        "check X.yaml",
        "list --store X",
    ],
)
def test_an_odd_argument_ends_in_json_and_never_in_a_traceback(waystate, order, words):
    order()
    for odd in ("", "\udcff", "\x1b[2J\n", "9" * 30, "x" * 5000, "NaN", "@", "."):
        result = waystate(*(word.replace("X", odd) for word in words.split()), "--json", exits=None)
        assert result.code == 0 or result.json["error"]["code"], odd
        assert "\x1b" not in result.out + result.err and "Traceback" not in result.err


def test_only_starting_a_run_makes_a_store(waystate, refusal):
    assert {refusal(*words) for words in [*ON_A_STORE, ["copy", "waystate.db", "other.db"]]} == {"NO_STORE"}
    waystate("worker", "--until-idle")
    assert refusal(*START, "--store", "absent/runs.db") == "STORE_MISSING_FOLDER"
    assert not files() and not Path("absent").exists()


def foreign():
    os.remove("waystate.db")
    sql("CREATE TABLE recipes (name)")


def scrambled():
    data = Path("waystate.db").read_bytes()
    Path("waystate.db").write_bytes(data[:4096] + b"\xaa" * (len(data) - 4096))


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (foreign, "NOT_A_STORE"),
        (lambda: Path("waystate.db").write_text("my shopping list\n" * 100), "NOT_A_STORE"),
        (lambda: sql("PRAGMA user_version = 999"), "STORE_TOO_NEW"),
        (scrambled, "STORE_CORRUPT"),
    ],
    ids=["foreign", "text", "newer", "corrupt"],
)
def test_a_bad_store_is_named_by_every_command_and_left_untouched(refusal, order, spoil, code):
    order()
    spoil()
    before = files()
    every = [*ON_A_STORE, START, ["worker", "--until-idle"], ["copy", "waystate.db", "copy"]]
    assert {words[0]: refusal(*words) for words in every} == {words[0]: code for words in every}
    assert files() == before


def test_a_read_only_store_can_be_looked_at_and_not_changed(waystate, refusal, order, monkeypatch):
    order()
    before = files()
    os.chmod("waystate.db", 0o444)
    if os.access("waystate.db", os.W_OK):  # Root writes whatever the mode says.
        monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    for words in LOOKS:
        waystate(*words.split())
    assert {refusal(*words) for words in (START, ["approve", "o1"], ["cancel", "o1"])} == {"STORE_READ_ONLY"}
    assert files() == before


def test_a_locked_store_can_be_looked_at_and_is_changed_once_it_is_let_go(waystate, refusal, order, marks, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE", 0.05)
    order()
    with closing(sqlite3.connect("waystate.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        for words in LOOKS:
            waystate(*words.split())
        changes = (START, ["approve", "o1"], ["cancel", "o1"], ["fork", "o1"])
        assert ({refusal(*words) for words in changes}, marks()) == ({"STORE_LOCKED"}, [])
    assert waystate("approve", "o1", "--json").json["state"] == "signing"


def test_a_full_disk_is_named_and_loses_nothing(waystate, order, process):
    resource = pytest.importorskip("resource")
    order()
    Path("large.json").write_text(f'{{"item": "{"x" * 2_000_000}"}}')
    for words in (["start", "order"], ["submit", "o1", "poke"]):
        full = process(
            *words, "@large.json", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6,) * 2)
        )
        _, said = full.communicate()
        assert (full.returncode, said.partition(":")[0], said.count("\n")) == (1, "STORE_FULL", 1)
    assert waystate("verify").out == "Verified 1 run.\n"
    assert waystate("submit", "o1", "poke", "--json").json["version"] == 2


@pytest.mark.parametrize("password", ["hunter2", "hunter2%40x", "my hunter2", "x@hunter2", "x/hunter2"])
def test_a_password_is_never_shown(waystate, order, postgres_url, password):
    parts = urlsplit(postgres_url)
    url = f"postgresql://nobody:{password}@{parts.hostname}:{parts.port}{parts.path}"
    # A URL with a stray @ or / would name another host, so it is only ever given where no connection follows.
    reaching = [] if {*"@/"} & {*password} else [["list", "--store", url], ["copy", "waystate.db", url]]
    order()
    for words in (*reaching, ["list", url], ["show", url], [url], ["check", url], ["list", f"--stor={url}"]):
        result = waystate(*words, "--json", exits=None)
        assert result.code and "hunter2" not in result.out + result.err, words


def test_what_is_printed_about_a_working_url_has_no_password(waystate, postgres_url):
    url, password = postgres_url, urlsplit(postgres_url).password
    results = [
        waystate("list", "--store", url, exits=1),
        waystate(*START, "--store", url),
        waystate("show", "absent", "--store", url, exits=1),
        waystate("worker", "--until-idle", "--store", url),
        waystate("copy", url, "backup.db"),
        waystate("copy", "backup.db", url, "--json"),
    ]
    assert "waystate --store URL approve" in results[1].out
    assert not any(password in each.out + each.err for each in results)
