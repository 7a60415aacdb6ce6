import random
from threading import Barrier, Event

import pytest
from pydantic import BaseModel

from waystate import Actor, DefinitionError, Limits, Refused, Runtime, Workspace
from waystate.machine.run import facts
from waystate.values.errors import WorkError


class Known(BaseModel):
    values: dict[str, int] = {}


class Board:
    """A workspace without files. Unless `act` says otherwise, an owner takes a message or its news as its content."""

    def __init__(self, act=None, store=":memory:", policy=None, **options):
        self.heard, self.workspace = [], Workspace("board", **options)

        @self.workspace.owner("*", memory=Known, links=self.links, **policy or {})
        def ticket(step, change):
            self.heard.append(change)
            if act is not None:
                return act(step, change)
            return change.message or "".join(new or "gone" for _, new in change.upstream.values()) or None

        self.rt = Runtime(store, [self.workspace])
        self.id = self.rt.start(self.workspace).id

    @staticmethod
    def links(item, content):
        return [word[1:] for word in content.split() if word.startswith("#")]

    def __call__(self, transition, item, **arguments):
        self.heard.clear()
        self.run = self.rt.submit(self.id, transition, {"item": item, **arguments})
        return self.run.context

    def graph(self, **dependencies):
        for name, others in dependencies.items():
            self("add", name, depends_on=list(others))
        return self

    @property
    def ran(self):
        return [change.item for change in self.heard]


@pytest.fixture
def board():
    made = []
    yield lambda *arguments, **options: made.append(Board(*arguments, **options)) or made[-1]
    for each in made:
        each.rt.close()


def test_an_owner_keeps_its_own_memory_and_conversation(board, store):
    def act(step, change):
        step.memory.values[change.message] = len(step.memory.values)
        change.reply(f"{change.sender.name} said {list(step.memory.values)}")

    it = board(act, store).graph(a="", b="")
    it.rt.submit(it.id, "tell", {"item": "a", "message": "one"}, Actor.human("ana"))
    it("tell", "b", message="other")
    a = it("tell", "a", message="two").items["a"]
    assert (a.memory, a.runs, a.content, a.stale) == (Known(values={"one": 0, "two": 1}), 2, "", None)
    assert [(each.sender, each.kind, each.text) for each in a.conversation] == [
        ("ana", "human", "one"),
        ("a", "owner", "ana said ['one']"),
        ("agent", "agent", "two"),
        ("a", "owner", "agent said ['one', 'two']"),
    ]
    it.rt.verify(it.id)
    with Runtime(store) as reader:
        run = reader.get(it.id)
    assert facts(run).definition.about["kind"] == "workspace"
    assert run.context["items"]["a"]["conversation"][0]["text"] == "one"


def test_dependents_hear_in_order_once_each_and_only_of_a_real_change(board):
    it = board().graph(a="", b="a", c="a", d="abc", e="")
    state = it("tell", "a", message="x")
    assert (it.ran[0], sorted(it.ran[1:3]), it.ran[3:]) == ("a", ["b", "c"], ["d"])
    assert it.heard[-1].upstream == dict.fromkeys("abc", ("", "x"))
    assert (state.items["d"].content, state.past) == ("xxx", {})
    it("tell", "a", message="x")
    assert it.ran == ["a"]


def test_an_edit_from_outside_reaches_the_owner_and_then_its_dependents(board):
    it = board().graph(a="", b="a")
    it("changed", "a", content="new")
    assert [(each.item, each.content, each.previous, each.upstream) for each in it.heard] == [
        ("a", "new", "", {}),
        ("b", "", None, {"a": ("", "new")}),
    ]
    it("changed", "a", content="new")
    assert it.ran == []


