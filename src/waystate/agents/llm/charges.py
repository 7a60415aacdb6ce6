"""What a run is charged for a model's reply, whichever library asked for it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from waystate.agents.llm.errors import ModelError
from waystate.definition.policy import seconds
from waystate.engine.extension import Extension
from waystate.values.log import log
from waystate.values.strict import Json

# Per million tokens: input, output, and optionally cache reads and cache writes.
Prices: TypeAlias = tuple[float, float] | tuple[float, float, float] | tuple[float, float, float, float]

# What each running attempt has been charged for models so far.
_PAID: WeakKeyDictionary[object, float] = WeakKeyDictionary()


class Tokens(NamedTuple):
    """The token counts of one reply.

    `input_tokens` includes the cache's counts, and `cache_write_tokens` includes `cache_write_1h_tokens`.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0

    def stored(self) -> dict[str, Json]:
        """The counts for a `spent` entry."""
        cached = {"cache_read_tokens": self.cache_read_tokens, "cache_write_tokens": self.cache_write_tokens}
        counts = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        return counts | {name: count for name, count in cached.items() if count}


Listing: TypeAlias = Callable[[Tokens], float | None]
"""The listed cost of so many tokens of one model, or None if it is not listed."""


def check_prices(prices: object) -> None:
    """Refuse invalid prices, before anything is spent."""
    if prices is not None and not (
        isinstance(prices, tuple | list) and 2 <= len(prices) <= 4 and all(seconds(each) is not None for each in prices)
    ):
        message = (
            f"prices must be two numbers, for a million tokens in and out, not {prices!r}."
            " A third and a fourth may follow, for tokens read from the cache and written to it."
        )
        raise ModelError("INVALID_ARGUMENT", message)


def cost_at(prices: Sequence[float], tokens: Tokens, listed: Listing) -> float:
    """The cost at the caller's prices. A missing cache price keeps the listed ratio to the input price."""
    read, written = tokens.cache_read_tokens, tokens.cache_write_tokens
    reads, writes = Tokens(read, 0, read), Tokens(written, 0, 0, written, tokens.cache_write_1h_tokens)
    read_price = prices[2] if len(prices) > 2 else prices[0] * _listed_ratio(listed, reads)
    write_price = prices[3] if len(prices) > 3 else prices[0] * _listed_ratio(listed, writes)
    uncached = max(tokens.input_tokens - read - written, 0)
    return (uncached * prices[0] + tokens.output_tokens * prices[1] + read * read_price + written * write_price) / 1e6


def _listed_ratio(listed: Listing, cached: Tokens) -> float:
    """What these tokens are listed at, as a multiple of as many uncached ones. It is 1 if there is no listing."""
    if not cached.input_tokens:
        return 1
    full, reduced = listed(Tokens(cached.input_tokens)), listed(cached)
    return reduced / full if full and reduced is not None else 1


def paid(attempt: Extension) -> float:
    """What the attempt has been charged for models so far."""
    return _PAID.get(attempt.identity, 0.0)


def owed(attempt: Extension, cost: float | None, details: dict[str, Json]) -> float:
    """What the attempt is to spend for one more reply.

    If `cost` is unknown, or `details` mark it incomplete, that is at least what is left of the attempt's reservation.
    """
    if cost is None and not attempt.work.cost and attempt.limits.cost is not None:
        warn_unpriced(details["model"])
    if cost is None or "incomplete" in details:
        # Spending replaces the reservation, which is the best guess there is.
        cost = max(cost or 0.0, attempt.work.cost - paid(attempt))
    _PAID[attempt.identity] = paid(attempt) + cost
    return cost


@cache
def warn_unpriced(model: str) -> None:
    """Warn once that this model has no price, so a cost limit cannot count it."""
    log().warning("No price is listed for the model %r, so its calls count as free. Give prices=(IN, OUT).", model)
