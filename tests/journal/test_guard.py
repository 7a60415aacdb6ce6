"""A store in a file stays whole when its process opens and closes that file, and so loses SQLite's locks."""

import fcntl
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from tests.journal.records import entry, following, new, put, refused, seqs
from tests.release import without_unix
from tests.services import wait_until
from waystate.journal.opening import open_store
from waystate.journal.sqlite import store as sqlite
from waystate.journal.sqlite.guard.linux import LinuxGuard
from waystate.journal.store import Append

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="this needs the locks of Linux")

FORK = multiprocessing.get_context("fork")
CHECKPOINT_LOCK = 121
PAGE = "x" * 3000


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "runs.db"
    with closing(open_store(path)) as store:
        put(store, new("a"), new("b"))
    return path


@pytest.fixture(params=["linux", "posix"])
def any_unix(request, monkeypatch):
    if request.param == "posix":
        request.getfixturevalue("without_ofd_locks")


@pytest.fixture
def without_ofd_locks(monkeypatch):
    monkeypatch.delattr(fcntl, "F_OFD_GETLK")


def search(path):
    """What a step does that looks through its folder."""
    for file in path.parent.iterdir():
        with suppress(FileNotFoundError), file.open("rb") as opened:
            opened.read(100)


def back_up(path):
    shutil.copytree(path.parent, path.parent / "backup")


def elsewhere(path, code, start=""):
    """Run code in another program, with `store` open, and give what it printed. A fork would close our connections."""
    if not hasattr(fcntl, "F_OFD_GETLK"):
        start = "import fcntl; del fcntl.F_OFD_GETLK"
    script = f"""{start}
import os, sys
from tests.journal.records import *
from waystate.journal.sqlite import store as sqlite
sqlite.PATIENCE = 0.1
store = sqlite.SqliteStore(sys.argv[1])
{code}"""
    command = [sys.executable, "-c", script, path]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).strip()


def plain_reader(path, query="SELECT count(*) FROM entries"):
    script = f"import sqlite3; c = sqlite3.connect({str(path)!r}); print(*c.execute({query!r}).fetchone()); c.close()"
    return subprocess.check_output([sys.executable, "-S", "-c", script], text=True).strip()


@contextmanager
def running(work, *arguments):
    process = FORK.Process(target=work, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def until_killed(work):
    with running(lambda: (work(), os.kill(os.getpid(), signal.SIGKILL))) as process:
        process.join()
        assert process.exitcode == -signal.SIGKILL


def stored(path, id):
    assert plain_reader(path, "PRAGMA integrity_check") == "ok"
    with closing(open_store(path)) as store:
        return store.heads([id])[id][0]


def append(store, id, data="{}"):
    (last,) = store.entries(id, limit=1, before=2**32)
    put(store, Append(id, last.hash, [entry(last.seq + 1, data)]))
    return last.seq + 1


def names(path):
    return sorted(file.name for file in path.parent.iterdir())


@pytest.mark.parametrize("visit", [plain_reader, lambda path: elsewhere(path, "store.close()")], ids=["plain", "ours"])
@pytest.mark.parametrize("touch", [search, back_up])
def test_commits_outlast_a_crash_after_the_files_were_read_and_a_reader_came_and_went(path, touch, visit):
    kept = []

    def work():
        kept.append(store := open_store(path))
        append(store, "a")
        touch(path)
        visit(path)
        append(store, "a")

    until_killed(work)
    assert stored(path, "a") == 3


def test_closing_one_of_two_stores_on_a_file_leaves_the_other_guarded(path):
    kept = []

    def work():
        first, second = open_store(path), open_store(path)
        kept.append(second)
        append(first, "a")
        append(second, "a")
        first.close()
        search(path)
        plain_reader(path)
        append(second, "a")

    until_killed(work)
    assert stored(path, "a") == 4


def test_no_other_process_writes_during_a_write_in_which_the_files_are_read(path, opened):
    def work(execute):
        execute("UPDATE @runs SET state = 'mine' WHERE id = 'a'", ())
        search(path)
        elsewhere(path, "with refused('STORE_LOCKED'): put(store, following('b', 1))")

    store = opened(path)
    store._write(work)
    elsewhere(path, "put(store, following('b', 1))")
    assert (store.row("a").summary.state, seqs(store, "b")) == ("mine", [1, 2])


def test_a_read_sees_one_moment_though_the_files_are_read_and_the_log_is_written_over(path, opened, any_unix):
    store = opened(path)
    put(store, following("a", 1, 50, PAGE))
    rewrite = "store._write(lambda execute: execute('UPDATE @entries SET data = ?', [letter * 3000]))"
    moments = iter([lambda: (search(path), store.row("a"), elsewhere(path, f"for letter in 'abcdefgy': {rewrite}"))])

    def pause(data):
        next(moments, lambda: None)()
        return data[0]

    line = sqlite._Line()
    store._lines.append(line)
    store._read("SELECT 1", line=line)
    line.cursor.connection.create_function("pause", 1, pause)
    found = store._read("SELECT pause(data) FROM @entries WHERE length(data) > 100", line=line)
    assert found in ([("x",)] * 50, [("y",)] * 52)


def test_a_long_read_ends_though_another_process_never_stops_checkpointing(path, opened):
    def write():
        store = open_store(path)
        while True:
            append(store, "b", PAGE * 20)

    with running(write):
        store, other = opened(path), opened(path)

        def outlast_a_checkpoint():
            goal = other.heads("b")["b"][0] + 30
            wait_until(lambda: other.heads("b")["b"][0] > goal)

        store._readers[0].cursor.connection.create_function("slowly", 0, outlast_a_checkpoint)
        assert store._read("SELECT id, slowly() FROM @runs WHERE id = 'a'") == [("a", None)]


def holder_of(path, byte):
    with open(f"{path}-shm", "rb") as index:
        asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)
        return struct.unpack("hhqqi4x", fcntl.fcntl(index, fcntl.F_GETLK, asked))[4]


