"""The runtime's calls: starting, reading, following, and the operator's verbs."""

import os
import sqlite3
import sys
import threading
from contextlib import closing

import pytest

from tests.engine.flows import ANA, approval, boom, idle, kinds, one_step, path, refused
from waystate import Retry, Runtime, Transition, Workflow
from waystate.journal.copy import copy
from waystate.journal.sqlite.store import SqliteStore


def diary():
    flow = Workflow("diary")
    add = Transition(None, action=lambda step: step.context.setdefault("log", []).append(step.arguments["line"]))
    flow.state("open", to={"add": add, "tick": None, "close": "closed"})
    flow.state("closed", terminal=True)
    return flow


def written(rt, *lines, id="run"):
    run = rt.start("diary", id=id)
    for line in lines:
        run = rt.submit(id, "add", {"line": line})
    return run


def test_the_same_id_and_input_give_the_same_run(stored, ledger, background):
    flow = one_step(lambda step: step.deps.mark("ran"))
    runtimes = [stored(flow, approval()) for _ in range(2)]
    starts = [background(rt.start, flow, {"a": 1, "b": 2}, id="run") for rt in runtimes * 3]
    assert {(each.result(60).status, each.result().version) for each in starts} == {("completed", 1)}
    assert (runtimes[0].start(flow, {"b": 2, "a": 1}, id="run").status, ledger.lines) == ("completed", ["ran"])
    for workflow, given in ((flow, {"a": 2}), ("approval", {"a": 1, "b": 2})):
        with refused("RUN_EXISTS", "run"):
            runtimes[0].start(workflow, given, id="run")


def test_a_repeated_key_returns_the_run_and_a_refused_one_can_be_used_again(stored):
    rt = stored(diary())
    written(rt)
    with refused("EXECUTOR_FAILED"):
        rt.submit("run", "add", key="one")
    for each in (rt, rt, stored(diary())):
        assert each.submit("run", "add", {"line": "a"}, key="one", expected_version=0).context == {"log": ["a"]}
    assert [rt.submit("run", "close", key="é\n" * 500).version for _ in range(2)] == [2, 2]


def test_of_racing_submits_only_one_runs_its_action(stored, ledger, background):
    flow = Workflow("flow")
    flow.state("ask", to={"go": Transition("done", action=lambda step: step.deps.mark("acted"))})
    flow.state("done", terminal=True)
    runtimes = [stored(flow) for _ in range(2)]
    for round in range(5):
        id = runtimes[0].start(flow).id
        errors = [each.exception(60) for each in [background(rt.submit, id, "go") for rt in runtimes * 2]]
        assert (errors.count(None), ledger.count("acted")) == (1, round + 1)
        assert {error.code for error in errors if error} <= {"BUSY", "INVALID_TRANSITION"}


def test_explain_changes_nothing_and_sees_due_timers(runtime, clock):
    flow = Workflow("flow")
    flow.state("ask", to={"go": Transition("done", actor="human", action=boom), "late": Transition("done", after=5)})
    flow.state("done", terminal=True)
    rt = runtime(flow, clock=clock)
    run = rt.start(flow)
    assert (rt.explain(run.id, "go", actor=ANA).allowed, rt.explain(run.id, "go").code) == (True, "ACTOR_MISMATCH")
    clock.advance(5)
    assert (rt.explain(run.id, "go", actor=ANA).code, rt.explain("no", "go").code) == (
        "INVALID_TRANSITION",
        "UNKNOWN_RUN",
    )
    assert rt.get(run.id) == run


def test_a_lone_step_runs_on_the_callers_thread_unless_it_has_a_timeout(plain):
    threads = []
    for timeout in (None, 60):
        flow = one_step(lambda step: threads.append(threading.current_thread()), timeout=timeout)
        plain(flow).start(flow)
    assert [each is threading.current_thread() for each in threads] == [True, False]


def test_a_run_is_a_frozen_view_that_shares_nothing(plain):
    rt = plain(diary())
    run = written(rt, "a")
    run.context["log"].append("mine")
    for entry in rt.history("run"):
        entry.data.clear()
    with pytest.raises(AttributeError):
        run.state = "closed"
    earlier = rt.resume("run")
    assert (rt.submit("run", "add", {"line": "b"}).context, earlier.context) == ({"log": ["a", "b"]}, {"log": ["a"]})


