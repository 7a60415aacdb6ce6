"""Task graphs: dependencies, failures, cancels and parallel writes."""

import asyncio
import math
import threading
from decimal import Decimal
from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.engine.flows import approval, boom, idle, kinds, one_step, refused, statuses
from tests.engine.ledger import soon
from waystate import Adds, Limits, Retry, Step, Transition, Workflow


class Summary(BaseModel):
    words: int


class Notes(BaseModel):
    notes: list[str] = []
    by_key: dict[str, int] = {}
    total: Annotated[int, Adds] = 0
    title: str = ""
    few: Annotated[list[int], Field(max_length=1)] = []


def graph(spawn, context=None, limits=Limits(), **options):  # noqa: B008
    """A workflow whose step calls `spawn`, with tasks that mark, hold and fail by name."""
    flow = Workflow("flow", context=context, limits=limits)

    @flow.task
    def mark(step, line: str, *inputs):
        step.deps.mark(line)
        return line

    @flow.task
    def hold(step, line: str):
        step.deps.hold(line, step)
        return line

    @flow.task
    def fail_once(step, line: str):
        step.deps.mark(line)
        assert step.deps.count(line) > 1

    flow.task(boom)
    return one_step(lambda step: spawn(step) and None, workflow=flow, **options)


def test_a_handle_is_a_dependency_and_arrives_as_its_typed_output(runtime):
    flow = Workflow("flow")

    @flow.task
    def summarise(step: Step, document: str) -> Summary:
        return Summary(words=len(document.split()))

    @flow.task
    async def combine(step: Step, summaries: list[Summary], named: dict[str, Summary]) -> int:
        return sum(each.words for each in summaries) + named["first"].words

    @flow.step(to="report")
    def read(step):
        summaries = [step.spawn(summarise, text, description=text) for text in ("a b", "c d e")]
        step.spawn(combine, summaries, {"first": summaries[0]}, name="join")

    @flow.step(to="done")
    def report(step):
        step.context["total"] = step.tasks[-1].output

    flow.state("done", terminal=True)
    run = runtime(flow).start(flow)
    first, second, join = runtime(flow).get(run.id).tasks
    assert run.context == {"total": 7}
    assert (first.name, first.description, first.inputs, first.output) == (
        "summarise",
        "a b",
        ["a b"],
        Summary(words=2),
    )
    assert (join.name, join.after, join.status, join.attempts) == ("join", [first.id, second.id], "completed", 1)
    assert join.inputs == [[first.output, second.output], {"first": first.output}]


def test_ready_tasks_start_by_priority_and_after_orders_without_passing_anything(plain, ledger):
    def spawn(step):
        low = step.spawn("mark", "low", priority=-1)
        step.spawn("mark", "after low", after=low, priority=9)
        step.spawn("mark", "usual")
        step.spawn("mark", "high", priority=1)

    plain(graph(spawn, limits=Limits(parallel=1))).start("flow")
    assert ledger.lines == ["high", "usual", "low", "after low"]


def test_a_fast_branch_never_waits_for_a_slow_one_and_the_transition_waits_for_both(runtime, ledger, background):
    rt = runtime(graph(lambda s: (s.spawn("hold", "slow"), s.spawn("mark", "second", s.spawn("mark", "first")))))
    driving = background(rt.start, "flow", id="run")
    ledger.reached("second")
    run = rt.get("run")
    assert (run.state, run.status, run.tasks[0].status) == ("work", "running", "running")
    ledger.release()
    assert driving.result(30).state == "done"


def test_a_task_sees_the_context_as_it_stands_when_it_starts(plain):
    flow = Workflow("flow")
    bump = flow.task(lambda step: step.context.update(n=step.context["n"] + 1), name="bump")
    one_step(lambda step: step.spawn(bump, after=step.spawn(bump, after=step.spawn(bump))) and None, workflow=flow)
    assert plain(flow).start(flow, {"n": 0}).context == {"n": 3}


