"""Stored runs under changed definitions, and migrations."""

import sqlite3
from contextlib import closing
from typing import Any

import pytest
from pydantic import BaseModel, create_model, field_validator

from tests.engine.flows import ANA, idle, kinds, one_step, path, refused
from waystate import Migration, Rule, Runtime, Transition, Workflow

Before = create_model("Order", customer=(str, ...))
After = create_model("Order", customer_id=(str, ...))
RENAME = Migration(context=lambda old: {"customer_id": old["customer"]})


def orders(context=Before, first="review", message="shipped", ways=None, **options):
    flow = Workflow("orders", context=context, **options)
    flow.state(first, to={"approve": Transition("work", actor="human"), **(ways or {})})
    return one_step(lambda step: step.deps.mark(f"{message} {step.context}"), workflow=flow)


def waiting(open_runtime, flow=None, id="run", **options):
    rt = open_runtime(flow or orders(), **options)
    return rt.start("orders", {"customer": "acme"}, id=id)


def test_a_run_goes_on_under_new_code_of_the_same_shape(stored, ledger):
    waiting(stored)
    rt = stored(orders(message="sent"))
    assert (rt.submit("run", "approve", actor=ANA).status, ledger.lines) == ("completed", ["sent customer='acme'"])
    assert kinds(rt, "run", "redefined") == []


def test_a_change_that_fits_is_recorded_and_adds_no_version(stored):
    waiting(stored)
    rt = stored(orders(create_model("Order", __base__=Before, note=(str, "none")), ways={"drop": "done"}))
    assert (list(rt.get("run").transitions), rt.get("run").context.note) == (["approve", "drop"], "none")
    run = rt.submit("run", "drop", expected_version=0)
    assert (run.version, len(kinds(rt, run, "redefined"))) == (1, 1)
    assert stored().get("run").context == {"customer": "acme", "note": "none"}


class Picky(Before):
    @field_validator("customer")
    @classmethod
    def known(cls, value):
        assert value != "acme", "acme is barred"
        return value


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"context": After}, "customer_id"),
        ({"context": create_model("Order", note=(str, ""))}, "would lose 'customer'"),
        ({"context": create_model("Order", customer=(int, ...))}, "customer"),
        ({"context": Picky}, "barred"),
        ({"first": "check"}, "'review' is no longer defined"),
        ({"context": After, "version": 2, "migrations": {1: Migration(context=lambda old: old["no"])}}, "KeyError"),
        ({"version": 2, "migrations": {1: Migration(context=lambda old: None)}}, "dict"),
        ({"context": None, "version": 2, "migrations": {1: Migration(context=lambda old: {"n": 1e999})}}, "'n'"),
    ],
)
def test_a_run_that_no_longer_fits_says_so_and_is_untouched(plain, changes, cause):
    before = waiting(plain)
    rt = plain(orders(**changes))
    for act in (lambda: rt.submit("run", "approve", actor=ANA), lambda: rt.resume("run")):
        with refused("DEFINITION_CHANGED", cause):
            act()
    for run in (rt.get("run"), *rt.list()):
        assert (run.error.code, run.context, run.transitions) == ("DEFINITION_CHANGED", {"customer": "acme"}, {})
    assert rt.explain("run", "approve", actor=ANA).code == "DEFINITION_CHANGED"
    assert (rt.get("run").seq, list(rt.migrate("orders").refused)) == (before.seq, ["run"])
    assert plain(orders()).submit("run", "approve", actor=ANA).status == "completed"


def test_a_stranded_run_can_still_be_cancelled_and_deleted(plain):
    waiting(plain)
    rt = plain(orders(After))
    assert rt.cancel("run").status == "cancelled"
    rt.delete("run")
    assert rt.list() == []


def test_a_migration_carries_a_run_over_when_it_is_next_acted_on(stored, ledger):
    waiting(stored)
    rt = stored(orders(After, version=2, migrations={1: RENAME}))
    assert (rt.get("run").error, rt.explain("run", "approve", actor=ANA).allowed) == (None, True)
    assert kinds(rt, "run", "migrated") == []
    run = rt.submit("run", "approve", actor=ANA, expected_version=0)
    assert (run.context, run.version, len(kinds(rt, run, "migrated"))) == (After(customer_id="acme"), 3, 1)
    assert rt.diff("run", 0, 1) == {"customer": ("acme", None), "customer_id": (None, "acme")}
    assert rt.get("run", 0).context == {"customer": "acme"}


def test_migrations_apply_in_order_and_stand_though_the_submit_is_refused(plain):
    waiting(plain)
    shout = Migration(states={"review": "check"}, context=lambda old: {"customer_id": old["customer_id"].upper()})
    rt = plain(orders(After, "check", version=4, migrations={1: RENAME, 3: shout}))
    with refused("ACTOR_MISMATCH"):
        rt.submit("run", "approve")
    run = plain().get("run")
    assert (run.state, run.version, run.context) == ("check", 2, {"customer_id": "ACME"})
    assert [each.id for each in rt.list(state="check")] == ["run"]


