"""Stores under a real runtime: faults between a worker and its store lose and repeat nothing."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from tests.journal.proxy import proxied
from tests.services import wait_until
from waystate import Runtime, Step, Transition, Workflow
from waystate.journal.copy import copy
from waystate.testing import Clock

pausing = pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="this system cannot pause a process")

counter = Workflow("counter")


@counter.step(to=["count", "done"])
def count(step: Step) -> str:
    seen = step.context.setdefault("seen", [])
    step.context["by"] = step.deps(len(seen))
    seen.append(len(seen))
    return "count" if len(seen) < 6 else "done"


counter.state("done", terminal=True)


@contextmanager
def worker(store, each_step):
    code = (
        "import sys, time; from tests.journal.test_runtime import Runtime, counter\n"
        f"with Runtime(sys.argv[1], [counter], deps=lambda n: {each_step}, lease=1) as rt: rt.work(until_idle=True)"
    )
    with subprocess.Popen([sys.executable, "-c", code, store], stdin=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_counted_once(rt, id):
    run = rt.get(id)
    assert (run.status, run.context["seen"], run.version) == ("completed", [0, 1, 2, 3, 4, 5], 6)
    assert rt.verify(id)


def test_a_nul_character_is_kept_and_does_not_hide_its_run_from_a_listing(store):
    notes = Workflow("notes")
    notes.state("open", to={"close": "closed"})
    notes.state("closed", terminal=True)
    texts = ["a\0b" if i == 4 else "plain" for i in range(10)]
    with Runtime(store, [notes]) as rt:
        for text in texts:
            rt.start(notes, {"text": text})
    with Runtime(store) as rt:
        assert [run.context["text"] for run in rt.list(state="open")] == texts


@pausing
def test_a_worker_that_was_paused_past_its_lease_commits_nothing(store):
    with Runtime(store, [counter], deps=lambda n: "second") as rt:
        id = rt.start(counter, wait=False).id
        with worker(store, "n == 5 and sys.stdin.read() or 'first'") as first:
            wait_until(lambda: rt.get(id).version == 5)
            with ExitStack() as stack:
                if "://" not in store:  # Paused while it renews its lease, it would keep the file's one write lock.
                    stack.enter_context(closing(sqlite3.connect(store, timeout=30))).execute("BEGIN IMMEDIATE")
                first.send_signal(signal.SIGSTOP)
                assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
            first.stdin.close()
            finished = rt.resume(id)
            first.send_signal(signal.SIGCONT)
            assert first.wait(30) == 0
        assert (rt.get(id).seq, rt.get(id).context["by"]) == (finished.seq, "second")
        assert_counted_once(rt, id)


@pytest.mark.parametrize("lands", [True, False])
def test_no_step_runs_twice_when_the_connection_is_cut_in_each_commit(postgres_server, postgres_url, lands):
    ran = []

    def each_step(n):
        ran.append(n)
        proxy.cut(b"COMMIT\0" if n == 5 else b"INSERT" if lands else b"transition", lands)

    with proxied(postgres_url, postgres_server.port) as proxy, Runtime(proxy.url, [counter], deps=each_step) as rt:
        assert_counted_once(rt, rt.start(counter).id)
    assert (ran, proxy.cuts) == ([0, 1, 2, 3, 4, 5], 6)


def test_a_family_goes_on_in_the_store_that_it_was_copied_to(store, tmp_path, opened):
    part, whole = Workflow("part"), Workflow("whole")
    part.state("asking", to={"answer": "cooling"})
    part.state("cooling", to={"cooled": Transition("done", after=60)})
    part.state("done", terminal=True)

    @whole.step(to="done")
    def split(step: Step) -> None:
        step.spawn(part, {})

    whole.state("done", terminal=True)
    clock = Clock()
    with Runtime(tmp_path / "first.db", [whole, part], clock=clock) as rt:
        run = rt.start(whole, labels={"team": "red"})
        child = rt.submit(run.pending[0], "answer", key="once")
    assert copy(opened(tmp_path / "first.db"), opened(store)).copied == [run.id, child.id]
    with Runtime(store, [whole, part], clock=clock) as rt:
        assert rt.submit(child.id, "answer", key="once").version == child.version
        clock.advance(61)
        rt.work(until_idle=True)
        assert [found.status for found in rt.list(labels={"team": "red"})] == ["completed", "completed"]
        assert rt.verify(run.id)


def test_until_idle_waits_for_a_due_run_that_another_process_is_writing_to(postgres_url):
    with Runtime(postgres_url, [counter], deps=str) as rt, psycopg.connect(postgres_url) as other:
        id = rt.start(counter, wait=False).id
        other.execute("SELECT 1 FROM waystate.runs FOR UPDATE")
        claim = rt._engine.store.claim
        rt._engine.store.claim = lambda *arguments: (claim(*arguments), other.commit())[0]
        rt.work(until_idle=True)
        assert_counted_once(rt, id)