def test_a_task_ends_only_when_its_spawns_have_and_meanwhile_holds_no_slot(runtime, ledger):
    def spawn(step):
        step.spawn("mark", "last", after=step.spawn("nest", 3), priority=5)

    flow = graph(spawn, limits=Limits(parallel=1))

    @flow.task
    def nest(step, depth: int):
        step.deps.mark(depth)
        if depth:
            step.spawn(nest, depth - 1)

    assert runtime(flow).start(flow).status == "completed"
    assert ledger.lines == ["3", "2", "1", "0", "last"]


def test_def_tasks_get_threads_and_async_ones_share_one_loop(runtime):
    flow, meeting, loops = graph(lambda s: [s.spawn(n) for n in ("meet", "note") * 4]), threading.Barrier(4), set()
    flow.task(lambda step: meeting.wait(30), name="meet")

    @flow.task
    async def note(step):
        loops.add(asyncio.get_running_loop())

    assert (runtime(flow).start(flow).status, len(loops)) == ("completed", 1)


def test_cancel_stops_the_open_tasks_of_a_name_and_skips_their_dependents(runtime, ledger):
    def spawn(step):
        rival = step.spawn("hold", "rival", name="rival")
        step.spawn("mark", "never", after=rival, name="dependent")
        step.spawn("win", name="rival")

    flow = graph(spawn)

    @flow.task
    def win(step):
        step.deps.reached("rival")
        step.cancel("rival")
        step.spawn("mark", "later", name="rival")

    run = runtime(flow).start(flow)
    ledger.reached("rival cancelled")
    assert run.status == "completed"
    assert [task.status for task in run.tasks] == ["cancelled", "skipped", "completed", "completed"]


def test_a_cancelled_coroutine_is_stopped(runtime, ledger):
    flow = graph(lambda step: (step.spawn("sleep"), step.spawn("wake")))
    flow.task(lambda step: step.deps.reached("asleep") or step.cancel("sleep"), name="wake")

    @flow.task
    async def sleep(step):
        step.deps.mark("asleep")
        try:
            await asyncio.Event().wait()
        finally:
            step.deps.mark("stopped")

    assert statuses(runtime(flow).start(flow)) == {"sleep": "cancelled", "wake": "completed"}
    ledger.reached("stopped")


@pytest.mark.parametrize(("allowed", "status"), [(True, "completed"), (False, "failed")])
def test_a_held_transitions_guard_and_action_run_on_release(plain, ledger, allowed, status):
    def guard(step):
        return step.context.get("written") and allowed

    move = Transition("done", guard=guard, action=lambda step: step.deps.mark("action"))
    flow = graph(lambda step: step.spawn("write"), to={"go": move})
    flow.task(lambda step: step.context.update(written=True), name="write")
    run = plain(flow).start(flow)
    assert (run.status, ledger.lines) == (status, ["action"] * allowed)
    assert allowed or run.error.code == "GUARD_REJECTED"


def test_a_failure_skips_dependents_lets_the_others_finish_and_retry_runs_only_the_rest(stored, ledger, background):
    def spawn(step):
        step.spawn("mark", "dependent", step.spawn("fail_once", "flaky"))
        step.spawn("hold", "other")

    flow = graph(spawn)
    rt = stored(flow)
    driving = background(rt.start, flow, id="run")
    ledger.reached("other")
    soon(lambda: rt.get("run").tasks[0].status == "failed")
    assert rt.get("run").status == "running"
    ledger.release()
    run = driving.result(30)
    assert statuses(run) == {"fail_once": "failed", "mark": "skipped", "hold": "completed"}
    assert (run.status, run.error.task_id) == ("failed", run.tasks[0].id)
    assert stored(flow).retry("run").status == "completed"
    assert sorted(ledger.lines) == ["dependent", "flaky", "flaky", "other"]


def test_a_retry_forgets_a_failure_that_came_while_other_tasks_were_still_open(plain, ledger):
    def spawn(step):
        step.spawn("fail_once", "flaky")
        step.spawn("mark", "over the limit")

    rt = plain(graph(spawn, limits=Limits(tasks=1, parallel=1)))
    run = rt.start("flow")
    assert run.error.code == "LIMIT_REACHED"
    assert rt.retry(run.id, Limits()).status == "completed"


