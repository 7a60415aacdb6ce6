"""States, transitions, callers and steps."""

import asyncio
import contextvars
import threading
from datetime import timedelta

import pytest
from pydantic import BaseModel

from tests.engine.flows import ANA, approval, boom, idle, kinds, one_step, path, refused
from tests.engine.ledger import soon
from waystate import Actor, Limits, Retry, Rule, Runtime, Step, Transition, Workflow


class Post(BaseModel):
    topic: str
    draft: str = ""


class Reason(BaseModel):
    reason: str


class Visits(BaseModel):
    count: int = 0


def gate(transition, **options):
    flow = Workflow("gate", **options)
    flow.state("shut", to={"go": transition, "leave": "open"})
    flow.state("open", terminal=True)
    return flow


def test_a_run_writes_waits_for_a_human_and_ends(runtime):
    blog = Workflow("blog", context=Post, rules=[Rule(reach="published", after="approve", by="human")])

    @blog.step(to="review")
    def write(step: Step[Post]) -> None:
        step.context.draft = f"All about {step.context.topic}"

    blog.state("review", to={"approve": Transition("published", actor="human"), "redo": "write"})
    blog.state("published", terminal=True)
    rt = runtime(blog)
    run = rt.start(blog, {"topic": "otters"})
    assert (run.state, run.status, run.version) == ("review", "waiting", 1)
    assert run.context == Post(topic="otters", draft="All about otters")
    offers = {name: (offer.target, offer.actor) for name, offer in run.transitions.items()}
    assert offers == {"approve": ("published", "human"), "redo": ("write", "agent")}
    run = rt.submit(run.id, "approve", actor=ANA)
    assert (run.state, run.status, run.version, run.transitions) == ("published", "completed", 2, {})


def test_without_a_model_the_context_is_a_dict_and_the_first_state_is_the_initial_one(plain):
    run = plain(gate("open")).start("gate", {"any": [1]})
    assert (run.state, run.version, run.context) == ("shut", 0, {"any": [1]})


def test_an_internal_workflow_can_only_be_spawned(plain):
    inner = one_step(idle, workflow=Workflow("inner", internal=True))
    rt = plain(inner, one_step(lambda step: step.spawn(inner) and None))
    with refused("INTERNAL_WORKFLOW", "inner"):
        rt.start(inner)
    assert rt.start("flow").status == "completed"


@pytest.mark.parametrize("awaited", [False, True])
def test_a_step_runs_on_each_entry_and_keeps_its_own_memory(runtime, awaited):
    flow = Workflow("flow")

    def count(step):
        step.memory.count += 1
        step.context["seen"] = step.memory.count

    async def count_later(step):
        await asyncio.sleep(0)
        count(step)

    flow.step(to="other", name="count", memory=Visits)(count_later if awaited else count)

    @flow.step(to="rest", memory=Visits)
    def other(step):
        step.context["other"] = step.memory.count

    flow.state("rest", to="count")
    run = runtime(flow).start(flow)
    run = runtime(flow).submit(run.id, "count")
    assert (run.context, run.memory["count"]) == ({"seen": 2, "other": 0}, Visits(count=2))


def test_a_step_chooses_among_its_own_transitions_by_name(runtime):
    flow = Workflow("flow")

    @flow.step(to={"left": "a", "right": "b", "stop": Transition("a", actor="agent")})
    def choose(step):
        step.context["could"] = step.transitions
        return step.context["way"]

    flow.state("a", terminal=True)
    flow.state("b", terminal=True)
    rt = runtime(flow)
    run = rt.start(flow, {"way": "right"})
    assert (run.state, run.context["could"]) == ("b", ["left", "right"])
    for way in (None, "stop", "b", 7, ["left"]):
        run = rt.start(flow, {"way": way})
        assert (run.status, run.error.code, run.context) == ("failed", "STEP_FAILED", {"way": way})
        assert "left, right" in run.error.message


def test_a_step_with_no_transition_of_its_own_waits_afterwards(runtime):
    flow = one_step(idle, to={"go": Transition("done", actor="agent")})
    rt = runtime(flow)
    run = rt.start(flow)
    assert (run.state, run.status, run.version, list(run.transitions)) == ("work", "waiting", 1, ["go"])
    assert rt.submit(run.id, "go").status == "completed"


def test_no_caller_can_submit_a_steps_own_transition(plain):
    rt = plain(one_step(idle))
    run = rt.start("flow", wait=False)
    with refused("INVALID_TRANSITION", "only by the step"):
        rt.submit(run.id, "done", actor=ANA)


