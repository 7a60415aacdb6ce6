import asyncio
import os
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

import pytest

from tests.engine.ledger import Ledger
from waystate import AsyncRuntime, Runtime
from waystate.testing import Clock


class Awaited:
    """An `AsyncRuntime` on a loop of its own, behind the calls of `Runtime`."""

    def __init__(self, *args, **options):
        self._runtime, self._loop = AsyncRuntime(*args, **options), asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def __getattr__(self, name):
        return lambda *args, **options: self._wait(getattr(self._runtime, name)(*args, **options))

    def follow(self, *args, **options):
        entries = self._runtime.follow(*args, **options)

        async def following():
            return await anext(entries, None)

        return iter(lambda: self._wait(following()), None)

    def dispose(self):
        self._wait(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path)
    yield ledger
    ledger.release()


@pytest.fixture
def clock():
    return Clock()


def opener(shell, location, ledger, caplog):
    """Opens runtimes on one store. Afterwards every journal must verify, and no background thread have tripped."""
    opened = []

    def open_runtime(*workflows, **options):
        opened.append(shell(location, workflows, **{"deps": ledger, **options}))
        return opened[-1]

    open_runtime.store = location
    yield open_runtime
    ledger.release()
    for rt in opened:
        rt.close(grace=5)
        getattr(rt, "dispose", bool)()
    with Runtime(location) as reader:
        for run in reader.list():
            reader.verify(run.id)
    logged = [record.getMessage() for record in caplog.get_records("call") if record.exc_info]
    # OpenAI's client closes itself when it is garbage collected, which may be in a later test than its loop's.
    assert [message for message in logged if "coro=<AsyncClient.aclose()" not in message] == []


@pytest.fixture(params=["Runtime", "AsyncRuntime"])
def runtime(request, tmp_path, ledger, caplog):
    """Each shell, on SQLite."""
    shell = Runtime if request.param == "Runtime" else Awaited
    yield from opener(shell, str(tmp_path / "runs.db"), ledger, caplog)


@pytest.fixture
def stored(store, ledger, caplog):
    """`Runtime`, on each store."""
    yield from opener(Runtime, store, ledger, caplog)


@pytest.fixture
def plain(tmp_path, ledger, caplog):
    """`Runtime` on SQLite, for what neither the shell nor the store has a say in."""
    yield from opener(Runtime, str(tmp_path / "runs.db"), ledger, caplog)


@pytest.fixture
def background():
    """Calls a function on a thread, and gives its future."""

    def call(function, *args, **options):
        future = Future()

        def run():
            try:
                future.set_result(function(*args, **options))
            except BaseException as error:
                future.set_exception(error)

        Thread(target=run, daemon=True).start()
        return future

    return call


@pytest.fixture
def process(ledger):
    """Starts a function of `programs` in a real process."""
    started = []

    def start(program, store, *arguments):
        command = [sys.executable, "-m", "tests.engine.programs", program, store, ledger.folder, *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        started.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for each in started:
        with each:
            each.kill()
