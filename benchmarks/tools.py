"""What the rules add to a call of a tool, and whether a decision costs more as the past grows."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.figures import Figure
from benchmarks.floor import on_fresh_store, ratio, scratch
from benchmarks.settings import scaled
from benchmarks.workloads import UNBOUNDED
from waystate import Runtime, Step, ToolRule, Workflow

RULES = [
    ToolRule("lookup", failed="error != null"),
    ToolRule("refund", after="lookup", since="amend", same="order", require="arguments.amount <= earlier.result.total"),
    ToolRule("refund", at_most=1, same="order"),
    ToolRule("refund", when="arguments.amount > 100", by="human", edit="amount"),
]
FEW = 100
MANY = scaled(10_000, least=FEW)
TIMED = scaled(400, least=5)


def lookup(order: int) -> dict[str, int]:
    return {"total": 90}


def refund(order: int, amount: int) -> str:
    return "done"


def governed(step: Step) -> None:
    for order in range(step.context["calls"] // 2):
        step.tool(lookup, {"order": order})
        step.tool(refund, {"order": order, "amount": 20})


def ungoverned(step: Step) -> None:
    for order in range(step.context["calls"] // 2):
        step.call(lookup, order)
        step.call(refund, order, 20)


def calling(function: object, rules: list[ToolRule], store: str, calls: int) -> float:
    flow = Workflow("flow", rules=rules, limits=UNBOUNDED)
    flow.step(to="done", name="work")(function)
    flow.state("done", terminal=True)
    with Runtime(store, [flow]) as rt:
        for size in (2, calls):
            began = time.perf_counter()
            assert rt.start(flow, {"calls": size}).status == "completed"
        return (time.perf_counter() - began) / calls


desk = Workflow("desk", rules=RULES)
desk.state("open", to="closed")
desk.state("closed", terminal=True)


def pair(rt: Runtime, id: str, order: int) -> float:
    """Look an order up and refund it, and give the seconds that the refund's permit took."""
    rt.record(id, rt.permit(id, "lookup", {"order": order}).call_id, {"total": 90})
    began = time.perf_counter()
    permit = rt.permit(id, "refund", {"order": order, "amount": 20})
    seconds = time.perf_counter() - began
    assert permit.allowed
    rt.record(id, permit.call_id, "done")
    return seconds


def after(rt: Runtime, calls: int) -> str:
    id = rt.start(desk).id
    for order in range(calls // 2):
        pair(rt, id, order)
    return id


def decisions() -> Iterator[Figure]:
    """In memory, so that no commit hides the decision. Each of many short runs gives a few at about its hundredth."""
    with Runtime(":memory:", [desk]) as rt:
        long, taken = after(rt, MANY), []
        for order in range(MANY, MANY + TIMED):
            if not (order - MANY) % 10:
                short = after(rt, FEW)
            taken.append((pair(rt, long, order), pair(rt, short, order)))
    late, early = (statistics.median(each) * 1e6 for each in zip(*taken, strict=True))
    title = f"A decision after {MANY:,} calls, against one after {FEW}"
    yield Figure(title, late / early, "×", 1.5, detail=f"{late:,.0f} µs against {early:,.0f} µs")
    with scratch() as store:
        with Runtime(store, [desk]) as rt:
            ids = [after(rt, calls) for calls in (MANY, FEW)]
        cold = []
        for order in range(MANY, MANY + 5):
            with Runtime(store, [desk]) as rt:
                cold.append([first_decision(rt, id, order) for id in ids])
    late, early = (statistics.median(each) * 1e3 for each in zip(*cold, strict=True))
    yield Figure(
        "The same, as a fresh runtime's first", late / early, "×", detail=f"{late:,.0f} ms against {early:,.0f} ms"
    )


def first_decision(rt: Runtime, id: str, order: int) -> float:
    began = time.perf_counter()
    assert not rt.permit(id, "refund", {"order": order, "amount": 20}).allowed
    return time.perf_counter() - began


def measure() -> Iterator[Figure]:
    yield from decisions()
    ours = on_fresh_store(partial(calling, governed, RULES), 2 * TIMED)
    for name, function, bound in (("a tool without rules", governed, 1.3), ("a plain call", ungoverned, 1.3)):
        found = ratio(ours, on_fresh_store(partial(calling, function, []), 2 * TIMED))
        yield Figure(f"A call under four rules, against {name}", found.value, "×", bound, detail=found.detail)