def test_a_failed_task_takes_the_state_to_on_error(plain):
    flow = graph(lambda step: step.spawn("boom"), on_error="mend")
    flow.step(to="done", name="mend")(lambda step: step.context.update(same=step.error.task_id == step.tasks[0].id))
    assert plain(flow).start(flow).context == {"same": True}


def test_an_optional_task_fails_nothing_and_arrives_as_none(runtime):
    flow = graph(lambda step: step.spawn("join", [step.spawn("boom", optional=True), step.spawn("mark", "x")]))

    @flow.task
    def join(step, parts: list[str]):
        return parts

    run = runtime(flow).start(flow)
    assert (run.status, run.tasks[0].status, run.tasks[2].output) == ("completed", "failed", [None, "x"])


def meeting(changes, context=Notes):
    """A workflow whose tasks all begin on the same context, and each make one of the changes."""
    flow, barrier = Workflow("flow", context=context), threading.Barrier(len(changes))

    @flow.task
    def change(step, index: int):
        if step.attempt == 1:
            barrier.wait(30)
        changes[index](step.context)
        return f"output {index}"

    def spawn(step):
        for index in range(len(changes)):
            step.spawn(change, index, name=f"writer{index}")

    return one_step(spawn, workflow=flow)


def test_parallel_appends_keys_and_sums_all_merge(stored):
    def change(letter):
        def apply(notes):
            notes.notes.append(letter)
            notes.by_key[letter] = 1
            notes.total += 2

        return apply

    rt = stored(meeting([change(letter) for letter in "abc"]))
    run = rt.start("flow", {"notes": ["start"], "total": 1})
    order = ["abc"[int(entry.data["name"][-1])] for entry in kinds(rt, run, "completed")[1:]]
    assert run.context == Notes(notes=["start", *order], by_key=dict.fromkeys("abc", 1), total=7)
    assert sorted(order) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("one", "other", "place"),
    [
        (lambda c: setattr(c, "title", "a"), lambda c: setattr(c, "title", "b"), "title"),
        (lambda c: c.by_key.update(k=1), lambda c: c.by_key.update(k=2), "by_key.k"),
        (lambda c: c.notes.append("a"), lambda c: c.notes.clear(), "notes"),
        (lambda c: c.notes.pop(0), lambda c: c.notes.pop(), "notes"),
        (lambda c: c.few.append(1), lambda c: c.few.append(2), "few"),
    ],
)
def test_any_other_overlap_fails_the_later_task_and_keeps_its_work(plain, one, other, place):
    rt = plain(meeting([one, other]))
    run = rt.start("flow", {"notes": ["x", "y"]})
    (failure,) = kinds(rt, run, "attempt_failed")
    assert (run.status, run.error.code) == ("failed", "WRITE_CONFLICT")
    assert sorted(statuses(run).values()) == ["completed", "failed"]
    assert place in run.error.message
    assert place == "few" or ("writer0" in run.error.message and "writer1" in run.error.message)
    assert failure.data["unmerged"]["output"].startswith("output")
    assert failure.data["unmerged"]["patch"]


def test_parallel_additions_to_a_set_and_to_a_decimal_merge(plain):
    class Crawl(BaseModel):
        seen: set[str]
        bill: Annotated[Decimal, Adds]

    def visit(page, crawl):
        crawl.seen |= {page, "index"}
        crawl.bill += Decimal("0.10")

    rt = plain(meeting([partial(visit, page) for page in "abc"], context=Crawl))
    run = rt.start("flow", {"seen": [*"stuvwxyz"], "bill": "1.05"})
    assert run.context == Crawl(seen={*"abcstuvwxyz", "index"}, bill=Decimal("1.35"))
    assert len(plain().get(run.id).context["seen"]) == 12


