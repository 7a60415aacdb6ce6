"""A user's event loop that closes while work is on it. The work is handed back, and its coroutine is ended."""

import asyncio
import gc
import sys
import time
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
        time.sleep(0.05)  # The next attempt must not begin meanwhile.
        step.deps.mark("tidied")


def maybe_wrapped(function, is_wrapped):
    def wrapper(step):
        return function(step)

    return wrapper if is_wrapped else function


def close_abruptly(main):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # It would log the tasks that it leaves.
    try:
        return loop.run_until_complete(main)
    finally:
        loop.close()


def watched(runtime):
    return runtime._engine.loop._watched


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
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_step_on_a_loop_that_has_closed_is_handed_back(plain, ledger, is_wrapped, run_loop):
    flow = one_step(maybe_wrapped(think, is_wrapped))
    left = leave_amid_a_step(plain, ledger, flow, run_loop)
    rt = plain(flow)
    assert rt.resume("run").status == "completed"
    assert ["crash" in entry.data for entry in kinds(rt, "run", "interrupted")] == [False]
    assert ledger.lines == ["thinking", "tidied"] * 2
    asyncio.run(left.close())


@pytest.mark.parametrize("run_loop", [close_abruptly, asyncio.run])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_outcome_of_such_a_step_is_unknown_if_it_is_not_repeatable(plain, ledger, is_wrapped, run_loop):
    flow = one_step(maybe_wrapped(think, is_wrapped), repeatable=False)
    left = leave_amid_a_step(plain, ledger, flow, run_loop)
    assert plain(flow).resume("run").error.code == "OUTCOME_UNKNOWN"
    assert ledger.lines == ["thinking", "tidied"]
    asyncio.run(left.close())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_step_that_was_sent_to_a_loop_in_its_last_moment_is_handed_back(plain, ledger, is_wrapped):
    async def second(step):
        step.deps.mark(f"attempt {step.attempt}")

    flow = one_step(maybe_wrapped(second, is_wrapped))
    left, rt = AsyncRuntime(plain.store, [flow], deps=ledger), plain(flow)

    async def main():
        starting = asyncio.create_task(left.start(flow, id="run"))
        await asyncio.sleep(0)
        while not watched(left):  # This holds the loop, which then stops before it comes to the step.
            time.sleep(0.001)
        starting.get_loop().stop()

    with suppress(RuntimeError):
        close_abruptly(main())
    assert rt.resume("run").status == "completed"
    assert ledger.lines == ["attempt 2"]
    asyncio.run(left.close())


async def leave_amid_a_call(step, ledger):
    async def look():
        try:
            ledger.mark("looking")
            await asyncio.sleep(3600)
        finally:
            ledger.mark("tidied")

    looking = asyncio.ensure_future(step.call(look))
    await asyncio.to_thread(ledger.reached, "looking")
    return looking


def test_a_call_on_a_loop_that_its_step_has_closed_ends_and_is_not_begun_again(plain, ledger):
    loops = []

    def work(step):
        loops.append(weakref.ref(close_abruptly(leave_amid_a_call(step, ledger)).get_loop()))
        ledger.reached("tidied")
        step.call(ledger.mark, "went on")

    rt = plain(one_step(work))
    run = rt.start("flow")
    assert (run.status, ledger.lines) == ("completed", ["looking", "tidied", "went on"])
    assert [len(kinds(rt, run, kind)) for kind in ("began", "interrupted")] == [1, 1]
    while loops[0]() is not None:  # Nothing keeps the loop, once the threads that ran this have let go.
        gc.collect()


def test_closing_the_runtime_ends_a_call_on_a_loop_that_has_closed(plain, ledger):
    def work(step):
        close_abruptly(leave_amid_a_call(step, ledger))

    with plain(one_step(work)) as rt:
        assert rt.start("flow").status == "completed"
    ledger.reached("tidied")


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_step_that_ends_in_its_loops_last_moment_keeps_its_result(plain, is_wrapped):
    async def last(step):
        step.context["attempt"] = step.attempt
        asyncio.get_running_loop().stop()

    flow = one_step(maybe_wrapped(last, is_wrapped), repeatable=False)
    left = AsyncRuntime(plain.store, [flow])
    with suppress(RuntimeError):
        close_abruptly(left.start(flow, id="run"))
    assert not watched(left)
    assert plain(flow).resume("run").context == {"attempt": 1}
    asyncio.run(left.close())


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_shutdown_is_no_failure_though_the_step_turns_it_into_another_error(plain, ledger, is_wrapped):
    async def fetch(step):
        try:
            await think(step)
        except asyncio.CancelledError as error:
            raise ConnectionError from error

    flow = one_step(maybe_wrapped(fetch, is_wrapped))
    left = leave_amid_a_step(plain, ledger, flow, asyncio.run)
    assert plain(flow).resume("run").status == "completed"
    asyncio.run(left.close())


async def awaits_a_cancelled_task(step):
    task = asyncio.create_task(asyncio.sleep(3600))
    task.cancel()
    await task


async def cancels_itself(step):
    asyncio.current_task().cancel()
    await asyncio.sleep(3600)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("step", [awaits_a_cancelled_task, cancels_itself])
def test_a_cancellation_of_the_steps_own_making_fails_it(runtime, step, is_wrapped):
    run = runtime(one_step(maybe_wrapped(step, is_wrapped))).start("flow")
    assert run.error.code == "STEP_FAILED" and "CancelledError" in run.error.message


def test_a_task_that_exits_fails_its_step_and_leaves_the_loop_to_the_others(plain):
    async def leave():
        sys.exit(3)

    async def exiting(step):
        await asyncio.create_task(leave())

    async def staying(step):
        await asyncio.sleep(0)

    rt = plain(one_step(exiting), one_step(staying, name="staying"))
    assert "SystemExit" in rt.start("flow").error.message
    assert rt.start("staying").status == "completed"