@pytest.mark.parametrize("system", ["linux", "posix", "windows"])
def test_nothing_is_written_during_a_checkpoint_but_reads_go_on_and_a_kill_frees_the_store(path, system):
    """The WAL-reset bug needs a commit while another connection is in a checkpoint."""
    start = {
        "linux": "",
        "posix": "import fcntl; del fcntl.F_OFD_GETLK",
        "windows": f"import runpy; runpy.run_path({without_unix.__file__!r})['hide']()",
    }[system]
    busy = """
print(os.getpid(), file=open(sys.argv[1] + ".pid", "w"), flush=True)
for turn in range(10**9):
    store._write(lambda execute: execute("UPDATE @entries SET data = ? WHERE place >> 32 = 1", [str(turn) * 10**5]))
"""

    def write():
        with suppress(subprocess.CalledProcessError):
            elsewhere(path, busy, start)

    def stopped_in_a_checkpoint():
        os.kill(pid, signal.SIGCONT)
        while holder_of(path, CHECKPOINT_LOCK) != pid:
            pass
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: Path(f"/proc/{pid}/stat").read_text().split()[2] == "T")
        return holder_of(path, CHECKPOINT_LOCK) == pid

    writer, told = threading.Thread(target=write), Path(f"{path}.pid")
    writer.start()
    wait_until(lambda: told.exists() and told.read_text())
    pid = int(told.read_text())
    try:
        wait_until(stopped_in_a_checkpoint)
        blocked = "with refused('STORE_LOCKED'): put(store, following('b', 1))\nprint(seqs(store, 'b'))"
        assert elsewhere(path, blocked, start) == "[1]"
    finally:
        os.kill(pid, signal.SIGKILL)
        writer.join()
    elsewhere(path, "put(store, following('b', 1))", start)
    assert stored(path, "b") == 2


def test_every_commit_is_kept_while_processes_come_and_go_and_read_the_files_without_pause(tmp_path):
    path, ids = tmp_path / "runs.db", "abc"
    acknowledged = FORK.Array("q", len(ids), lock=False)

    def keep_searching():
        while True:
            search(path)

    def write(number):
        threading.Thread(target=keep_searching, daemon=True).start()
        while True:
            with closing(open_store(path)) as store:
                if store.row(ids[number]) is None:
                    put(store, new(ids[number]))
                for _ in range(random.randrange(20)):
                    seq = append(store, ids[number], PAGE * 3)
                    assert seq > acknowledged[number]
                    acknowledged[number] = seq

    for _ in range(8):
        goals = [each + 30 for each in acknowledged]
        with running(write, 0) as a, running(write, 1) as b, running(write, 2) as c:
            while any(done < goal for done, goal in zip(acknowledged, goals, strict=True)):
                assert a.is_alive() and b.is_alive() and c.is_alive()
                assert plain_reader(path, "PRAGMA quick_check") == "ok"
        assert all(stored(path, id) >= done for id, done in zip(ids, acknowledged, strict=True))


