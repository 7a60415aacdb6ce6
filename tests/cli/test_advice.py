"""What the command suggests for a failed run is what the machine takes."""

import re
import shlex

import pytest

from tests.views.troubles import TROUBLES, Trials, workflows
from waystate import Runtime


@pytest.fixture
def bring_about(folder):
    """Gives the runs of a trouble, the root first."""

    def bring(trouble):
        with Runtime(folder / "waystate.db", workflows) as rt:
            TROUBLES[trouble](rt)
            return rt.list()

    return bring


@pytest.mark.parametrize("trouble", TROUBLES)
def test_retry_and_resolve_are_suggested_only_where_they_are_taken(waystate, folder, bring_about, trouble):
    trials = Trials(folder / "waystate.db", workflows)
    for run in bring_about(trouble):
        shown = waystate("show", run.id).out
        tasks = re.findall(rf"waystate resolve {run.id} (\d+)", shown)
        resolvable = [task for task in map(str, range(1, 10)) if trials.takes("resolve", run.id, task)]
        assert (bool(tasks), set(tasks) <= set(resolvable)) == (bool(resolvable), True), shown
        # An effect that is known to have happened must not be repeated, though the machine would allow that.
        happened = run.error is not None and (run.error.details or {}).get("effect") == "happened"
        assert (f"waystate retry {run.id}" in shown) == (trials.takes("retry", run.id) and not happened), shown


@pytest.mark.parametrize("trouble", ["child unknown", "child timed out"])
def test_a_childs_unknown_outcome_leads_to_the_child(waystate, bring_about, trouble):
    parent, child = bring_about(trouble)
    (suggested,) = re.findall(r"waystate (list .*)", waystate("show", parent.id).out)
    assert [each["id"] for each in waystate(*shlex.split(suggested), "--json").json] == [child.id]


def test_a_child_that_its_parent_has_gone_on_without_says_so(waystate, bring_about):
    _, child = bring_about("caught child")
    assert "has gone on without it" in waystate("show", child.id).out
