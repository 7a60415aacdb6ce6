"""Thousands of awaited LangGraph runs whose nodes mostly wait, on its async checkpointer with `durability="sync"`."""

import asyncio
from dataclasses import asdict
from typing import TypedDict

import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks.floor import DURABLE
from benchmarks.pauses import PAUSE, STEPS
from benchmarks.usage import watched


class State(TypedDict):
    n: int


async def think(state):
    await asyncio.sleep(PAUSE)
    return {"n": state["n"] + 1}


async def route(state):
    """Async, because LangGraph would hand a plain function to a thread."""
    return "think" if state["n"] < STEPS else END


async def driven(store, runs):
    graph = StateGraph(State).add_node(think).add_edge(START, "think").add_conditional_edges("think", route)
    async with aiosqlite.connect(store) as connection:
        await connection.executescript(DURABLE)
        app = graph.compile(checkpointer=AsyncSqliteSaver(connection))

        ended = []

        async def start(id, n):
            ended.append(await app.ainvoke({"n": n}, {"configurable": {"thread_id": id}}, durability="sync"))

        await start("warm-up", STEPS - 1)
        ended.clear()
        async with watched(lambda: f"{runs - len(ended):,} of {runs:,} runs had not ended") as usage:
            await asyncio.gather(*(start(str(id), 0) for id in range(runs)))
    assert [state["n"] for state in ended] == [STEPS] * runs
    return usage


def directly(store, runs):
    return asdict(asyncio.run(driven(store, runs)))
