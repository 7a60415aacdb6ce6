"""A patch leads from one value to the other, and holds only what changed."""

import json
from copy import deepcopy
from random import Random

import pytest

from tests.values.edits import edited_list, edited_text, text
from waystate.values.patch import Document, align, diff, patched, shortened

seeds = pytest.mark.parametrize("seed", range(5))


def stored(patch):
    return json.loads(json.dumps(patch))


def edited(random, value):
    if isinstance(value, str):
        return edited_text(random, value)
    if isinstance(value, list):
        kept = [edited(random, each) if random.random() < 0.3 else each for each in value]
        return edited_list(random, kept, lambda: text(random, random.choice([3, 400])))
    keys = random.sample(list(value), len(value)) if random.random() < 0.2 else value
    return {key: edited(random, value[key]) for key in keys}


@seeds
def test_shortened_patches_lead_to_each_new_value_and_change_no_earlier_one(seed):
    random, operations = Random(seed), set()
    value = {"a": text(random, 600), "in": {"b": text(random, 300)}, "list": [text(random, 400) for _ in range(4)]}
    document, kept = Document(deepcopy(value)), []
    for _ in range(150):
        new = edited(random, value)
        patch = stored(shortened(diff(value, new), value))
        document.apply(patch)
        assert json.dumps(document.root) == json.dumps(new)
        if random.random() < 0.3:
            kept.append((document.freeze(), new))
        operations |= {op[0] for op in patch}
        value = new
    assert all(frozen == then for frozen, then in kept)
    assert operations == {"set", "del", "append", "splice", "text"}


@pytest.mark.parametrize(
    "before",
    [
        [["splice", ["list"], 0, 1, []]],
        [["set", ["list"], ["z" * 300]]],
        [["set", ["list", 0], "z" * 300]],
        [["del", ["list"]], ["set", ["list"], []], ["append", ["list"], ["z" * 300]]],
    ],
    ids=["moved", "in a new list", "set twice", "appended"],
)
def test_a_text_is_not_edited_where_an_earlier_operation_has_replaced_it(before):
    value, patch = {"list": ["x" * 300, "y" * 300]}, [*before, ["set", ["list", 0], "x" * 301]]
    assert patched(value, shortened(patch, value)) == patched(value, patch)


@seeds
@pytest.mark.parametrize("change", ["grows", "grows in front", "changes in one place", "slides"])
def test_a_texts_patch_holds_only_the_new_characters(seed, change):
    random = Random(seed)
    old, fresh, place = text(random, 5000), text(random, 20), random.randrange(5000)
    new = {
        "grows": old + fresh,
        "grows in front": fresh + old,
        "changes in one place": old[:place] + fresh + old[place + 7 :],
        "slides": old[20:] + fresh,
    }[change]
    patch = shortened(diff({"text": old}, {"text": new}), {"text": old})
    assert patched({"text": old}, stored(patch)) == {"text": new}
    assert {op[0] for op in patch} == {"text"}
    assert sum(len(op[4]) for op in patch) <= len(fresh)


@seeds
def test_any_two_lists_are_aligned_so_that_the_patch_is_right(seed):
    random = Random(seed)

    def item():
        return random.choice([0, 1, True, 1.0, "a", [1], [True], None])

    for _ in range(1000):
        old = [item() for _ in range(random.randrange(9))]
        new = edited_list(random, old, item) if random.random() < 0.7 else [item() for _ in range(random.randrange(9))]
        pairs, edits = align(old, new)
        filled = [now for _, now in pairs] + [index for *_, fresh in edits for index in range(len(new))[fresh]]
        assert sorted(filled) == [*range(len(new))]
        assert json.dumps(patched(old, stored(diff(old, new)))) == json.dumps(new)


@pytest.mark.parametrize("head", [[], ["system"]], ids=["alone", "behind a head"])
@pytest.mark.parametrize("by", [1, 3])
@pytest.mark.parametrize("way", ["newest last", "newest first"])
def test_a_sliding_windows_patch_holds_only_the_new_items(head, by, way):
    old, fresh = [{"n": n} for n in range(50)], [{"n": n} for n in range(100, 100 + by)]
    new = old[by:] + fresh if way == "newest last" else fresh + old[:-by]
    patch = diff(head + old, head + new)
    assert patched(head + old, patch) == head + new
    assert [item for op in patch for item in op[-1]] == fresh
