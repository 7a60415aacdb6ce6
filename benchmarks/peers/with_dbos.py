"""DBOS on SQLite in WAL. Its parallel tasks are async steps, which cost far less than queued workflows."""

import asyncio
import time
from contextlib import contextmanager

import sqlalchemy
from dbos import DBOS

from benchmarks.floor import durable, message


@contextmanager
def launched(store):
    url = f"sqlite:///{store}"
    options = {"check_same_thread": False, "timeout": 60, "isolation_level": "IMMEDIATE"}
    engine = sqlalchemy.create_engine(url, creator=lambda: durable(store, **options))
    DBOS(config={"name": "bench", "system_database_url": url, "system_database_engine": engine, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()
        engine.dispose()


def timed(store, workflow, size):
    with launched(store):
        for until in (1, size):
            began = time.perf_counter()
            assert workflow(until) == until
        return (time.perf_counter() - began) / size


@DBOS.step()
def count(n):
    return n + 1


@DBOS.workflow()
def counter(until):
    n = 0
    while n < until:
        n = count(n)
    return n


@DBOS.step()
def say(n):
    return message(n)


@DBOS.workflow()
def chat(until):
    return len([say(n) for n in range(until)])


@DBOS.step()
async def add(n):
    return n


@DBOS.workflow()
async def fan(until):
    return len(await asyncio.gather(*(add(n) for n in range(until))))


def counting(store, steps):
    return timed(store, counter, steps)


def appending(store, steps):
    return timed(store, chat, steps)


def fanning(store, tasks):
    with asyncio.Runner() as runner:
        return timed(store, lambda until: runner.run(fan(until)), tasks)
