"""Worker processes for a fleet's tests, and the workflows that they run."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from threading import Thread

from tests.services import ROOT, wait_until
from waystate import Runtime, Step, Transition, Workflow
from waystate.journal.store import Query

RUNS = int(os.environ.get("WAYSTATE_TEST_RUNS", 24))
# A short lease keeps the tests quick. A large fleet gets the usual one.
LEASE = 2 if RUNS < 100 else 15

order, parcel, gated = Workflow("order"), Workflow("parcel"), Workflow("gated")
workflows = [order, parcel, gated]


def effect(step):
    """Note in the folder's ledger that this ran, and return what tells this time from any other."""
    token = os.urandom(6).hex()
    with (step.deps / "ledger").open("a") as ledger:
        ledger.write(f"{step.run_id} {step.key} {token}\n")
    time.sleep(0.05)
    return token


@order.task()
def pick(step: Step, item: int) -> None:
    step.context["results"].append([f"pick {item}", effect(step)])


@order.step(to="split")
def accept(step: Step) -> None:
    step.context["results"] = [["accept", effect(step)]]


@order.step(to="cooling")
def split(step: Step) -> None:
    step.context["results"].append(["split", effect(step)])
    step.spawn(parcel, {}, after=[step.spawn(pick, item) for item in (1, 2)])


order.state("cooling", to={"cooled": Transition("bill", after=0.3)})


@order.step(to="done")
def bill(step: Step) -> None:
    step.context["results"].append(["bill", effect(step)])


@parcel.step(to="done")
def pack(step: Step) -> None:
    step.context["results"] = [["pack", effect(step)]]


@gated.step(to="done")
def pass_gate(step: Step) -> None:
    effect(step)
    wait_until((step.deps / "gate").exists)
    step.context["by"] = os.getpid()


for workflow in workflows:
    workflow.state("done", terminal=True)


def ledger(folder):
    """The (run, key, token) of each time that something ran."""
    path = folder / "ledger"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


class Crew(ExitStack):
    """Starts workers, and ends those that are left."""

    def __init__(self, folder, store, dispatch=""):
        super().__init__()
        self.folder = folder
        self.command = [sys.executable, "-m", "tests.fleet.crew", folder, store, dispatch]

    def hire(self, count=1):
        """New workers, once they are working."""
        hired = []
        for _ in range(count):
            hired.append(self.enter_context(subprocess.Popen(self.command, cwd=ROOT, stdout=subprocess.PIPE)))
            self.callback(hired[-1].kill)
        assert [worker.stdout.readline().strip() for worker in hired] == [b"ready"] * count
        return hired


def busy(store, worker):
    """Whether that process holds a lease."""
    return any(each.holder.split(":")[1] == str(worker.pid) for each in store.holdings())


def in_a_step(store, worker):
    """Whether that process has begun work on a run that it holds, which it has not if it only just claimed it."""
    held = [row.id for row in store.rows(Query(statuses=["running"])) if f":{worker.pid}:" in (row.holder or "")]
    return any(store.entries(id, limit=1, kinds=["began"]) for id in held)


def pause(worker):
    worker.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(worker.pid, os.WUNTRACED)[1])


def announce():
    """Until its handler is in place, SIGTERM would simply kill this process."""
    wait_until(lambda: callable(signal.getsignal(signal.SIGTERM)))
    print("ready", flush=True)


if __name__ == "__main__":
    with Runtime(sys.argv[2], workflows, Path(sys.argv[1]), lease=LEASE, dispatch=sys.argv[3] or None) as rt:
        Thread(target=announce, daemon=True).start()
        rt.work()
