"""Temporal does the queueing, the timers and the failover, and the journal stays the only truth."""

import asyncio
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
from temporalio.client import Client
from temporalio.service import RPCError

from tests.fleet import crew
from tests.fleet.crew import Crew, gated, ledger, order, parcel
from tests.services import ROOT, free_port, wait_until
from waystate import Actor, AsyncRuntime, Retry, Runtime, Step, Transition, WaystateError, Workflow
from waystate.engine.temporal import dispatch as temporal
from waystate.engine.temporal import worker as temporal_worker
from waystate.engine.temporal import workflow as temporal_workflow


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture
def unswept(monkeypatch):
    """Workers find nothing by themselves, so whatever moves was moved by Temporal."""
    monkeypatch.setattr(temporal_worker.TemporalWorker, "_sweep", lambda self, now: None)


@pytest.fixture
def ask(temporal_address, queue):
    """Calls a method of the handle of a run's workflow; None if Temporal knows of none."""

    async def call(id, method):
        handle = (await Client.connect(temporal_address)).get_workflow_handle(f"{queue}/{id}")
        with suppress(RPCError):
            return await getattr(handle, method)()

    return lambda id, method: asyncio.run(call(id, method))


@pytest.fixture
def seen(ask):
    """Temporal's status and events for a run."""
    return lambda id: (
        (found.status.name, ask(id, "fetch_history").events) if (found := ask(id, "describe")) else (None, [])
    )


@pytest.fixture
def pending(ask):
    """The activities of a run that Temporal is waiting for."""
    return lambda id: found.raw_description.pending_activities if (found := ask(id, "describe")) else []


@contextmanager
def working(*arguments, **options):
    with ThreadPoolExecutor(1) as thread, Runtime(*arguments, **options) as rt:
        work = thread.submit(rt.work)
        yield rt
    work.result()


def reaches(rt, id, status="completed"):
    wait_until(lambda: rt.get(id).status == status, f"the run to be {status}")
    return rt.get(id)


def count(events, kind):
    return sum(event.HasField(f"{kind}_event_attributes") for event in events)


def test_one_activity_advances_a_run_until_it_waits_and_temporal_sees_none_of_its_data(store, dispatch, seen, unswept):
    flow = Workflow("flow")

    @flow.step(to=["roll", "review"])
    def roll(step: Step) -> str:
        step.context["rolls"].append(os.urandom(4).hex())
        return "roll" if len(step.context["rolls"]) < 20 else "review"

    flow.state("review", to={"approve": Transition("ship", actor="human")})

    @flow.step(to="done")
    async def ship(step: Step) -> None:
        step.context["shipped"] = True

    flow.state("done", terminal=True)
    with Runtime(store, [flow], dispatch=dispatch) as caller, working(store, [flow], dispatch=dispatch):
        id = caller.start(flow, {"rolls": [], "note": "private"}, wait=False).id
        assert len(reaches(caller, id, "waiting").context["rolls"]) == 20
        wait_until(lambda: seen(id)[0] == "COMPLETED")
        events = seen(id)[1]
        assert count(events, "activity_task_scheduled") == 1
        assert "private" not in str(events)
        caller.submit(id, "approve", actor=Actor.human("ana"), wait=False)
        assert reaches(caller, id).context["shipped"]
        assert caller.verify(id)


def test_a_caller_that_waits_drives_its_own_run_and_leaves_only_the_timer_to_temporal(
    path, tmp_path, dispatch, seen, unswept
):
    with Runtime(path, crew.workflows, tmp_path, dispatch=dispatch) as caller:
        plain, timed = caller.start(parcel), caller.start(order)
    assert (plain.status, seen(plain.id)[0]) == ("completed", None)
    assert (timed.state, seen(timed.id)[0]) == ("cooling", "RUNNING")
    with working(path, crew.workflows, tmp_path, dispatch=dispatch) as rt:
        assert len(reaches(rt, timed.id).context["results"]) == 5


