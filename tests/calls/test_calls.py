"""A call runs once, and its step gets the same result in every attempt."""

import asyncio
import contextvars
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from functools import partial
from itertools import count

import pytest
from pydantic import BaseModel

from tests.calls.flows import marked
from tests.engine.flows import ANA, kinds, one_step, refused
from waystate import AsyncStep, CallFailed, Limits, Retry, Step, Team, Transition, Workflow, current_step
from waystate.testing import ForgetfulRuntime

TWICE = Retry(attempts=2)


class Order(BaseModel):
    id: str
    placed: date


def failing(line, times=99):
    ledger = current_step().deps
    ledger.mark(line)
    if ledger.count(line) <= times:
        raise ConnectionError(f"{line} is down")
    return line


def fail_once(step):
    if step.attempt == 1:
        raise ValueError("again")


def test_a_step_that_runs_again_gets_its_stored_results(stored, ledger):
    def work(step):
        step.context["said"] = [step.call(marked, "a"), step.call(marked, "b"), step.call(marked, "a")]
        fail_once(step)

    run = stored(one_step(work, retry=TWICE)).start("flow")
    assert (run.context["said"], ledger.lines, run.version) == (["a", "b", "a"], ["a", "b", "a"], 1)
    assert [(task.name, task.kind, task.inputs, task.output, task.status) for task in run.tasks] == [
        ("marked", "call", [line], line, "completed") for line in "aba"
    ]
    assert all(task.began <= task.ended for task in run.tasks)


def test_the_start_of_a_call_is_stored_before_it_runs(runtime):
    def peek():
        return [(task.name, task.status) for task in runtime(flow).get(current_step().run_id).tasks]

    flow = one_step(lambda step: step.context.update(seen=step.call(lambda: str(peek()), name="peek")))
    assert runtime(flow).start("flow").context["seen"] == "[('peek', 'running')]"


def test_a_result_comes_back_typed_the_first_time_and_on_replay(runtime):
    def find(id) -> Order:
        return Order(id=id, placed=date(2026, 1, 2))

    seen = []

    def work(step):
        seen.append((step.call(find, "o1"), step.call(lambda: (1, 2), output=tuple[int, int])))
        fail_once(step)

    runtime(one_step(work, retry=TWICE)).start("flow")
    assert seen == [(find("o1"), (1, 2))] * 2


def test_concurrent_calls_keep_their_own_results_in_whatever_order_they_start(runtime, ledger):
    async def double(number):
        await asyncio.sleep(0.001 * (5 - number))
        return marked(number * 2)

    async def work(step: AsyncStep):
        order = list(range(5)) if step.attempt == 1 else list(range(4, -1, -1))
        results = await asyncio.gather(*(step.call(double, number) for number in order), step.call(marked, "plain"))
        fail_once(step)
        step.context["results"] = results

    assert runtime(one_step(work, retry=TWICE)).start("flow").context["results"] == [8, 6, 4, 2, 0, "plain"]
    assert sorted(ledger.lines) == ["0", "2", "4", "6", "8", "plain"]


def test_threads_of_a_def_step_may_make_calls(plain, ledger):
    def work(step):
        with ThreadPoolExecutor(4) as pool:
            step.context["results"] = list(pool.map(partial(step.call, marked), "abcdefgh"))
        fail_once(step)

    assert plain(one_step(work, retry=TWICE)).start("flow").context["results"] == list("abcdefgh")
    assert sorted(ledger.lines) == list("abcdefgh")


def test_a_def_blocks_under_a_notebooks_loop_and_its_own_coroutine_awaits(plain):
    async def where():
        return id(asyncio.get_running_loop())

    def in_a_notebook(step):
        step.context["said"] = [step.call(marked, "plain"), step.call(where) > 0]

    def run_sync(step):
        async def agent():
            here = await where()
            return [await current_step().call(where) == here, await step.call(lambda: where()) == here]

        step.context["said"] = asyncio.run(agent())

    rt = plain(one_step(in_a_notebook), one_step(run_sync, name="other"))

    async def cell():
        return rt.start("flow")

    assert asyncio.run(cell()).context["said"] == ["plain", True]
    assert rt.start("other").context["said"] == [True, True]


def test_inside_a_call_the_key_and_the_attempt_are_its_own(runtime):
    seen, tenant = [], contextvars.ContextVar("tenant")

    def charge():
        seen.append((current_step().key, current_step().attempt, tenant.get(), current_step().context["n"]))
        fail_once(current_step())

    def work(step):
        tenant.set("acme")
        step.call(charge, retry=TWICE)
        step.call(charge, retry=TWICE, timeout=30)
        step.context["key"] = current_step().key

    run = runtime(one_step(work)).start("flow", {"n": 7})
    keys = [key for key, *_ in seen]
    assert [rest for _, *rest in seen] == [[1, "acme", 7], [2, "acme", 7]] * 2
    assert keys[0] == keys[1] != keys[2] == keys[3] != run.context["key"]
    assert current_step() is None and AsyncStep is Step


