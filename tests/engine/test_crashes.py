"""Real processes that race, are killed, interrupted and replaced."""

import signal
import sys
import time

import pytest

from tests.engine.flows import ANA, kinds, path, refused
from tests.engine.ledger import soon
from tests.engine.programs import WORKFLOWS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def keys(ledger):
    return [line for line in ledger.lines if line.startswith("key ")]


def ended(rt, id="run"):
    return soon(lambda: (run := rt.get(id)).status in ("completed", "failed") and run, f"{id} to end")


def kill(process):
    process.kill()
    process.wait()


def test_of_two_processes_that_approve_at_once_exactly_one_succeeds(stored, process, ledger):
    rt = stored(*WORKFLOWS)
    ids = [rt.start("approval", {"amount": number}).id for number in range(8)]
    racers = [process("submit", stored.store, "approve", *ids) for _ in range(2)]
    for id in ids:
        ledger.reached(f"ready for {id}", 2)
        ledger.release(id)
    outcomes = zip(*(racer.communicate()[0].split() for racer in racers), strict=True)
    assert [sorted(pair) for pair in outcomes] == [["INVALID_TRANSITION", "completed"]] * 8
    assert [path(rt, id).count("approve") for id in ids] == [1] * 8
    assert [ledger.count(f"paid {number}") for number in range(8)] == [1] * 8


def test_a_running_worker_replaces_a_killed_one_long_before_its_lease_ends(stored, process, ledger, background):
    rt = stored(*WORKFLOWS)
    rt.start("steps", id="run", wait=False)
    first = process("work", stored.store, 3600)
    ledger.reached("second")
    background(rt.work)
    ended(rt, rt.start("quick", wait=False).id)
    first.kill()  # It is not waited for, and so lingers as a zombie.
    assert ended(rt).status == "completed"
    (interrupted,) = kinds(rt, "run", "interrupted")
    assert (interrupted.data["name"], interrupted.data["crash"]) == ("second", True)
    assert (ledger.count("first"), ledger.count("third"), path(rt, "run")) == (1, 1, ["second", "third", "done"])
    assert (len(keys(ledger)), len(set(keys(ledger)))) == (2, 1)


def test_resume_waits_for_a_live_holder_and_goes_on_when_it_dies(stored, process, ledger, background):
    holder = process("start", stored.store, "steps")
    ledger.reached("second")
    rt = stored(*WORKFLOWS)
    resuming = background(rt.resume, "run")
    with pytest.raises(TimeoutError):
        resuming.result(0.2)
    assert len(keys(ledger)) == 1
    kill(holder)
    assert (resuming.result(60).status, len(keys(ledger))) == ("completed", 2)


def test_a_step_that_outlasts_its_lease_keeps_its_run(stored, process, ledger, background):
    rt = stored(*WORKFLOWS, lease=2)
    rt.start("steps", id="run", wait=False)
    process("work", stored.store, 2)
    ledger.reached("second")
    background(rt.work)
    time.sleep(7)
    ledger.release()
    assert (ended(rt).version, len(keys(ledger)), kinds(rt, "run", "interrupted")) == (3, 1, [])


def test_an_action_that_a_crash_interrupted_is_finished_under_its_key_for_its_caller(plain, process, ledger):
    rt = plain(*WORKFLOWS)
    rt.start("gate", id="run")
    ledger.release("run")
    caller = process("submit", plain.store, "go", "run")
    ledger.reached("second")
    kill(caller)
    with refused("BUSY"):
        rt.submit("run", "go")
    assert rt.resume("run").status == "completed"
    assert (kinds(rt, "run", "transition")[0].actor, len(keys(ledger)), len(set(keys(ledger)))) == (ANA, 2, 1)


@pytest.mark.parametrize("verb", ["retry", "resolve"])
@pytest.mark.parametrize("workflow", ["fragile", "fragile gate"])
def test_a_crash_in_unrepeatable_work_waits_for_an_operator(plain, process, ledger, workflow, verb):
    rt = plain(*WORKFLOWS)
    rt.start(workflow, id="run", wait=False)
    if workflow == "fragile gate":
        rt.submit("run", "go", wait=False)
    worker = process("work", plain.store)
    ledger.reached("second")
    kill(worker)
    rt.work(until_idle=True)
    run = rt.resume("run")
    assert (run.status, run.error.code, len(keys(ledger))) == ("failed", "OUTCOME_UNKNOWN", 1)
    run = rt.retry("run") if verb == "retry" else rt.resolve("run", run.error.task_id, None)
    assert (run.status, len(keys(ledger)), len(set(keys(ledger)))) == ("completed", 1 + (verb == "retry"), 1)


@pytest.mark.parametrize(("workflow", "starts"), [("killer", 3), ("killer 4", 4)])
def test_a_step_that_always_kills_its_process_is_given_up(plain, process, ledger, workflow, starts):
    rt = plain(*WORKFLOWS)
    rt.start(workflow, id="run", wait=False)
    exits = [process("catch_up", plain.store).wait() for _ in range(starts + 1)]
    assert (exits, ledger.count("killer")) == ([-signal.SIGKILL] * starts + [0], starts)
    assert rt.get("run").error.code == "CRASH_LOOP"
    assert rt.get("run").error.message.endswith("then retry the run.")


