"""A long chat on LangGraph with `DeltaChannel`. A fresh start has a new connection, checkpointer and compiled graph.

It takes snapshots as often as it does by default, which keeps a fresh start short. The messages stay plain dicts, as
waystate's do: with the keys `role` and `content` it would make an object of each, and take longer.
"""

from contextlib import closing, contextmanager
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from benchmarks import turns
from benchmarks.floor import durable


def extended(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


class State(TypedDict):
    messages: Annotated[list, DeltaChannel(extended)]


def answer(state):
    return {"messages": [turns.reply(state["messages"][-1]["text"])]}


graph = StateGraph(State).add_node(answer).add_edge(START, "answer")


@contextmanager
def opened(store):
    with closing(durable(store, check_same_thread=False)) as connection:
        app = graph.compile(checkpointer=SqliteSaver(connection))

        def say(id, text):
            config = {"configurable": {"thread_id": id}}
            return app.invoke({"messages": [turns.from_user(text)]}, config, durability="sync")["messages"]

        yield say


def filling(store, size):
    turns.fill(opened, store, size)


def continuing(store, size):
    return turns.fresh_turns(opened, store, size)