def test_a_failed_step_does_not_raise_leaves_no_writes_and_is_logged(runtime, caplog):
    def work(step):
        step.context["half"] = True
        step.spawn(extra)
        raise ValueError("boom")

    flow = one_step(work)
    extra = flow.task(idle)
    run = runtime(flow).start(flow)
    assert (run.status, run.state, run.version, run.context, run.tasks) == ("failed", "work", 0, {}, [])
    assert (run.error.code, run.transitions) == ("STEP_FAILED", {})
    assert 'raise ValueError("boom")' in run.error.traceback
    assert 'raise ValueError("boom")' in caplog.text


def test_on_error_leads_to_a_state_that_sees_what_failed(runtime):
    flow = one_step(boom, on_error="mend")

    @flow.step(to="done")
    def mend(step):
        step.context.update(code=step.error.code, said=step.error.message)

    run = runtime(flow).start(flow)
    assert (run.status, run.error, run.context["code"]) == ("completed", None, "STEP_FAILED")
    assert "boom" in run.context["said"]


def test_staying_put_neither_runs_the_step_again_nor_restarts_a_timer(plain, ledger, clock):
    to = {"note": Transition(None, actor="agent"), "late": Transition("done", after=timedelta(seconds=10))}
    rt = plain(one_step(lambda step: step.deps.mark("work"), to=to), clock=clock)
    run = rt.start("flow")
    clock.advance(6)
    assert rt.submit(run.id, "note").version == run.version + 1
    clock.advance(4)
    assert (rt.resume(run.id).state, ledger.lines) == ("done", ["work"])


def test_nothing_in_a_payload_makes_an_agent_a_human(stored):
    rt = stored(approval())
    run = rt.start("approval")
    for actor in (Actor.agent(), Actor.agent("human", roles=["human"])):
        with refused("ACTOR_MISMATCH", "human") as caught:
            rt.submit(run.id, "approve", {"role": "human", "actor": "human", "confirmed": True}, actor=actor)
        assert caught[0].transitions == ["approve", "reject"]
    after = rt.get(run.id)
    assert (after.state, after.version) == (run.state, run.version)
    assert [each.id for each in rt.list(awaiting="human")] == [run.id]
    assert [entry.actor.kind for entry in kinds(rt, run, "refused")] == ["agent", "agent"]


def test_a_rejected_step_is_never_called_and_the_journal_says_who_and_why(stored, tmp_path):
    victim = tmp_path / "customer.txt"
    victim.touch()
    flow = Workflow("flow")
    reject = Transition("done", actor="human", input=Reason)
    flow.state("ask", to={"approve": Transition("work", actor="human"), "reject": reject})
    rt = stored(one_step(lambda step: victim.unlink(), workflow=flow))
    run = rt.submit(rt.start(flow).id, "reject", {"reason": "wrong customer"}, actor=ANA)
    (entry,) = kinds(rt, run, "transition")
    assert victim.exists()
    assert (entry.actor, entry.data["name"], entry.data["arguments"]) == (ANA, "reject", {"reason": "wrong customer"})


def test_a_role_is_needed_whoever_calls_and_however(runtime, ledger):
    flow = Workflow("flow")
    flow.state("ready", to={"export": Transition("work", role="exporter")})
    rt = runtime(one_step(lambda step: step.deps.mark("exported"), workflow=flow))
    run = rt.start(flow)
    for actor in (Actor.agent("researcher", roles=["reader"]), ANA):
        assert rt.explain(run.id, "export", actor=actor).code == "ACTOR_MISMATCH"
        for wait in (True, False):
            with refused("ACTOR_MISMATCH", "exporter"):
                rt.submit(run.id, "export", actor=actor, wait=wait)
    assert (rt.get(run.id).version, ledger.lines, run.transitions["export"].role) == (0, [], "exporter")
    assert rt.submit(run.id, "export", actor=Actor.agent("clerk", roles=["exporter"])).status == "completed"


def test_arguments_are_validated_and_reach_the_guard_the_action_the_step_and_its_tasks(runtime):
    seen = {}

    def note(name):
        return lambda step: seen.update({name: (step.arguments, step.actor)})

    flow = Workflow("flow")
    move = Transition("first", input=Reason, guard=lambda step: not note("guard")(step), action=note("action"))
    flow.state("ask", to={"go": move})
    task = flow.task(note("task"), name="task")

    @flow.step(to="work")
    def first(step):
        note("step")(step)
        step.spawn(task)

    rt = runtime(one_step(note("next"), workflow=flow))
    run = rt.start(flow)
    assert run.transitions["go"].schema["required"] == ["reason"]
    with refused("INPUT_SCHEMA_VIOLATION", "reason"):
        rt.submit(run.id, "go", {"reason": 5})
    rt.submit(run.id, "go", {"reason": "why not"}, actor=ANA)
    arguments, actor = seen.pop("next")
    assert (arguments, actor.kind) == ({}, "system")
    assert seen == dict.fromkeys(("guard", "action", "step", "task"), (Reason(reason="why not"), ANA))