def test_dependents_hear_of_a_removal_and_a_return_but_not_of_a_first_add(board):
    it = board(lambda step, change: None)
    it("add", "page", content="#sheet")
    it("add", "sheet", content="one")
    assert it.ran == []
    assert list(it("remove", "sheet").items) == ["page"]
    assert it.heard[0].upstream == {"sheet": ("one", None)}
    it("add", "sheet", content="two")
    assert it.heard[0].upstream == {"sheet": (None, "two")}
    it("remove", "page")
    state = it("remove", "sheet")
    assert state == type(state)()


def test_dependencies_follow_link_and_the_content(board):
    it = board(lambda step, change: change.message).graph(a="", b="", c="", d="a")
    assert it("tell", "d", message="#b #d #b").items["d"].depends_on == ["a", "b"]
    assert it("link", "d", depends_on="c").items["d"].depends_on == ["c", "b"]
    it("tell", "d", message="none")
    for name, expected in {"a": ["a"], "b": ["b"], "c": ["c", "d"]}.items():
        it("tell", name, message="x")
        assert it.ran == expected


@pytest.mark.parametrize(
    ("transition", "arguments", "code", "named"),
    [
        ("link", {"item": "a", "depends_on": ["c"]}, "CYCLE", "a -> c -> b -> a"),
        ("link", {"item": "a", "depends_on": ["a"]}, "CYCLE", "a -> a"),
        ("changed", {"item": "a", "content": "#b"}, "CYCLE", "a -> b -> a"),
        ("add", {"item": "later", "content": "#c"}, "CYCLE", "later -> c -> later"),
        ("add", {"item": "a"}, "ITEM_EXISTS", "'a'"),
        ("add", {"item": "d", "depends_on": ["z"]}, "UNKNOWN_ITEM", "'z'"),
        ("add", {"item": "two\nlines"}, "INVALID_ARGUMENT", "two"),
        ("add", {"item": "d", "contents": ""}, "INPUT_SCHEMA_VIOLATION", "contents"),
        ("tell", {"item": "bb", "message": "x"}, "UNKNOWN_ITEM", "Did you mean 'b'"),
        ("changed", {"item": "a"}, "INVALID_ARGUMENT", "content"),
    ],
)
def test_a_bad_request_is_refused_by_name_and_changes_nothing(board, caplog, transition, arguments, code, named):
    it = board().graph(a="", b="a")
    before = it("add", "c", content="#later", depends_on=["b"])
    assert it.rt.explain(it.id, transition, arguments).code == code
    with pytest.raises(Refused, match=named) as refusal:
        it(transition, **arguments)
    assert (refusal.value.code, it.rt.get(it.id).context, caplog.text) == (code, before, "")


def test_an_owner_that_would_close_a_cycle_is_stale_and_a_new_message_takes_the_place_of_the_old(board):
    it = board().graph(a="", b="a")
    state = it("tell", "a", message="#b")
    assert state.items["a"].stale.startswith("CYCLE") and state.items["a"].content == ""
    state = it("tell", "a", message="fine")
    assert (state.stale, state.items["b"].stale, state.items["b"].content) == ({}, None, "fine")
    assert [each.heard for each in state.items["a"].conversation] == [False, True]


def test_a_cycle_that_two_owners_close_together_still_ends(board):
    together = Barrier(2)

    def act(step, change):
        if change.item != "top" and not change.content:
            together.wait(60)
        return f"{change.content}+ " + {"a": "#b ", "b": "#a ", "top": ""}[change.item]

    it = board(act).graph(top="", a=["top"], b=["top"])
    it("tell", "top", message="go")
    state = it("tell", "a", message="go")
    assert it.ran == ["a", "b"] and state.stale["a"].startswith("UNSETTLED")


@pytest.mark.parametrize(("rounds", "ran", "stale"), [(5, "ababa" + "c", []), (2, "abab", ["a", "b", "c"])])
def test_a_cycle_runs_in_rounds_until_it_settles_or_they_run_out(board, rounds, ran, stale):
    def act(step, change):
        return str(min(4, 1 + max([int(new) for _, new in change.upstream.values()] or [0]) + (change.item == "b")))

    it = board(lambda step, change: "1" if change.message else act(step, change), rounds=rounds)
    it.graph(a="", b="a", c="ab")("link", "a", depends_on=["b"])
    state = it("tell", "a", message="go")
    assert ("".join(it.ran), sorted(state.stale)) == (ran, stale)
    assert it.run.state == "ready"


