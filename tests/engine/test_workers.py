"""Workers, leases, closing, and a store that fails under running work."""

import time

import pytest

from tests.engine.flows import ANA, approval, idle, kinds, one_step, refused
from tests.engine.ledger import soon
from waystate import Limits, Retry, StoreError, Transition, Workflow
from waystate.engine import worker
from waystate.journal.store import Commit, Lease


def completes(rt, id):
    soon(lambda: rt.get(id).status == "completed", f"{id} to complete")


def holder(rt, id="run"):
    return rt._engine.store.row(id).holder


def slow(**policy):
    """The first attempt of its first step holds."""

    def first(step):
        if step.attempt == 1:
            step.deps.hold("slow", step)
        step.context["attempt"] = step.attempt

    flow = Workflow("flow")
    flow.step(to="work", **policy)(first)
    return one_step(lambda step: step.deps.mark("next"), workflow=flow)


@pytest.fixture
def claims(monkeypatch):
    """Each time that a worker looks for work. It never looks unless it is woken or something is due."""
    looks, claim = [], worker.Worker._take
    monkeypatch.setattr(worker, "_LOOK_EVERY", 3600)
    monkeypatch.setattr(worker.Worker, "_take", lambda self, found: (claim(self, found), looks.append(self))[0])
    return looks


@pytest.mark.parametrize("elsewhere", [False, True])
def test_an_idle_worker_is_woken_by_new_work_and_by_its_timers(stored, claims, background, elsewhere):
    timed = Workflow("timed")
    timed.state("wait", to={"late": Transition("done", after=0.1)})
    timed.state("done", terminal=True)
    rt = stored(approval(), timed)
    caller = stored(approval(), timed) if elsewhere else rt
    run = caller.start("approval")
    working = background(rt.work)
    soon(lambda: claims)
    completes(caller, caller.submit(run.id, "approve", actor=ANA, wait=False).id)
    completes(caller, caller.start(timed).id)
    rt.close()
    assert working.result(60) is None


def test_a_worker_does_not_spin_over_what_it_cannot_take(stored, claims, ledger, background):
    flow = slow()
    rt, other = stored(flow), stored(flow, one_step(idle, name="foreign"))
    other.start("foreign", wait=False)
    background(other.start, flow, id="run")
    ledger.reached("slow")
    background(rt.work)
    soon(lambda: claims)
    time.sleep(0.4)
    assert (len(claims) < 8, ledger.lines) == (True, ["slow"])


def test_until_idle_leaves_a_back_off_for_later_and_holds_no_lease(stored, ledger, clock):
    flow = one_step(lambda step: step.deps.mark("ran") or 1 / 0, retry=Retry(attempts=2, delay=30))
    stored(flow, clock=clock).start(flow, id="run", wait=False)
    for seconds, times in ((0, 1), (29, 1), (1, 2)):
        clock.advance(seconds)
        rt = stored(flow, clock=clock)
        rt.work(until_idle=True)
        assert (ledger.count("ran"), holder(rt)) == (times, None)


def test_a_worker_drives_many_runs_at_once(plain, ledger, background):
    rt = plain(slow())
    for _ in range(40):
        rt.start("flow", wait=False)
    working = background(rt.work, until_idle=True)
    ledger.reached("slow", 40)
    ledger.release()
    working.result(60)
    assert len(rt.list(status="completed")) == 40


def test_an_endless_run_gives_way_to_those_that_wait_for_a_place(stored, monkeypatch, background):
    monkeypatch.setattr(worker, "_TURN", 0.05)
    endless = Workflow("endless", limits=Limits(steps=None))
    endless.step(name="spin", to="spin")(lambda step: time.sleep(0.005))
    rt = stored(endless, one_step(idle))
    rt.start(endless, id="run", wait=False)
    background(rt.work, concurrency=1)
    soon(lambda: rt.get("run").version)
    completes(rt, rt.start("flow", wait=False).id)
    version = rt.get("run").version
    soon(lambda: rt.get("run").version > version)
    assert kinds(rt, "run", "interrupted") == []


def test_a_holder_on_another_machine_is_replaced_when_its_lease_ends(stored):
    rt = stored(one_step(idle))
    for id, seconds in (("held", 3600), ("run", 0.05)):
        rt.start("flow", id=id, wait=False)
        rt._engine.store.commit(Commit([], Lease(id, None, "elsewhere:1:1:1", seconds)))
    assert rt.resume("run").status == "completed"
    rt.work(until_idle=True)
    assert rt.get("held").version == 0


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_holder_that_was_replaced_is_told_and_commits_nothing(stored, ledger, background, repeatable):
    flow = slow(repeatable=repeatable)
    old, new = stored(flow, lease=0.05), stored(flow)
    old._engine.store.renew = lambda *_: 0.0
    driving = background(old.start, flow, id="run")
    ledger.reached("slow")
    run = new.resume("run")
    assert (driving.result(60), ledger.count("slow cancelled")) == (run, 1)
    assert (run.context, run.error and run.error.code) == (
        ({"attempt": 2}, None) if repeatable else ({}, "OUTCOME_UNKNOWN")
    )


