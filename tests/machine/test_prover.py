import random
from collections import Counter
from dataclasses import replace

import pytest

from tests.machine import random_machines as oracle
from waystate.definition.builder import Transition, Workflow, compiled
from waystate.definition.compiled import Definition, Edge, Migration, Rule, State
from waystate.definition.prover import Move, dead_ends, describe, past_problem, prove, spell_path
from waystate.values.errors import DefinitionError

APPROVED = Rule(reach="published", after="approve", by="human")
SUBMIT = Move("draft", "submit", "review")
APPROVE = Move("review", "approve", "approved", human=True)


def blog(*rules, review=(), approved=(), **options):
    workflow = Workflow("blog", rules=rules, **options)
    workflow.state("draft", to={"submit": "review"})
    workflow.state("review", to={"approve": Transition("approved", actor="human"), "redo": "draft", **dict(review)})
    workflow.state("approved", to={"publish": "published", **dict(approved)})
    workflow.state("published", terminal=True)
    return workflow


def breaking(workflow):
    (proof,) = prove(compiled(workflow, proved=False))
    return None if proof.holds else [move.name for move in proof.path]


def problems(workflow, proved=True):
    with pytest.raises(DefinitionError) as caught:
        compiled(workflow, proved)
    return caught.value.problems


def test_proofs_agree_with_a_search_of_every_path_on_thousands_of_machines():
    rng, seen = random.Random(1), Counter()
    for _ in range(3000):
        machine = oracle.machine(rng, rng.randint(1, 5))
        machine = replace(machine, rules=tuple(oracle.rule(rng, machine) for _ in range(4)))
        paths = list(oracle.paths(machine, machine.initial))
        for rule, proof in zip(machine.rules, prove(machine), strict=True):
            shortest = next((path for path in paths if oracle.breaks(machine, rule, path)), None)
            assert proof.rule == rule
            assert proof.holds == (shortest is None), (machine, rule, shortest)
            if shortest is not None:
                assert len(proof.path) == len(shortest)
                assert proof.path in paths
                assert oracle.breaks(machine, rule, proof.path)
            seen.update([move.via for move in proof.path or ()] + [proof.holds])
    assert len(seen) == 8
    assert min(seen.values()) > 100


def test_a_past_is_judged_as_a_search_of_every_way_on_from_it_would():
    rng, seen = random.Random(2), Counter()
    for _ in range(2000):
        machine = oracle.machine(rng, rng.randint(2, 4))
        rule = oracle.rule(rng, machine)
        past, here = (), machine.initial
        for _ in range(rng.randint(0, 6)):
            if legal := list(oracle.exits(machine, here)):
                move = rng.choice(legal)
                if move.via == "caller":
                    move = move._replace(human=rng.random() < 0.7, roles=rng.sample(oracle.ROLES, rng.randint(0, 2)))
                past, here = (*past, move), move.target or here
        if any(oracle.breaks(machine, rule, past[:end]) for end in range(len(past) + 1)):
            expected = "Its history"
        elif any(oracle.breaks(machine, rule, past + future) for future in oracle.paths(machine, here)):
            expected = f"From {here!r}"
        else:
            expected = None
        problem = past_problem(replace(machine, rules=(rule,)), machine.initial, iter(past), here)
        assert problem is None if expected is None else problem.startswith(expected), (machine, rule, past)
        seen[expected and expected[:4]] += 1
    assert len(seen) == 3
    assert min(seen.values()) > 100


def test_a_broken_rule_is_refused_with_its_shortest_path():
    workflow = blog(APPROVED, review={"expire": Transition("approved", after=60), "skip": "published"})
    assert problems(workflow) == [
        "A rule is broken: every path to 'published' passes 'approve', taken by a human. The shortest path that "
        "breaks it: draft --submit (agent)--> review --skip (agent)--> published"
    ]


def test_a_guard_proves_nothing():
    assert breaking(blog(APPROVED)) is None
    never = Transition("published", guard=lambda step: False)
    assert breaking(blog(APPROVED, review={"skip": never})) == ["submit", "skip"]


