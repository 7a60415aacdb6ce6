"""A user's event loop that closes while work is on it. The work is handed back, and its coroutine is ended."""

import asyncio
import gc
import weakref
from contextlib import suppress
from contextvars import ContextVar

import pytest

from tests.engine.flows import kinds, one_step
from waystate import AsyncRuntime

pytestmark = pytest.mark.timeout(30)

SPAN = ContextVar("span")


async def think(step):
    token = SPAN.set("thinking")
    try:
        step.deps.mark("thinking")
        await asyncio.sleep(3600 if step.attempt == 1 else 0)
    finally:
        SPAN.reset(token)  # This raises in any context but the coroutine's own.
        step.deps.mark("tidied")


def wrapped(step):
    return think(step)


def close_abruptly(main):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # It would log the tasks that it leaves.
    try:
        return loop.run_until_complete(main)
    finally:
        loop.close()


def leave_amid_a_step(plain, ledger, flow, run_loop):
    left = AsyncRuntime(plain.store, [flow], deps=ledger)

    async def main():
        starting = asyncio.create_task(left.start(flow, id="run"))
        await asyncio.to_thread(ledger.reached, "thinking")
        starting.cancel()
        await asyncio.wait([starting])

    run_loop(main())
    ledger.reached("tidied")
    return left


@pytest.mark.parametrize("run_loop", [close_abruptly, asyncio.run])
@pytest.mark.parametrize("step", [think, wrapped])
def test_a_step_on_a_loop_that_has_closed_is_handed_back(plain, ledger, step, run_loop):
    flow = one_step(step)
    left = leave_amid_a_step(plain, ledger, flow, run_loop)
    rt = plain(flow)
    assert rt.resume("run").status == "completed"
    assert ["crash" in entry.data for entry in kinds(rt, "run", "interrupted")] == [False]
    assert ledger.lines == ["thinking", "tidied"] * 2
    asyncio.run(left.close())


@pytest.mark.parametrize("run_loop", [close_abruptly, asyncio.run])
@pytest.mark.parametrize("step", [think, wrapped])
def test_the_outcome_of_such_a_step_is_unknown_if_it_is_not_repeatable(plain, ledger, step, run_loop):
    flow = one_step(step, repeatable=False)
    left = leave_amid_a_step(plain, ledger, flow, run_loop)
    assert plain(flow).resume("run").error.code == "OUTCOME_UNKNOWN"
    assert ledger.lines == ["thinking", "tidied"]
    asyncio.run(left.close())


@pytest.mark.filterwarnings("error")
def test_a_step_that_was_sent_to_a_loop_in_its_last_moment_is_handed_back(plain, ledger):
    async def second(step):
        step.deps.mark(f"attempt {step.attempt}")

    flow = one_step(second)
    left, rt = AsyncRuntime(plain.store, [flow], deps=ledger), plain(flow)

    async def main():
        starting = asyncio.create_task(left.start(flow, id="run"))
        await asyncio.sleep(0)
        while not rt.list():  # This holds the loop, which then stops before it comes to the step.
            pass
        starting.get_loop().stop()

    with suppress(RuntimeError):
        close_abruptly(main())
    assert rt.resume("run").status == "completed"
    assert ledger.lines == ["attempt 2"]
    asyncio.run(left.close())


def test_a_call_on_a_loop_that_its_step_has_closed_ends_and_is_not_begun_again(plain, ledger):
    loops = []

    async def look():
        try:
            ledger.mark("looking")
            await asyncio.sleep(3600)
        finally:
            ledger.mark("tidied")

    def work(step):
        async def agent():
            loops.append(weakref.ref(asyncio.get_running_loop()))
            looking = asyncio.ensure_future(step.call(look))
            await asyncio.to_thread(ledger.reached, "looking")
            return looking

        close_abruptly(agent())
        ledger.reached("tidied")
        step.call(ledger.mark, "went on")

    rt = plain(one_step(work))
    run = rt.start("flow")
    assert (run.status, ledger.lines) == ("completed", ["looking", "tidied", "went on"])
    assert [len(kinds(rt, run, kind)) for kind in ("began", "interrupted")] == [1, 1]
    while loops[0]() is not None:  # Nothing keeps the loop, once the threads that ran this have let go.
        gc.collect()
