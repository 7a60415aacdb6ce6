"""The agent in one step of an `AsyncRuntime`."""

import asyncio
import json

from benchmarks.calls import one_step
from benchmarks.peers.agent import agent_with, compared, converse
from waystate import AsyncRuntime, Runtime
from waystate.pydantic_ai import WaystateDurability

agent = agent_with(WaystateDurability())


async def work(step):
    await converse(agent, step.context["calls"])


def added(store, calls):
    async def main():
        async def durably(calls):
            assert (await rt.start("flow", {"calls": calls})).status == "completed"

        async with AsyncRuntime(store, [one_step(work)]) as rt:
            return await compared(durably, calls)

    return asyncio.run(main())


def stored(store, calls):
    """The bytes of its journal's entries."""
    with Runtime(store, [one_step(work)]) as rt:
        run = rt.start("flow", {"calls": calls})
        assert run.status == "completed"
        return sum(len(json.dumps(entry.data)) for entry in rt.history(run.id))
