"""`python -m tests.adapters.victims FRAMEWORK URL FOLDER` leaves in FOLDER the stores of runs that were killed.

`N.db` is that of a kill after the Nth commit, and `wire.db` that of a kill inside an unrepeatable tool.
"""

import gc
import os
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

from tests.adapters import frameworks
from tests.adapters.flows import PRICES, Shop, asking, completed
from tests.adapters.model import call, plan
from waystate import Runtime, ToolRule

TEN_CALLS = plan(
    call("lookup", order="a"),
    [call("lookup", order="b"), call("lookup", order="c")],
    call("refund", order="a", amount=1),
    call("refund", order="b", amount=2),
)


def conversation(framework, url, shop):
    agent = framework.agent(url, shop.tools, options={"prices": PRICES})
    return asking(framework, agent, TEN_CALLS, ToolRule("refund", after="lookup", same="order"))


def wiring(framework, url, effect):
    def wire(amount: int) -> str:
        return effect()

    agent = framework.agent(url, [wire], options={"tools": {"wire": {"repeatable": False}}})
    return asking(framework, agent, plan(call("wire", amount=5)))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_after_commit(rt, number):
    def counted(commit):
        def committed(change):
            outcome = commit(change)
            if next(commits) == number:
                die()
            return outcome

        return committed

    store, commits = rt._engine.store, count(1)
    store.commit, store.batch = counted(store.commit), 1


def killed(flow, store, commit=None):
    """Runs it in a fork, and says whether that was killed before the end."""
    if not (child := os.fork()):
        try:
            with Runtime(store, [flow]) as rt:
                die_after_commit(rt, commit)
                completed(rt.start(flow, id="run"))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def main(name, url, folder):
    framework = frameworks.load(name)
    with Runtime(":memory:", [conversation(framework, url, Shop())]) as rt:  # So that no fork has to import anything.
        completed(rt.start("flow"))
    flow = conversation(framework, url, Shop())
    gc.freeze()
    assert killed(wiring(framework, url, die), Path(folder, "wire.db"))
    for commit in count(1):
        if not killed(flow, Path(folder, f"{commit}.db"), commit):
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