def test_closing_finishes_telling_temporal_and_ends_its_thread(path, dispatch, seen):
    before = set(threading.enumerate())
    with Runtime(path, [parcel], dispatch=dispatch) as rt:
        (thread,) = [each for each in threading.enumerate() if each not in before and each.name == "waystate-loop"]
        ids = [rt.start(parcel, wait=False).id for _ in range(3)]
    wait_until(lambda: not thread.is_alive(), "its thread to end")
    assert [seen(id)[0] for id in ids] == ["RUNNING"] * 3


def test_a_submit_to_a_child_wakes_a_family_that_sleeps_on_a_long_timer(path, dispatch, seen, unswept):
    whole, part = Workflow("whole"), Workflow("part")

    @whole.step(to="done")
    def split(step: Step) -> None:
        step.spawn(part, {})

    part.state("asking", to={"answer": "shaky", "expire": Transition("done", after=10**10)})

    @part.step(to="done", retry=Retry(attempts=2, delay=0.3))
    def shaky(step: Step) -> None:
        step.context["ratio"] = 1 / (step.attempt - 1)

    whole.state("done", terminal=True)
    part.state("done", terminal=True)
    with working(path, [whole, part], dispatch=dispatch) as rt:
        id = rt.start(whole, id="ü" * 255, wait=False).id
        reaches(rt, id, "waiting")
        id = rt.start(whole, wait=False).id
        wait_until(lambda: count(seen(id)[1], "timer_started"))
        rt.submit(rt.get(id).pending[0], "answer", wait=False)
        assert reaches(rt, id).tasks[0].output == {"ratio": 1}


def test_a_long_lived_run_keeps_a_short_history(path, dispatch, seen, unswept, monkeypatch):
    monkeypatch.setattr(temporal_workflow, "HISTORY_EVENTS", 20)
    flow = Workflow("flow")
    flow.state("resting", to={"nudge": "tick", "expire": Transition("tick", after=3600)})

    @flow.step(to="resting")
    def tick(step: Step) -> None:
        step.context["n"] += 1

    with working(path, [flow], dispatch=dispatch) as rt:
        id = rt.start(flow, {"n": 0}).id
        for _ in range(12):
            rt.submit(id, "nudge", wait=False)
            reaches(rt, id, "waiting")
        assert rt.get(id).context["n"] == 12
    status, events = seen(id)
    assert status == "RUNNING"
    assert events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    assert len(events) < 50


def test_a_crash_before_temporal_is_told_strands_nothing(path, tmp_path, dispatch, seen):
    dying = (
        "import os, sys; from tests.fleet.crew import *\n"
        "rt = Runtime(sys.argv[1], workflows, Path(sys.argv[2]), dispatch=sys.argv[3])\n"
        "rt._engine.dispatch.tell = lambda root: None\n"
        "rt.start(parcel, id='ready', wait=False), rt.start(order, id='timed')\n"
        "time.sleep = lambda seconds: os._exit(9)\n"
        "rt.start(parcel, id='held')"
    )
    assert subprocess.run([sys.executable, "-c", dying, path, tmp_path, dispatch], cwd=ROOT).returncode == 9
    ids = ["ready", "timed", "held"]
    assert [seen(id)[0] for id in ids] == [None] * 3
    with working(path, crew.workflows, tmp_path, dispatch=dispatch) as rt:
        for id in ids:
            reaches(rt, id)
            assert count(seen(id)[1], "activity_task_scheduled")


def test_a_reminder_adds_nothing_to_a_backlog_and_restarts_a_terminated_workflow(path, dispatch, ask, seen):
    with Runtime(path, [parcel], dispatch=dispatch) as rt:
        ids = [rt.start(parcel, wait=False).id for _ in range(2)]
        wait_until(lambda: all(seen(id)[0] for id in ids))
        ask(ids[1], "terminate")
        assert seen(ids[1])[0] == "TERMINATED"
        rt._engine.dispatch.spawn(rt._engine.dispatch.remind(ids)).result()
    for id in ids:
        status, events = seen(id)
        assert (status, count(events, "workflow_execution_signaled")) == ("RUNNING", 1)


