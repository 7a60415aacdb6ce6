"""LangGraph with `durability="sync"`. Like ours, each workload first makes a run of one step, which is not timed."""

import operator
import time
from contextlib import closing
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks.floor import durable, message


def timed(store, graph, given, size):
    with closing(durable(store, check_same_thread=False)) as connection:
        app = graph.compile(checkpointer=SqliteSaver(connection))
        for thread, until in enumerate((1, size)):
            config = {"configurable": {"thread_id": str(thread)}, "recursion_limit": size + 10, "max_concurrency": 16}
            began = time.perf_counter()
            state = app.invoke({**given, "until": until}, config, durability="sync")
        return (time.perf_counter() - began) / size, state


def loop(schema, node, done):
    graph = StateGraph(schema).add_node("node", node).add_edge(START, "node")
    return graph.add_conditional_edges("node", lambda state: END if done(state) == state["until"] else "node")


def counting(store, steps):
    class State(TypedDict):
        n: int
        until: int

    graph = loop(State, lambda state: {"n": state["n"] + 1}, lambda state: state["n"])
    seconds, state = timed(store, graph, {"n": 0}, steps)
    assert state["n"] == steps
    return seconds


def appending(store, steps, reducer=operator.add):
    class State(TypedDict):
        messages: Annotated[list, reducer]
        until: int

    graph = loop(State, lambda state: {"messages": [message(len(state["messages"]))]}, lambda s: len(s["messages"]))
    seconds, state = timed(store, graph, {"messages": []}, steps)
    assert len(state["messages"]) == steps
    return seconds


def fanning(store, tasks, reducer=operator.add):
    from langgraph.types import Send

    class State(TypedDict):
        items: Annotated[list, reducer]
        until: int
        joined: int

    graph = StateGraph(State).add_node("add", lambda n: {"items": [n]})
    graph.add_node("join", lambda state: {"joined": len(state["items"])}).add_edge("add", "join")
    graph.add_conditional_edges(START, lambda state: [Send("add", n) for n in range(state["until"])])
    seconds, state = timed(store, graph, {"items": []}, tasks)
    assert state["joined"] == tasks
    return seconds


def deltas():
    from langgraph.channels.delta import DeltaChannel

    def extended(items, writes):
        return [*items, *(item for write in writes for item in write)]

    return DeltaChannel(extended, snapshot_frequency=5000)  # As rarely as it allows, which writes the least.


def appending_deltas(store, steps):
    return appending(store, steps, deltas())


def fanning_deltas(store, tasks):
    return fanning(store, tasks, deltas())
