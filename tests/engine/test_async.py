"""`AsyncRuntime`: the same calls, awaited, on a loop that it never blocks."""

import asyncio
import inspect
import threading

from tests.engine.flows import ANA, approval, kinds, one_step
from waystate import AsyncRuntime, Runtime, Transition, Workflow
from waystate.engine import runtime
from waystate.journal.opening import open_store
from waystate.journal.store import Store


async def reached(ledger, line):
    await asyncio.to_thread(ledger.reached, line)


def test_it_has_the_methods_of_runtime_with_the_same_parameters():
    def methods(shell):
        named = {name: method for name, method in vars(shell).items() if name[0] != "_" or name == "__init__"}
        return {name: list(inspect.signature(method).parameters.values()) for name, method in named.items()}

    assert methods(AsyncRuntime) == methods(Runtime)


def test_neither_the_store_nor_a_def_is_ever_called_on_the_loop(store, ledger):
    threads = {}

    def spy(name, function):
        def call(*args, **options):
            threads.setdefault(threading.current_thread(), set()).add(name)
            return function(*args, **options)

        return call

    async def think(step):
        spy("async def", step.spend)(1)
        step.emit("token")
        step.spawn("approval")

    flow = Workflow("flow")
    flow.state("ask", to={"go": Transition("work", guard=spy("guard", bool), action=spy("def", lambda step: None))})
    one_step(think, workflow=flow)

    async def main():
        async with AsyncRuntime(store, [flow, approval()], deps=ledger) as rt:
            for name in (name for name in vars(Store) if name[0] != "_"):
                setattr(rt._engine.store, name, spy(name, getattr(rt._engine.store, name)))
            run = await rt.submit((await rt.start(flow)).id, "go")
            await rt.submit(run.pending[0], "approve", actor=ANA, wait=False)
            await rt.work(until_idle=True)
            assert [entry async for entry in rt.follow(run.id)] == await rt.history(run.id)
            assert (await rt.get(run.id)).status == "completed"

    asyncio.run(main())
    assert threads.pop(threading.current_thread()) == {"async def"}
    assert {"guard", "def", "commit", "claim", "close"} <= set().union(*threads.values())


def test_connecting_to_a_server_does_not_block_the_loop(postgres_url, monkeypatch):
    threads = []
    monkeypatch.setattr(
        runtime, "open_store", lambda url: threads.append(threading.current_thread()) or open_store(url)
    )

    async def main():
        rt = AsyncRuntime(postgres_url, iter([approval()]))
        runs = await asyncio.gather(*(rt.start("approval") for _ in range(3)))
        await rt.close()
        return runs

    assert [run.status for run in asyncio.run(main())] == ["waiting"] * 3
    assert (len(threads), threading.current_thread() in threads) == (1, False)


def test_many_runs_wait_on_the_callers_loop_at_once():
    async def meet(step):
        await step.deps.wait()

    async def main():
        async with AsyncRuntime(":memory:", [one_step(meet)], deps=asyncio.Barrier(100)) as rt:
            return await asyncio.gather(*(rt.start("flow") for _ in range(100)))

    assert [run.status for run in asyncio.run(main())] == ["completed"] * 100


def test_a_call_that_is_cancelled_goes_on_unwatched(ledger):
    async def main():
        async with AsyncRuntime(":memory:", [one_step(lambda step: step.deps.hold("slow"))], deps=ledger) as rt:
            starting = asyncio.create_task(rt.start("flow", id="run"))
            await reached(ledger, "slow")
            starting.cancel()
            ledger.release()
            return await rt.resume("run")

    assert (asyncio.run(main()).status, ledger.lines) == ("completed", ["slow"])


def test_a_cancelled_worker_takes_no_more_runs(ledger):
    async def main():
        async with AsyncRuntime(":memory:", [one_step(lambda step: step.deps.mark(step.run_id))], deps=ledger) as rt:
            working = asyncio.create_task(rt.work())
            await rt.start("flow", id="first", wait=False)
            await reached(ledger, "first")
            working.cancel()
            await asyncio.wait([working])
            await rt.start("flow", id="second", wait=False)
            await asyncio.sleep(0.1)

    asyncio.run(main())
    assert ledger.lines == ["first"]


def test_a_loop_that_shuts_down_hands_its_steps_back(plain, ledger):
    async def think(step):
        step.deps.mark("thinking")
        await asyncio.sleep(3600 if step.attempt == 1 else 0)

    flow = one_step(think)
    left = AsyncRuntime(plain.store, [flow], deps=ledger)

    async def main():
        starting = asyncio.create_task(left.start(flow, id="run"))
        await reached(ledger, "thinking")
        return starting

    asyncio.run(main())
    rt = plain(flow)
    assert rt.resume("run").status == "completed"
    assert ["crash" in entry.data for entry in kinds(rt, "run", "interrupted")] == [False]
    asyncio.run(left.close())


def test_runtime_works_inside_a_running_loop_as_in_a_notebook(plain):
    async def think(step):
        await asyncio.sleep(0)

    async def main():
        return plain(one_step(think)).start("flow")

    assert asyncio.run(main()).status == "completed"


def test_a_task_group_that_fails_is_a_failure_of_its_step_and_no_shutdown(runtime):
    async def failing():
        raise ValueError("boom")

    async def work(step):
        async with asyncio.TaskGroup() as group:
            group.create_task(failing())

    assert "ValueError: boom" in runtime(one_step(work)).start("flow").error.traceback