@pytest.mark.parametrize(
    ("way_out", "counts"),
    [
        (Transition("approved"), True),
        (Transition("approved", after=60), False),
        (Transition("approved", interrupts=True), False),
    ],
)
def test_a_state_is_not_passed_by_a_timer_or_an_interruption(way_out, counts):
    assert (breaking(blog(Rule("published", "review"), review={"out": way_out})) is None) == counts


def test_a_step_that_fails_is_not_passed():
    workflow = Workflow("ship", rules=[Rule("shipped", "scan")])
    workflow.step(name="scan", to="shipped", on_error="shipped")(lambda step: None)
    workflow.state("shipped", terminal=True)
    assert problems(workflow)[0].endswith("scan --(error)--> shipped")


def test_an_edit_voids_an_approval_even_if_it_stays_put():
    assert breaking(blog(APPROVED, approved={"edit": None})) is None
    fresh = replace(APPROVED, since="edit")
    assert breaking(blog(fresh, approved={"edit": None})) == ["submit", "approve", "edit", "publish"]
    assert breaking(blog(fresh, approved={"edit": "draft"})) is None


def test_since_the_last_reach_means_one_approval_for_each():
    each = Rule(reach="pay", after="approve", since="pay")
    assert breaking(blog(each, approved={"pay": "review"})) is None
    assert breaking(blog(each, approved={"pay": None})) == ["submit", "approve", "pay", "pay"]


def test_a_transition_can_be_its_own_after():
    only_humans = Rule(reach="approve", after="approve", by="human")
    assert breaking(blog(only_humans)) is None
    assert breaking(blog(only_humans, approved={"approve": None})) is None
    assert breaking(blog(replace(only_humans, since="approve"), approved={"approve": None})) is not None


def test_a_dotted_name_picks_one_transition():
    again = {"redo": "draft"}
    assert breaking(blog(Rule("redo", "approve"), approved=again)) == ["submit", "redo"]
    assert breaking(blog(Rule("approved.redo", "approve"), approved=again)) is None


def test_a_chain_vouches_for_no_caller():
    states = {"a": State("a", {"go": Edge("go", "b", "chain", human=True, role="editor")}), "b": State("b")}
    rules = (Rule("b", "go"), Rule("b", "go", by="human"), Rule("b", "go", role="editor"))
    assert [proof.holds for proof in prove(Definition("x", "a", states, rules=rules))] == [True, False, False]


def test_a_rule_about_the_initial_state_is_broken_at_once():
    assert problems(blog(Rule("draft", "approve")))[0].endswith("a run starts there")


@pytest.mark.parametrize("proved", [True, False])
@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (Rule("publishd", "approve"), "Did you mean 'published'?"),
        (Rule("published", "review.aprove"), "Did you mean 'review.approve'?"),
        (Rule("published", "approve", since=""), "since is '', which is neither"),
        (Rule(["published"], "approve"), "reach must be the name of one"),
        (Rule("published", None), "after must be the name of one"),
        (Rule("published", "approve", by="editor"), "use role"),
        (Rule("published", "approve", role=["a", "b"]), "role must be one name"),
        ({"reach": "published"}, "is not a Rule"),
    ],
)
def test_an_ill_formed_rule_is_named_and_never_proved(rule, said, proved):
    (problem,) = problems(blog(APPROVED, rule), proved)
    assert problem.startswith("Rule 2: ")
    assert said in problem


def test_rules_are_checked_beside_every_other_mistake():
    odd = {"lost": "nowhere", "skip": Transition("published", role=["editor"])}
    workflow = blog(APPROVED, Rule("published", "review", role="editor"), review=odd)
    workflow.step(name="stray", to="draft", on_error=["draft"])(lambda step: None)
    found = "\n".join(problems(workflow))
    assert "'nowhere', which is not a state" in found
    assert found.count("A rule is broken") == 2
    assert "It has no states" in problems(Workflow("empty", rules=[APPROVED]))[0]


