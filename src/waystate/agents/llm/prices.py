"""What a model's reply costs, at the listed prices or at the caller's."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai import RequestUsage
from pydantic_ai.messages import ModelResponse

from waystate.values.strict import Json


def token_counts(usage: RequestUsage) -> dict[str, Json]:
    """The counts for a `spent` entry. Those of the cache are part of `input_tokens`."""
    cached = {"cache_read_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    return counts | {name: count for name, count in cached.items() if count}


def cost_of(response: ModelResponse, prices: Sequence[float] | None) -> float | None:
    """None if nobody knows. `prices` are for a million tokens in, out, read from the cache and written to it."""
    if prices is None:
        return _listed_cost(response) if response.usage.has_values() else None
    usage = response.usage
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    reads = RequestUsage(input_tokens=read, cache_read_tokens=read)
    writes = RequestUsage(
        input_tokens=written, cache_write_tokens=written, cache_write_1h_tokens=usage.cache_write_1h_tokens
    )
    read_price = prices[2] if len(prices) > 2 else prices[0] * _listed_ratio(response, reads)
    write_price = prices[3] if len(prices) > 3 else prices[0] * _listed_ratio(response, writes)
    uncached = max(usage.input_tokens - read - written, 0)
    return (uncached * prices[0] + usage.output_tokens * prices[1] + read * read_price + written * write_price) / 1e6


def _listed_ratio(response: ModelResponse, cached: RequestUsage) -> float:
    """What these tokens are listed at, as a multiple of as many uncached ones. It is 1 if there is no listing."""
    if not cached.input_tokens:
        return 1
    full = _listed_cost(replace(response, usage=RequestUsage(input_tokens=cached.input_tokens)))
    listed = _listed_cost(replace(response, usage=cached))
    return listed / full if full and listed is not None else 1


def _listed_cost(response: ModelResponse) -> float | None:
    try:
        return float(response.cost().total_price if response.usage.cost is None else response.usage.cost)
    except (LookupError, ValueError):
        return None
