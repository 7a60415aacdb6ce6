"""Waiting holds no thread, and a worker drives as many runs at once as it is told."""

import asyncio
import signal
import sys
import threading

import pytest
from pydantic import BaseModel, field_validator

from tests.engine.flows import idle, one_step, refused
from tests.engine.ledger import soon
from waystate import AsyncRuntime, Transition, Workflow

RUNS, FEW_THREADS = 300, 40


class Gate:
    """Async steps wait here until it is opened."""

    def __init__(self):
        self.opened, self.inside, self.most = asyncio.Event(), 0, 0
        self._threads = set(threading.enumerate())

    async def stay(self):
        self.inside += 1
        self.most = max(self.most, self.inside)
        await self.opened.wait()
        self.inside -= 1

    @property
    def threads(self):
        return len(set(threading.enumerate()) - self._threads)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def wait_at_the_gate(step):
    await step.deps.stay()


def on_a_loop(store, scenario, *workflows):
    async def main():
        async with AsyncRuntime(store, [one_step(wait_at_the_gate), *workflows], gate := Gate()) as rt:
            try:
                await scenario(rt, gate)
            finally:
                gate.opened.set()

    asyncio.run(main())


async def queue(rt, count):
    return [run.id for run in await asyncio.gather(*(rt.start("flow", wait=False) for _ in range(count)))]


def test_hundreds_of_awaited_runs_wait_on_a_few_threads(store):
    async def scenario(rt, gate):
        runs = asyncio.gather(*(rt.start("flow") for _ in range(RUNS)))
        await until(lambda: gate.inside == RUNS)
        assert gate.threads < FEW_THREADS
        gate.opened.set()
        assert [run.status for run in await runs] == ["completed"] * RUNS

    on_a_loop(store, scenario)


def test_a_worker_holds_more_than_256_runs_on_a_few_threads():
    async def scenario(rt, gate):
        await queue(rt, RUNS)
        working = asyncio.create_task(rt.work(until_idle=True, concurrency=RUNS))
        await until(lambda: gate.inside == RUNS)
        assert gate.threads < FEW_THREADS
        gate.opened.set()
        await working
        assert len(await rt.list(status="completed")) == RUNS

    on_a_loop(":memory:", scenario)


@pytest.mark.parametrize("concurrency", [1, 20])
def test_a_worker_drives_no_more_runs_at_once_than_its_concurrency(concurrency):
    async def scenario(rt, gate):
        await queue(rt, 50)
        working = asyncio.create_task(rt.work(until_idle=True, concurrency=concurrency))
        await until(lambda: gate.inside >= concurrency)
        await asyncio.sleep(0.5)  # The worker looks at its queue again meanwhile.
        gate.opened.set()
        await working
        assert (gate.most, len(await rt.list(status="completed"))) == (concurrency, 50)

    on_a_loop(":memory:", scenario)


@pytest.mark.parametrize("concurrency", [0, -1, 2.5, "8", True, None])
def test_a_concurrency_that_is_no_positive_whole_number_is_refused(runtime, concurrency):
    rt = runtime(one_step(idle))
    run = rt.start("flow", wait=False)
    with refused("INVALID_ARGUMENT", "concurrency", repr(concurrency)):
        rt.work(until_idle=True, concurrency=concurrency)
    assert rt.get(run.id).status == "running"


def test_hundreds_of_async_followers_wait_on_a_few_threads():
    async def scenario(rt, gate):
        async def follow(id):
            async for entry in rt.follow(id):
                heard[id].append(entry)

        heard = {id: [] for id in await queue(rt, RUNS)}
        everything = asyncio.gather(rt.work(until_idle=True), *map(follow, heard))
        await until(lambda: gate.inside == RUNS and all(len(entries) == 2 for entries in heard.values()))
        assert gate.threads < FEW_THREADS
        gate.opened.set()
        await everything
        assert heard == {id: await rt.history(id) for id in heard}

    on_a_loop(":memory:", scenario)


