"""A store of layout 1 is upgraded while the first release's own code is at work on it."""

import multiprocessing
import os
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.engine.flows import kinds, refused
from tests.engine.ledger import Ledger, soon
from tests.release.history import ROOT, extract
from tests.release.rolling import LINE, WORKFLOWS
from waystate import Runtime
from waystate.engine.runtime import engine_of


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    return extract(tmp_path_factory.mktemp("released"), "src") / "src"


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


@pytest.fixture
def released(released_source, ledger):
    """Starts a program of `rolling` under the released code. Its log goes to `log.txt`."""
    started = []

    def start(program, store):
        command = [sys.executable, "-m", "tests.release.rolling", program, store, ledger.folder]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (released_source, ROOT)))}
        with (ledger.folder / "log.txt").open("a") as log:
            started.append(subprocess.Popen(command, env=environment, stderr=log))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def old_worker(released, store, ledger):
    """Starts a released worker on a new store, and returns once it is in the midst of the run `held`."""

    def start(workflow, child="none"):
        (ledger.folder / "run.txt").write_text(f"{workflow} {child}")
        worker = released("work", store)
        ledger.reached("first" if workflow == "plain" else "wire")
        assert layout(store) == 1
        return worker

    return start


def sql(store, statement):
    if "://" in store:
        import psycopg

        with psycopg.connect(store) as database:
            return database.execute(statement).fetchall()
    with closing(sqlite3.connect(store, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def layout(store):
    statement = "SELECT max(version) FROM waystate.waystate_layout" if "://" in store else "PRAGMA user_version"
    return sql(store, statement)[0][0]


def log(ledger):
    return (ledger.folder / "log.txt").read_text()


def heads(rt):
    return {run.id: rt.verify(run.id) for run in rt.list()}


def test_a_released_worker_finishes_its_run_and_leaves_alone_those_that_it_cannot_read(store, old_worker, ledger):
    worker = old_worker("plain")
    (theirs := ledger.folder / "new").mkdir()
    with Runtime(store, WORKFLOWS, mine := Ledger(theirs)) as rt:
        rt.start("story", {"text": LINE}, id="story")
        assert layout(store) == 2
        assert kinds(rt, "story", "transition")[0].data["patch"][0][0] == "text"
        rt.submit("story", "more", wait=False)

        error = rt.start("payment", id="payment").error
        rt.resolve("payment", error.task_id, "last")
        assert kinds(rt, "payment", "reopened")

        child = halt(rt, mine)
        assert kinds(rt, child, "held")
        rt.retry("halting", wait=False)
        rt.start("plain", id="queued", wait=False)

        before = heads(rt)
        ledger.release("first")
        soon(lambda: rt.get("held").status == "completed", "the released worker to finish its run")
        offer_to_the_released(store, rt)
        assert {id: head for id, head in heads(rt).items() if id in before and head != before[id]}.keys() == {"held"}
        assert (worker.poll(), log(ledger), ledger.lines) == (None, "", ["first", "last held", "last offered"])

        mine.release()
        rt.work(until_idle=True)
        assert [rt.get(id).status for id in ("story", "payment", "halting", "queued")] == ["completed"] * 4
        assert rt.get("story").context["text"] == LINE * 3
        assert heads(rt)
    worker.terminate()
    assert worker.wait(60) == 0


def halt(rt, ledger):
    """Fails `halting` on an unknown outcome while its Stop waits, and gives the child that this holds."""
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(rt.start, "halting", id="halting")
        ledger.reached("first")
        rt.submit("halting", "stop", wait=False)
        ledger.release("first")
        assert starting.result().error.code == "OUTCOME_UNKNOWN"
    return rt.list(parent="halting")[0].id


def offer_to_the_released(store, rt):
    """Queues a run as the released code would, behind all others, and waits until its worker has done that."""
    rt.start("plain", id="offered", wait=False)
    sql(store, f"UPDATE {'waystate.' * ('://' in store)}runs SET revision = 1 WHERE id = 'offered' RETURNING id")
    soon(lambda: rt.get("offered").status == "completed", "the released worker to take another run")


def submit(rt, child):
    rt.submit(child.id, "answer", wait=False)


def cancel(rt, child):
    rt.cancel(child.id)


def resolve(rt, child):
    rt.resolve(child.id, child.error.task_id, "last")


@pytest.mark.parametrize(("verb", "workflow"), [(submit, "question"), (cancel, "question"), (resolve, "payment")])
def test_new_code_acts_on_a_child_in_the_family_that_a_released_worker_holds(store, old_worker, ledger, verb, workflow):
    worker = old_worker("family", workflow)
    with ThreadPoolExecutor(1) as pool, Runtime(store, WORKFLOWS, ledger) as rt:
        (child,) = soon(lambda: [run for run in rt.list(parent="held") if run.status in ("waiting", "failed")])
        acting = pool.submit(verb, rt, child)
        soon(lambda: rt.get(child.id).seq > child.seq or (acting.done() and acting.result()))
        ledger.release("wire")
        soon(lambda: rt.get("held").context.get("wired"), "the released worker to store its result")
        acting.result(60)
        run = rt.resume("held")
        assert (run.status, rt.get(child.id).status) == ("completed", "cancelled" if verb is cancel else "completed")
        assert (ledger.count("wire"), ledger.count(f"last {child.id}")) == (1, int(verb is not cancel))
        assert kinds(rt, "held", "interrupted") == []
        assert heads(rt)
        offer_to_the_released(store, rt)
    assert (worker.poll(), "Run held" in log(ledger)) == (None, False)


def test_new_code_cancels_the_run_that_a_released_worker_holds(store, old_worker, ledger):
    worker = old_worker("plain")
    with Runtime(store, WORKFLOWS, ledger) as rt:
        cancelled = rt.cancel("held")
        ledger.release("first")
        offer_to_the_released(store, rt)
        soon(lambda: engine_of(rt).store.row("held").holder is None, "the released worker to let go")
        assert (rt.get("held").seq, ledger.count("last held")) == (cancelled.seq, 0)
        assert heads(rt)
    assert (worker.poll(), log(ledger)) == (None, "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this needs fork")
@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_released_worker_that_must_open_the_file_again_is_refused_and_damages_nothing(store, old_worker, ledger):
    worker = old_worker("plain")
    with Runtime(store, WORKFLOWS, ledger) as rt:
        assert layout(store) == 2
        ledger.release("fork")
        ledger.release("first")
        soon(lambda: "has layout 2" in log(ledger))
        worker.kill()
        assert (rt.resume("held").status, ledger.count("last held")) == ("completed", 1)
        assert heads(rt)


def test_the_snapshots_of_the_released_code_verify_and_its_runs_go_on(store, released, ledger):
    assert released("fill", store).wait() == 0, log(ledger)
    with Runtime(store, WORKFLOWS, ledger) as rt:
        # Taken late, it holds children that wait, as well as tasks that have ended.
        assert '"status":"waiting"' in engine_of(rt).store.snapshot("crowd")[1]
        assert heads(rt)
        for id in rt.get("crowd").pending:
            rt.submit(id, "answer", wait=False)
        run = rt.resume("crowd")
        assert (run.status, [task.output for task in run.tasks if not task.child]) == ("completed", [*range(1, 71)])
        assert rt.submit("story", "more").context["text"] == LINE * 3
        assert heads(rt)


def test_an_upgraded_store_equals_a_fresh_one(store, released, ledger):
    def described(location, schema):
        with Runtime(location, WORKFLOWS, ledger) as rt:
            rt.start("plain")
        if "://" not in store:
            return sorted(sql(location, "SELECT name, sql, user_version FROM sqlite_master, pragma_user_version"))
        columns = "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema"
        indexes = f"SELECT replace(indexdef, '{schema}.', '') FROM pg_indexes WHERE schemaname"
        found = [sorted(sql(store, f"{query} = '{schema}'")) for query in (columns, indexes)]
        return [*found, sql(store, f"SELECT version FROM {schema}.waystate_layout ORDER BY 1")]

    assert (released("create", store).wait(), layout(store)) == (0, 1), log(ledger)
    fresh = f"{store}?schema=fresh" if "://" in store else f"{store}.fresh"
    assert described(store, "waystate") == described(fresh, "fresh")
    assert layout(store) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this needs fork and users")
def test_a_read_only_file_of_layout_1_is_read_as_it_is(released, ledger):
    def read():
        Runtime(":memory:", WORKFLOWS, ledger).start("story", {"text": ""})  # Imports what another user may not reach.
        if os.geteuid() == 0:
            os.setuid(65534)
        with Runtime(path, WORKFLOWS) as rt:
            assert (list(heads(rt)), rt.get("story").context) == (["story"], {"text": LINE * 2})
            assert list(rt.follow("story")) == rt.history("story")
            with refused("STORE_READ_ONLY"):
                rt.submit("story", "more")

    # Another user cannot reach into tmp_path.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.db")
        assert released("create", str(path)).wait() == 0, log(ledger)
        before = path.read_bytes()
        path.chmod(0o444)
        path.parent.chmod(0o555)
        child = multiprocessing.get_context("fork").Process(target=read)
        child.start()
        child.join()
        assert child.exitcode == 0
        assert (path.read_bytes(), os.listdir(folder)) == (before, ["runs.db"])
