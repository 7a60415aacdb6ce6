"""Real processes that are killed in the midst of an agent's conversation."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.adapters import frameworks
from tests.adapters.flows import Shop, completed, told
from tests.adapters.model import serving
from tests.adapters.victims import conversation, wiring
from waystate import Runtime

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has had threads")


@pytest.fixture(scope="module", params=frameworks.NAMES)
def remains(request, tmp_path_factory):
    """A framework, and the folder with its victims' stores."""
    folder = tmp_path_factory.mktemp("victims")
    with serving() as model:
        command = [sys.executable, "-m", "tests.adapters.victims", request.param, model.url, folder]
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return frameworks.load(request.param), folder


def test_a_kill_after_any_commit_repeats_no_finished_call(remains, model):
    (framework, folder), shop, reached = remains, Shop(), set()
    flow = conversation(framework, model.url, shop)
    with Runtime(":memory:", [flow]) as rt:
        whole, effects = completed(rt.start(flow)), sorted(shop.done)
    assert (len(whole.tasks), len(model.requests), len(effects)) == (10, 5, 5)

    for store in folder.glob("[0-9]*.db"):
        shop.done.clear()
        model.requests.clear()
        with Runtime(store, [flow]) as rt:
            calls = rt.get("run").tasks
            run = completed(rt.resume("run"))
            rt.verify("run")
        finished = [each for each in calls if each.status == "completed"]
        tools = [" ".join(map(str, [each.name, *each.inputs[0].values()])) for each in finished if each.kind == "tool"]
        assert (run.context, len(run.tasks)) == (whole.context, 10), store.name
        assert (sorted(tools + shop.done), len(model.requests)) == (effects, 5 - len(finished) + len(tools)), store.name
        # A request that was cut off may have been charged.
        cut_off = sum(each.name == "model" for each in calls if each not in finished)
        assert 5 <= round(run.spent, 6) <= 5 + cut_off, store.name
        reached.add(len(finished))
    assert reached | {4} == set(range(11))  # The parallel pair may end in one commit.


def test_an_unrepeatable_tool_that_was_cut_off_waits_for_an_operator(remains, model):
    (framework, folder), again = remains, []
    with Runtime(folder / "wire.db", [wiring(framework, model.url, lambda: again.append("wire"))]) as rt:
        run = rt.resume("run")
        assert (run.error.code, model.requests) == ("OUTCOME_UNKNOWN", [])
        assert told(rt.resolve("run", run.error.task_id, "Sent by hand.")) == ["Sent by hand."]
    assert (again, len(model.requests)) == ([], 1)