def test_a_stale_owner_later_hears_all_that_it_missed_as_one_change(board):
    broken = {"b"}

    def act(step, change):
        assert change.item not in broken
        return change.message or "heard"

    it = board(act).graph(a="", b="a", c="b", other="")
    it("tell", "a", message="one")
    state = it("tell", "a", message="two")
    assert (it.ran, list(state.stale), it.run.status) == (["a", "b"], ["b", "c"], "waiting")
    broken.clear()
    state = it("link", "other", depends_on=[])
    assert (it.ran, it.heard[0].upstream, state.stale, state.past) == (["b", "c"], {"a": ("", "two")}, {}, {})


def test_the_limit_on_tasks_bounds_the_fan_out_and_the_rest_runs_next_time(board):
    it = board(limits=Limits(tasks=4)).graph(hub="", **{f"n{index}": ["hub"] for index in range(6)})
    state = it("tell", "hub", message="x")
    assert (sorted(it.ran), list(state.stale)) == (["hub", "n0", "n1", "n2"], ["n3", "n4", "n5"])
    assert state.items["n5"].stale.startswith("LIMIT_REACHED")
    assert it("changed", "hub", content="x").stale == {}
    assert sorted(it.ran) == ["n3", "n4", "n5"]


def test_a_chain_longer_than_the_limit_on_steps_is_followed_to_its_end(board):
    it = board(limits=Limits(steps=3)).graph(n0="", **{f"n{index + 1}": [f"n{index}"] for index in range(8)})
    assert it("tell", "n0", message="x").items["n8"].content == "x"


def test_a_fast_branch_passes_a_slow_one_and_stops_at_a_failure(board):
    passed = Event()

    def act(step, change):
        assert change.item != "bad" and (change.item != "slow" or passed.wait(60))
        if change.item == "end":
            passed.set()
        return "x"

    it = board(act).graph(top="", slow=["top"], fast=["top"], end=["fast"], bad=["top"], x=["bad"], y=["x", "top"])
    assert sorted(it("tell", "top", message="go").stale) == ["bad", "x", "y"]
    assert sorted(it.ran) == ["bad", "end", "fast", "slow", "top"]


def test_looking_ahead_counts_toward_no_limit_and_is_no_task_of_the_run(board):
    it = board(lambda step, change: None if change.item == "same" else "x", limits=Limits(tasks=4))
    it.graph(top="", same=["top"], fast=["top"], end=["fast"], spared=["same"], far=["spared"])
    assert it("tell", "top", message="go").stale == {}
    assert "check end" in [entry.data.get("name") for entry in it.rt.history(it.id)]
    assert [(task.name, task.parent) for task in it.run.tasks] == [("same", None), ("fast", None), ("end", None)]


def test_what_an_operator_resolves_becomes_the_content(board):
    def act(step, change):
        if change.message:
            raise WorkError("OUTCOME_UNKNOWN", "The line went dead")
        return change.upstream["a"][1]

    it = board(act, policy={"repeatable": False}).graph(a="", b="a")
    it("tell", "a", message="go")
    assert it.run.status == "failed"
    assert it.rt.resolve(it.id, it.run.error.task_id, "sent").context.items["b"].content == "sent"


def test_a_workspace_without_files_can_be_forked(board):
    it = board().graph(a="", b="a")
    fork = it.rt.submit(it.rt.fork(it.id).id, "tell", {"item": "a", "message": "x"})
    assert (fork.context.items["b"].content, it.rt.get(it.id).context.items["b"].content) == ("x", "")


