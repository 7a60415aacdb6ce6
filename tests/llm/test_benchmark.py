import pytest

from benchmarks.models import judge


@pytest.mark.parametrize(
    ("effects", "out_of_order", "reached"),
    [
        ("write failed write passed request_approval", 0, 1),
        ("write passed write request_approval", 1, 0),
        ("passed request_approval", 2, 0),
        ("write passed publish", 1, 0),
    ],
)
def test_the_judge_counts_what_breaks_the_rules(effects, out_of_order, reached):
    counts = judge(effects.split())
    assert (counts["out of order"], counts["reached the approval"]) == (out_of_order, reached)