def test_a_worker_that_is_closed_just_as_it_claims_a_run_gives_the_lease_back(stored, background):
    rt = stored(slow(), lease=3600)
    rt.start("flow", id="run", wait=False)
    claim, closing = rt._engine.store.claim, []

    def claim_and_close(*arguments):
        ids = claim(*arguments)
        closing.append(background(rt.close))
        soon(lambda: rt._engine.closing)
        time.sleep(0.05)
        return ids

    rt._engine.store.claim = claim_and_close
    rt.work()
    closing[0].result(60)
    assert (holder(stored()), kinds(stored(), "run", "began")) == (None, [])


def test_a_run_that_a_stopping_worker_gave_back_can_be_resumed_by_the_same_runtime(plain, background):
    rt = plain(one_step(idle))
    rt.start("flow", id="run", wait=False)
    working, claim = worker.Worker(rt._engine, 10, grace=30), rt._engine.store.claim
    rt._engine.store.claim = lambda *arguments: working.stop() or claim(*arguments)
    working.run(until_idle=False)
    assert (rt.get("run").version, background(rt.resume, "run").result(60).status) == (0, "completed")


def test_close_lets_running_work_finish_and_starts_no_more(stored, ledger, background):
    rt = stored(slow())
    driving = background(rt.start, "flow", id="run")
    ledger.reached("slow")
    closing = background(rt.close)
    soon(lambda: rt._engine.closing)
    ledger.release()
    closing.result(60)
    assert (driving.result(60).state, ledger.lines, holder(stored())) == ("work", ["slow"], None)
    assert stored(slow()).resume("run").context == {"attempt": 1}


@pytest.mark.parametrize("timeout", [None, 60])
def test_close_hands_back_what_outlasts_its_grace_and_that_is_no_crash(stored, ledger, background, timeout):
    flow = one_step(lambda step: step.deps.hold("slow"), timeout=timeout)
    calls = []
    for times in range(1, 5):
        rt = stored(flow)
        calls.append(background(rt.start, flow, id="run"))
        ledger.reached("slow", times)
        rt.close(grace=0)
    ledger.release()
    for call in calls:  # One whose own thread was in the step comes back too late to be told how its run stands.
        assert call.result(60).status == "running" if timeout else call.exception(60).code == "STORE_CLOSED"
    assert stored(flow).resume("run").status == "completed"


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("lands", [False, True])
def test_a_result_that_cannot_be_stored_is_kept_and_not_computed_again(plain, ledger, background, timeout, lands):
    rt = plain(slow(repeatable=False, timeout=timeout))
    driving = background(rt.start, "flow", id="run")
    ledger.reached("slow")
    store, commit = rt._engine.store, rt._engine.store.commit

    def full(change):
        if lands and not rt.get("run").version:
            commit(change)
        raise StoreError("STORE_FULL", "The disk is full.")

    store.commit = full
    ledger.release()
    with refused("STORE_FULL"):
        driving.result(60)
    store.commit = commit
    completes(rt, "run")
    assert (ledger.lines, rt.get("run").context) == (["slow", "next"], {"attempt": 1})


def test_a_worker_outlasts_a_store_that_fails_for_a_while(plain, ledger, background):
    rt = plain(one_step(lambda step: step.deps.mark("ran")), lease=0.5)
    rt.start("flow", id="run", wait=False)
    store, commit, failures = rt._engine.store, rt._engine.store.commit, []

    def full(change):
        failures.append(change)
        raise StoreError("STORE_FULL", "The disk is full.")

    store.commit = full
    background(rt.work)
    soon(lambda: failures)
    store.commit = commit
    soon(lambda: rt.get("run").status == "completed", timeout=45)
    assert ledger.lines == ["ran"]


def test_until_idle_raises_when_the_store_failed_under_a_run_that_is_still_due(plain):
    rt = plain(one_step(idle))
    rt.start("flow", wait=False)

    def full(change):
        raise StoreError("STORE_FULL", "The disk is full.")

    rt._engine.store.commit = full
    with refused("STORE_FULL"):
        rt.work(until_idle=True)
