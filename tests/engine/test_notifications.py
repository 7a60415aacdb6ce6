"""A timer with an action and no target is a notification, which holds up no decision."""

import pytest

from tests.engine.flows import ANA, kinds, path, refused
from tests.engine.ledger import soon
from waystate import Retry, Transition, Workflow

HOUR = 3600


def review(notify, late=None, **policy):
    flow = Workflow("review")
    flow.task(name="post")(hang)
    flow.task(name="wire", repeatable=False)(hang)
    to = {
        "approve": Transition("approved", actor="human"),
        "comment": None,
        "annotate": Transition(None, action=lambda step: None),
        "notify": Transition(None, after=0, action=flow.task(name="notify", **policy)(notify)),
    }
    flow.state("ask", to=to | ({"late": Transition("approved", after=late)} if late else {}))
    flow.state("approved", terminal=True)
    return flow


def hang(step):
    step.deps.hold("notifying", step)


def unavailable(step):
    step.deps.mark("notifying")
    raise ConnectionError("503")


BACK_OFF = {"retry": Retry(attempts=3, delay=HOUR, max_delay=HOUR)}
NOTIFICATIONS = {
    "running": (hang, {}),
    "backing off": (unavailable, BACK_OFF),
    "with spawns": (lambda step: step.spawn("post") and None, {}),
}


@pytest.fixture
def notifying(plain, background, ledger):
    """A runtime with a worker, whose `run` is in the midst of that notification."""

    def start(notify, policy, late=None, **options):
        rt = plain(review(notify, late, **policy), **options)
        rt.start("review", id="run", wait=False)
        background(rt.work)
        ledger.reached("notifying")
        soon(lambda: notify is not unavailable or kinds(rt, "run", "attempt_failed"))
        return rt

    return start


every_notification = pytest.mark.parametrize(("notify", "policy"), NOTIFICATIONS.values(), ids=list(NOTIFICATIONS))


def superseded(rt):
    return [entry.data["name"] for entry in kinds(rt, "run", "refused") if entry.data["code"] == "SUPERSEDED"]


@every_notification
@pytest.mark.parametrize("asks", ["the worker's runtime", "another"])
def test_it_holds_up_neither_the_inbox_nor_a_submit(notifying, plain, ledger, notify, policy, asks):
    rt = notifying(notify, policy)
    if asks == "another":
        rt = plain(review(notify, **policy))
    (listed,) = rt.list(awaiting="human")
    assert list(listed.transitions) == ["approve", "comment", "annotate"]
    assert rt.explain("run", "approve", actor=ANA).allowed
    assert rt.submit("run", "approve", actor=ANA).status == "completed"
    assert (path(rt, "run"), superseded(rt), ledger.count("notifying")) == (["approve"], ["notify"], 1)
    if notify is not unavailable:
        ledger.reached("notifying cancelled")


@every_notification
def test_one_that_has_not_yet_fired_holds_up_nothing_either(plain, notify, policy):
    rt = plain(review(notify, **policy))
    rt.start("review", id="run", wait=False)
    assert [run.id for run in rt.list(awaiting="human")] == ["run"]
    assert rt.submit("run", "approve", actor=ANA).status == "completed"
    assert (path(rt, "run"), superseded(rt)) == (["approve"], ["notify"])


def test_one_that_has_not_yet_fired_is_sent_before_the_submit_if_it_is_quick(plain, ledger, monkeypatch):
    monkeypatch.setattr("waystate.engine.acting._LINGER", 60)
    rt = plain(review(lambda step: step.deps.mark("sent")))
    rt.start("review", id="run", wait=False)
    rt.submit("run", "approve", actor=ANA)
    assert (path(rt, "run"), superseded(rt), ledger.lines) == (["notify", "approve"], [], ["sent"])


@every_notification
def test_a_refused_submit_leaves_it_alone(notifying, ledger, notify, policy):
    rt = notifying(notify, policy)
    seq = rt.get("run").seq
    with refused("ACTOR_MISMATCH"):
        rt.submit("run", "approve")
    assert [entry.data["code"] for entry in rt.history("run", after=seq)] == ["ACTOR_MISMATCH"]
    assert ledger.lines == ["notifying"]
    if notify is not unavailable:
        ledger.release()
        soon(lambda: path(rt, "run") == ["notify"])


def test_one_that_gave_way_fires_again_under_its_key_if_the_run_stays(notifying, ledger):
    def first_hangs(step):
        step.deps.mark(f"key {step.key}")
        if not step.deps.count("notifying"):
            hang(step)

    rt = notifying(first_hangs, {})
    run = rt.submit("run", "annotate")
    keys = [line for line in ledger.lines if line.startswith("key")]
    assert (run.status, path(rt, run), superseded(rt)) == ("waiting", ["annotate", "notify"], ["notify"])
    assert (len(keys), len(set(keys))) == (2, 1)


@pytest.mark.parametrize(
    ("notify", "policy"),
    [(hang, {"repeatable": False}), (lambda step: step.spawn("wire") and None, {})],
    ids=["its own", "a spawn's"],
)
def test_an_unrepeatable_attempt_finishes_first(notifying, background, ledger, notify, policy):
    rt = notifying(notify, policy)
    assert [run.id for run in rt.list(awaiting="human")] == ["run"]
    approving = background(rt.submit, "run", "approve", actor=ANA)
    with pytest.raises(TimeoutError):
        approving.result(0.8)  # Longer than a submit waits for any other notification.
    ledger.release()
    assert approving.result(60).status == "completed"
    assert (path(rt, "run"), superseded(rt), ledger.lines) == (["notify", "approve"], [], ["notifying"])


def test_a_timer_with_a_target_cuts_its_back_off(notifying, ledger, clock):
    rt = notifying(unavailable, BACK_OFF, late=60, clock=clock)
    clock.advance(60)
    soon(lambda: rt.get("run").status == "completed")
    assert (path(rt, "run"), ledger.lines) == (["late"], ["notifying"])


@every_notification
def test_it_goes_on_beside_a_submit_that_stays_put_and_has_no_action(notifying, ledger, notify, policy):
    rt = notifying(notify, policy)
    rt.submit("run", "comment", wait=False)
    assert (path(rt, "run"), superseded(rt), ledger.lines) == (["comment"], [], ["notifying"])


def test_one_whose_action_has_returned_never_fires_again(notifying, ledger):
    rt = notifying(*NOTIFICATIONS["with spawns"])
    run = rt.submit("run", "annotate")
    assert (run.status, path(rt, run), superseded(rt)) == ("waiting", ["annotate"], ["notify"])


def test_a_late_submit_cannot_slip_past_a_deadline_behind_it(plain, clock):
    rt = plain(review(hang, late=HOUR), clock=clock)
    rt.start("review", id="run", wait=False)
    clock.advance(2 * HOUR)
    with refused("INVALID_TRANSITION"):
        rt.submit("run", "approve", actor=ANA)
    assert path(rt, "run") == ["late"]


def test_it_does_not_make_the_version_that_a_caller_saw_stale(plain):
    rt = plain(review(lambda step: None))
    run = rt.start("review", wait=False)
    assert rt.submit(run.id, "approve", actor=ANA, expected_version=run.version).status == "completed"


def test_one_that_backs_off_gives_way_to_the_states_step(plain):
    flow = Workflow("flow")
    notify = Transition(None, after=0, action=flow.task(**BACK_OFF)(unavailable))
    flow.step(name="work", to={"go": "done", "notify": notify})(lambda step: None)
    flow.state("done", terminal=True)
    rt = plain(flow)
    assert (rt.start(flow, id="run").status, superseded(rt)) == ("completed", ["notify"])