def test_the_sweep_gets_past_runs_that_no_worker_can_continue(path, dispatch, monkeypatch):
    for name, value in (("_FRONT", 1), ("_SWEEP_EVERY", 0), ("_REMINDERS", (2,))):
        monkeypatch.setattr(temporal_worker, name, value)
    before, after = Workflow("flow"), Workflow("flow")
    for flow, name in ((before, "old"), (after, "new")):
        flow.state(name, to={"woken": Transition("done", after=0.2)})
        flow.state("done", terminal=True)
    with Runtime(path, [before]) as rt:
        stuck = rt.start(before, wait=False).id
    with Runtime(path, [after]) as rt:
        id = rt.start(after, wait=False).id
    with working(path, [after], dispatch=dispatch) as rt:
        reaches(rt, id)
        assert rt.get(stuck).version == 0


def test_a_slow_step_keeps_its_activity_and_a_killed_workers_step_goes_to_another(path, tmp_path, dispatch, pending):
    with Runtime(path, [gated], lease=crew.LEASE, dispatch=dispatch) as rt, Crew(tmp_path, path, dispatch) as workers:
        (first,) = workers.hire()
        id = rt.start(gated, wait=False).id
        wait_until(lambda: ledger(tmp_path))
        (second,) = workers.hire()
        times = set()
        wait_until(lambda: times.update(each.last_heartbeat_time.nanos for each in pending(id)) or len(times) > 3)
        first.kill()
        (tmp_path / "gate").touch()
        assert reaches(rt, id).context["by"] == second.pid
    (_, key, _), (_, again, _) = ledger(tmp_path)
    assert key == again


def test_closing_hands_running_work_to_another_worker(path, tmp_path, dispatch, unswept):
    with working(path, [gated], tmp_path, dispatch=dispatch) as first:
        id = first.start(gated, wait=False).id
        wait_until(lambda: ledger(tmp_path))
        first.close(grace=0)
    (tmp_path / "gate").touch()
    with working(path, [gated], tmp_path, dispatch=dispatch) as second:
        reaches(second, id)
    assert len(ledger(tmp_path)) == 2


def test_the_worker_command_finishes_its_running_step_on_sigterm(path, tmp_path, dispatch):
    (tmp_path / "app.py").write_text(f"from tests.fleet.crew import Path, gated\ndeps = Path({str(tmp_path)!r})")
    options = ["--store", path, "--app", tmp_path / "app.py", "--dispatch", dispatch]
    command = [sys.executable, "-m", "waystate", "worker", *options]
    with Runtime(path, [gated], dispatch=dispatch) as rt, ExitStack() as stack:
        worker = stack.enter_context(subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True))
        stack.callback(worker.kill)
        id = rt.start(gated, wait=False).id
        wait_until(lambda: ledger(tmp_path))
        worker.terminate()
        assert any("Stopping" in line for line in worker.stderr)
        (tmp_path / "gate").touch()
        assert (worker.wait(60), rt.get(id).context) == (0, {"by": worker.pid})


def test_a_run_that_a_worker_cannot_continue_waits_for_one_that_can(path, dispatch, pending, unswept, caplog):
    def version(number, first):
        flow = Workflow("flow", version=number)
        flow.step(to="done", name=first)(lambda step: step.context.update(by=number))
        flow.state("done", terminal=True)
        return flow

    old, new, other = version(1, "work"), version(2, "work"), version(2, "renamed")
    with Runtime(path, [new], dispatch=dispatch) as caller:
        id = caller.start(new, wait=False).id
        for unfit, why in ((old, "DEFINITION_CHANGED"), (other, "CANNOT_CONTINUE")):
            with working(path, [unfit], dispatch=dispatch):
                wait_until(lambda why=why: [each.last_failure.message for each in pending(id)] == [why])
        assert "Its state 'work' is no longer defined" in caplog.text
        assert caller.get(id).version == 0
        with working(path, [new], dispatch=dispatch):
            assert reaches(caller, id).context == {"by": 2}


