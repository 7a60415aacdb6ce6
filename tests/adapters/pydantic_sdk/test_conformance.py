"""pydantic-ai's own suite for durable engines. Where `pydantic-ai-harness` has its larger one, that runs instead."""

import sqlite3
from contextlib import closing
from importlib.util import find_spec
from itertools import count

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun, Support

from tests.engine.flows import one_step
from waystate import AsyncRuntime, Runtime
from waystate.pydantic_ai import WaystateDurability

if find_spec("pydantic_ai_harness.conformance"):
    from pydantic_ai_harness.conformance import HarnessDurableEngineSuite as DurableEngineSuite


def copy(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
        new.executescript("UPDATE runs SET holder = NULL")  # Or each recovery would wait for the lease to end.
    return target


def units(run, status):
    return [task.name for task in run.tasks if task.status == status]


class Engine:
    """It copies the store after each commit. A recovery resumes the copy that a crash at that point would leave."""

    name = "waystate"

    def __init__(self, folder):
        self.paths, self.copies = (folder / f"{number}.db" for number in count()), []

    def durability(self):
        return WaystateDurability()

    async def run(self, agent, prompt):
        async def work(step):
            try:
                self.output = (await agent.run(prompt)).output
            except Exception as error:
                self.output = error

        def commit_and_copy(change):
            outcome = commit(change)
            self.copies.append(copy(path, next(self.paths)))
            return outcome

        self.flow, path = one_step(work), next(self.paths)
        async with AsyncRuntime(path, [self.flow]) as rt:
            store = rt._engine.store
            commit, store.commit, store.batch = store.commit, commit_and_copy, 1
            return self.report(await rt.start(self.flow, id="run"))

    async def recover(self, run, *, after=None):
        def has_enough(path):
            with Runtime(path) as reader:
                found = reader.get("run")
            if after is None:
                return (units(found, "completed"), units(found, "failed")) == (run.units, run.failed)
            return len(units(found, "completed")) >= after

        self.output = AssertionError("The step did not run again.")
        async with AsyncRuntime(copy(next(filter(has_enough, self.copies)), next(self.paths)), [self.flow]) as rt:
            return self.report(await rt.resume("run"))

    def report(self, run):
        output = self.output if run.status == "completed" else AssertionError(run.error or run.status)
        return EngineRun(run.id, output, units(run, "completed"), failed=units(run, "failed"))


class TestWaystate(DurableEngineSuite):
    # These two refuse every durable engine.
    support = {
        name: Support("refused", "it keeps state in its process", match="does not support durable execution")
        for name in ("IPythonCodeMode", "Timers")
    }

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, tmp_path_factory, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        return Engine(tmp_path_factory.mktemp("stores"))