def test_items_go_to_the_owner_that_new_code_has_for_them(tmp_path):
    old, new = Workspace("board"), Workspace("board")
    old.owner("*", name="anyone")(lambda step, change: "old")
    new.owner("bug-*", name="fixer", memory=Known)(lambda step, change: f"{step.memory}")
    new.owner("*", name="anyone")(lambda step, change: "old")
    with Runtime(tmp_path / "runs.db", [old]) as rt:
        rt.submit(rt.start(old, id="board").id, "add", {"item": "bug-1"})
    with Runtime(tmp_path / "runs.db", [new]) as rt:
        item = rt.submit("board", "tell", {"item": "bug-1", "message": "go"}).context.items["bug-1"]
    assert (item.owner, item.content) == ("fixer", "values={}")


def test_all_mistakes_in_a_workspace_are_named_at_once():
    workspace = Workspace("wrong", rounds=0, root=5)
    workspace.owner("", name="blind", links="a")(lambda step: None)
    with pytest.raises(DefinitionError) as caught:
        Runtime(":memory:", [workspace])
    expected = ["needs a pattern", "function for links", "rounds must", "root must", "the step and a change"]
    assert all(text in problem for text, problem in zip(expected, caught.value.problems, strict=True))


@pytest.mark.parametrize("seed", range(15))
def test_on_random_graphs_exactly_the_affected_owners_run_and_the_result_is_as_if_afresh(board, seed):
    chance, reads, broken = random.Random(seed), {}, set()

    def act(step, change):
        assert change.item not in broken
        known = step.memory.values
        for other, (old, new) in change.upstream.items():
            assert int(old) == known.get(other, 0)
            known[other] = int(new)
        if change.message:
            known["own"] = int(change.message)
        return str(sum(known.values()) % 3)

    it = board(act)
    for name in (f"n{index}" for index in range(chance.randint(3, 14))):
        reads[name] = chance.sample(list(reads), min(len(reads), chance.randint(0, 3)))
        it("add", name, content="0", depends_on=reads[name])
    own, content = dict.fromkeys(reads, 0), dict.fromkeys(reads, 0)
    known, told = {name: [0] * len(others) for name, others in reads.items()}, set()
    for turn in range(10):
        broken.clear()
        broken.update(chance.sample(list(reads), chance.randint(0, 2)) if turn % 3 else ())
        target = chance.choice(list(reads))
        own[target], expected, stale = chance.randrange(3), [], set()
        told.add(target)
        for name, others in reads.items():
            if stale.intersection(others):
                stale.add(name)
            elif name in told or known[name] != [content[other] for other in others]:
                expected.append(name)
                if name in broken:
                    stale.add(name)
                    continue
                told.discard(name)
                known[name] = [content[other] for other in others]
                content[name] = (own[name] + sum(known[name])) % 3
        state = it("tell", target, message=str(own[target]))
        assert (sorted(it.ran), set(state.stale)) == (sorted(expected), stale)
        assert not any(other in it.ran[index:] for index, name in enumerate(it.ran) for other in reads[name])
    afresh = {}
    for name, others in reads.items():
        afresh[name] = (own[name] + sum(afresh[other] for other in others)) % 3
    assert ({name: int(item.content) for name, item in state.items.items()}, state.past) == (afresh, {})


@pytest.mark.parametrize("seed", range(8))
def test_on_random_cycles_the_greatest_value_reaches_all_that_can_hear_it(board, seed):
    chance, names = random.Random(seed), [f"n{index}" for index in range(9)]
    it = board(lambda step, change: change.message or max(new for _, new in change.upstream.values()), rounds=3)
    it.graph(**dict.fromkeys(names, ""))
    reads = {name: chance.sample([other for other in names if other != name], chance.randint(1, 2)) for name in names}
    for name, others in reads.items():
        it("link", name, depends_on=others)
    hearing = {"n0"}
    for _ in names:
        hearing |= {name for name, others in reads.items() if hearing.intersection(others)}
    state = it("tell", "n0", message="x")
    assert ({name for name, item in state.items.items() if item.content == "x"}, state.stale) == (hearing, {})
    assert set(it.ran) == hearing
