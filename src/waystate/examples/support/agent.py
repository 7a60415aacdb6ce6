"""An ordinary pydantic-ai agent. Only its `capabilities` are waystate's."""

from typing import Any

import pydantic_ai
from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.models import Model

from waystate.pydantic_ai import WaystateDurability

from .shop import Shop

pydantic_ai.BANNER_ENABLED = False

INSTRUCTIONS = """You answer the customers of a small tea shop. Refund what arrived broken, and then email the customer.
End with one sentence for the shop's records."""


def look_up_order(ctx: RunContext[Shop], order: int) -> dict[str, Any]:
    """An order's items with their prices in dollars, its total, and how much has been refunded."""
    if (found := ctx.deps.order(order)) is None:
        raise ModelRetry(f"There is no order {order}.")
    return found


def refund(ctx: RunContext[Shop], order: int, amount: int) -> str:
    """Pay back so many dollars of an order."""
    ctx.deps.refund(order, amount)
    return f"Refunded ${amount}."


def send_email(ctx: RunContext[Shop], order: int, text: str) -> str:
    """Write to the customer who placed an order."""
    ctx.deps.email(order, text)
    return "Sent."


def assistant(model: Model) -> Agent[Shop, str]:
    """The shop's agent, on that model."""
    return Agent(
        model,
        name="assistant",
        deps_type=Shop,
        instructions=INSTRUCTIONS,
        tools=[look_up_order, refund, send_email],
        capabilities=[WaystateDurability(tools={"send_email": {"repeatable": False}})],
    )
