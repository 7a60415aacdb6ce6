"""Random rules decide overlapping calls as a naive evaluator does, which rescans the whole history each time."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from waystate import Actor, DefinitionError, Runtime, ToolRule, Workflow

# Each condition in CEL, and in Python. The evaluator runs the second, and a rule is given either.
WHEN = {"arguments.amount > 1": lambda call: call.arguments["amount"] > 1}
FAILED = {
    "result == 'Error'": lambda call: call.result == "Error",
    "error != null": lambda call: call.error is not None,
    "result.total == 1": lambda call: call.result["total"] == 1,
}
REQUIRE = {
    "arguments.amount < 3": lambda call: call.arguments["amount"] < 3,
    "arguments.amount <= latest('get_*').result.total": (
        lambda call: call.arguments["amount"] <= call.latest("get_*").result["total"]
    ),
}
REQUIRE_AFTER = {
    "arguments.amount <= earlier.result.total": lambda call: call.arguments["amount"] <= call.earlier.result["total"]
}
PYTHON = WHEN | FAILED | REQUIRE | REQUIRE_AFTER
TOOLS = ["get_a", "get_b", "edit", "pay", "pay"]
OUTCOMES = [({"total": 1}, None), *[({"total": 2}, None), ({"total": 3}, None)] * 2, ("Error", None), (None, "down")]


@dataclass
class Call:
    tool: str
    arguments: dict
    began: int
    ended: int | None = None
    result: object = None
    error: str | None = None


def names(patterns, call):
    return any(fnmatchcase(call.tool, pattern) for pattern in patterns or ())


def key(rule, call):
    """1 is 1.0, but not true. None if an argument is missing."""
    values = [call.arguments.get(name) for name in rule.same or ()]
    return None if None in values else [(type(value) is bool, value) for value in values]


def may_be_same(rule, one, other):
    return None in (key(rule, one), key(rule, other)) or key(rule, one) == key(rule, other)


def holds(condition, call, **more):
    """None if it cannot be decided."""
    try:
        return PYTHON.get(condition, condition)(SimpleNamespace(**vars(call), **more))
    except (KeyError, TypeError, AttributeError):
        return None


def is_about(rule, call):
    return names(rule.tool, call) and (rule.when is None or holds(rule.when, call) is not False)


@dataclass
class Naive:
    rules: list
    history: list

    def failures(self, call):
        return [holds(rule.failed, call) for rule in self.rules if rule.failed and is_about(rule, call)]

    def succeeded(self, call):
        return call.ended is not None and call.error is None and all(each is False for each in self.failures(call))

    def counts(self, call):
        return call.ended is None or True not in self.failures(call)

    def latest(self, pattern):
        return next((each for each in self.history[::-1] if names([pattern], each) and self.succeeded(each)), None)

    def passes(self, rule, call):
        if key(rule, call) is None or (rule.when and holds(rule.when, call) is None):
            return False
        same = [each for each in self.history if key(rule, each) == key(rule, call)]
        earlier = next((each for each in same[::-1] if names(rule.after, each)), None)
        if rule.after and not (earlier and self.succeeded(earlier)):
            return False
        between = [each for each in self.history if names(rule.since, each) and may_be_same(rule, each, call)]
        if any(self.counts(each) and (each.ended is None or each.ended > earlier.began) for each in between):
            return False
        made = [each for each in same if is_about(rule, each) and self.counts(each)]
        if rule.at_most is not None and len(made) >= rule.at_most:
            return False
        return rule.require is None or holds(rule.require, call, earlier=earlier, latest=self.latest) is True

    def overlaps(self, rule, call):
        open = [each for each in self.history if each.ended is None and is_about(rule, each)]
        return names(rule.since, call) and any(may_be_same(rule, each, call) for each in open)

    def decide(self, call):
        """Whether it is allowed, and after how many approvals."""
        own = [rule for rule in self.rules if is_about(rule, call)]
        allowed = all(self.passes(rule, call) for rule in own)
        allowed = allowed and not any(self.overlaps(rule, call) for rule in self.rules)
        return allowed, sum(rule.by is not None for rule in own) if allowed else 0


def maybe(random, chance, options):
    return random.choice(list(options)) if random.random() < chance else None


def condition(random, chance, options):
    text = maybe(random, chance, options)
    return text and random.choice([text, options[text]])


def random_rule(random):
    after = maybe(random, 0.65, [["get_a"], ["get_*"], ["get_*"], ["get_b", "edit"]])
    at_most = maybe(random, 0.2 if after else 0.8, [0, 1, 2, 4, 8])
    return ToolRule(
        random.choice([["pay"], ["pay"], ["pay"], ["pay", "edit"], ["edit"], ["get_*"], ["*"]]),
        when=condition(random, 0.4, WHEN),
        after=after,
        since=after and maybe(random, 0.7, [["edit"], ["edit"], ["pay"], ["edit", "get_b"]]),
        same=maybe(random, 0.6, [["order"], ["order"], ["order", "amount"]]) if after or at_most else None,
        at_most=at_most,
        require=condition(random, 0.25, REQUIRE | REQUIRE_AFTER if after else REQUIRE),
        by=maybe(random, 0.1, ["human"]),
        failed=condition(random, 0.1, FAILED),
    )


def desk(rules):
    flow = Workflow("desk", rules=rules)
    flow.state("open", to="closed")
    flow.state("closed", terminal=True)
    return flow


def random_runtime(random, store):
    """With the first rules that do not contradict themselves."""
    while True:
        rules = [random_rule(random) for _ in range(random.choice([1, 1, 2, 3]))]
        for _ in range(random.randint(0, 2)):
            rules.append(ToolRule(["*"], when=condition(random, 0.3, WHEN), failed=condition(random, 1, FAILED)))
        rules += [ToolRule(["pay"], by="human")] * random.choice([0] * 9 + [2])
        try:
            return Runtime(store, [desk(rules)]), rules
        except DefinitionError:
            continue


def random_call(random, now):
    arguments = {"order": random.choice([1, 1, 1, 1, 1.0, 1.0, True, "1"]), "amount": random.choice([1, 2, 2, 3])}
    return Call(random.choice(TOOLS), {name: each for name, each in arguments.items() if random.random() < 0.85}, now)


def decided(rt, call):
    """Whether it is allowed, and after how many approvals."""
    approvals = 0
    while (permit := rt.permit("run", call.tool, call.arguments, str(call.began))).pending:
        rt.submit(permit.pending, "approve", actor=Actor.human("ana"))
        approvals += 1
    return permit.allowed, approvals


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_the_rules_decide_as_a_rescan_of_the_whole_history_does(random):
    history, clock = [], count()
    with TemporaryDirectory() as folder:
        for _ in range(2):  # The second runtime has other rules, and knows the past only from the store.
            rt, rules = random_runtime(random, Path(folder) / "runs.db")
            with rt:
                rt.start("desk", id="run")
                for _ in range(70):
                    open = [each for each in history if each.ended is None]
                    if random.random() < len(open) / 3:
                        call = random.choice(open)
                        call.ended, (call.result, call.error) = next(clock), random.choice(OUTCOMES)
                        rt.record("run", str(call.began), call.result, call.error)
                        continue
                    call = random_call(random, next(clock))
                    expected = Naive(rules, history).decide(call)
                    assert decided(rt, call) == expected, (call, rules, history)
                    if expected[0]:
                        history.append(call)


def test_a_past_call_counts_if_a_new_when_cannot_be_decided_for_it(plain):
    rt = plain(desk([]))
    assert rt.permit(rt.start("desk", id="run").id, "pay", {})
    changed = plain(desk([ToolRule("pay", when="arguments.amount > 1", at_most=1)]))
    assert "only once" in changed.permit("run", "pay", {"amount": 2}).message


def test_a_when_whose_keyword_default_changed_is_asked_again_about_past_calls(plain):
    def once_above(amount):
        def is_large(call, *, limit=amount):
            return call.arguments["amount"] > limit

        return plain(desk([ToolRule("pay", when=is_large, at_most=1)]))

    rt = once_above(100)
    assert rt.permit(rt.start("desk", id="run").id, "pay", {"amount": 50})
    assert not once_above(10).permit("run", "pay", {"amount": 50})
