"""The console offers Retry, Resolve and Fork exactly when the machine takes them."""

import re

import pytest

from tests.views.troubles import TROUBLES, Trials, flow, workflows
from waystate import Runtime, Workflow, Workspace, load


def offered(person, run):
    page = person.get("run", params={"id": run.id}).text
    versions = (person.get("version", params={"id": run.id, "version": at}).text for at in range(run.version + 1))
    return {
        "retry": "verb=retry" in page,
        "resolve": set(re.findall(r"verb=resolve&amp;task=(\d+)", page)),
        "fork": ["verb=fork" in each for each in versions],
    }


def taken(trials, rt, run):
    tasks = {entry.data["task"] for entry in rt.history(run.id) if "task" in entry.data}
    tasks |= {task.id for task in run.tasks}
    return {
        "retry": trials.takes("retry", run.id),
        "resolve": {task for task in tasks if trials.takes("resolve", run.id, task)},
        "fork": [trials.takes("fork", run.id, at) for at in range(run.version + 1)],
    }


@pytest.fixture
def compared(site, client, tmp_path):
    """Brings about a trouble, and gives what is offered for each run, once that is found to be what is taken."""

    def compare(before, trouble, after=None):
        store = tmp_path / "troubles.db"
        with Runtime(store, before) as rt:
            trouble(rt)
        with Runtime(store, after or before) as rt:
            site.show(rt)
            ana, trials, runs = client(), Trials(store, after or before), rt.list()
            found = [offered(ana, run) for run in runs]
            assert found == [taken(trials, rt, run) for run in runs]
        return found

    return compare


@pytest.mark.parametrize("trouble", TROUBLES)
def test_what_is_offered_is_what_is_taken(compared, trouble):
    assert compared(workflows, TROUBLES[trouble])


def test_a_failure_below_an_optional_task_is_not_offered_for_resolving(compared):
    (run,) = compared(workflows, TROUBLES["under an optional"])
    assert (run["retry"], run["resolve"]) == (True, {"3"})


def test_a_child_that_its_parent_has_gone_on_without_can_only_be_forked(compared):
    _, child = compared(workflows, TROUBLES["caught child"])
    assert (child["retry"], child["resolve"], child["fork"][0]) == (False, set(), True)


def test_a_run_that_its_code_does_not_fit_can_only_be_forked(compared):
    changed = Workflow("task")
    changed.state("other", to=["done"])
    changed.state("done", terminal=True)
    (run,) = compared([flow("task", lambda step, tasks: step.spawn(tasks["bad"]))], TROUBLES["task"], [changed])
    assert (run["retry"], run["resolve"], run["fork"][0]) == (False, set(), True)


def test_a_chain_that_stopped_can_be_retried(compared, tmp_path):
    (tmp_path / "app.yaml").write_text("""
workflows:
  chain:
    initialState: open
    states:
      open: {transitions: {one: {actor: deterministic, target: end}, other: {actor: deterministic, target: end}}}
      end: {terminal: true}
""")
    (run,) = compared(load(tmp_path / "app.yaml"), lambda rt: rt.start("chain"))
    assert (run["retry"], run["resolve"]) == (True, set())


def test_a_run_that_owns_files_cannot_be_forked(compared, tmp_path):
    (root := tmp_path / "site").mkdir()
    files = Workspace("files", root=root)
    files.owner("*.txt", name="keeper")(lambda step, change: None)
    (run,) = compared([files], lambda rt: rt.start("files"))
    assert not any(run["fork"])