def test_a_call_inside_a_call_is_recorded_under_it_and_is_not_repeated(runtime, ledger):
    def work(step):
        def sub_agent():
            first = step.call(marked, "inner")
            return first + current_step().call(failing, "flaky", 1)

        step.context["said"] = step.call(sub_agent, retry=TWICE)

    run = runtime(one_step(work)).start("flow")
    outer, *inner = run.tasks
    assert (run.context["said"], ledger.lines) == ("innerflaky", ["inner", "flaky", "flaky"])
    assert [task.parent for task in inner] == [outer.id] * 2 and outer.parent is None


def test_a_failure_is_the_same_the_first_time_and_on_replay(runtime, ledger, caplog):
    def declined():
        raise CallFailed("declined", data={"status": 402})

    caught = []

    def work(step):
        for function, *args in ([failing, "bank"], [declined]):
            try:
                step.call(function, *args, retry=TWICE)
            except CallFailed as error:
                caught.append((error.code, error.message, error.type, error.data))
        fail_once(step)

    assert runtime(one_step(work, retry=TWICE)).start("flow").status == "completed"
    bank = ("STEP_FAILED", "'failing' failed with ConnectionError: bank is down", "ConnectionError", None)
    assert caught == [bank, ("STEP_FAILED", "declined", "CallFailed", {"status": 402})] * 2
    assert ledger.lines == ["bank"] * 2 and not caplog.records


@pytest.mark.parametrize("by", ["retry=", "rt.retry"])
def test_a_retry_runs_again_only_the_call_whose_failure_ended_the_step(runtime, ledger, by):
    def work(step):
        with pytest.raises(CallFailed):
            step.call(failing, "caught")
        try:
            step.call(lambda: step.call(marked, "first") + step.call(failing, "flaky", 1), name="outer")
        except CallFailed as error:
            raise RuntimeError("wrapped") from error

    rt = runtime(one_step(work, retry=TWICE if by == "retry=" else None))
    run = rt.start("flow")
    assert (run if by == "retry=" else rt.retry(run.id)).status == "completed"
    assert ledger.lines == ["caught", "first", "flaky", "flaky"]


def test_a_retry_leaves_alone_the_failure_that_was_being_handled_when_another_call_failed(runtime, ledger):
    def work(step):
        try:
            step.call(failing, "reserve")
        except CallFailed:
            step.call(failing, "release", 1)

    rt = runtime(one_step(work))
    assert rt.retry(rt.start("flow").id).status == "completed"
    assert ledger.lines == ["reserve", "release", "release"]


def test_a_call_that_failed_the_step_may_be_mended_or_resolved(plain):
    def work(step):
        step.context["said"] = step.call(failing, *arguments)

    rt, arguments = plain(one_step(work)), ["wrong"]
    one, other = rt.start("flow"), rt.start("flow")
    assert rt.resolve(one.id, one.tasks[0].id, "by hand").context["said"] == "by hand"
    arguments = ["right", 0]
    assert rt.retry(other.id).context["said"] == "right"


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_call_backs_off_by_the_clock(plain, clock, ledger, repeatable):
    def work(step):
        step.call(failing, "flaky", 2, retry=Retry(attempts=3, delay=20))

    began = clock.now()
    assert plain(one_step(work, repeatable=repeatable), clock=clock).start("flow").status == "completed"
    assert (clock.now() - began, ledger.count("flaky")) == (60, 3)


def test_a_timeout_fails_a_call_and_leaves_an_unrepeatable_one_unknown(runtime, ledger):
    def work(step):
        with pytest.raises(CallFailed, match="took over"):
            step.call(asyncio.sleep, 60, timeout=0.01)
        try:
            step.context["said"] = step.call(lambda: ledger.hold("wire"), timeout=0.01, repeatable=False)
        except Exception:
            ledger.mark("caught")

    rt = runtime(one_step(work, on_error="done"))
    run = rt.start("flow")
    assert (run.error.code, run.error.task_id) == ("OUTCOME_UNKNOWN", run.tasks[1].id)
    assert rt.resolve(run.id, run.error.task_id, "sent").context["said"] == "sent"
    assert ledger.count("caught") == 0


