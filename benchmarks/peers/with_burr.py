"""Burr with its SQLite persister on a WAL connection, and no tracker."""

import time
from contextlib import closing

from burr.core import ApplicationBuilder, Condition, action
from burr.core.persistence import SQLitePersister

from benchmarks.floor import durable, message


@action(reads=[], writes=[])
def done(state):
    return state


def timed(store, work, finished, given, size, persister=SQLitePersister, short_log=False):
    with closing(durable(store, short_log, check_same_thread=False)) as connection:
        saver = persister(store, connection=connection)
        saver.initialize()
        for until in (1, size):
            builder = ApplicationBuilder().with_actions(work=work, done=done).with_state(**given, until=until)
            builder = builder.with_transitions(("work", "done", Condition.lmda(finished, [])), ("work", "work"))
            app = builder.with_entrypoint("work").with_state_persister(saver).build()
            began = time.perf_counter()
            _, _, state = app.run(halt_after=["done"])
        return (time.perf_counter() - began) / size, state


def counting(store, steps, short_log=False):
    @action(reads=["n"], writes=["n"])
    def count(state):
        return state.update(n=state["n"] + 1)

    seconds, state = timed(
        store, count, lambda state: state["n"] == state["until"], {"n": 0}, steps, short_log=short_log
    )
    assert state["n"] == steps
    return seconds


def counting_short_log(store, steps):
    return counting(store, steps, short_log=True)


def appending(store, steps):
    @action(reads=["messages"], writes=["messages"])
    def say(state):
        return state.append(messages=message(len(state["messages"])))

    seconds, state = timed(store, say, lambda state: len(state["messages"]) == state["until"], {"messages": []}, steps)
    assert len(state["messages"]) == steps
    return seconds


def fanning(store, tasks):
    from threading import Lock

    from burr.core.parallelism import MapStates

    class Shared(SQLitePersister):
        """One connection serves all the threads, so they take turns."""

        lock = Lock()

        def save(self, *args, **kwargs):
            with self.lock:
                super().save(*args, **kwargs)

        def copy(self):
            return self

    @action(reads=["n"], writes=["item"])
    def add(state):
        return state.update(item=state["n"])

    class Spread(MapStates):
        reads, writes = ["until"], ["items"]

        def action(self, state, inputs):
            return add

        def states(self, state, context, inputs):
            return (state.update(n=n) for n in range(state["until"]))

        def reduce(self, state, states):
            return state.update(items=[each["item"] for each in states])

    seconds, state = timed(store, Spread(), lambda state: True, {"items": []}, tasks, Shared)
    assert len(state["items"]) == tasks
    return seconds
