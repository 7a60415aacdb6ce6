"""What is particular to a store in a file: bad files, interruptions, and its size."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.journal.records import READY, WAITING, entry, following, new, put, refused, seqs
from tests.services import wait_until
from waystate.journal.opening import open_store
from waystate.journal.sql import layout
from waystate.journal.sqlite import store as sqlite
from waystate.journal.sqlite.group import Group
from waystate.journal.store import Append, Conflict, Lease, Query
from waystate.values.errors import StoreError

unix = pytest.mark.skipif(not hasattr(os, "fork"), reason="this needs fork, users and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def write(path, *appends):
    with closing(open_store(path)) as store:
        put(store, *appends)


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


def in_child(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_looking_creates_no_file_and_writing_needs_the_folder(tmp_path, opened):
    assert opened(tmp_path / "runs.db").rows(Query()) == []
    store = opened(tmp_path / "absent" / "runs.db")
    assert store.row("a") is None
    with refused("STORE_MISSING_FOLDER"):
        put(store, new("a"))
    assert files(tmp_path) == {}
    (tmp_path / "absent").mkdir()
    put(store, new("a"))
    assert seqs(store, "a") == [1]


@pytest.mark.parametrize("name", ["a b#c%41.db", "é😀.db", *(["what?mode=ro", "file:x"] if os.name == "posix" else [])])
def test_a_path_means_just_that_file_even_after_a_change_of_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with closing(open_store(name)) as store:
        monkeypatch.chdir(tmp_path.parent)
        put(store, new("a"))
    assert list(files(tmp_path)) == [name]


def test_an_empty_file_is_a_store_not_yet_created(path, opened):
    path.touch()
    assert not opened(path).exists()
    write(path, new("a"))
    assert opened(path).exists()


@pytest.mark.parametrize("content", [b"x", b"my notes\n" * 500])
def test_a_file_of_another_kind_is_refused_untouched(path, content):
    path.write_bytes(content)
    with refused("NOT_A_STORE"):
        write(path, new("a"))
    with refused("NOT_A_STORE"):
        write(path.parent, new("a"))
    assert files(path.parent) == {path.name: content}


@pytest.mark.parametrize("mode", ["DELETE", "WAL", "crashed"])
def test_another_programs_database_is_refused_untouched(tmp_path, mode):
    (tmp_path / "live").mkdir()
    with closing(sqlite3.connect(tmp_path / "live" / "app.db", isolation_level=None)) as connection:
        connection.execute(f"PRAGMA journal_mode = {'DELETE' if mode == 'DELETE' else 'WAL'}")
        connection.execute("CREATE TABLE runs (id)")
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    folder = tmp_path / ("crashed" if mode == "crashed" else "live")
    before = files(folder)
    with refused("NOT_A_STORE"):
        write(folder / "app.db", new("a"))
    assert files(folder) == before


def test_a_newer_layout_is_refused_untouched(path):
    write(path, new("a"))
    sql(path, "PRAGMA user_version = 999")
    before = files(path.parent)
    with refused("STORE_TOO_NEW"):
        open_store(path)
    assert files(path.parent) == before


def test_an_upgraded_store_equals_a_fresh_one(tmp_path, monkeypatch):
    write(tmp_path / "old.db", new("a"))
    upgrade = "ALTER TABLE @runs ADD note WORD; CREATE INDEX runs_note ON @runs (note)"
    monkeypatch.setattr(layout, "UPGRADES", [*layout.UPGRADES, upgrade])
    open_store(tmp_path / "old.db").close()
    write(tmp_path / "new.db", new("a"))
    old, fresh = (
        sql(tmp_path / name, "SELECT name, sql, user_version FROM sqlite_master, pragma_user_version")
        for name in ("old.db", "new.db")
    )
    assert old == fresh
    assert "runs_note" in [name for name, *_ in old]


@pytest.mark.parametrize("damage", ["cut short", "overwritten", "table dropped"])
def test_a_damaged_store_says_so_and_is_left_as_it_is(path, damage):
    write(path, new("a", entries=[entry(seq, "x" * 900) for seq in range(1, 200)]))
    whole = path.read_bytes()
    if damage == "table dropped":
        sql(path, "DROP TABLE entries")
    else:
        path.write_bytes(whole[:-40960] + (b"\xff" * 40960 if damage == "overwritten" else b""))
    before = files(path.parent)
    with refused("STORE_CORRUPT"), closing(open_store(path)) as store:
        store.entries("a")
    assert files(path.parent) == before


def test_a_locked_store_is_read_at_once_and_written_when_it_is_let_go(path, opened, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE", 0.05)
    write(path, new("a"))
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        store = opened(path)
        assert seqs(store, "a") == [1]
        with refused("STORE_LOCKED"):
            put(store, following("a", 1))
    put(store, following("a", 1))
    assert seqs(store, "a") == [1, 2]


@unix
@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o444, 0o777), (0o666, 0o555), (0o444, 0o555)])
def test_a_read_only_store_can_be_read_and_is_left_untouched(file_mode, folder_mode):
    def work():
        if os.geteuid() == 0:
            os.setuid(65534)
        with closing(open_store(path)) as store:
            assert seqs(store, "a") == [1]
            with refused("STORE_READ_ONLY"):
                put(store, following("a", 1))

    # Another user cannot reach into tmp_path.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.db")
        write(path, new("a"))
        before = files(path.parent)
        path.chmod(file_mode)
        path.parent.chmod(folder_mode)
        in_child(work)
        assert files(path.parent) == before


@unix
def test_a_full_disk_loses_nothing_and_writing_goes_on_once_there_is_room(path, opened):
    def work():
        import resource

        store = open_store(path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
        with refused("STORE_FULL"):
            put(store, new("b"), following("a", 1, data="x" * 400_000))
        with refused("STORE_FULL"):
            put(store, following("a", 1, data="x" * 400_000))
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        put(store, following("a", 1))

    write(path, new("a"))
    in_child(work)
    assert opened(path).heads("ab") == {"a": (2, None)}


@unix
def test_ctrl_c_at_any_moment_leaves_the_store_usable_and_other_threads_unharmed(path):
    def work():
        store, stop, done, armed = open_store(path), threading.Event(), [1], []

        def beside():
            while not stop.is_set():
                put(store, following("b", done[0]))
                done[0] += 1

        def interrupt(*_):
            if armed:
                armed.clear()
                raise KeyboardInterrupt

        # Python drops an exception that lands in a finaliser, such as one of the garbage that this process inherited.
        sys.unraisablehook = lambda dropped: armed.append(True)
        signal.signal(signal.SIGALRM, interrupt)
        thread = threading.Thread(target=beside, daemon=True)
        for round in range(400):
            if round == 200:
                thread.start()
            with suppress(KeyboardInterrupt):
                armed.append(True)
                signal.setitimer(signal.ITIMER_REAL, 0.00001 * (1 + round % 100), 0.05)
                while True:
                    with suppress(Conflict):
                        put(store, following("a", store.heads("a")["a"][0], 2, summary=READY if round % 2 else None))
        assert thread.is_alive()
        stop.set()
        thread.join()
        head = store.heads("a")["a"][0]
        put(store, following("a", head))
        assert head % 2 == 1
        assert open_store(path).heads("ab") == {"a": (head + 1, None), "b": (done[0], None)}

    write(path, new("a"), new("b"))
    in_child(work)


def test_jobs_that_are_ready_together_are_written_together_each_with_its_own_outcome():
    batches, outcomes, let_go = [], {}, threading.Event()

    def write_all(jobs):
        batches.append(jobs)
        let_go.wait(20)
        return [Conflict() if job == 3 else job * 10 for job in jobs]

    def submit(job):
        with suppress(Conflict):
            outcomes[job] = group.submit(job)

    group = Group(write_all)
    threads = [threading.Thread(target=submit, args=(job,)) for job in range(5)]
    for waiting, thread in enumerate(threads):
        thread.start()
        wait_until(lambda waiting=waiting: batches and len(group._queue) == waiting)
    let_go.set()
    for thread in threads:
        thread.join()
    assert (batches, outcomes) == ([[0], [1, 2, 3, 4]], {0: 0, 1: 10, 2: 20, 4: 40})


def test_a_thousand_entries_take_little_more_than_their_text(path):
    with closing(open_store(path)) as store:
        put(store, new("a", entries=[entry(1, "x" * 1200)]))
        for seq in range(1, 1000):
            put(store, Append("a", entry(seq, "x" * 1200).hash, [entry(seq + 1, "x" * 1200)]))
    assert sum(map(len, files(path.parent).values())) < 1_600_000


def test_finding_runs_takes_no_more_work_among_many_than_among_few():
    def work(count):
        store = open_store(":memory:")
        waiting = WAITING._replace(awaiting=400, due=500)
        put(store, *(new(f"r{i}", waiting, labels={"team": "red"}) for i in range(count)))
        rare = READY._replace(status="failed")
        put(store, new("last", rare, "shop", labels={"team": "red", "vip": "y"}), lease=Lease("last", None, "me", -1))
        ticks = []
        store._writer.cursor.connection.set_progress_handler(lambda: ticks.append(1), 10)
        for query in (
            {},
            {"awaiting": True},
            {"since": 0},
            {"since": 400, "after": "r700"},
            {"since": 0, "workflow": "blog", "labels": {"team": "red"}},
            {"since": 0, "workflow": "shop"},
            {"since": 0, "labels": {"vip": "y"}},
            {"awaiting": True, "workflow": "shop"},
            {"workflow": "blog", "statuses": ["failed"]},
            {"statuses": ["waiting", "failed"]},
            {"statuses": ["completed", "failed"], "roots_only": True, "updated_before": 2000},
            {"state": "review", "labels": {"vip": "y"}},
            {"labels": {"team": "red", "vip": "y"}},
            {"labels": {"team": "red"}, "after": "r700"},
            {"root": "last"},
            {"parent": "last"},
            {"prefix": "la"},
        ):
            store.rows(Query(**query, limit=20))
            store.rows(Query(**query, limit=20, newest_first=True))
        assert (len(store.holdings()), store.next_due(0), store.heads(["last"])) == (1, 500, {"last": (1, "me")})
        assert store.changed({"last": 0}) == {"last": 1}
        store.renew("me", -1, ["last"])
        store.touch("me")
        assert store.claim("you", 5, 0, {"blog": 1, "shop": 1}, 5, {"me": 1e300}) == ["last"]
        assert len(store.claim("you", 5, 501, {"blog": 1, "shop": 1}, 5)) == 5
        store.close()
        return len(ticks)

    assert work(5000) < work(1000) * 1.05


def test_opening_a_store_imports_nothing_heavy():
    heavy = {"pydantic", "asyncio", "logging", "psycopg"}
    code = f"import sys, waystate.journal.sqlite.store; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", ["a\0b", "x" * 5000, "\ud800"])
def test_an_impossible_path_is_a_store_error(tmp_path, name):
    with pytest.raises(StoreError):
        write(tmp_path / name, new("a"))