@pytest.mark.parametrize("asker", ["caller", "step"])
def test_slow_guards_in_many_awaited_runs_stop_no_other_run(tmp_path, asker):
    judging, verdict = [], threading.Event()
    guarded = Transition("done", guard=lambda step: judging.append(step.run_id) or verdict.wait(60))
    slow = Workflow("slow")
    if asker == "step":
        one_step(wait_at_the_gate, workflow=slow, to=guarded)
    else:
        slow.state("ask", to=guarded)
        slow.state("done", terminal=True)

    async def scenario(rt, gate):
        async def judged():
            run = await rt.start(slow)
            return run if asker == "step" else await rt.submit(run.id, "done")

        gate.opened.set()
        runs = asyncio.gather(*(judged() for _ in range(30)))
        try:
            await until(lambda: len(judging) == 30)
            assert (await asyncio.wait_for(rt.start("flow"), 30)).status == "completed"
        finally:
            verdict.set()
        assert [run.status for run in await runs] == ["completed"] * 30

    on_a_loop(tmp_path / "runs.db", scenario, slow)


def test_many_awaited_calls_behind_one_slow_guard_stop_no_other_run(tmp_path):
    judging, verdict = threading.Event(), threading.Event()
    slow = Workflow("slow")
    slow.state("ask", to={"nod": Transition(None, guard=lambda step: judging.set() or verdict.wait(60))})

    async def scenario(rt, gate):
        gate.opened.set()
        run = await rt.start(slow)
        nods = asyncio.gather(*(rt.submit(run.id, "nod") for _ in range(30)))
        try:
            await until(judging.is_set)
            assert (await asyncio.wait_for(rt.start("flow"), 15)).status == "completed"
        finally:
            verdict.set()
        assert max(run.version for run in await nods) == 30

    on_a_loop(tmp_path / "runs.db", scenario, slow)


def test_many_awaited_calls_on_one_family_queue_without_threads(tmp_path):
    child, gate = Workflow("child"), Gate()
    child.state("ask", to={"go": "done"})
    child.state("done", terminal=True)
    parent = one_step(lambda step: [step.spawn(child) for _ in range(100)] and None)

    async def main():
        async with AsyncRuntime(tmp_path / "runs.db", [parent, child]) as rt:
            run = await rt.start(parent)
            await asyncio.gather(*(rt.submit(id, "go") for id in run.pending))
            return await rt.get(run.id), gate.threads

    run, threads = asyncio.run(main())
    assert (run.status, threads < FEW_THREADS) == ("completed", True)


def test_slow_validators_do_not_stop_other_awaited_calls():
    release = threading.Event()

    class Slow(BaseModel):
        wait: bool = False

        @field_validator("wait")
        @classmethod
        def waited(cls, wait):
            assert not wait or release.wait(60)
            return wait

    flow = one_step(idle, workflow=Workflow("flow", context=Slow))

    async def main():
        async with AsyncRuntime(":memory:", [flow]) as rt:
            slow = asyncio.gather(*(rt.start(flow, {"wait": True}) for _ in range(10)))
            await asyncio.sleep(0)
            bystander = await rt.start(flow)
            release.set()
            return [bystander, *await slow]

    assert {run.status for run in asyncio.run(main())} == {"completed"}


def test_a_guard_that_exits_in_the_background_is_an_error_for_the_caller():
    async def think(step):
        return "go"

    flow, mended = Workflow("flow"), []
    flow.step(to={"go": Transition("done", guard=lambda step: mended or sys.exit(2))})(think)
    flow.state("done", terminal=True)

    async def main():
        rt = AsyncRuntime(":memory:", [flow])
        with pytest.raises(RuntimeError, match="SystemExit"):
            await rt.start(flow)
        mended.append(True)
        await rt.close(grace=5)

    asyncio.run(main())


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="this system has no signals for a program's own use")
def test_an_error_from_a_signal_handler_ends_the_call_and_not_the_work(plain, ledger):
    def pay(step):
        soon(lambda: sys._current_frames()[threading.main_thread().ident].f_code.co_name == "wait")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        step.deps.hold("paying")

    def out_of_time(*_):
        raise LookupError

    rt = plain(one_step(pay, repeatable=False, timeout=60))
    before = signal.signal(signal.SIGUSR1, out_of_time)
    try:
        with pytest.raises(LookupError):
            rt.start("flow", id="run")
    finally:
        signal.signal(signal.SIGUSR1, before)
    ledger.release()
    assert rt.resume("run").status == "completed"
