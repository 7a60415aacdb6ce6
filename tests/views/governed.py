"""Workflows with rules about tools: `clerk` calls them from a step, and `counter` waits for a loop elsewhere."""

import asyncio

from waystate import Refused, ToolRule, Workflow

RULES = [
    ToolRule("refund", after="lookup", same="order", reason="Look the order up first."),
    ToolRule(
        "refund", when="arguments.amount > 100", after="lookup", by="human", role="finance", edit=["amount", "note"]
    ),
]


def lookup(order: str):
    return {"total": 150}


def refund(order: str, amount: int, note: str = "sorry") -> str:
    return f"paid {amount}, {note}"


clerk = Workflow("clerk", rules=RULES)


@clerk.step(to="done")
def serve(step):
    order = step.context["order"]
    for tool, arguments in ((refund, {"amount": 5}), (lookup, {}), (refund, {"amount": 150})):
        try:
            step.context["said"] = step.tool(tool, {"order": order, **arguments})
        except Refused as refusal:
            step.context["said"] = refusal.message


clerk.state("done", terminal=True)

counter = Workflow("counter", rules=RULES)
counter.state("open", to={"close": "closed"})
counter.state("closed", terminal=True)

courier = Workflow("courier")


@courier.step(to="done")
def deliver(step):
    async def ship(to: str) -> int:
        await asyncio.Event().wait()

    step.context["parcel"] = step.tool(ship, {"to": "Oslo"}, timeout=0.01, repeatable=False)


courier.state("done", terminal=True)

workflows = [clerk, counter, courier]


def ask_permit(rt):
    """Start `c`, with a refusal, a lookup and an open call. Give the permit of a call that needs a person."""
    rt.start("counter", id="c")
    rt.permit("c", "refund", {"order": "o1", "amount": 5}, "early")
    rt.permit("c", "lookup", {"order": "o1"}, "look")
    rt.record("c", "look", {"total": 150})
    rt.permit("c", "notify", {"to": "bo"}, "slow")
    return rt.permit("c", "refund", {"order": "o1", "amount": 150}, "big")