def test_runs_that_start_while_temporal_is_down_go_on_when_it_is_back(
    path, tmp_path, temporal_server, dispatch, unswept
):
    with working(path, crew.workflows, tmp_path, dispatch=dispatch) as rt:
        temporal_server.stop()
        id = rt.start(parcel, wait=False).id
        temporal_server.start()
        reaches(rt, id)


def test_an_async_runtime_works_until_idle_on_its_own_loop(path, dispatch):
    flow = Workflow("flow")

    @flow.step(to="done")
    async def look(step: Step) -> None:
        step.context["same"] = asyncio.get_running_loop() is step.deps

    flow.state("done", terminal=True)

    async def main():
        async with AsyncRuntime(path, [flow], asyncio.get_running_loop(), dispatch=dispatch) as rt:
            for _ in range(3):
                await rt.start(flow, wait=False)
            await asyncio.gather(rt.work(until_idle=True), rt.work(until_idle=True))
            return [run.context for run in await rt.list()]

    assert asyncio.run(main()) == [{"same": True}] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_script_tells_temporal_before_it_exits_and_a_forked_child_still_records(path, dispatch, seen):
    script = (
        "import os, sys; from tests.fleet.crew import *\n"
        "rt = Runtime(sys.argv[1], workflows, dispatch=sys.argv[2])\n"
        "if not os.fork():\n"
        "    rt.start(parcel, id='child', wait=False), rt.close(), os._exit(0)\n"
        "assert os.wait()[1] == 0\n"
        "rt.start(parcel, id='parent', wait=False)"
    )
    subprocess.run([sys.executable, "-c", script, path, dispatch], cwd=ROOT, check=True)
    assert seen("parent")[0] == "RUNNING"
    with Runtime(path) as rt:
        assert [run.id for run in rt.list()] == ["child", "parent"]


def refusal(path, url):
    with pytest.raises(WaystateError) as caught:
        Runtime(path, dispatch=url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not os.path.exists(path)
    return caught.value


@pytest.mark.parametrize(
    "url",
    ["", "{}", "temporal://{}", "temporal://{}/", "http://{}/q", "temporal://ana:hunter2@{}/q", "temporal://{}/q/r",
     "temporal://{}/q?api_key=hunter2", "temporal://{}/q\n", "temporal://127.0.0.1/q"],
)  # fmt: skip
def test_a_wrong_url_is_refused_without_being_shown(path, url):
    error = refusal(path, url.format(f"127.0.0.1:{free_port()}"))
    assert error.code == "INVALID_ARGUMENT"
    assert "temporal://HOST:PORT/QUEUE" in error.message


def test_a_server_that_cannot_be_used_is_named_with_the_cause_but_not_the_key(path, dispatch, monkeypatch):
    monkeypatch.setattr(temporal, "PATIENCE", 5)
    unknown = refusal(path, f"{dispatch}?namespace=nowhere")
    assert (unknown.code, "Namespace nowhere is not found" in unknown.message) == ("DISPATCH_UNAVAILABLE", True)
    absent = f"temporal://127.0.0.1:{free_port()}/q"
    assert refusal(path, absent).message.startswith(f"{absent} cannot be used")
    monkeypatch.setenv("TEMPORAL_API_KEY", "hunter2")
    assert refusal(path, dispatch).code == "DISPATCH_UNAVAILABLE"


def test_a_missing_extra_says_what_to_install(path, monkeypatch):
    monkeypatch.delitem(sys.modules, "waystate.engine.temporal.dispatch")
    monkeypatch.setitem(sys.modules, "temporalio.client", None)
    error = refusal(path, f"temporal://127.0.0.1:{free_port()}/q")
    assert (error.code, "its extra 'temporal'" in error.message) == ("MISSING_EXTRA", True)
