"""No call of a tool gets past a rule. Each rule is read naively, against all the calls that really ran."""

from collections import Counter
from types import SimpleNamespace
from typing import Any, NamedTuple

from tests.simulation.definitions import definition_of
from tests.simulation.tools.deeds import before, deeds_of, history
from tests.simulation.tools.rules import RULES
from waystate.definition.question import QUESTION


class Case(NamedTuple):
    """A deed under one rule of its run or of an ancestor, with the other deeds that `surely` or `perhaps` count."""

    deed: Any
    rule: Any
    label: str
    surely: list
    perhaps: list

    def __str__(self):
        return f"{self.deed} ran under the rule {self.label!r}"

    def alike(self, deeds, tools):
        """Those of some tools that have the same arguments. One of `since` that lacks an argument counts."""
        own, lacking = self.deed.arguments, self.deed.arguments if tools is self.rule.since else {}
        return [
            each
            for each in deeds
            if each.tool in tools
            and all((lacking | each.arguments).get(name) == own.get(name) for name in self.rule.same or ())
        ]


def _is_about(rule, deed):
    return deed.tool in rule.tool and (rule.when is None or rule.when(deed))


def _cases(world, key):
    ledger, deeds, histories = world.ledger, deeds_of(world.ledger), {}
    for deed in deeds:
        for owner in ledger.lineage(ledger.runs[deed.run]):
            if owner.id not in histories:
                histories[owner.id] = [history(ledger, deeds, owner.id, surely=each) for each in (True, False)]
            for rule, clause in zip(RULES[owner.workflow], definition_of(owner).tool_rules, strict=True):
                if getattr(rule, key) is not None and _is_about(rule, deed):
                    yield Case(deed, rule, clause.label, *histories[owner.id])


def _earlier_ones(case):
    """The successful calls that may have been the last to begin before it. With no `after`, just None."""
    if case.rule.after is None:
        return [None]
    now, rivals = case.deed.admitted, case.alike(case.surely, case.rule.after)
    return [
        each
        for each in case.alike(case.perhaps, case.rule.after)
        if each.had_effect
        and not before(now, each.returned)
        and not any(before(each.began, rival.admitted) and before(rival.admitted, now) for rival in rivals)
    ]


def a_tool_runs_only_after_a_success(world):
    for case in _cases(world, "after"):
        if not _earlier_ones(case):
            yield f"{case}, though the last such call before it had not succeeded."


def a_tool_has_the_arguments_that_its_rules_go_by(world):
    for case in _cases(world, "same"):
        if not case.deed.arguments.keys() >= set(case.rule.same):
            yield f"{case}, though it lacks an argument."


def nothing_of_since_comes_between(world):
    for case in _cases(world, "since"):
        now = case.deed.admitted
        others = [each for each in case.alike(case.surely, case.rule.since) if each.had_effect]
        ends = [each.over for each in others if before(each.began, now)]
        earlier = _earlier_ones(case)
        if earlier and all(any(before(each.began, end) for end in ends) for each in earlier):
            yield f"{case}, though one of {[*map(str, others)]} had been open since {earlier[-1]} began."


def nothing_of_since_starts_beside_an_open_call(world):
    for case in _cases(world, "since"):
        for other in case.alike(case.surely, case.rule.since):
            if before(case.deed.began, other.began) and before(other.began, case.deed.over):
                yield f"{case}, and {other} began before it was over."


def no_tool_runs_more_often_than_at_most(world):
    for case in _cases(world, "at_most"):
        others = (each for each in case.alike(case.surely, case.rule.tool) if each.call != case.deed.call)
        earlier = (each for each in others if each.began.index <= case.deed.admitted.index)
        counted = {each.call: str(each) for each in earlier if each.had_effect and _is_about(case.rule, each)}
        if len(counted) >= case.rule.at_most:
            yield f"{case}, after {[*counted.values()]}."


def a_tool_meets_what_is_required(world):
    for case in _cases(world, "require"):
        calls = [SimpleNamespace(arguments=case.deed.arguments, earlier=each) for each in _earlier_ones(case)]
        if calls and not any(map(case.rule.require, calls)):
            yield f"{case}, which it does not meet."


def _approvals(ledger, case):
    """The questions by which a person with the role agreed to just this, in this visit to its run's state."""
    deed, results = case.deed, [each and each.result for each in _earlier_ones(case)]
    moves = [each for each in ledger.journals[deed.run] if each.entry.kind == "transition" and each.entry.data["to"]]
    for run in ledger.runs.values():
        if (run.workflow, run.parent, run.state) != (QUESTION, deed.run, "approved"):
            continue
        shown, journal = run.context.root["details"], ledger.journals[run.id]
        (answer,) = (each for each in journal if each.entry.kind == "transition")
        person, agreed = answer.entry.actor, shown["arguments"] | answer.entry.data.get("arguments", {})
        if (
            (shown["rule"], shown["tool"], agreed) == (case.label, deed.tool, deed.arguments)
            and shown.get("earlier", {}).get("result") in results
            and person.kind == "human"
            and case.rule.role in (None, *person.roles)
            and not before(deed.admitted, answer)
            and not any(before(journal[0], each) and before(each, deed.admitted) for each in moves)
        ):
            yield run.id


def each_approval_lets_one_call_through(world):
    """Only after it has raised, and by its own `retry=`, may a call run again on the same one."""
    used, last = set(), {}
    for case in _cases(world, "by"):
        deed, earlier = case.deed, last.get(case.deed.call)
        if earlier is not deed:
            last[deed.call] = deed
            is_served = earlier is not None and earlier.has_raised and earlier.admitted == deed.admitted
        if not is_served:
            approval = next((each for each in _approvals(world.ledger, case) if each not in used), None)
            if approval is None:
                yield f"{case}, with no approval of its own for those arguments."
            used.add(approval)


def a_call_id_is_allowed_once(world):
    permits = (each for each in world.ledger.calls if each.verb == "permit" and each.result)
    for (run, id), count in Counter((each.args[0], each.result.call_id) for each in permits).items():
        if count > 1:
            yield f"Run {run} allowed {id!r} {count} times."
