"""Work sees its caller's context variables, and under `AsyncRuntime` runs on its caller's loop."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

from tests.engine.flows import one_step
from waystate import AsyncRuntime, Runtime, Transition, Workflow

tenant = ContextVar("tenant", default=None)


def test_each_callers_variables_reach_all_the_work_of_its_run_and_no_other(plain):
    seen = []

    def look(step, place):
        seen.append((place, step.context["who"], tenant.get()))

    async def on_the_loop(step):
        look(step, "async task")

    def spawn(step):
        look(step, "step with a timeout")
        step.spawn("on_the_loop", after=step.spawn("on a thread"))
        step.spawn("child", {"who": step.context["who"]})

    def request(who):
        tenant.set(who)
        return rt.start("flow", {"who": who}).status

    flow = Workflow("flow")
    flow.task(on_the_loop)
    flow.task(name="on a thread")(lambda step: look(step, "def task"))
    guarded = Transition("done", guard=lambda step: look(step, "guard") or True)
    one_step(spawn, workflow=flow, to=guarded, timeout=60)
    rt = plain(flow, one_step(lambda step: look(step, "child"), name="child"))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(request, "abcdefgh")) == {"completed"}
    places = ("step with a timeout", "def task", "async task", "child", "guard")
    assert sorted(seen) == sorted((place, who, who) for place in places for who in "abcdefgh")


async def read_a_line(step):
    reader, far_end = step.deps
    asyncio.get_running_loop().call_soon(far_end.sendall, b"pong\n")
    step.context["line"] = (await reader.readline()).decode()


def with_a_connection(use):
    """Gives `use` a connection that was opened on its own loop."""

    async def main():
        near_end, far_end = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=near_end)
        with far_end:
            try:
                return await use((reader, far_end))
            finally:
                writer.close()

    return asyncio.run(main())


def test_an_awaited_step_can_use_what_was_opened_on_the_callers_loop():
    async def use(connection):
        async with AsyncRuntime(":memory:", [one_step(read_a_line)], connection) as rt:
            return await rt.start("flow")

    assert with_a_connection(use).context == {"line": "pong\n"}


def test_a_blocking_call_whose_step_uses_the_callers_loop_says_to_await_an_async_runtime():
    async def use(connection):
        with Runtime(":memory:", [one_step(read_a_line, timeout=5)], connection) as rt:
            return rt.start("flow")

    assert "await an AsyncRuntime" in with_a_connection(use).error.message


def test_so_does_one_whose_step_times_out_beside_the_callers_loop():
    async def hang(step):
        await asyncio.Event().wait()

    async def use():
        with Runtime(":memory:", [one_step(hang, timeout=0.05)]) as rt:
            return rt.start("flow")

    assert "await an AsyncRuntime" in asyncio.run(use()).error.message