def test_a_resolved_output_that_does_not_fit_can_be_given_again(plain, ledger):
    def wire() -> int:
        ledger.hold("wire")

    rt = plain(one_step(lambda step: step.context.update(sum=step.call(wire, timeout=0.01, repeatable=False))))
    run = rt.start("flow")
    with refused("INVALID_ARGUMENT", "changes no context"):
        rt.resolve(run.id, run.error.task_id, 5, context={"a": 1})
    run = rt.resolve(run.id, run.error.task_id, "five")
    assert run.error.code == "OUTCOME_UNKNOWN" and "does not fit" in run.error.message
    assert rt.resolve(run.id, run.error.task_id, 5).context == {"sum": 5}


def test_a_step_that_fails_lets_its_running_calls_finish(runtime, ledger):
    async def slow():
        await asyncio.to_thread(ledger.reached, "flaky")
        await asyncio.sleep(0.05)
        return marked("paid")

    async def work(step):
        async with asyncio.TaskGroup() as group:
            group.create_task(step.call(slow, repeatable=False))
            group.create_task(step.call(failing, "flaky", 1))

    assert runtime(one_step(work, retry=TWICE)).start("flow").status == "completed"
    assert ledger.lines == ["flaky", "paid", "flaky"]


def test_a_repeatable_call_that_nobody_awaits_any_more_is_cancelled(runtime):
    async def work(step):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(step.call(asyncio.sleep, 600), 0.1)

    run = runtime(one_step(work)).start("flow")
    assert (run.status, [task.status for task in run.tasks]) == ("completed", ["cancelled"])


@pytest.mark.parametrize("limits", [Limits(tasks=2), Limits(cost=2.5)])
def test_calls_count_towards_the_limits_and_go_on_after_a_retry(runtime, ledger, limits):
    def work(step):
        for line in "abc":
            try:
                step.call(marked, line, cost=1)
            except Exception:
                ledger.mark("caught")

    rt = runtime(one_step(work))
    run = rt.start("flow", limits=limits)
    assert (run.error.code, ledger.lines) == ("LIMIT_REACHED", ["a", "b"])
    assert (rt.retry(run.id, Limits()).spent, ledger.lines) == (3, ["a", "b", "c"])


def test_a_replay_neither_spends_nor_emits_again(tmp_path, ledger):
    def work(step):
        for line in "abc":
            step.emit(step.call(marked, line))
            step.spend(1)

    with ForgetfulRuntime(tmp_path / "runs.db", [one_step(work, cost=0.5)], ledger) as rt:
        run = rt.start("flow")
        assert [item for entry in kinds(rt, run, "emitted") for item in entry.data["items"]] == list("abc")
        assert (run.spent, ledger.lines, len(kinds(rt, run, "parked"))) == (3, list("abc"), 3)


def test_a_call_cannot_change_what_its_step_has(plain):
    def work(step):
        items = [1]
        step.call(lambda given: given.append(2), items)
        assert items == [1]
        step.call(lambda: current_step().context.update(lost=True))

    run = plain(one_step(work)).start("flow")
    assert (run.error.code, run.context) == ("INVALID_CALL", {}) and "cannot change the context" in run.error.message


def test_a_workflow_is_called_as_a_child_even_with_one_slot(runtime, ledger):
    child = one_step(lambda step: step.context.update(n=step.context["n"] + 1), name="child")
    flow = Workflow("flow", limits=Limits(parallel=1))
    one_step(lambda step: step.context.update(step.call("child", step.call(child, {"n": 1}))), workflow=flow)
    run = runtime(flow, child).start("flow")
    assert (run.context, run.version) == ({"n": 3}, 1) and all(task.child for task in run.tasks)


@pytest.mark.parametrize("by", ["retry=", "parent", "child"])
def test_a_child_that_failed_goes_on_from_where_it_was(plain, ledger, by):
    child = one_step(lambda step: step.call(marked, "once") and step.call(failing, "flaky", 1) and None, name="child")
    rt = plain(
        one_step(lambda step: step.context.update(step.call(child)), retry=TWICE if by == "retry=" else None), child
    )
    run = rt.start("flow")
    if by != "retry=":
        rt.retry(run.id if by == "parent" else run.tasks[0].child)
    assert (rt.get(run.id).status, ledger.lines) == ("completed", ["once", "flaky", "flaky"])


def test_a_task_sees_the_context_as_its_first_attempt_did_and_its_changes_merge(stored):
    flow = Workflow("flow")

    @flow.task
    def asker(step):
        step.deps.reached("written")
        seen = step.call(lambda log: list(log), step.context["log"])
        step.ask_human("Go on?")
        step.context["log"].append(f"saw {seen}")

    @flow.task
    def writer(step):
        step.context["log"].append("writer")

    @flow.task
    def witness(step):
        step.deps.mark("written")

    def work(step):
        step.spawn(asker)
        step.spawn(witness, after=step.spawn(writer))

    run = stored(one_step(work, workflow=flow)).start("flow", {"log": []})
    later = stored(flow)
    later.submit(run.pending[0], "approve", actor=ANA)
    assert later.get(run.id).context["log"] == ["writer", "saw []"]


