"""A healthy holder keeps its runs, a silent one loses them, and a commit whose answer is lost counts once."""

import os
import signal
import sqlite3
import sys
import time
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest

from tests.engine.flows import kinds, one_step
from tests.engine.ledger import soon
from tests.engine.programs import WORKFLOWS
from waystate import Runtime, StoreError, Workflow
from waystate.engine.lease import Event, FamilyLease, Where
from waystate.engine.runtime import engine_of
from waystate.engine.system import SYSTEM
from waystate.journal.holder import is_dead, new_holder

unix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and libc")

RUNS = 6
payment = one_step(lambda step: step.deps.hold("paying", step), name="payment", repeatable=False)


def paying(rt, background, ledger):
    """Has the runtime hold some runs, each in the midst of a payment."""
    for _ in range(RUNS):
        rt.start(payment, wait=False)
    background(rt.work, until_idle=True)
    ledger.reached("paying", RUNS)


def assert_undisturbed(rt, ledger):
    ledger.release()
    soon(lambda: not rt.list(status="running"))
    assert [(run.status, kinds(rt, run, "interrupted")) for run in rt.list()] == [("completed", [])] * RUNS
    assert ledger.lines == ["paying"] * RUNS


@pytest.fixture
def jump(store, monkeypatch):
    """Moves the store's clock, and no other."""
    if "://" in store:
        import psycopg

        from waystate.journal.postgres.store import _WORDS

        monkeypatch.setitem(_WORDS, "CLOCK", f"({_WORDS['CLOCK']} + (SELECT seconds FROM public.jump))")
        with psycopg.connect(store, autocommit=True) as database:
            database.execute("CREATE TABLE public.jump AS SELECT 0::float AS seconds")
            yield lambda seconds: database.execute("UPDATE public.jump SET seconds = seconds + %s", [seconds])
    else:
        jumps = []
        shifted = SimpleNamespace(**vars(time) | {"time": lambda: time.time() + sum(jumps)})
        monkeypatch.setattr("waystate.journal.sqlite.file.time", shifted)
        yield jumps.append


def test_a_holder_keeps_its_runs_when_the_stores_clock_jumps(jump, stored, background, ledger):
    holder, rival = stored(payment, lease=600), stored(payment, lease=600)
    paying(holder, background, ledger)
    store = engine_of(rival).store
    (before,) = store.holdings()
    soon(lambda: store.holdings()[0].latest > before.latest + 0.5, "beats that renew only a few leases")
    jump(3600)
    assert store.holdings()[0].clock > before.clock + 3600
    rival.work(until_idle=True)
    assert_undisturbed(rival, ledger)


def test_a_holder_keeps_its_runs_when_the_store_takes_no_writes_for_longer_than_the_lease(plain, background, ledger):
    holder, rival = plain(payment, lease=0.3), plain(payment, lease=0.3)
    paying(holder, background, ledger)
    store = engine_of(rival).store
    with closing(sqlite3.connect(plain.store, timeout=30)) as outage:
        outage.execute("BEGIN IMMEDIATE")
        soon(lambda: all(each.latest < each.clock for each in store.holdings()), "the leases to end")
        working = background(rival.work, until_idle=True)
        soon(lambda: all(each.latest + 1.5 < each.clock for each in store.holdings()), "a suspect's time to pass")
    working.result(60)
    assert_undisturbed(rival, ledger)


@unix
def test_a_holder_keeps_its_runs_while_a_step_holds_the_gil(plain, process, background, ledger):
    rt = plain(*WORKFLOWS, lease=0.5)
    ids = [rt.start(name, wait=False).id for name in ("hog", "fragile", "fragile")]
    process("work", plain.store, 0.5)
    ledger.reached("second", 2)
    ledger.reached("about to hog")
    background(rt.work)
    ledger.release("about to hog")
    soon(lambda: engine_of(rt).store.row(ids[1]).expired, "the lease to end")
    soon(lambda: rt.get(ids[0]).status != "running")
    ledger.release()
    assert [(rt.resume(id).status, kinds(rt, id, "interrupted")) for id in ids] == [("completed", [])] * 3
    assert (ledger.count("hogging"), ledger.count("second")) == (1, 2)


@unix
@pytest.mark.parametrize(("store", "verb"), [("sqlite", "resume"), ("postgres", "work")], indirect=["store"])
def test_a_lease_that_a_stopped_process_loses_is_no_crash(stored, process, ledger, verb):
    rt = stored(*WORKFLOWS, lease=0.5)
    rt.start("steps", id="run", wait=False)
    worker = process("work", stored.store, 0.5)
    ledger.reached("second")
    with ExitStack() as stack:
        if "://" not in stored.store:  # Stopped while it renews its lease, it would keep the file's one write lock.
            stack.enter_context(closing(sqlite3.connect(stored.store, timeout=30))).execute("BEGIN IMMEDIATE")
        worker.send_signal(signal.SIGSTOP)
        os.waitpid(worker.pid, os.WUNTRACED)
    soon(lambda: engine_of(rt).store.row("run").expired, "the lease to end")
    rt.resume("run") if verb == "resume" else rt.work(until_idle=True)
    (interrupted,) = kinds(rt, "run", "interrupted")
    assert (rt.get("run").status, "crash" in interrupted.data) == ("completed", False)