def test_many_processes_create_one_store_together_and_each_gets_its_turns(tmp_path, any_unix):
    path, number = tmp_path / "runs.db", 12
    barrier, served = FORK.Barrier(number), FORK.Array("b", number, lock=False)

    def write(me):
        barrier.wait()
        with closing(open_store(path)) as store:
            put(store, new(f"r{me}"))
            for seq in count(1):
                put(store, following(f"r{me}", seq))
                served[me] = seq >= 20
                if all(served):
                    return

    processes = [FORK.Process(target=write, args=(me,)) for me in range(number)]
    for process in processes:
        process.start()
    try:
        wait_until(lambda: all(each.exitcode == 0 for each in processes) or any(each.exitcode for each in processes))
        assert [each.exitcode for each in processes] == [0] * number
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("first", ["read", "write"])
def test_an_index_that_a_killed_writer_left_half_changed_is_rebuilt(path, opened, any_unix, first):
    store = opened(path)
    put(store, following("a", 1))
    tear = f"import os; os.pwrite(os.open('{path}-shm', os.O_RDWR), b'torn', 56)"
    subprocess.run([sys.executable, "-S", "-c", tear], check=True)
    if first == "read":
        assert seqs(store, "a") == [1, 2]
    put(store, following("a", 2))
    assert seqs(store, "a") == [1, 2, 3]


def test_an_index_from_before_a_loss_of_power_is_not_trusted(path, opened):
    kept = []

    def work():
        kept.append(store := open_store(path))
        append(store, "a")
        shutil.copy(f"{path}-shm", f"{path}.old")
        append(store, "a")

    until_killed(work)
    os.replace(f"{path}.old", f"{path}-shm")
    assert seqs(opened(path), "a") == [1, 2, 3]


def test_a_transaction_that_a_kill_left_in_a_rollback_journal_is_undone(path, opened):
    kept = []

    def work():
        kept.append(connection := sqlite3.connect(path, isolation_level=None))
        connection.executescript("PRAGMA journal_mode = DELETE; PRAGMA cache_size = 1; BEGIN")
        connection.execute("UPDATE entries SET data = ?", [PAGE * 100])

    until_killed(work)
    assert names(path) == ["runs.db", "runs.db-journal"]
    store = opened(path)
    put(store, following("a", 1))
    assert store.entries("a") == [entry(1), entry(2)]
    assert plain_reader(path, "PRAGMA journal_mode") == "wal"


def test_the_last_close_folds_the_log_and_leaves_no_side_file_and_no_descriptor(path, any_unix):
    before = len(os.listdir("/proc/self/fd"))
    first, second = open_store(path), open_store(path)
    append(first, "a")
    first.close()
    append(second, "a")
    assert names(path) == ["runs.db", "runs.db-shm", "runs.db-wal"]
    search(path)
    second.close()
    assert names(path) == ["runs.db"] and len(os.listdir("/proc/self/fd")) <= before
    assert stored(path, "a") == 3


@pytest.mark.parametrize("end", ["", "del store; import gc; gc.collect(); os._exit(0)"], ids=["exit", "collected"])
def test_a_store_that_is_never_closed_still_folds_its_log(path, end):
    elsewhere(path, f"put(store, following('a', 1))\n{end}")
    assert names(path) == ["runs.db"] and stored(path, "a") == 2


def test_a_connection_of_the_programs_own_keeps_its_log_when_the_store_closes(path):
    with closing(sqlite3.connect(path)) as own:
        with closing(open_store(path)):
            assert own.execute("SELECT count(*) FROM entries").fetchall() == [(2,)]
            search(path)
        plain_reader(path)
        elsewhere(path, "put(store, following('a', 1))")
        assert own.execute("SELECT count(*) FROM entries").fetchall() == [(3,)]
    open_store(path).close()
    assert names(path) == ["runs.db"]