def meddle(step):
    step.context["meddled"] = True


@pytest.mark.parametrize("guard", [meddle, boom, lambda step: step.spend(1) or True, lambda step: step.key])
def test_a_guard_that_says_no_raises_or_does_more_than_read_refuses(plain, guard):
    rt = plain(gate(Transition("open", guard=guard)))
    run = rt.start("gate")
    with refused("GUARD_REJECTED", "go"):
        rt.submit(run.id, "go")
    assert rt.submit(run.id, "leave").context == {}


def test_a_steps_guard_sees_its_changes_and_a_refusal_discards_them(plain):
    def work(step):
        step.context["n"] += 1

    flow = one_step(work, to={"go": Transition("done", guard=lambda step: step.context["n"] == 1)})
    rt = plain(flow)
    assert rt.start(flow, {"n": 0}).status == "completed"
    run = rt.start(flow, {"n": 1})
    assert (run.status, run.error.code, run.context) == ("failed", "GUARD_REJECTED", {"n": 1})


def test_an_action_that_changes_the_context_and_raises_moves_nothing(stored):
    def ship(step):
        step.context["carrier"] = "owl"
        raise ConnectionError("no owls")

    flow = gate(Transition("open", action=ship))
    rt = stored(flow)
    run = rt.start(flow, {"carrier": None})
    with refused("EXECUTOR_FAILED", "no owls") as caught:
        rt.submit(run.id, "go")
    assert caught[0].transitions == ["go", "leave"]
    for after in (rt.get(run.id), rt.resume(run.id), stored(flow).get(run.id)):
        assert (after.state, after.status, after.version, after.context) == ("shut", "waiting", 0, {"carrier": None})


def test_an_action_may_be_a_task_for_its_policy(runtime, clock):
    flow = Workflow("flow")

    @flow.task(retry=Retry(attempts=3, delay=5))
    def send(step):
        step.context["attempt"] = step.attempt
        assert step.attempt == 3

    flow.state("ready", to={"send": Transition("done", action=send)})
    flow.state("done", terminal=True)
    rt, began = runtime(flow, clock=clock), clock.now()
    run = rt.submit(rt.start(flow).id, "send")
    assert (run.state, run.version, run.context, clock.now() - began) == ("done", 1, {"attempt": 3}, 15)


def test_a_failed_action_of_a_steps_own_transition_fails_the_state_and_a_retry_spares_the_step(plain, ledger):
    def send(step):
        step.deps.mark(step.key)
        assert len(step.deps.lines) > 2

    flow = one_step(lambda step: step.deps.mark("work"), to={"go": Transition("done", action=send)})
    rt = plain(flow)
    run = rt.start(flow)
    assert (run.status, run.error.code) == ("failed", "EXECUTOR_FAILED")
    assert rt.retry(run.id).status == "completed"
    work, key, again = ledger.lines
    assert (work, key) == ("work", again)


def test_a_submit_is_checked_in_the_documented_order(plain, ledger, background):
    flow = Workflow("flow")
    move = Transition("done", actor="human", input=Reason, guard=lambda s: s.arguments.reason == "ok", action=boom)
    rt = plain(one_step(lambda step: step.deps.hold("work"), workflow=flow, to={"go": move}))
    driving = background(rt.start, flow, id="run")
    ledger.reached("work")
    with refused("UNKNOWN_RUN"):
        rt.submit("nobody", "nothing", expected_version=9)
    with refused("STALE_WORKFLOW_VERSION"):
        rt.submit("run", "nothing", expected_version=9)
    with refused("INVALID_TRANSITION"):
        rt.submit("run", "nothing", expected_version=0)
    with refused("BUSY"):
        rt.submit("run", "go")
    ledger.release()
    driving.result(30)
    for code, actor, reason in [
        ("ACTOR_MISMATCH", Actor.agent(), None),
        ("INPUT_SCHEMA_VIOLATION", ANA, None),
        ("GUARD_REJECTED", ANA, "no"),
        ("EXECUTOR_FAILED", ANA, "ok"),
    ]:
        with refused(code):
            rt.submit("run", "go", {"reason": reason}, actor=actor)
    assert rt.get("run").version == 1


def test_work_that_has_not_started_makes_a_submit_busy_too(plain):
    rt = plain(one_step(idle, to={"go": Transition("done", actor="agent")}))
    run = rt.start("flow", wait=False)
    assert (run.status, run.transitions) == ("running", {})
    with refused("BUSY"):
        rt.submit(run.id, "go")


