"""All that waystate adds to the agent: four rules, and a step that runs it."""

from pydantic import BaseModel

from waystate import Step, ToolRule, Workflow

from .agent import assistant
from .shop import Shop


class Ticket(BaseModel):
    shop: str
    order: int
    message: str
    model: str | None = None
    note: str = ""


support = Workflow(
    "support",
    context=Ticket,
    rules=[
        ToolRule("refund", after="look_up_order", same="order"),
        ToolRule(
            "refund",
            after="look_up_order",
            same="order",
            require="arguments.amount > 0 && arguments.amount <= earlier.result.total - earlier.result.refunded",
            reason="A refund is at least $1, and at most what is left of the order's total.",
        ),
        ToolRule("refund", at_most=1, same="order"),
        ToolRule("refund", when="arguments.amount > 50", by="human", role="manager", edit="amount"),
    ],
)


@support.step(to="closed")
async def answer(step: Step[Ticket]) -> None:
    """Run the agent. `step.deps` is a function that turns a model's name into a model."""
    ticket = step.context
    agent = assistant(step.deps(ticket.model))
    result = await agent.run(f"About order {ticket.order}: {ticket.message}", deps=Shop(ticket.shop))
    ticket.note = result.output


support.state("closed", terminal=True)