def test_runs_are_listed_by_filters_and_in_pages(stored):
    rt = stored(diary(), approval())
    for id in "abcd":
        rt.start("approval" if id in "ab" else "diary", {"text": "a\0b"}, id=id, labels={"odd": str(id in "ac")})
    rt.submit("b", "reject", actor=ANA)

    def ids(**filters):
        return "".join(run.id for run in stored().list(**filters))

    assert (ids(), ids(workflow="diary"), ids(state="ask"), ids(status="waiting")) == ("abcd", "cd", "a", "acd")
    assert (ids(labels={"odd": "True"}), ids(awaiting="human"), ids(limit=2), ids(after="b")) == ("ac", "a", "ab", "cd")
    assert {run.context["text"] for run in rt.list()} == {"a\0b"}


def test_every_version_can_be_read_and_compared(runtime):
    rt = runtime(diary())
    run = written(rt, "a", "b")
    assert [rt.get("run", version).context for version in range(3)] == [{}, {"log": ["a"]}, {"log": ["a", "b"]}]
    assert (rt.diff("run", 0, 1), rt.diff("run", 2, 2)) == ({"log": (None, ["a"])}, {})
    assert (rt.diff("run", 1, 2), rt.diff("run", 2, 1)) == ({"log[1]": (None, "b")}, {"log[1]": ("b", None)})
    assert [entry.seq for entry in rt.history("run", after=2)] == list(range(3, run.seq + 1))
    for version in (3, -1):
        with refused("UNKNOWN_VERSION", "0 to 2"):
            rt.get("run", version)


def test_a_fork_shares_the_past_and_nothing_after_it(stored):
    rt = stored(diary())
    written(rt, "a", "b")
    fork = rt.submit(rt.fork("run", 1).id, "add", {"line": "c"})
    reader = stored()
    assert (reader.get(fork.id).context, reader.get("run").context) == ({"log": ["a", "c"]}, {"log": ["a", "b"]})
    rt.delete(rt.cancel("run").id)
    assert (path(reader, fork), reader.get(fork.id, 1).context) == (["add", "add"], {"log": ["a"]})


def test_nothing_drives_a_fork_until_it_is_resumed(runtime, ledger):
    rt = runtime(approval())
    run = rt.submit(rt.start("approval").id, "approve", actor=ANA)
    fork = rt.fork(run.id, 1)
    rt.work(until_idle=True)
    assert (rt.get(fork.id).state, len(ledger.lines), list(rt.follow(fork.id))[-1].kind) == ("pay", 1, "forked")
    assert (rt.resume(fork.id).status, len(ledger.lines)) == ("completed", 2)


def test_a_version_with_open_tasks_cannot_be_forked(plain):
    flow = one_step(lambda step: step.spawn("idle") and None)
    flow.task(idle)
    rt = plain(flow)
    run = rt.start(flow)
    with refused("BUSY"):
        rt.fork(run.id, 1)
    assert [rt.resume(rt.fork(run.id, version).id).version for version in (0, 2, 3)] == [3] * 3
    assert len(rt.list()) == 4


def test_retries_keep_their_key_and_other_visits_runs_and_forks_get_another(runtime):
    keys = []

    def charge(step):
        keys.append(step.key)
        assert step.attempt > 1

    flow = Workflow("flow")
    flow.step(to={"again": Transition("charge", actor="agent")}, retry=Retry(attempts=2))(charge)
    rt = runtime(flow)
    run = rt.submit(rt.start(flow).id, "again")
    rt.start(flow)
    rt.resume(rt.fork(run.id, 0).id)
    assert (keys[::2] == keys[1::2], len(keys), len(set(keys))) == (True, 8, 4)


def test_an_action_keeps_its_key_for_the_same_arguments_until_it_succeeds(plain):
    keys = []

    def pay(step):
        keys.append(step.key)
        assert len(keys) > 2

    flow = Workflow("flow")
    flow.state("open", to={"pay": Transition(None, action=pay)})
    plain(flow).start(flow, id="run")
    for amount in (1, 2):
        with refused("EXECUTOR_FAILED"):
            plain(flow).submit("run", "pay", {"amount": amount})
    for _ in range(2):
        plain(flow).submit("run", "pay", {"amount": 1})
    assert [keys.index(key) for key in keys] == [0, 1, 0, 3]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_follow_gives_entries_as_they_land_until_the_run_rests(runtime, ledger, background, elsewhere):
    def speak(step):
        step.emit("first")
        step.deps.hold("speaking")
        step.emit("last")

    rt = runtime(one_step(speak))
    rt.start("flow", id="run", wait=False)
    entries = (runtime() if elsewhere else rt).follow("run")
    background(rt.resume, "run")
    seen = [next(entries) for _ in range(3)]
    assert seen[-1].data == {"task": "1", "name": "work", "attempt": 1, "items": ["first"]}
    ledger.release()
    assert [*seen, *entries] == rt.history("run")
    assert [entry.kind for entry in rt.follow("run", after=3)] == ["emitted", "transition"]