def test_tasks_that_both_create_a_list_are_told_to_create_it_first(plain):
    rt = plain(meeting([lambda context: context.setdefault("notes", []).append("x")] * 2, context=None))
    run = rt.start("flow")
    assert (run.error.code, "create it before" in run.error.message) == ("WRITE_CONFLICT", True)
    assert rt.retry(run.id).context == rt.start("flow", {"notes": []}).context == {"notes": ["x", "x"]}


@pytest.mark.parametrize("order", [1, -1])
def test_a_change_never_lands_on_another_item_of_a_list_that_was_sorted_meanwhile(plain, order):
    changes = [lambda c: c["bills"].sort(key=lambda bill: bill["to"]), lambda c: c["bills"][0].update(paid=True)]
    rt = plain(meeting(changes[::order], context=None))
    run = rt.start("flow", {"bills": [{"to": name, "paid": False} for name in ("zoe", "ana")]})
    assert run.error.code == "WRITE_CONFLICT"
    assert {"to": "ana", "paid": False} in run.context["bills"]


def test_a_refused_call_in_the_middle_of_parallel_work_loses_no_write(plain, ledger, background):
    flow = graph(lambda step: [step.spawn("write", name) for name in "ab"], context=Notes)

    @flow.task
    def write(step, name: str):
        step.deps.hold(name)
        step.context.title = name

    rt = plain(flow)
    driving = background(rt.start, flow, id="run")
    ledger.reached("b")
    ledger.release("a")
    soon(lambda: rt.get("run").context.title == "a")
    for other in (rt, plain(flow)):
        with refused("NOT_FAILED"):
            other.retry("run")
        with refused("INVALID_TRANSITION"):
            other.submit("run", "nothing")
    ledger.release("b")
    run = driving.result(30)
    assert (run.error.code, run.context.title) == ("WRITE_CONFLICT", "a")


def typed(step, count: int) -> int:
    return "many" if count < 0 else count


@pytest.mark.parametrize(
    ("spawn", "code", "words"),
    [
        (lambda step: step.spawn(idle), "INVALID_SPAWN", "not a task"),
        (lambda step: step.spawn("marc", "x"), "INVALID_SPAWN", "'mark'"),
        (lambda step: step.spawn(Workflow("other").task(boom, name="stranger")), "INVALID_SPAWN", "stranger"),
        (lambda step: step.spawn(approval()), "INVALID_SPAWN", "not loaded"),
        (lambda step: step.spawn("typed"), "INVALID_SPAWN", "takes 1"),
        (lambda step: step.spawn("typed", "three"), "INVALID_VALUE", "count"),
        (lambda step: step.spawn("typed", -1), "INVALID_VALUE", "output"),
        (lambda step: step.spawn("typed", step.spawn("mark", "x")), "INVALID_VALUE", "count"),
        (lambda step: step.spawn("mark", "x", {1, 2}), "INVALID_VALUE", "set"),
        (lambda step: step.spawn("mark", "x", after="mark"), "INVALID_SPAWN", "handle"),
        (lambda step: step.spawn("mark", "x", after=None), "INVALID_SPAWN", "handle"),
        (lambda step: step.spawn("mark", "x", priority=math.nan), "INVALID_SPAWN", "priority"),
        (lambda step: step.spawn("mark", "x", name=""), "INVALID_SPAWN", "name"),
        (lambda step: step.cancel(3), "INVALID_SPAWN", "name"),
        (lambda step: step.spend(-1), "INVALID_VALUE", "cost"),
        (lambda step: step.spend(math.nan), "INVALID_VALUE", "cost"),
        (lambda step: step.spend("1"), "INVALID_VALUE", "cost"),
        (lambda step: step.emit(math.inf), "INVALID_VALUE", "inf"),
        (lambda step: step.context.update(kept=step.spawn("mark", "x")), "INVALID_VALUE", "kept"),
    ],
)
def test_a_bad_spawn_or_cost_fails_with_its_cause(plain, spawn, code, words):
    flow = graph(spawn)
    flow.task(typed)
    run = plain(flow).start(flow)
    assert (run.status, run.error.code) == ("failed", code)
    assert words in run.error.message


