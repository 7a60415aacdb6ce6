"""The process that renews a worker's leases while a step holds the GIL."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.journal.records import READY, following, new, put
from tests.journal.sessions import sessions, sql
from tests.services import PASSWORD, wait_until
from waystate import Runtime, Workflow
from waystate.journal.opening import open_store
from waystate.journal.store import Lease

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests find processes in /proc")

LEASE = 2


def hold_the_gil():
    """Until a byte comes on the standard input. A call through PyDLL keeps the GIL."""
    print("holding", flush=True)
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)


crunch = Workflow("crunch")
crunch.step(to="done", name="compute", repeatable=False)(lambda step: hold_the_gil())
crunch.state("done", terminal=True)


def in_a_step(url, lease):
    with Runtime(url, [crunch], lease=lease) as rt:
        print(rt.start(crunch, id="a").status)


def in_a_commit(url, lease):
    class Keys(list):
        def __iter__(self):
            if self:
                self.clear()
                hold_the_gil()
            return super().__iter__()

    store = open_store(url)
    put(store, new("a", READY), lease=Lease("a", None, "me", lease))
    put(store, following("a", 1, keys=Keys(["k"])), lease=Lease("a", "me", "me"))
    print("committed")


def after_a_claim(url, lease):
    store = open_store(url)
    put(store, new("a", READY), new("theirs", READY), lease=Lease("theirs", None, "other", -1))
    store.claim("me", lease, 0, {"blog": 1}, 1)
    hold_the_gil()


def beside_a_fork(url, lease):
    store = open_store(url)
    put(store, new("a", READY), lease=Lease("a", None, "me", lease))
    if os.fork() == 0:
        signal.pause()
    hold_the_gil()


@contextmanager
def holding_the_gil(where, url, lease=LEASE):
    """A process that holds the lease of the run "a", and the GIL. Its URL is in no argument or variable."""
    code = f"from tests.journal.test_postgres_stand_in import *; {where.__name__}(input(), {lease})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **pipes) as process:
        try:
            print(url, file=process.stdin, flush=True)
            assert process.stdout.readline() == "holding\n"
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def stand_ins(parent):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int(status(folder.name)[1]) == parent and b"stand_in_program" in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return found


def status(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def has_ended(pid):
    try:
        return status(pid)[0] == "Z"
    except OSError:
        return True


def lease_of(url, id="a"):
    """When it ends, and the time."""
    return sql(url, f"SELECT expires, date_part('epoch', clock_timestamp()) FROM waystate.runs WHERE id = '{id}'")[0]


def has_expired(url, id="a"):
    expires, now = lease_of(url, id)
    return expires < now


def assert_kept(url, seconds):
    """Look at the lease again and again, until it has outlived its present end by that long."""
    until = lease_of(url)[0] + seconds

    def outlived():
        expires, now = lease_of(url)
        assert expires > now
        return now > until

    wait_until(outlived)


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pooled"])
def test_a_step_that_holds_the_gil_past_its_lease_keeps_its_run(postgres_url, request, pooled):
    with holding_the_gil(in_a_step, request.getfixturevalue("pgbouncer") if pooled else postgres_url) as process:
        assert_kept(postgres_url, LEASE)
        assert process.communicate("\n")[0] == "completed\n"


def test_a_claimed_run_is_kept_and_another_holders_is_not(postgres_url):
    with holding_the_gil(after_a_claim, postgres_url):
        assert_kept(postgres_url, 1)
        assert has_expired(postgres_url, "theirs")


def test_a_run_is_kept_when_the_gil_is_taken_in_the_middle_of_its_commit(postgres_url, opened):
    rival = opened(postgres_url)
    with holding_the_gil(in_a_commit, postgres_url) as process:
        first = lease_of(postgres_url)[0]

        def renewed():
            assert (
                rival.claim("rival", 60, 0, {"blog": 1}, 1, {each.holder: each.clock for each in rival.holdings()})
                == []
            )
            return lease_of(postgres_url)[0] > first

        wait_until(renewed)
        assert process.communicate("\n")[0] == "committed\n"


def test_a_stopped_process_is_not_covered_until_it_goes_on(postgres_url):
    with holding_the_gil(after_a_claim, postgres_url) as process:
        wait_until(lambda: sessions(postgres_url) == 2, "the stand-in to connect")
        process.send_signal(signal.SIGSTOP)
        stopped = lease_of(postgres_url)[1]
        wait_until(lambda: has_expired(postgres_url))
        assert lease_of(postgres_url)[0] < stopped + 2 * LEASE
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: not has_expired(postgres_url))


@pytest.mark.parametrize("where", [after_a_claim, beside_a_fork])
def test_the_stand_in_ends_when_its_parent_is_killed(postgres_url, where):
    with holding_the_gil(where, postgres_url, lease=600) as process:
        [stand_in] = stand_ins(process.pid)
        process.kill()
        assert wait_until(lambda: has_ended(stand_in))


def test_a_process_that_never_comes_back_is_covered_for_twenty_leases(postgres_url):
    with holding_the_gil(after_a_claim, postgres_url, lease=0.3):
        began = lease_of(postgres_url)[1]
        wait_until(lambda: lease_of(postgres_url)[1] > began + 30 * 0.3)
        assert 15 < (lease_of(postgres_url)[0] - began) / 0.3 < 28


def test_a_lease_that_a_healthy_process_does_not_renew_runs_out(postgres_url, opened):
    put(opened(postgres_url), new("a", READY), lease=Lease("a", None, "me", LEASE))
    first = lease_of(postgres_url)[0]
    wait_until(lambda: has_expired(postgres_url))
    assert lease_of(postgres_url)[0] == first


def test_one_lease_is_renewed_as_a_sign_of_life_though_none_is_overdue(postgres_url):
    with holding_the_gil(after_a_claim, postgres_url, lease=600):
        first = lease_of(postgres_url)[0]
        wait_until(lambda: lease_of(postgres_url)[0] > first)
        assert not has_expired(postgres_url)


def test_the_password_is_in_neither_its_arguments_nor_its_environment(postgres_url):
    with holding_the_gil(after_a_claim, postgres_url) as process:
        [stand_in] = stand_ins(process.pid)
        for shown in ("cmdline", "environ"):
            assert PASSWORD.encode() not in Path(f"/proc/{stand_in}/{shown}").read_bytes()


def test_there_is_one_from_the_first_lease_until_the_store_is_closed(postgres_url, opened):
    before = set(stand_ins(os.getpid()))
    store = opened(postgres_url)
    put(store, new("a"), new("b"))
    assert set(stand_ins(os.getpid())) <= before
    for id in "ab":
        put(store, lease=Lease(id, None, "me", 60))
    [stand_in] = set(stand_ins(os.getpid())) - before
    store.close()
    assert not Path(f"/proc/{stand_in}").exists()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("frozen", True, "not a Python"),
        ("executable", "/absent/uwsgi", "not a Python"),
        ("executable", "/absent/python", "No such file"),
    ],
)
def test_where_none_can_be_started_runs_go_on_with_one_warning(postgres_url, monkeypatch, caplog, name, value, cause):
    errand = Workflow("errand")
    errand.step(to="done", name="run")(lambda step: None)
    errand.state("done", terminal=True)
    monkeypatch.setattr(sys, name, value, raising=False)
    with Runtime(postgres_url, [errand]) as rt:
        assert [rt.start(errand).status for _ in range(2)] == ["completed"] * 2
    [warning] = caplog.messages
    assert cause in warning and "GIL" in warning and PASSWORD not in warning


def test_one_that_is_killed_is_warned_of(postgres_url, opened, caplog):
    before = set(stand_ins(os.getpid()))
    put(opened(postgres_url), new("a"), lease=Lease("a", None, "me", 60))
    [stand_in] = set(stand_ins(os.getpid())) - before
    os.kill(stand_in, signal.SIGKILL)
    assert "ended with status -9" in wait_until(lambda: caplog.text)