@pytest.fixture
def clone(postgres_url, ledger, background, monkeypatch):
    """A runtime in the midst of payments on a clone of this machine, where no process has its number and age."""
    machine, pid, _, random = new_holder().split(":")
    name = f"{machine}:{pid}:1:{random}"
    if not is_dead(name):
        pytest.skip("this system does not tell when a process began")
    with Runtime(postgres_url, [payment], ledger, lease=600) as rt:
        with monkeypatch.context() as patch:
            patch.setattr(SYSTEM, "new_holder", lambda: name)
            paying(rt, background, ledger)
        yield rt
        ledger.release()


def test_a_holder_that_looks_dead_but_beats_is_not_replaced(clone, postgres_url, background, ledger):
    with Runtime(postgres_url, [payment], ledger) as rival:
        store = engine_of(rival).store
        (before,) = store.holdings()
        background(rival.work)
        background(rival.resume, rival.list()[0].id)
        soon(lambda: all(each.latest > before.latest + 3 for each in store.holdings()), "two suspicions to pass")
        assert_undisturbed(rival, ledger)


def test_one_that_looks_dead_and_is_silent_is_replaced_long_before_its_lease_ends(clone, postgres_url, ledger):
    def cut_off(*_):
        raise StoreError("STORE_UNAVAILABLE", "The network is down.")

    engine_of(clone).store.renew = cut_off
    with Runtime(postgres_url, [payment], ledger) as rival:
        rival.work(until_idle=True)
        assert [run.error.code for run in rival.list()] == ["OUTCOME_UNKNOWN"] * RUNS
        assert all(kinds(rival, run, "interrupted")[0].data["crash"] for run in rival.list())
    ledger.reached("paying cancelled", RUNS)


order = Workflow("order")


@order.step(to="work")
def quote(step):
    step.deps.mark("quoted")
    step.spend(1)


one_step(lambda step: step.deps.mark("paid") or step.spend(2), workflow=order, repeatable=False)


def fail_once(store, when, lands):
    """The first commit with an entry that `when` picks raises, though it may have landed. Gives those that raised."""
    commit, failed = store.commit, []

    def failing(given):
        if failed or not any(when(entry) for append in given.appends for entry in append.entries):
            return commit(given)
        failed.append(given)
        if lands:
            commit(given)
        raise StoreError("STORE_UNAVAILABLE", "The answer was lost.")

    store.commit = failing
    return failed


@pytest.mark.parametrize("lands", [True, False], ids=["landed", "lost"])
@pytest.mark.parametrize("words", ['"cost":1', '"fragile"', '"cost":2', '"to":"done"'])
def test_a_commit_that_raises_stores_no_spend_twice_and_leaves_no_payment_out(runtime, ledger, words, lands):
    rt = runtime(order)
    rt.start(order, id="run", wait=False)
    failed = fail_once(getattr(rt, "_runtime", rt)._engine.store, lambda entry: words in entry.data, lands)
    with suppress(StoreError):
        rt.resume("run")
    soon(lambda: rt.get("run").status != "running")
    run = rt.get("run")
    assert (len(failed), run.status, run.spent, ledger.lines) == (1, "completed", 3, ["quoted", "paid"])
    assert ([entry.data["cost"] for entry in kinds(rt, run, "spent")], kinds(rt, run, "interrupted")) == ([1, 2], [])


FREE, FOREIGN, DOUBTFUL, HELD, YIELDING = (Where[name] for name in ("FREE", "FOREIGN", "DOUBTFUL", "HELD", "YIELDING"))
EVENTS = [Event.FOUND_FREE, Event.FOUND_FOREIGN, Event.FOUND_DOUBTFUL, Event.KEPT, Event.ASKED_FOR, Event.ENDED]
# For each place: the events that lead there, and where each of EVENTS leads from there.
TABLE = {
    FREE: ([], [FREE, FOREIGN, DOUBTFUL, HELD, FREE, FREE]),
    FOREIGN: ([Event.FOUND_FOREIGN], [FREE, FOREIGN, DOUBTFUL, HELD, FOREIGN, FREE]),
    DOUBTFUL: ([Event.FOUND_DOUBTFUL], [FREE, FOREIGN, DOUBTFUL, HELD, DOUBTFUL, FREE]),
    HELD: ([Event.KEPT], [HELD, HELD, HELD, HELD, YIELDING, FREE]),
    YIELDING: ([Event.KEPT, Event.ASKED_FOR], [YIELDING] * 5 + [FREE]),
}


@pytest.mark.parametrize("where", Where)
def test_a_lease_is_ours_from_when_it_is_kept_until_it_ends_and_yields_for_good(plain, where):
    (way, expected), engine = TABLE[where], engine_of(plain())
    for event in Event:
        lease = FamilyLease(engine, "run")
        for each in (*way, event):
            lease.on(each)
        assert (lease.where, lease.is_held) == (then := expected[EVENTS.index(event)], then in (HELD, YIELDING))