def test_an_action_that_always_kills_its_process_refuses_its_submit_and_says_so(plain, process):
    rt = plain(*WORKFLOWS)
    rt.start("deadly action", id="run")
    rt.submit("run", "go", wait=False)
    assert [process("catch_up", plain.store).wait() for _ in range(4)] == [-signal.SIGKILL] * 3 + [0]
    refusal = rt.history("run")[-1]
    assert (rt.get("run").status, refusal.kind, refusal.data["code"]) == ("waiting", "refused", "CRASH_LOOP")
    assert refusal.data["message"].endswith("then submit again.")


def test_a_healthy_run_that_died_twice_beside_a_killer_is_spared(stored, process, ledger):
    rt = stored(*WORKFLOWS)
    rt.start("killer 3", {"with company": True}, id="run", wait=False)
    rt.start("bystander", id="healthy", wait=False)
    exits = [process("catch_up", stored.store).wait() for _ in range(4)]
    assert (exits, ledger.count("killer")) == ([-signal.SIGKILL] * 3 + [0], 3)
    assert (rt.get("run").error.code, rt.get("healthy").status) == ("CRASH_LOOP", "completed")


@pytest.mark.parametrize("program", ["start", "work_without_closing"])
def test_ctrl_c_reaches_the_caller_and_is_no_crash(stored, process, ledger, program):
    caller = process(program, stored.store, "steps")
    ledger.reached("second")
    caller.send_signal(signal.SIGINT)
    assert (caller.communicate()[0], caller.returncode) == ("", 0)
    rt = stored(*WORKFLOWS)
    assert ["crash" in entry.data for entry in kinds(rt, "run", "interrupted")] == [False]
    assert (rt.resume("run").status, ledger.count("first"), len(set(keys(ledger)))) == ("completed", 1, 1)


@pytest.mark.parametrize("program", ["start", "work_without_closing"])
def test_after_ctrl_c_an_async_step_cleans_up_before_the_process_ends(plain, process, ledger, program):
    caller = process(program, plain.store, "tidy")
    ledger.reached("untidy")
    caller.send_signal(signal.SIGINT)
    assert (caller.wait(), ledger.lines) == (0, ["untidy", "tidied"])


def test_sigterm_lets_the_running_step_finish_and_leaves_the_next_to_another_worker(stored, process, ledger):
    rt = stored(*WORKFLOWS)
    rt.start("steps", id="run", wait=False)
    worker = process("work", stored.store, 3600)
    ledger.reached("second")
    worker.terminate()
    time.sleep(0.3)
    ledger.release()
    assert (worker.wait(), rt.get("run").context) == (0, {"by": worker.pid})
    rt.work(until_idle=True)
    assert (rt.get("run").status, ledger.count("third"), kinds(rt, "run", "interrupted")) == ("completed", 1, [])


def test_a_kill_anywhere_around_a_commit_leaves_all_of_a_steps_work_or_none(stored, process):
    assert process("die_around_a_commit", stored.store, 20).wait() == 0
    rt, found = stored(*WORKFLOWS), set()
    for id in (f"try {number}" for number in range(1, 21)):
        run = rt.get(id)
        held = [entry.data["held"] for entry in kinds(rt, id, "completed") if "held" in entry.data]
        found.add(("leaves" in run.context, len(run.tasks), *held))
        assert run.status == "running" or sorted(run.context["leaves"]) == ["a", "b"]
        run = rt.resume(id)
        assert (run.status, len(run.tasks), sorted(run.context["leaves"])) == ("completed", 2, ["a", "b"])
    assert found == {(False, 0), (True, 2, "done")}


def test_nested_work_goes_on_from_its_pause_in_a_new_process(stored, process, ledger):
    assert process("start", stored.store, "outer").communicate()[0] == "waiting\n"
    rt = stored(*WORKFLOWS)
    rt.submit(rt.get("run").pending[0], "answer", actor=ANA)
    assert (rt.get("run").status, ledger.lines) == ("completed", ["prepare", "first half", "second half"])


def test_an_enum_is_still_an_enum_in_a_new_process(plain, process, ledger):
    assert process("start", plain.store, "triage").wait() == 0
    rt = plain(*WORKFLOWS)
    for id in ("run", rt.start("triage").id):
        rt.submit(id, "go")
    assert ledger.lines == ["<Priority.HIGH: 'high'>"] * 2


def test_an_overdue_timer_fires_once_though_two_workers_find_it(stored, process, ledger):
    rt = stored(*WORKFLOWS)
    rt.start("timed", id="run")
    soon(lambda: time.time() > rt.get("run").created.timestamp() + 1)
    workers = [process("catch_up", stored.store) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert (path(rt, "run"), ledger.lines) == (["late", "done"], ["fired"])


def test_the_step_limit_counts_across_a_kill(stored, process, ledger):
    assert process("loop_until", stored.store, 6).wait() == -signal.SIGKILL
    run = stored(*WORKFLOWS).resume("run")
    assert (run.error.code, "steps=10" in run.error.message, ledger.count("step")) == ("LIMIT_REACHED", True, 10)
    rt = stored(*WORKFLOWS)
    rt.work(until_idle=True)
    assert (rt.resume("run"), ledger.count("step")) == (run, 10)


def test_workers_that_share_a_store_run_each_step_once(stored, process, ledger):
    rt = stored(*WORKFLOWS)
    for _ in range(2):
        process("work", stored.store)
    ledger.reached("working", 2)
    ids = [rt.start("quick", wait=False).id for _ in range(60)]
    soon(lambda: len(rt.list(status="completed")) == 60)
    assert sorted(ledger.lines[2:]) == sorted(ids)