def test_a_migration_keeps_deadlines(plain, clock):
    ways = {"late": Transition("done", after=100)}
    waiting(plain, orders(ways=ways), clock=clock)
    clock.advance(60)
    rt = plain(orders(first="check", ways=ways, version=2, migrations={1: Migration({"review": "check"})}), clock=clock)
    assert rt.migrate("orders").migrated == ["run"]
    for seconds, status in ((39, "waiting"), (1, "completed")):
        clock.advance(seconds)
        rt.work(until_idle=True)
        assert rt.get("run").status == status


def test_a_migration_keeps_a_renamed_steps_memory(plain):
    def counting(name, **options):
        def count(step):
            step.memory.visits += 1

        flow = Workflow("flow", **options)
        flow.step(name=name, to={"again": Transition(name, actor="agent")}, memory=memory)(count)
        return flow

    memory = create_model("Memory", visits=(int, 0))
    plain(counting("old")).start("flow", id="run")
    rt = plain(counting("new", version=2, migrations={1: Migration({"old": "new"})}))
    assert rt.submit("run", "again").memory == {"new": memory(visits=2)}


def scanning(draft=idle, **options):
    flow = Workflow("flow", **options)
    flow.step(name="draft", to={"submit": Transition("scan", actor="agent")})(draft)
    ways = {"ship": Transition("done", actor="agent"), "expire": Transition("done", after=60)}
    flow.step(name="scan", to=ways)(lambda step: step.context.update(scanned=True))
    flow.state("done", terminal=True)
    return flow


def test_a_run_that_a_migration_moves_enters_its_state_anew(plain, clock):
    plain(scanning(), clock=clock).start("flow", id="run")
    clock.advance(3600)
    rt = plain(scanning(version=2, migrations={1: Migration({"draft": "scan"})}), clock=clock)
    assert (rt.resume("run").state, rt.get("run").context) == ("scan", {"scanned": True})
    clock.advance(60)
    assert rt.resume("run").state == "done"


def test_a_run_with_open_tasks_is_not_moved_past_a_step(plain):
    def draft(step):
        step.spawn("orders", {"customer": "acme"})

    plain(scanning(draft), orders()).start("flow", id="run")
    rt = plain(scanning(draft, version=2, migrations={1: Migration({"draft": "scan"})}), orders())
    with refused("DEFINITION_CHANGED", "would be skipped"):
        rt.resume("run")


def test_a_run_that_nothing_could_move_on_is_stranded(plain):
    plain(scanning()).start("flow", id="run")
    flow = Workflow("flow")
    flow.step(name="draft", to="done")(idle)
    flow.state("done", terminal=True)
    assert "has already run" in plain(flow).migrate(flow, dry_run=True).refused["run"]


def test_a_damaged_run_does_not_stop_the_others_from_being_migrated(tmp_path):
    with Runtime(tmp_path / "runs.db", [orders()]) as rt:
        for name in ("one", "two", "three"):
            rt.start("orders", {"customer": name}, id=name)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db, db:
        db.execute("""UPDATE entries SET data = replace(data, '"two"', '"2"')""")
    with Runtime(tmp_path / "runs.db", [orders(After, version=2, migrations={1: RENAME})]) as rt:
        outcome = rt.migrate("orders")
    assert (sorted(outcome.migrated), list(outcome.refused)) == (["one", "three"], ["two"])


def test_no_migration_carries_a_run_past_a_rule(plain, ledger):
    waiting(plain)
    rule = Rule(reach="work", after="approve", by="human")
    rt = plain(orders(rules=[rule], version=2, migrations={1: Migration({"review": "work"})}))
    with refused("DEFINITION_CHANGED", "approve"):
        rt.resume("run")
    assert ledger.lines == []


def test_a_run_whose_past_breaks_a_new_rule_is_stranded_and_one_that_keeps_it_is_not(plain):
    def publishing(ways, **options):
        flow = Workflow("flow", **options)
        flow.state("draft", to={"approve": Transition("ready", actor="human"), **ways})
        flow.state("ready", to="done")
        flow.state("done", terminal=True)
        return flow

    rt = plain(publishing({"skip": "ready"}))
    for name in ("skip", "approve"):
        rt.submit(rt.start("flow", id=name).id, name, actor=ANA)
    rt = plain(publishing({}, rules=[Rule(reach="done", after="approve", by="human")]))
    with refused("DEFINITION_CHANGED"):
        rt.submit("skip", "done")
    assert rt.submit("approve", "done").status == "completed"


