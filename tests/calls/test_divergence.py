"""A step that does something else on replay fails its run, and repeats nothing."""

import asyncio
from itertools import count

import pytest

from tests.calls.flows import marked
from tests.engine.flows import one_step
from waystate import Retry
from waystate.engine.step import calling
from waystate.testing import ForgetfulRuntime


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(calling, "_DIVERGENCE_TICK", 0.002)


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (lambda step: step.call(marked, "other"), 'made the call marked("other")'),
        (lambda step: step.call(marked, "other", id="pay"), 'made the call marked("other")'),
        (lambda step: None, "and returned"),
    ],
)
def test_nothing_catches_it_and_restoring_the_code_mends_it(runtime, ledger, changed, words):
    def first(step):
        step.call(marked, "paid", id="pay")
        step.receive("go")

    def work(step):
        try:
            code(step)
        except Exception:
            ledger.mark("caught")

    rt, code = runtime(one_step(work, retry=Retry(attempts=3), on_error="done", fallback=lambda step: None)), first
    run = rt.start("flow")
    rt.send(run.id, "go")
    code = changed
    run = rt.resume(run.id)
    assert run.error.code == "REPLAY_DIVERGED" and words in run.error.message
    assert 'marked("paid")' in run.error.message and [each.name for each in run.messages] == ["go"]
    code = first
    assert (rt.retry(run.id).status, ledger.lines) == ("completed", ["paid"])


def test_a_new_call_waits_until_the_recorded_ones_have_been_asked_for(runtime, ledger):
    async def late(step):
        await asyncio.sleep(0.005)
        ledger.mark("asked")
        await step.call(marked, "old")

    async def work(step):
        if step.attempt == 1:
            await step.call(marked, "old")
            raise ValueError
        await asyncio.gather(step.call(marked, "new"), late(step))

    assert runtime(one_step(work, retry=Retry(attempts=2))).start("flow").status == "completed"
    assert ledger.lines == ["old", "asked", "new"]


@pytest.mark.parametrize("where", ["step", "async step", "call"])
def test_a_forgetful_runtime_finds_what_an_ordinary_one_would_not(tmp_path, plain, ledger, where):
    numbers = count()

    def straying(step):
        step.call(marked, next(numbers))

    async def awaiting(step):
        await step.call(marked, next(numbers))

    work = {"step": straying, "async step": awaiting, "call": lambda step: step.call(lambda: straying(step))}[where]
    assert plain(one_step(work)).start("flow").status == "completed"
    with ForgetfulRuntime(tmp_path / "other.db", [one_step(work)], deps=ledger) as rt:
        assert rt.start("flow").error.code == "REPLAY_DIVERGED"
    assert ledger.lines == ["0", "1"]


def test_a_forgetful_runtime_passes_a_sound_step_with_concurrent_and_nested_calls(tmp_path, ledger):
    async def branch(step, name):
        return await step.call(marked, f"{name}1") + await step.call(marked, f"{name}2", repeatable=False)

    async def work(step):
        async def sub_agent():
            return await branch(step, "b")

        step.context["said"] = await asyncio.gather(branch(step, "a"), step.call(sub_agent))

    with ForgetfulRuntime(tmp_path / "runs.db", [one_step(work)], ledger) as rt:
        assert rt.start("flow").context["said"] == ["a1a2", "b1b2"]
    assert sorted(ledger.lines) == ["a1", "a2", "b1", "b2"]
