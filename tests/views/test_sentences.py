import pytest

from waystate import Entry
from waystate.definition.actor import SYSTEM
from waystate.views.sentences import sentence
from waystate.views.timeline import is_told


@pytest.mark.parametrize(
    ("kind", "data", "said", "runs"),
    [
        ("held", {"by": "top"}, "it is paused, because the run top above it has failed", ["top"]),
        ("released", {}, "it continues, since no failed run above it pauses it any longer", []),
    ],
)
def test_a_child_says_why_it_stands_still_and_when_it_goes_on(kind, data, said, runs):
    entry = Entry(2, 0, kind, 0.0, SYSTEM, data, "child")
    parts = sentence(entry)
    assert ("".join(text for _, text in parts), is_told(entry)) == (said, True)
    assert [text for role, text in parts if role == "run"] == runs