def test_a_replay_sees_the_tasks_of_the_state_before(tmp_path, ledger):
    flow = Workflow("flow")
    square = flow.task(name="square")(lambda step, number: number**2)
    flow.step(to="work", name="fan")(lambda step: [step.spawn(square, number) for number in (2, 3)] and None)
    one_step(lambda step: step.context.update(sum=step.call(sum, [each.output for each in step.tasks])), workflow=flow)
    with ForgetfulRuntime(tmp_path / "runs.db", [flow], ledger) as rt:
        run = rt.start("flow")
    assert (run.context, [task.name for task in run.tasks]) == ({"sum": 13}, ["sum"])


def test_an_action_makes_calls_whose_keys_outlast_a_refusal(plain, ledger):
    keys = []

    def pay(step):
        step.call(lambda: keys.append(current_step().key))
        step.context["said"] = step.call(failing, "flaky", 1)

    flow = Workflow("flow")
    flow.state("ask", to={"pay": Transition("done", action=pay)})
    flow.state("done", terminal=True)
    rt = plain(flow)
    run = rt.start("flow")
    with refused("EXECUTOR_FAILED", "flaky is down"):
        rt.submit(run.id, "pay")
    assert rt.submit(run.id, "pay").context["said"] == "flaky" and keys == [keys[0]] * 2


def test_an_agent_of_a_team_waits_while_the_others_go_on_and_stays_isolated(plain):
    team = Team("team")

    @team.agent
    def careful(step) -> str:
        with pytest.raises(CallFailed, match="has no step.context"):
            step.call(lambda: current_step().context)
        return step.ask_human("Fine?").actor.name

    @team.agent
    async def quick(step) -> str:
        return await step.call(marked, "quick")

    rt = plain(team)
    run = rt.start(team)
    assert (run.status, run.context.quick, run.context.careful, run.input) == ("waiting", "quick", None, {})
    rt.submit(run.pending[0], "approve", actor=ANA)
    assert rt.get(run.id).context.careful == "ana"


def test_now_is_the_same_in_every_attempt(plain, clock):
    seen = []

    def work(step):
        seen.append(step.now)
        fail_once(step)

    began = datetime.fromtimestamp(clock.now(), UTC)
    plain(one_step(work, retry=Retry(attempts=2, delay=30)), clock=clock).start("flow")
    assert seen == [began] * 2


def test_a_fallback_owes_no_replay_and_repeats_no_call(plain, ledger):
    def work(step):
        step.call(marked, "shared")
        step.call(marked, "own")
        raise ValueError

    flow = one_step(work, fallback=lambda step: step.call(marked, "other") and step.call(marked, "shared") and None)
    assert (plain(flow).start("flow").status, ledger.lines) == ("completed", ["shared", "own", "other"])


def test_a_step_that_closes_down_stops_at_its_next_call(plain, ledger, background):
    def work(step):
        step.call(ledger.hold, "first", repeatable=False)
        step.call(marked, "second")

    rt = plain(one_step(work))
    starting = background(rt.start, "flow", id="run")
    ledger.reached("first")
    rt._engine.closing = True
    ledger.release("first")
    assert (starting.result(60).status, ledger.lines) == ("running", ["first"])
    assert (plain(one_step(work)).resume("run").status, ledger.lines) == ("completed", ["first", "second"])


def test_a_set_among_the_arguments_is_the_same_call_in_every_process():
    program = """
import pydantic, waystate
class Tagged(pydantic.BaseModel):
    tags: set[str]
flow = waystate.Workflow("flow")
flow.step(to="done", name="work")(lambda step: step.call(lambda *_: None, set("abcdef"), [Tagged(tags=set("abcdef"))]))
flow.state("done", terminal=True)
print(waystate.Runtime(":memory:", [flow]).start(flow).tasks[0].inputs)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str([list("abcdef"), [{"tags": list("abcdef")}]])


def test_a_long_step_is_resumed_from_a_snapshot(stored):
    numbers = count()

    def work(step):
        step.context["sum"] = sum(step.call(lambda _: next(numbers), each) for each in range(100))
        step.receive("go")

    run = stored(one_step(work)).start("flow", {"first": 1})
    later = stored(one_step(work))
    assert later._engine.store.snapshot(run.id) is not None
    later.send(run.id, "go")
    run = later.resume(run.id)
    assert (run.context["sum"], len(run.tasks), run.input) == (4950, 101, {"first": 1})
