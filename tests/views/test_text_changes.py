"""The words that differ between two texts."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waystate.console.prose import changed_words
from waystate.views.text_changes import text_changes


def words(number, seed=0):
    """As in prose, a few are very common and many are rare."""
    return random.Random(seed).choices([f"w{n}" for n in range(5000)], [1 / (n + 1) for n in range(5000)], k=number)


def changed(old, new):
    pieces = text_changes(old, new)
    assert "".join(text for kind, text in pieces if kind != "added") == old
    assert "".join(text for kind, text in pieces if kind != "removed") == new
    return [text.strip() for kind, text in pieces if kind in ("added", "removed")]


TEXTS = st.text("ab \n\r", max_size=30)


@settings(max_examples=200, derandomize=True)
@given(TEXTS, TEXTS)
def test_the_pieces_make_both_texts(old, new):
    assert bool(changed(old, new)) == (old != new)


@pytest.mark.parametrize("between", [" ", " \n\n", " \r\n"])
@pytest.mark.parametrize("parts", [words(30_000), ["again", "and"] * 15_000], ids=["prose", "repeated"])
def test_two_words_far_apart_are_all_that_changed(parts, between):
    new = [*parts[:99], f"AAAA {parts[99]}", *parts[100:-100], f"ZZZZ {parts[-100]}", *parts[-99:]]
    assert changed(between.join(parts), between.join(new)) == ["AAAA", "ZZZZ"]


def test_many_changes_in_one_paragraph_are_each_found():
    old = words(30_000)
    new = [f"new{at} {word}" if at % 50 == 0 else word for at, word in enumerate(old)]
    assert changed(" ".join(old), " ".join(new)) == [f"new{at}" for at in range(0, 30_000, 50)]


def test_texts_that_are_nothing_alike_are_still_shown_whole():
    assert changed(" ".join(words(30_000)), " ".join(words(30_000, seed=1)))


def test_another_kind_of_line_end_is_told_once_and_hides_no_change():
    lines = words(2000)
    shown = changed_words("\r\n".join(lines), "\n".join([*lines, "ZZZZ"]))
    assert "from CRLF to LF" in shown and re.findall(r"<(?:ins|del)>\s*(\w*)", shown) == ["ZZZZ"]
