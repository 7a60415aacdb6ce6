"""A call that cannot be made says why, and nothing hangs or runs twice."""

from datetime import date, datetime

import pytest

from tests.calls.flows import marked
from tests.engine.flows import approval, one_step, refused
from waystate import CallFailed, Retry, Transition, Workflow, current_step


class Client:
    pass


def unstorable() -> Client: ...


@pytest.mark.parametrize(
    ("work", "code", "words"),
    [
        (lambda step: step.call(marked, {"to": [Client()]}), "INVALID_VALUE", "call 'marked', 'args[0].to[0]'"),
        (lambda step: step.call(marked, iter("ab")), "INVALID_VALUE", "read only once"),
        (lambda step: step.call(marked, "x" * 2**25), "TOO_LARGE", "'marked'"),
        (lambda step: step.call(unstorable), "INVALID_CALL", "Give output="),
        (lambda step: step.call(marked, line="a"), "INVALID_CALL", "functools.partial"),
        (lambda step: step.call(marked, "a", fallback=print), "INVALID_CALL", "'fallback' is not one of"),
        (lambda step: step.call(marked, "a", timeout=0), "INVALID_CALL", "timeout must be"),
        (lambda step: step.call(marked, "a", id=7), "INVALID_CALL", "id is a short line"),
        (lambda step: step.call(None), "INVALID_CALL", "not a function"),
        (lambda step: step.call("aproval"), "INVALID_CALL", "'approval'"),
        (lambda step: step.call("approval", retry=Retry()), "INVALID_CALL", "takes no retry="),
        (lambda step: step.call(lambda: step.spawn("approval")), "INVALID_CALL", "cannot spawn"),
        (lambda step: step.sleep(datetime(2030, 1, 1)), "INVALID_CALL", "time zone"),
        (lambda step: step.sleep(-1), "INVALID_CALL", "not -1"),
        (lambda step: step.receive("go", dict), "INVALID_CALL", "pydantic model"),
        (lambda step: step.ask_human(" "), "INVALID_CALL", "some text"),
        (lambda step: step.call(lambda: step.sleep(1), name="wire", repeatable=False), "INVALID_CALL", "'wire' is"),
    ],
)
def test_the_error_names_the_cause(plain, ledger, work, code, words):
    run = plain(one_step(work), approval()).start("flow")
    assert run.error.code == code and words in run.error.message, run.error.message
    assert ledger.lines == []


@pytest.mark.parametrize("wait", [lambda step: step.ask_human("Well?"), lambda step: step.call("approval")])
def test_unrepeatable_work_cannot_wait(plain, wait):
    rt = plain(one_step(wait, repeatable=False), approval())
    assert "'work' is repeatable=False" in rt.start("flow").error.message and len(rt.list()) == 1


@pytest.mark.parametrize(("repeatable", "code"), [(True, "INVALID_VALUE"), (False, "OUTCOME_UNKNOWN")])
def test_a_result_that_cannot_be_stored_is_not_got_again(runtime, ledger, repeatable, code):
    def pay():
        return {marked("paid"): [Client()]}

    def work(step):
        step.context["receipt"] = step.call(pay, retry=Retry(attempts=3), repeatable=repeatable)

    rt = runtime(one_step(work, retry=Retry(attempts=3)))
    run = rt.start("flow")
    assert run.error.code == code and "'pay'" in run.error.message and "output.paid[0]" in run.error.message
    assert (rt.resolve(run.id, run.error.task_id, "R1").context, ledger.lines) == ({"receipt": "R1"}, ["paid"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("use", [lambda pending: None, lambda pending: pending.upper()])
def test_a_forgotten_await_is_named(runtime, ledger, use):
    async def work(step):
        use(step.call(marked, "a"))

    assert "'marked' was never awaited" in runtime(one_step(work)).start("flow").error.message
    assert ledger.lines == []


def test_a_guard_makes_no_call(plain):
    flow = Workflow("flow")
    flow.state("ask", to={"go": Transition("done", guard=lambda step: current_step().call(marked, "a"))})
    flow.state("done", terminal=True)
    rt = plain(flow)
    with refused("GUARD_REJECTED", "only reads, so it has no call"):
        rt.submit(rt.start("flow").id, "go")


def test_a_step_that_has_ended_makes_no_call(plain, ledger):
    kept = []
    plain(one_step(kept.append)).start("flow")
    with pytest.raises(BaseException, match="is over"):
        kept[0].call(marked, "late")
    assert ledger.lines == []


async def _pays_if_asked(step):
    answer = step.ask_human("Refund?")
    if answer:
        await step.call(marked, "paid")


async def _waits_for_a_reply(step):
    step.call(marked, "ask")
    await step.receive("reply")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("work", [_pays_if_asked, _waits_for_a_reply])
def test_a_forgotten_await_neither_approves_nor_hangs(runtime, ledger, work):
    error = runtime(one_step(work)).start("flow").error
    assert (error.code, error.message.count("was never awaited"), ledger.lines) == ("INVALID_CALL", 1, [])


@pytest.mark.parametrize(
    ("data", "stored", "words"),
    [({"at": date(2030, 1, 2)}, {"at": "2030-01-02"}, "down"), ({"by": Client()}, None, "not be stored: 'data.by'")],
)
def test_a_failure_stays_a_failure_whatever_its_data(plain, ledger, data, stored, words):
    def fails():
        raise CallFailed(marked("down"), data)

    def work(step):
        with pytest.raises(CallFailed, match=words) as failed:
            step.call(fails)
        step.context["data"] = failed.value.data

    assert plain(one_step(work)).start("flow").context == {"data": stored} and ledger.lines == ["down"]