def test_follow_ends_when_its_runtime_is_closed():
    with Runtime(":memory:", [one_step(idle)]) as rt:
        following = rt.follow(rt.start("flow", wait=False).id)
        assert next(following).kind == "started"
    assert list(following) == []


def test_many_emits_keep_their_order_in_few_entries(plain):
    rt = plain(one_step(lambda step: [step.emit(number) for number in range(5000)] and None))
    batches = kinds(rt, rt.start("flow"), "emitted")
    assert [item for entry in batches for item in entry.data["items"]] == list(range(5000))
    assert len(batches) < 1000


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entries SET data = replace(data, '\"a\"', '\"x\"') WHERE place % 4294967296 = 4",
        "UPDATE entries SET actor = NULL WHERE place % 4294967296 = 4",
        "DELETE FROM entries WHERE place % 4294967296 = 4",
    ],
)
def test_verify_names_the_first_bad_entry(tmp_path, damage):
    with Runtime(tmp_path / "runs.db", [diary()]) as rt:
        heads = {rt.verify(written(rt, line).id) for line in "ab"}
        with closing(sqlite3.connect(tmp_path / "runs.db")) as database, database:
            assert database.execute(damage).rowcount == 1
        assert len(heads) == 2
        with refused("JOURNAL_CORRUPT", "ntry 4"):
            rt.verify("run")


def test_a_damaged_run_hides_no_other_and_can_be_deleted(tmp_path):
    with Runtime(tmp_path / "runs.db", [diary()]) as rt:
        for id in ("first", "second"):
            written(rt, f"{id} line", id=id)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database, database:
        database.execute("UPDATE entries SET data = replace(data, 'first line', 'other line')")
    with Runtime(tmp_path / "runs.db", [diary()]) as rt:
        damaged, healthy = rt.list()
        assert (damaged.id, damaged.status, damaged.error.code) == ("first", "waiting", "JOURNAL_CORRUPT")
        assert (damaged.context, damaged.transitions, damaged.tasks, healthy.error) == ({}, {}, [], None)
        assert [*rt.migrate("diary").refused] == ["first"]
        with refused("JOURNAL_CORRUPT", "delete"):
            rt.cancel("first")
        rt.delete("first")
        assert rt.list() == [healthy]


def test_a_fork_made_without_the_code_stores_no_other_definition(stored):
    flow = one_step(idle)
    flow.task(boom)
    run, reader = stored(flow).start(flow), stored()
    reader.fork(run.id)
    assert reader._engine.store.shapes_of("flow") == [run._facts.definition.digest]


def test_only_an_ended_run_is_deleted_and_its_id_is_then_free(stored):
    flows = diary(), one_step(boom)
    rt, other = stored(*flows), stored(*flows)
    for id in (written(other, "a").id, rt.start("flow").id):
        with refused("RUN_OPEN", "Cancel"):
            rt.delete(id)
        assert rt.cancel(id) == rt.cancel(id)
        rt.delete(id)
    assert (rt.list(), written(rt, "b").version) == ([], 1)
    assert other.submit("run", "add", {"line": "c"}).context == {"log": ["b", "c"]}
    with refused("RUN_ENDED"):
        rt.cancel(rt.submit("run", "close").id)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_step_is_told_of_a_cancel_and_its_late_result_is_dropped(stored, ledger, background, elsewhere):
    rt = stored(one_step(lambda step: step.deps.hold("slow", step) or step.context.update(late=True)))
    driving = background(rt.start, "flow", id="run")
    ledger.reached("slow")
    cancelled = (stored() if elsewhere else rt).cancel("run")
    assert (driving.result(60), cancelled.context, ledger.lines) == (cancelled, {}, ["slow", "slow cancelled"])