def test_a_connection_of_the_programs_own_that_closes_last_folds_the_log(path):
    with closing(sqlite3.connect(path)) as own, closing(open_store(path)) as store:
        put(store, following("a", 1))
        own.execute("SELECT * FROM runs").fetchall()
    assert names(path) == ["runs.db"]
    with closing(open_store(path)) as store:
        put(store, following("a", 2))
    assert names(path) == ["runs.db"]


def test_a_store_can_be_deleted_and_made_again_while_the_old_one_is_open(path):
    with ExitStack() as unclosed:
        for round in range(4):
            path.unlink()
            store = unclosed.enter_context(closing(open_store(path)))
            put(store, new(f"run {round}"))
            assert elsewhere(path, f"print(*store.heads(['run {round}', 'run {round - 1}']))") == f"run {round}"


def interrupt(*_):
    raise KeyboardInterrupt


def test_ctrl_c_while_the_log_is_folded_leaves_no_lock(path, monkeypatch):
    store = open_store(path)
    put(store, following("a", 1))
    monkeypatch.setattr(LinuxGuard, "_fold", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.close()
    elsewhere(path, "put(store, following('a', 2))")


def test_ctrl_c_just_before_a_fork_leaves_the_store_to_other_threads(path, monkeypatch):
    with closing(open_store(path)) as store:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(sqlite._Line, "hang_up", interrupt)
            sqlite._before_fork()
        sqlite._after_fork_in_parent()
        with ThreadPoolExecutor() as threads:
            assert threads.submit(lambda: put(store, following("a", 1)) or store.heads("a")).result(30)["a"][0] == 2


def test_a_forked_child_keeps_no_lock_of_a_parent_that_is_killed_while_writing(path):
    reading, writing = os.pipe()

    def work():
        store, own = open_store(path), sqlite3.connect(path)
        own.execute("SELECT * FROM runs").fetchall()  # So the guard stays open through the fork.
        if not os.fork():
            os.close(writing)
            os.read(reading, 1)
            os._exit(0)
        store._write(lambda execute: os.kill(os.getpid(), signal.SIGKILL))

    try:
        with running(work) as parent:
            wait_until(lambda: parent.exitcode == -signal.SIGKILL)
        elsewhere(path, "put(store, following('a', 1))")
        assert names(path) == ["runs.db"]
    finally:
        os.close(writing)
        os.close(reading)


def test_ctrl_c_ends_the_wait_for_another_processs_turn(path, any_unix, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE", 10**6)
    holding = FORK.Event()

    def hold():
        open_store(path)._write(lambda execute: (holding.set(), signal.pause()))

    def wait():
        store = open_store(path)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            put(store, following("a", 1))

    with running(hold):
        holding.wait()
        until_killed(wait)


def test_without_ofd_locks_a_process_whose_log_was_deleted_stops_and_harms_no_later_commit(path, without_ofd_locks):
    def work():
        store = open_store(path)
        append(store, "a")
        search(path)
        plain_reader(path)
        elsewhere(path, "put(store, following('b', 1)); os._exit(0)")
        for use in (lambda: put(store, following("a", 2)), lambda: store.row("a"), lambda: open_store(path)):
            with refused("STORE_UNAVAILABLE") as caught:
                use()
            assert "lost its locks" in caught.value.message
        store.close()

    until_killed(work)
    assert (stored(path, "a"), stored(path, "b")) == (2, 2)


def test_without_ofd_locks_a_write_whose_log_is_deleted_meanwhile_is_not_acknowledged(path, without_ofd_locks):
    def transaction(execute):
        execute("UPDATE @runs SET state = 'mine'", ())
        search(path)
        plain_reader(path)

    def work():
        store = open_store(path)
        with refused("STORE_UNAVAILABLE"):
            store._write(transaction)

    until_killed(work)
    assert stored(path, "a") == 1


def test_without_ofd_locks_the_next_use_takes_the_locks_back(path, without_ofd_locks):
    kept = []

    def work():
        kept.append(store := open_store(path))
        search(path)
        append(store, "a")
        plain_reader(path)
        append(store, "a")

    until_killed(work)
    assert stored(path, "a") == 3
