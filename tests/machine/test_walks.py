"""The prover's machine is the engine's: whatever callers, steps and clocks do, a proved rule is kept."""

import logging
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest

from tests.machine import random_machines as oracle
from waystate import Actor, Limits, Migration, Refused, Rule, Runtime, Transition, Workflow
from waystate.definition.checks import successors
from waystate.definition.prover import Move, prove
from waystate.definition.work import Work
from waystate.testing import Clock

CALLERS = [kind("someone", roles) for kind in (Actor.agent, Actor.human) for roles in ((), ["editor"], oracle.ROLES)]


class Given(Workflow):
    def __init__(self, definition):
        super().__init__(definition.name)
        self.definition = definition

    def _compile(self):
        return self.definition


def runnable(rng):
    """The reachable part of a random machine, with steps, actions and guards that do as they please."""

    def guard(step):
        return rng.random() < 0.7

    def action(step):
        if rng.random() < 0.2:
            raise RuntimeError("The action failed.")

    def work(step):
        # Besides its own transitions it tries to choose those of callers.
        return rng.choice([*step.transitions] * 6 + [None] * 2 + [rng.choice(oracle.NAMES)])

    machine = oracle.machine(rng, rng.randint(3, 6), guard)
    reached, states = [machine.initial], {}
    for name in reached:
        state = machine.states[name]
        reached += [each for each in dict.fromkeys(successors(machine, state)) if each not in reached]
        edges = {
            key: replace(edge, action=Work(key, action)) if rng.random() < 0.2 else edge
            for key, edge in state.edges.items()
        }
        states[name] = replace(state, edges=edges, step=Work(name, work) if state.own or state.on_error else None)
    return replace(machine, states=states, limits=Limits(steps=8), longest_chain=4)


def walk(rt, clock, rng, workflow):
    run = rt.start(workflow, wait=rng.random() < 0.7)
    for _ in range(25):
        if run.status == "completed":
            break
        with suppress(Refused):
            if run.status == "failed":
                rt.retry(run.id)
            elif rng.random() < 0.25:
                clock.advance(rng.choice([0, 60, 60, 300]))
                rt.resume(run.id)
            else:
                name = rng.choice([*workflow.definition.states[run.state].edges, rng.choice(oracle.NAMES)])
                rt.submit(run.id, name, actor=rng.choice(CALLERS), wait=rng.random() < 0.7)
        run = rt.get(run.id)
    return run


def past(definition, entries):
    for entry in entries:
        if entry.kind == "transition":
            source, name, target, via = (entry.data[key] for key in ("from", "name", "to", "via"))
            interrupts = via == "caller" and definition.states[source].edges[name].interrupts
            yield Move(source, name, target, via, entry.actor.kind == "human", entry.actor.roles, interrupts)


def test_random_walks_of_the_engine_never_break_a_proved_rule(caplog):
    caplog.set_level(logging.CRITICAL)
    rng, seen = random.Random(3), Counter()
    for _ in range(250):
        machine = runnable(rng)
        proofs = prove(replace(machine, rules=tuple(oracle.rule(rng, machine) for _ in range(40))))
        workflow, clock = Given(replace(machine, rules=tuple(each.rule for each in proofs if each.holds))), Clock()
        with Runtime(":memory:", [workflow], clock=clock) as rt:
            run = walk(rt, clock, rng, workflow)
            path = tuple(past(machine, rt.history(run.id)))
        stood = [machine.initial, *(move.target or move.source for move in path)]
        assert stood == [*(move.source for move in path), run.state]
        seen.update(move.via for move in path)
        seen["interrupts"] += any(move.interrupts for move in path)
        for proof in proofs:
            broken = any(oracle.breaks(machine, proof.rule, path[:end]) for end in range(len(path) + 1))
            assert not (proof.holds and broken), (machine, proof.rule, path)
            seen["proved, and reached"] += proof.holds and proof.rule.reach in stood
            seen["not proved, and broken"] += broken
    assert len(seen) == 9
    assert min(seen.values()) >= 10, seen


def release(*, approver=None, skip=False, **options):
    workflow = Workflow("release", **options)
    workflow.state("draft", to={"submit": "review"} | ({"skip": "ready"} if skip else {}))
    workflow.state("review", to={"approve": Transition("ready", actor=approver)})
    workflow.state("ready", to={"publish": "published"})
    workflow.state("published", terminal=True)
    return workflow


def test_a_new_rule_stops_only_the_runs_whose_past_does_not_keep_it(tmp_path):
    old = release()
    with Runtime(tmp_path / "runs.db", [old]) as rt:
        for actor in (Actor.agent(), Actor.human("ana")):
            rt.start(old, id=actor.kind)
            rt.submit(actor.kind, "submit")
            rt.submit(actor.kind, "approve", actor=actor)
    new = release(approver="human", rules=[Rule("published", "approve", by="human")])
    with Runtime(tmp_path / "runs.db", [new]) as rt:
        assert rt.submit("human", "publish").state == "published"
        with pytest.raises(Refused, match="could break the rule") as caught:
            rt.submit("agent", "publish")
        assert (caught.value.code, rt.get("agent").state) == ("DEFINITION_CHANGED", "ready")


@pytest.mark.parametrize(
    ("made", "states"),
    [("submit", {"review": "ready"}), ("submit", {"review": "published"}), ("skip", {"draft": "review"})],
)
def test_no_migration_carries_a_stored_run_past_a_rule(tmp_path, made, states):
    old = release(skip=True)
    with Runtime(tmp_path / "runs.db", [old]) as rt:
        run = rt.submit(rt.start(old).id, made)
    new = release(rules=[Rule("published", "review")], version=2, migrations={1: Migration(states=states)})
    with Runtime(tmp_path / "runs.db", [new]) as rt:
        with pytest.raises(Refused, match="the rule") as caught:
            rt.submit(run.id, "publish")
        assert (caught.value.code, rt.get(run.id).version) == ("DEFINITION_CHANGED", run.version)


def test_a_state_that_was_passed_stays_passed_under_a_new_name(tmp_path):
    old = release()
    with Runtime(tmp_path / "runs.db", [old]) as rt:
        run = rt.submit(rt.submit(rt.start(old).id, "submit").id, "approve")
    renamed = {1: Migration(states={"review": "editorial"})}
    new = Workflow("release", rules=[Rule("published", "editorial")], version=2, migrations=renamed)
    for state, following in (("draft", "editorial"), ("editorial", "ready"), ("ready", "published")):
        new.state(state, to=following)
    new.state("published", terminal=True)
    with Runtime(tmp_path / "runs.db", [new]) as rt:
        assert rt.submit(run.id, "published").status == "completed"