def test_resolve_records_a_tasks_output_for_its_dependents(runtime):
    flow = one_step(lambda step: step.spawn("note", step.spawn("charge")) and None)
    flow.task(lambda step, amount: step.context.update(amount=amount), name="note")

    @flow.task
    def charge(step) -> int:
        raise OSError

    rt = runtime(flow)
    run = rt.start(flow)
    with refused("UNKNOWN_TASK", "(charge)"):
        rt.resolve(run.id, "99", 5)
    with refused("INVALID_VALUE", "output"):
        rt.resolve(run.id, run.error.task_id, "five")
    assert (rt.get(run.id), rt.resolve(run.id, run.error.task_id, 5).context) == (run, {"amount": 5})
    for revive in (lambda: rt.retry(run.id), lambda: rt.resolve(run.id, run.error.task_id, 5)):
        with refused("NOT_FAILED", "completed"):
            revive()


def test_a_retry_can_be_left_to_a_worker(runtime):
    rt = runtime(one_step(lambda step: 1 / (step.attempt - 1) and None))
    assert rt.retry(rt.start("flow", id="run").id, wait=False).status == "running"
    rt.work(until_idle=True)
    assert rt.get("run").status == "completed"


def test_the_store_grows_with_the_messages_and_not_with_their_square(tmp_path):
    sizes = []
    for count in (200, 400):
        with Runtime(tmp_path / f"{count}.db", [diary()]) as rt:
            lines = [os.urandom(1024).hex() for _ in range(count)]
            written(rt, *lines)
            assert rt.get("run", 150).context == {"log": lines[:150]}
        sizes.append(sum(file.stat().st_size for file in tmp_path.glob(f"{count}.db*")))
    assert sizes[1] <= 2.5 * sizes[0]


def test_a_long_journal_is_not_read_to_take_one_transition(tmp_path, monkeypatch):
    flow = Workflow("flow")
    flow.state("open", to={"spin": "spin", "tick": None})

    @flow.step(to=["spin", "open"])
    def spin(step):
        step.context["n"] = step.context.get("n", 0) + 1
        return "spin" if step.context["n"] % 1000 else "open"

    with Runtime(":memory:", [flow]) as rt, Runtime(tmp_path / "runs.db") as on_disk:
        rt.start(flow, id="run")
        for _ in range(20):
            rt.submit("run", "spin")
        copy(rt._engine.store, on_disk._engine.store)
    read, entries = [], SqliteStore.entries
    monkeypatch.setattr(SqliteStore, "entries", lambda *a, **k: read.extend(found := entries(*a, **k)) or found)
    with Runtime(tmp_path / "runs.db", [flow]) as rt:
        assert (rt.submit("run", "tick").context, 0 < len(read) < 150) == ({"n": 20_000}, True)


def test_a_step_may_use_its_runtime(plain):
    def work(step):
        step.context["other"] = rt.start("approval").status
        step.context["own"] = [rt.get(step.run_id).status, rt.explain(step.run_id, "done").code]

    rt = plain(one_step(work), approval())
    assert rt.start("flow").context == {"other": "waiting", "own": ["running", "INVALID_TRANSITION"]}


def test_a_step_never_waits_for_its_own_run_or_an_ancestor(runtime):
    def work(step):
        step.context["seen"] = [rt.resume(id).status for id in (step.run_id, step.parent)]

    child = one_step(work, name="child")
    rt = runtime(child, one_step(lambda step: step.spawn(child) and None))
    assert rt.start("flow").tasks[0].output == {"seen": ["running", "running"]}


def test_an_async_step_never_waits_for_work_that_needs_its_loop(plain, caplog):
    async def work(step):
        if step.run_id == "outer":
            step.context["inner"] = rt.start("flow", id="inner").status

    rt = plain(one_step(work))
    assert (rt.start("flow", id="outer").context, rt.resume("inner").status) == ({"inner": "running"}, "completed")
    assert "asyncio.to_thread" in caplog.text


def test_a_guard_cannot_act_on_a_run(plain):
    flow = Workflow("flow")
    flow.state("ask", to={"go": Transition(None, guard=lambda step: rt.cancel(step.run_id))})
    rt = plain(flow)
    with refused("GUARD_REJECTED", "only reads"):
        rt.submit(rt.start(flow).id, "go")


def test_a_store_in_memory_serves_many_threads(background):
    with Runtime(":memory:", [diary()]) as rt:
        runs = [background(written, rt, "a", "b", id=str(number)) for number in range(8)]
        assert [run.result(60).context for run in runs] == [{"log": ["a", "b"]}] * 8


@pytest.mark.skipif(sys.platform == "win32", reason="needs os.fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_process_can_use_the_runtime_that_it_inherits(plain):
    rt = plain(one_step(idle, timeout=60))
    rt.start("flow")
    if not (pid := os.fork()):
        try:
            rt.start("flow", id="forked")
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    assert rt.get("forked").status == "completed"