def test_a_past_counts_who_really_moved():
    definition = compiled(blog(APPROVED))
    assert past_problem(definition, "draft", [SUBMIT, APPROVE], "approved") is None
    assert past_problem(definition, "draft", [SUBMIT, APPROVE._replace(human=False)], "approved") == (
        "From 'approved' it could break the rule that every path to 'published' passes 'approve', taken by a human: "
        "approved --publish (agent)--> published"
    )


@pytest.mark.parametrize(("state", "said"), [("approved", "From 'approved' it"), ("published", "Moving it from")])
def test_a_migration_cannot_carry_a_run_past_a_rule(state, said):
    for migrations in (None, {1: Migration(states={"legal": state})}):
        definition = compiled(blog(APPROVED, version=2, migrations=migrations))
        problem = past_problem(definition, "draft", [Move("draft", "submit", "legal")], state)
        assert problem is not None
        assert migrations or problem.startswith(said)


def test_a_run_that_is_moved_back_must_be_approved_again():
    definition = compiled(blog(replace(APPROVED, since="draft")))
    assert past_problem(definition, "draft", [SUBMIT, APPROVE], "draft") is None
    assert past_problem(definition, "draft", [SUBMIT, APPROVE, SUBMIT], "approved") is not None


def test_a_renamed_state_keeps_its_approval_by_a_transition():
    definition = compiled(blog(APPROVED, version=2, migrations={1: Migration(states={"ok": "approved"})}))
    assert past_problem(definition, "draft", [SUBMIT, APPROVE._replace(target="ok")], "approved") is None


def test_a_former_name_counts_against_a_run_but_never_for_it():
    migrations = {1: Migration(states={"typing": "writing"}), 2: Migration(states={"writing": "draft", "qa": "review"})}
    edited = [SUBMIT, APPROVE, Move("approved", "edit", "typing"), Move("typing", "done", "approved")]
    definition = compiled(blog(replace(APPROVED, since="draft"), version=3, migrations=migrations))
    assert past_problem(definition, "draft", edited, "approved") is not None
    definition = compiled(blog(Rule("published", "review"), version=3, migrations=migrations))
    assert past_problem(definition, "qa", [Move("qa", "pass", "approved")], "approved") is not None
    assert past_problem(definition, "qa", [APPROVE], "approved") is None


def test_a_long_past_is_reported_by_its_end():
    past = [SUBMIT, Move("review", "redo", "draft")] * 10_000 + [Move("draft", "leak", "published")]
    problem = past_problem(compiled(blog(APPROVED)), "draft", past, "published")
    assert problem.endswith("draft --leak (agent)--> published")
    assert len(problem) < 600


def test_a_path_may_be_thousands_of_states_long():
    states = {f"s{n}": State(f"s{n}", {"next": Edge("next", f"s{n + 1}")}) for n in range(5000)}
    states["s5000"] = State("s5000", terminal=True)
    rules = (Rule("s5000", "s10"), Rule("s5000", "s10", since="s20"))
    holds, broken = prove(Definition("long", "s0", states, rules=rules))
    assert holds.holds
    assert len(broken.path) == 5000


def test_dead_ends_are_the_states_that_reach_no_end():
    workflow = blog(review={"park": "parked"})
    workflow.state("parked", to="waiting")
    workflow.state("waiting", to={"again": "parked", "note": None})
    assert dead_ends(compiled(workflow)) == ["parked", "waiting"]
    assert dead_ends(compiled(blog())) == []
    endless = Workflow("chat")
    endless.state("open", to={"say": None})
    assert dead_ends(compiled(endless)) == []


def test_rules_and_paths_are_spelled_out_for_people():
    assert describe(Rule("paid", "sign", role="cfo", since="edit")) == (
        "every path to 'paid' passes 'sign', taken by a caller with the role 'cfo', since the last 'edit'"
    )
    path = [
        Move("a", "stop", "b", human=True, roles=("cfo",), interrupts=True),
        Move("b", "remind", None, "timer"),
        Move("c", "deadline", "d", "deadline"),
    ]
    assert spell_path(path) == (
        "a --stop (human, role cfo, interrupts)--> b --remind (timer, stays put)--> b "
        "--(migration)--> c --(deadline)--> d"
    )