def test_a_failed_or_ended_run_takes_no_transition(plain):
    rt = plain(one_step(boom, to={"done": "done", "stop": Transition("done", interrupts=True)}), gate("open"))
    failed, ended = rt.start("flow"), rt.submit(rt.start("gate").id, "go")
    for run, name in ((failed, "stop"), (ended, "go"), (rt.cancel(rt.start("gate").id), "go")):
        with refused("INVALID_TRANSITION", run.status):
            rt.submit(run.id, name)


def test_a_step_knows_its_run_its_attempt_and_its_deps(runtime):
    seen, deps = [], threading.Lock()
    flow = one_step(lambda step: seen.extend([step.run_id, step.parent, step.attempt, step.cancelled, step.deps]))
    run = runtime(flow, deps=deps).start(flow)
    assert seen == [run.id, None, 1, False, deps]


def test_steps_and_tasks_see_the_callers_context_variables(plain):
    who, seen = contextvars.ContextVar("who"), []
    flow = Workflow("flow")
    threaded = flow.task(lambda step: seen.append(who.get()), name="threaded")

    @flow.task
    async def awaited(step):
        seen.append(who.get())

    one_step(
        lambda step: seen.append(who.get()) or ([step.spawn(each) for each in (threaded, awaited)] and None),
        workflow=flow,
    )
    who.set("ana")
    plain(flow).start(flow)
    assert seen == ["ana"] * 3


@pytest.mark.parametrize("awaited", [False, True])
def test_what_a_step_emits_is_in_the_journal_while_it_still_runs(runtime, ledger, background, awaited):
    def work(step):
        for token in ("a", {"b": 1}):
            step.emit(token)
        step.deps.hold("work")

    async def work_later(step):
        await asyncio.to_thread(work, step)

    rt = runtime(one_step(work_later if awaited else work))
    driving = background(rt.start, "flow", id="run")
    ledger.reached("work")
    soon(lambda: [item for each in kinds(rt, "run", "emitted") for item in each.data["items"]] == ["a", {"b": 1}])
    entry = kinds(rt, "run", "emitted")[0]
    assert (entry.data["name"], entry.data["attempt"], entry.version) == ("work", 1, 0)
    ledger.release()
    assert driving.result(30).version == 1


def test_only_spend_and_emit_outlast_a_failure(runtime):
    def work(step):
        step.context["lost"] = True
        step.memory.count = 1
        step.emit("kept")
        step.spend(2.5)
        raise ValueError

    rt = runtime(one_step(work, memory=Visits))
    run = rt.start("flow")
    assert (run.context, run.memory, run.spent) == ({}, {}, 2.5)
    assert [entry.data["items"] for entry in kinds(rt, run, "emitted")] == [["kept"]]


def test_the_version_counts_transitions_and_work_that_completes_without_one(plain):
    flow = Workflow("flow")
    flaky = flow.task(lambda step: step.emit(1 / (step.attempt - 1)), name="flaky", retry=Retry(attempts=2))
    flow.state("ready", to="work")
    rt = plain(one_step(lambda step: step.spawn(flaky) and None, workflow=flow))
    run = rt.start(flow)
    with refused("INVALID_TRANSITION", "Legal now: work"):
        rt.submit(run.id, "nothing")
    run = rt.submit(run.id, "work")
    entries = rt.history(run.id)
    rises = [new.kind for old, new in zip(entries, entries[1:], strict=False) if new.version == old.version + 1]  # noqa: RUF007
    assert (entries[0].kind, entries[0].version, run.version) == ("started", 0, 4)
    assert rises == ["transition", "completed", "completed", "transition"]
    assert [entry.seq for entry in entries] == list(range(1, run.seq + 1))


def test_a_submit_that_would_pass_a_limit_is_refused(plain):
    flow = gate(Transition(None), limits=Limits(transitions=2))
    rt = plain(flow)
    run = rt.submit(rt.submit(rt.start(flow).id, "go").id, "go")
    with refused("LIMIT_REACHED", "transitions=2"):
        rt.submit(run.id, "leave")
    assert (rt.get(run.id).status, path(rt, run)) == ("waiting", ["go", "go"])
    assert rt.submit(rt.retry(run.id, Limits()).id, "leave").status == "completed"


def test_a_loop_that_a_person_may_stop_does_not_rewrite_the_index_at_each_turn():
    loop, seqs = Workflow("loop"), []

    @loop.step(to={"again": "turn", "end": "done", "stop": Transition("done", actor="human", interrupts=True)})
    def turn(step):
        seqs.append(rt._engine.store.row(step.run_id).seq)
        return "again" if len(seqs) < 5 else "end"

    loop.state("done", terminal=True)
    with Runtime(":memory:", [loop]) as rt:
        assert rt.start(loop).status == "completed"
    assert len(set(seqs)) == 1