def test_a_handle_from_another_run_is_refused(plain):
    handles = []
    rt = plain(graph(lambda step: handles.append(step.spawn("mark", "x", after=handles))))
    assert rt.start("flow").status == "completed"
    error = rt.start("flow").error
    assert (error.code, "another run" in error.message) == ("INVALID_SPAWN", True)


@pytest.mark.parametrize("target", [0, 1])
def test_a_dependency_that_could_never_be_met_is_refused(plain, target):
    flow = graph(lambda step: step.spawn("mark", "x", after=step.spawn("knot")))
    flow.task(lambda step: step.spawn("mark", "y", after=step.tasks[target]) and None, name="knot")
    error = plain(flow).start(flow).error
    assert (error.code, "could never start" in error.message) == ("INVALID_SPAWN", True)


def test_a_task_may_depend_on_a_handle_that_an_earlier_attempt_committed(plain, ledger, background):
    handles = []

    def spawn(step):
        step.deps.hold("work")
        handles.append(step.spawn("mark", "first"))
        step.spawn("later")

    flow = graph(spawn)
    flow.task(lambda step: step.spawn("mark", "second", handles[0]) and None, name="later")
    rt = plain(flow)
    driving = background(rt.start, flow, id="run")
    ledger.reached("work")
    with refused("INVALID_TRANSITION"):  # Another's entry makes the step's first commit start over.
        plain(flow).submit("run", "nothing")
    ledger.release()
    assert (driving.result(30).error, ledger.lines) == (None, ["work", "first", "second"])


def test_retries_back_off_up_to_a_ceiling_and_only_on_the_named_errors(runtime, clock):
    times = []

    def work(step):
        times.append(clock.now())
        raise KeyError if step.attempt == 5 else ConnectionError

    flow = one_step(work, retry=Retry(attempts=9, delay=1, backoff=3, max_delay=10, on=ConnectionError))
    run = runtime(flow, clock=clock).start(flow)
    assert [time - times[0] for time in times] == [0, 1, 4, 13, 23]
    assert (run.status, "KeyError" in run.error.message) == ("failed", True)


def test_a_fallback_gets_the_same_arguments_once_the_attempts_are_used_up(runtime, ledger):
    flow = graph(lambda step: step.spawn("first", "x"))
    spare = flow.task(lambda step, text: f"spare {text}", name="spare")
    flow.task(lambda step, text: step.deps.mark(text) or 1 / 0, name="first", retry=Retry(attempts=2), fallback=spare)
    run = runtime(flow).start(flow)
    assert (run.status, run.tasks[0].output, ledger.lines) == ("completed", "spare x", ["x", "x"])


def test_a_timed_out_def_is_told_and_its_result_is_discarded(runtime, ledger):
    def work(step):
        step.context[f"attempt {step.attempt}"] = True
        if step.attempt == 1:
            step.deps.hold("slow", step)

    rt = runtime(one_step(work, timeout=0.2, retry=Retry(attempts=9)))
    run = rt.start("flow")
    ledger.reached("slow cancelled")
    assert (run.status, len(run.context), "attempt 1" in rt.get(run.id).context) == ("completed", 1, False)


def test_a_timed_out_coroutine_is_cancelled(runtime):
    async def work(step):
        await asyncio.Event().wait()

    error = runtime(one_step(work, timeout=0.02)).start("flow").error
    assert (error.code, "0.02 seconds" in error.message) == ("STEP_FAILED", True)


@pytest.mark.parametrize("raised", [SystemExit, asyncio.CancelledError, StopIteration, GeneratorExit])
@pytest.mark.parametrize("awaited", [False, True])
def test_whatever_a_task_raises_fails_only_that_task(plain, raised, awaited):
    def work(step):
        raise raised

    async def work_later(step):
        work(step)

    flow = graph(lambda step: step.spawn("odd"))
    flow.task(work_later if awaited else work, name="odd")
    assert plain(flow).start(flow).error.code == "STEP_FAILED"
