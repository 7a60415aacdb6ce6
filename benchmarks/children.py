"""Approving one of thousands of waiting children, against one of a few."""

import gc
import statistics
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.deadline import deadline
from benchmarks.figures import Figure
from benchmarks.floor import scratch
from benchmarks.process import Workloads
from benchmarks.rounds import if_finished, in_turns
from benchmarks.settings import scaled
from benchmarks.workloads import UNBOUNDED
from waystate import Actor, Runtime, Step, Transition, Workflow

OURS = Workloads("children")
FEW = 50
MANY = scaled(5000, least=FEW)
ROUNDS = 4
TIMED = 5
APPROVALS = 2 * TIMED + 1  # In each round. All rounds together must leave some of the few waiting.
TITLE = f"Approving one of {MANY:,} children, against {FEW}"
PARENT = "batch"

approval = Workflow("approval", internal=True)
approval.state("asking", to={"approve": Transition("approved", actor="human")})
approval.state("approved", terminal=True)

batch = Workflow("batch", limits=UNBOUNDED)


@batch.step(to="done")
def ask(step: Step) -> None:
    for amount in range(step.context["children"]):
        step.spawn(approval, {"amount": amount})


batch.state("done", terminal=True)

WORKFLOWS = [batch, approval]


def spawning(store: str, children: int) -> None:
    with deadline(lambda: f"the {children:,} children were not all waiting"), Runtime(store, WORKFLOWS) as rt:
        assert len(rt.start(batch, {"children": children}, id=PARENT).pending) == children


def approve(rt: Runtime, child: str) -> None:
    assert rt.submit(child, "approve", actor=Actor.human("ana")).status == "completed"


def fresh_approval(store: str, child: str) -> float:
    gc.collect()  # A fresh process would not have the garbage of the runtime before.
    began = time.perf_counter()
    with Runtime(store, WORKFLOWS) as rt:
        approve(rt, child)
        return time.perf_counter() - began


def warm_approval(rt: Runtime, child: str) -> float:
    began = time.perf_counter()
    approve(rt, child)
    return time.perf_counter() - began


def approving(store: str, children: int) -> dict[str, list[float]]:
    """The seconds of each of a few approvals from a fresh runtime, and from one that has made an approval before."""
    fresh: list[float] = []
    warm: list[float] = []
    with deadline(lambda: f"{2 * TIMED - len(fresh + warm)} of {2 * TIMED} approvals among {children:,} were left"):
        with Runtime(store, WORKFLOWS) as rt:
            approve(rt, rt.start(batch, {"children": 2}).pending[0])  # Warms the process up on another family.
            pending = rt.get(PARENT).pending
        assert APPROVALS < len(pending) <= children, f"{len(pending):,} of {children:,} children are waiting."
        first, *others = (pending[n * len(pending) // APPROVALS] for n in range(APPROVALS))
        for child in others[::2]:
            fresh.append(fresh_approval(store, child))
        with Runtime(store, WORKFLOWS) as rt:
            approve(rt, first)
            for child in others[1::2]:
                warm.append(warm_approval(rt, child))
            assert len(rt.get(PARENT).pending) == len(pending) - APPROVALS
    return {"fresh": fresh, "warm": warm}


def goals() -> Iterator[Figure]:
    with scratch() as large, scratch() as small:
        families = ((large, MANY), (small, FEW))
        for store, children in families:
            OURS.run("spawning", store, children)
        taken = in_turns(ROUNDS, *(partial(OURS.run, "approving", store, children) for store, children in families))
    for runtime, bound in (("fresh", 5), ("warm", None)):
        many, few = (statistics.median(seconds for each in found for seconds in each[runtime]) for found in taken)
        detail = f"{many * 1000:,.1f} ms against {few * 1000:,.1f} ms"
        yield Figure(f"{TITLE}: {runtime} runtime", many / few, "×", at_most=bound, detail=detail)


def measure() -> Iterator[Figure]:
    yield from if_finished(TITLE, goals())
