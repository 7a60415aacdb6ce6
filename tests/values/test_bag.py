import copy
import gc
import json
import pickle
import random
import re
import subprocess
import sys
import tracemalloc
import weakref
from collections import Counter, OrderedDict, defaultdict

import pytest

from waystate import WaystateError
from waystate.bag.state_bag import StateBag

SCALARS = [0, 1, 1.0, True, False, None, "", "a", "b", "é\0", 2**70, -0.5]
KEYS = ["a", "b", "c", "", "x.y", "format"]


def same(one, other):
    """Equal, also in the order of keys and in the types of numbers."""
    return json.dumps(one) == json.dumps(other)


def some_value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.3:
        return [some_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind < 0.6:
        return {key: some_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return rng.choice(SCALARS)


def some_container(rng, value):
    while rng.random() < 0.75:
        inner = [v for v in (value if isinstance(value, list) else value.values()) if isinstance(v, list | dict)]
        if not inner:
            break
        value = rng.choice(inner)
    return value


def change(rng, root):
    """Change something in `root`. Equal seeds make equal changes to a bag and to a dict."""
    target, value, key = some_container(rng, root), some_value(rng), rng.choice(KEYS)
    if isinstance(target, list):
        at = rng.randrange(len(target) or 1)
        edits = [
            lambda: target.append(value),
            lambda: target.append(value),
            lambda: target.insert(at, value),
            lambda: target.extend(some_value(rng) for _ in range(40 if len(target) < 40 else 1)),
            lambda: target.__setitem__(slice(at, at + 1), [value]),
            lambda: target.__setitem__(slice(at, at + 1), copy.deepcopy(target[at : at + 1])),
            lambda: target.extend(target[at : at + 1]),
            lambda: target and target.pop(at),
            target.reverse,
        ]
    else:
        edits = [
            lambda: target.__setitem__(key, value),
            lambda: target.__setitem__(key, target.pop(key, value)),
            lambda: target.__setitem__(key, copy.copy(target.get(key))),
            lambda: target.__setitem__(key, target.get(rng.choice(KEYS))),
            lambda: target.__setitem__(key, [target.get(key)]),
            lambda: target.setdefault(key, value),
            lambda: target.update({key: value}, c=rng.choice(SCALARS)),
            lambda: target.pop(key, None),
            lambda: len(target) > 3 and target.popitem(),
            lambda: rng.random() < 0.1 and target.clear(),
        ]
    rng.choice(edits)()


def apart(value):
    """A deep copy in which no list or dict is in two places, as in anything that a bag gives out."""
    return json.loads(json.dumps(value))


@pytest.mark.parametrize("seed", range(12))
def test_a_bag_behaves_as_a_dict_that_is_deep_copied_each_turn(seed, tmp_path):
    rng = random.Random(seed)
    model = {"log": [some_value(rng) for _ in range(100)]}
    bag, turns, taken = StateBag(model), [], []
    for _ in range(400):
        move, dice = rng.random(), rng.random()
        if move < 0.6:
            change(random.Random(dice), bag)
            change(random.Random(dice), model)
        elif move < 0.85:
            bag.push_turn()
            turns.append(copy.deepcopy(model))
            assert same(bag.last_snapshot(), model)
        elif move < 0.9:
            taken.append((bag.snapshot(), copy.deepcopy(model)))
        elif move < 0.92:
            other = {rng.choice(KEYS): some_value(rng)}
            bag.merge(other)
            model.update(copy.deepcopy(other))
            change(rng, other)
        elif move < 0.93:
            bag.save(tmp_path / "bag.json")
            bag, model = StateBag.load(tmp_path / "bag.json"), apart(model)
        elif turns:
            turn = rng.randrange(len(turns))
            past, old = bag.history[turn], turns[turn]
            changed = {
                key: (old.get(key), model.get(key))
                for key in old | model
                if (key in old) != (key in model)
                or json.dumps(old[key], sort_keys=True) != json.dumps(model[key], sort_keys=True)
            }
            assert bag.diff(past) == changed
            if move < 0.95:
                bag.reset_to(past)
                model = apart(old)
            change(rng, past)
        assert same(dict(bag), model)
    assert bag.turn_count == len(turns) > 64
    assert same(list(bag.history), turns)
    assert all(same(snapshot, expected) for snapshot, expected in taken)


def settled(item):
    """A bag with 100 copies of `item`, which have sat still for some turns."""
    bag = StateBag({"items": [item] * 100})
    for _ in range(3):
        bag.push_turn()
    return bag


@pytest.mark.parametrize(
    ("item", "edit"),
    [
        ({"n": 1}, lambda item: item.update(n=True)),
        ({"n": 1}, lambda item: item.update(n=1.0)),
        ({"n": [1]}, lambda item: item.update(n=[True])),
        ({"a": "x", "b": "x"}, lambda item: item.update(a=item.pop("a"))),
        ({"a": "x"}, lambda item: item.update(a="y")),
        ({"a": {"b": [0]}}, lambda item: item["a"]["b"].append(0)),
        ([0, False], list.reverse),
        ([], lambda item: item.append(None)),
    ],
)
def test_the_least_change_to_a_value_that_sat_still_is_seen(item, edit):
    bag = settled(item)
    edit(bag["items"][40])
    bag.push_turn()
    assert same(bag.history[-1], dict(bag))
    assert same(bag.history[-2], {"items": [item] * 100})


def test_nothing_that_a_bag_gives_or_takes_leads_into_its_past():
    initial = {"messages": [{"text": "hi"}]}
    bag = StateBag(initial)
    bag.push_turn()
    for state in (initial, bag.snapshot(), bag.last_snapshot(), bag.history[0], *bag.history, *bag.history[:]):
        assert type(state) is dict
        state["messages"][0]["text"] = "changed"
    bag.diff({})["messages"][1].clear()
    assert bag == bag.snapshot() == {"messages": [{"text": "hi"}]}
    bag["messages"][0]["text"] = "changed"
    assert bag.history == [{"messages": [{"text": "hi"}]}]


def test_a_value_that_was_set_stays_live_as_in_a_dict():
    bag, messages = StateBag(), []
    bag["messages"] = messages
    bag.update(seen=defaultdict(list), counts=Counter(), recent=OrderedDict(a=1, b=2))
    bag.push_turn()
    messages.append("a")
    bag["messages"] += ["b"]
    bag.setdefault("notes", []).append("c")
    bag["seen"]["tool"].append("d")
    bag["counts"]["e"] += 1
    bag["recent"].move_to_end("a")
    expected = {"messages": ["a", "b"], "seen": {"tool": ["d"]}, "counts": {"e": 1}, "recent": {"b": 2, "a": 1}}
    assert same(bag.snapshot(), expected | {"notes": ["c"]})


def test_history_reads_like_a_list():
    bag = StateBag()
    assert (bag.history, bag.last_snapshot(), bag.turn_count) == ([], None, 0)
    for _ in range(130):
        bag.increment("n")
        bag.push_turn()
    history, expected = bag.history, [{"n": n + 1} for n in range(130)]
    bag.push_turn()
    assert history == expected != bag.history
    assert (history[-1], history[5::-2], list(reversed(history))) == (expected[-1], expected[5::-2], expected[::-1])
    for index in (130, -131):
        with pytest.raises(IndexError, match="history of 130"):
            history[index]


def test_diff_tells_an_absent_key_from_none():
    assert StateBag({"b": None, "c": 2, "d": [1]}).diff({"a": 1, "c": 1, "d": [1]}) == {
        "a": (1, None),
        "b": (None, None),
        "c": (1, 2),
    }


def test_counters_start_from_zero_and_return_the_new_value():
    bag = StateBag()
    assert [bag.increment("a"), bag.increment("a", by=0.5), bag.decrement("b"), bag.decrement("b", 2)] == [
        1,
        1.5,
        -1,
        -3,
    ]
    assert bag == {"a": 1.5, "b": -3}


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda bag: pickle.loads(pickle.dumps(bag))])
def test_a_copy_of_a_bag_goes_its_own_way(duplicate):
    bag = settled({"n": 1})
    other = duplicate(bag)
    other["more"] = 1
    other.push_turn()
    assert ("more" in bag, bag.turn_count) == (False, 3)
    assert other.history == [*bag.history, {**bag, "more": 1}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bag: bag.__setitem__("tags", {"a": [{1}]}), "'tags.a[0]' cannot be stored: JSON has no set"),
        (lambda bag: bag.__setitem__(1, None), "key 1 is not a string"),
        (lambda bag: bag.setdefault("pair", (1, 2)), "'pair' cannot be stored: JSON has no tuple"),
        (lambda bag: bag.update(fine=1, score=float("nan")), "'score' cannot be stored"),
        (lambda bag: bag.merge({"fine": 1, "ids": {2: 3}}), "'ids' cannot be stored: its key 2"),
        (lambda bag: bag.reset_to({"text": "\ud800"}), "'text' cannot be stored: it holds a lone surrogate"),
        (lambda bag: bag.reset_to(bag.last_snapshot()), "reset_to takes a dict, a snapshot or a bag, not None"),
        (lambda bag: bag.increment("name"), "'name': it holds a value of type str"),
        (lambda bag: bag.decrement("done"), "'done': it holds a value of type bool"),
        (lambda bag: bag.increment("new", by="1"), "'new': `by` is a value of type str"),
        (lambda bag: bag.increment("big", by=1e308), "'big' cannot be stored"),
        (lambda bag: bag.increment("big", by=10**400), "'big' cannot be stored"),
    ],
)
def test_a_bad_value_is_refused_by_place_and_changes_nothing(call, message):
    before = {"name": "ana", "done": True, "big": 1e308}
    bag = StateBag(before)
    with pytest.raises(WaystateError, match=re.escape(message)) as caught:
        call(bag)
    assert (caught.value.code, bag) == ("INVALID_VALUE", before)