def test_a_run_whose_open_task_is_gone_is_stranded(plain):
    def spawning(name):
        flow = one_step(lambda step: step.spawn(name) and None)
        flow.task(lambda step: 1 / 0, name=name)
        return flow

    plain(spawning("old")).start("flow", id="run")
    with refused("DEFINITION_CHANGED", "'old'"):
        plain(spawning("new")).retry("run")


def test_migrate_reports_every_open_run_and_a_dry_run_changes_nothing(stored):
    old = stored(orders())
    for name in ("a", "bad", "b", "ended"):
        old.start("orders", {"customer": name}, id=name)
    old.cancel("ended")
    picky = Migration(context=lambda old: {"customer_id": old["customer"]} if old["customer"] != "bad" else {})
    flow, before = orders(After, version=2, migrations={1: picky}), old.list()
    rt = stored(flow)
    for dry_run in (True, False):
        assert old.list() == before
        outcome = rt.migrate(flow, dry_run=dry_run)
        assert (outcome.migrated, list(outcome.refused)) == (["a", "b"], ["bad"])
        assert "customer_id" in outcome.refused["bad"]
    assert ([run.version for run in rt.list()], rt.migrate(flow).migrated) == ([1, 0, 1, 0], [])


def test_old_code_leaves_a_run_of_a_newer_version_alone(stored, ledger):
    waiting(stored)
    old, new = stored(orders()), stored(orders(After, version=2, migrations={1: RENAME}))
    old.resume("run")
    before = new.submit("run", "approve", actor=ANA, wait=False)
    old.work(until_idle=True)
    with refused("DEFINITION_CHANGED", "newer code"):
        old.resume("run")
    assert (new.get("run"), ledger.lines) == (before, [])
    new.work(until_idle=True)
    assert ledger.lines == ["shipped customer_id='acme'"]


def test_a_worker_migrates_what_is_due_and_is_not_held_up_by_a_stranded_run(stored, caplog):
    old = stored(orders())
    for name in ("bad", "good"):
        old.submit(old.start("orders", {"customer": name}, id=name).id, "approve", actor=ANA, wait=False)
    picky = Migration(context=lambda old: {"customer_id": {"good": "1"}[old["customer"]]})
    rt = stored(orders(After, version=2, migrations={1: picky}))
    rt.work(until_idle=True)
    assert (rt.get("good").status, "Run bad does not fit" in caplog.text) == ("completed", True)
    old.work(until_idle=True)
    assert old.get("bad").status == "completed"


def test_a_run_is_not_migrated_under_the_feet_of_its_running_step(stored, ledger, background):
    def slow(**options):
        return one_step(lambda step: step.deps.hold("slow"), workflow=Workflow("flow", **options))

    driving = background(stored(slow()).start, "flow", id="run")
    ledger.reached("slow")
    rt = stored(slow(version=2, migrations={1: Migration()}))
    assert list(rt.migrate("flow").refused) == ["run"]
    ledger.release()
    assert (driving.result(60).status, kinds(rt, "run", "migrated")) == ("completed", [])


def test_a_waiting_child_is_migrated_and_its_parent_gets_the_new_context(plain):
    parent = one_step(lambda step: step.spawn("orders", {"customer": "acme"}) and None, name="parent")
    (child,) = plain(parent, orders()).start(parent, id="run").pending
    rt = plain(parent, orders(After, version=2, migrations={1: RENAME}))
    rt.submit(child, "approve", actor=ANA)
    assert (rt.get("run").status, rt.get("run").tasks[0].output) == ("completed", After(customer_id="acme"))


def test_a_fork_of_an_old_version_is_migrated_in_its_turn(plain):
    waiting(plain)
    rt = plain(orders(After, version=2, migrations={1: RENAME}))
    rt.submit("run", "approve", actor=ANA)
    for version in (0, 1):
        fork = rt.submit(rt.fork("run", version).id, "approve", actor=ANA)
        assert (fork.context, path(rt, fork)) == (After(customer_id="acme"), ["approve", "done"])


def test_a_fork_between_two_migrations_goes_on_too(plain):
    waiting(plain)
    rt = plain(orders(After, "check", version=3, migrations={1: Migration({"review": "check"}), 2: RENAME}))
    rt.submit("run", "approve", actor=ANA)
    assert rt.submit(rt.fork("run", 1).id, "approve", actor=ANA).context == After(customer_id="acme")


def test_reading_needs_no_code_and_acting_does(plain):
    class Anything(BaseModel):
        value: Any = 1

    waiting(plain)
    rt = plain(one_step(idle, context=Anything))
    run = rt.get("run")
    assert (run.context, run.error, run.transitions["approve"].actor) == ({"customer": "acme"}, None, "human")
    with refused("UNKNOWN_WORKFLOW", "orders"):
        rt.submit("run", "approve", actor=ANA)
