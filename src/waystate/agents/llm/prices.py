"""What one of pydantic-ai's replies costs, at the listed prices or at the caller's."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai import RequestUsage
from pydantic_ai.messages import ModelResponse

from waystate.agents.llm.charges import Tokens, cost_at


def tokens_of(usage: RequestUsage) -> Tokens:
    """The counts that have a price of their own."""
    return Tokens(*(getattr(usage, name) for name in Tokens._fields))


def cost_of(response: ModelResponse, prices: Sequence[float] | None) -> float | None:
    """The reply's cost, or None if it is unknown."""
    if prices is None:
        return _listed_cost(response) if response.usage.has_values() else None

    def listed(tokens: Tokens) -> float | None:
        return _listed_cost(replace(response, usage=RequestUsage(**tokens._asdict())))

    return cost_at(prices, tokens_of(response.usage), listed)


def _listed_cost(response: ModelResponse) -> float | None:
    try:
        return float(response.cost().total_price if response.usage.cost is None else response.usage.cost)
    except (LookupError, ValueError):
        return None
