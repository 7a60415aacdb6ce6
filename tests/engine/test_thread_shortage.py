"""When the system gives no more threads, work queues and all of it is done."""

import asyncio
import os
import signal
import sys
import threading
import time

import pytest

from tests.engine.flows import kinds, one_step
from waystate import AsyncRuntime, Retry, Workflow

pytestmark = pytest.mark.timeout(60)


class Ration:
    """Of the threads that are started from here on, at most `most` live at once."""

    def __init__(self, monkeypatch, most):
        self.most, self.refused, self._threads = most, 0, []
        start, lock = threading.Thread.start, threading.Lock()

        def rationed(thread):
            with lock:
                self._threads = [each for each in self._threads if each.is_alive()]
                if len(self._threads) >= self.most:
                    self.refused += 1
                    raise RuntimeError("can't start new thread")
                self._threads.append(thread)
                start(thread)

        monkeypatch.setattr(threading.Thread, "start", rationed)


@pytest.fixture(params=[0, 1, 2, 3, 8], ids="{} threads".format)
def ration(request, monkeypatch):
    return Ration(monkeypatch, request.param)


def nap(step, number: int = 0):
    time.sleep(0.005)
    step.context["done"].append(number)


async def doze(step, number: int = 0):
    await asyncio.sleep(0.005)
    step.context["done"].append(number)


def fan(*functions, width=12, **policy):
    flow = Workflow("flow")
    tasks = [flow.task(**policy)(function) for function in functions]
    return one_step(lambda step: [step.spawn(tasks[n % len(tasks)], n) for n in range(width)] and None, workflow=flow)


def outcome(run):
    return run.status, sorted(run.context["done"])


@pytest.mark.parametrize("function", [nap, doze, lambda step: doze(step)], ids=["def", "async", "wrapped"])
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_step_is_done(plain, ration, function, timeout):
    rt = plain(one_step(function, timeout=timeout))
    assert outcome(rt.start("flow", {"done": []})) == ("completed", [0])


@pytest.mark.parametrize("functions", [[nap], [doze], [nap, doze]], ids=["def", "async", "both"])
def test_parallel_tasks_are_done(plain, ration, functions):
    assert outcome(plain(fan(*functions)).start("flow", {"done": []})) == ("completed", [*range(12)])


def test_a_worker_does_all_its_runs(plain, ration):
    rt = plain(fan(nap, doze, width=2))
    for _ in range(20):
        rt.start("flow", {"done": []}, wait=False)
    rt.work(until_idle=True)
    assert [outcome(run) for run in rt.list()] == [("completed", [0, 1])] * 20


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_worker_that_stays_does_its_runs_until_it_is_stopped(plain, ration):
    def last(step):
        nap(step)
        os.kill(os.getpid(), signal.SIGTERM)

    rt = plain(one_step(last))
    rt.start("flow", {"done": []}, id="run", wait=False)
    rt.work()
    assert outcome(rt.get("run")) == ("completed", [0])


def test_calls_from_inside_tasks_are_answered(plain, ration):
    inner = fan(nap, width=2)
    inner.name = "inner"

    def ask(step, number: int):
        step.context["done"].append(outcome(rt.start(inner, {"done": []}))[0])

    rt = plain(fan(ask), inner)
    assert outcome(rt.start("flow", {"done": []})) == ("completed", ["completed"] * 12)


def test_a_back_off_ends(plain, ration):
    def flaky(step, number: int):
        if step.attempt == 1:
            raise ConnectionError
        nap(step, number)

    rt = plain(fan(flaky, width=3, retry=Retry(attempts=2, delay=0.02)))
    assert outcome(rt.start("flow", {"done": []})) == ("completed", [0, 1, 2])


def test_an_async_step_that_never_returns_times_out(plain, ration):
    async def hang(step):
        await asyncio.Event().wait()

    assert plain(one_step(hang, timeout=0.05)).start("flow").error.details == {"errorClass": "timeout"}


def test_awaited_runs_are_done(tmp_path, ration):
    async def main():
        async with AsyncRuntime(tmp_path / "runs.db", [fan(nap, flaky, width=2, retry=again)]) as rt:
            return await asyncio.gather(*(rt.start("flow", {"done": []}) for _ in range(20)))

    async def flaky(step, number: int):
        if step.attempt == 1:
            raise ConnectionError
        await doze(step, number)

    again = Retry(attempts=2, delay=0.02)
    assert [outcome(run) for run in asyncio.run(main())] == [("completed", [0, 1])] * 20


def test_a_timeout_does_not_count_the_time_in_the_queue(plain, monkeypatch):
    ration, flow = Ration(monkeypatch, 3), Workflow("flow")
    slow = flow.task(name="slow")(lambda step: time.sleep(1.2))
    quick = flow.task(timeout=1)(nap)

    def spawn(step):
        step.spawn(slow, priority=1)
        step.spawn(quick)

    rt = plain(one_step(spawn, workflow=flow))
    run = rt.start("flow", {"done": []})
    assert (outcome(run), ration.refused > 0) == (("completed", [0]), True)
    assert [entry.data["name"] for entry in kinds(rt, run, "completed")] == ["work", "slow", "nap"]
