"""The agent in a DBOS workflow. Its tool is a step, since DBOS records no other function tool."""

import asyncio

from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.peers.agent import agent_with, compared, converse, look_up
from benchmarks.peers.with_dbos import launched

agent = agent_with(DBOSDurability(), tool=DBOS.step()(look_up))


@DBOS.workflow()
async def durably(calls):
    await converse(agent, calls)


def added(store, calls):
    with asyncio.Runner() as runner, launched(store):
        return runner.run(compared(durably, calls))