class Incomparable:
    def __eq__(self, other):
        raise ValueError("the truth value is ambiguous")


@pytest.mark.parametrize("bad", [b"bytes", float("inf"), Incomparable()], ids=lambda bad: type(bad).__name__)
def test_a_bad_nested_value_stops_a_turn_and_a_save_until_it_is_mended(bad, tmp_path):
    bag, path = settled({"text": "hi"}), tmp_path / "bag.json"
    bag.save(path)
    saved = path.read_bytes()
    bag["items"][40]["text"] = bad
    for call in (bag.push_turn, bag.snapshot, lambda: bag.save(path)):
        with pytest.raises(WaystateError, match=re.escape("'items[40].text' cannot be stored")):
            call()
    assert (bag.turn_count, path.read_bytes()) == (3, saved)
    bag["items"][40]["text"] = "mended"
    bag.push_turn()
    assert bag.last_snapshot() == bag


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def test_a_value_that_contains_itself_or_is_moved_too_deep_is_refused():
    bag = StateBag({"deep": nested(99), "box": []})
    for intruder in (bag["box"], bag["deep"]):
        bag.push_turn()
        bag["box"].append(intruder)
        with pytest.raises(WaystateError, match="'box.*100 levels"):
            bag.push_turn()
        bag["box"].clear()


def test_turns_share_what_did_not_change():
    bag = StateBag({"messages": [{"n": n} for n in range(1000)]})
    bag.push_turn()
    tracemalloc.start()
    try:
        for n in range(100):
            bag["messages"].append({"n": n})
            bag.push_turn()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    # A list of bare references for each turn would take 840 kB, and a deep copy 20 MB.
    assert held < 400_000


def test_a_value_that_left_the_bag_is_let_go():
    bag = settled({"n": 1})
    bag["items"][40]["inner"] = {"watched": OrderedDict(a=1)}
    watched = weakref.ref(bag["items"][40]["inner"]["watched"])
    for _ in range(3):
        bag.push_turn()
    bag["items"] = []
    bag.push_turn()
    bag.push_turn()
    gc.collect()
    assert watched() is None


def test_a_bag_needs_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); from waystate import StateBag; StateBag({'a': []}).push_turn()\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["waystate"]
