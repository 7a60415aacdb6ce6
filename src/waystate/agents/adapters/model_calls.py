"""Charging a run for a model call, for all adapters."""

from functools import partial

from genai_prices import Usage, calc_price

from waystate.agents.adapters.options import Options
from waystate.agents.llm.charges import Tokens, cost_at, owed
from waystate.engine.extension import Extension
from waystate.engine.step.step import Step
from waystate.values.strict import Json

MODEL_CALL = "model"
"""The name of a model's call in the journal, in every adapter."""


def charge(step: Step, options: Options, model: str, provider: str | None, tokens: Tokens, **notes: Json) -> None:
    """Charge the run for one reply. Call it inside the model's call, so that a replay does not charge again.

    Pass `incomplete=True` for the tokens of a broken stream.
    """
    listed = partial(_listed_cost, model, provider)
    if options.prices is not None:
        cost: float | None = cost_at(options.prices, tokens, listed)
    else:
        cost = listed(tokens) if any(tokens) else None
    details = {"model": model, **tokens.stored(), **notes} | ({"priced": False} if cost is None else {})
    attempt = Extension(step)
    attempt.spend(owed(attempt, cost, details), details)


def _listed_cost(model: str, provider: str | None, tokens: Tokens) -> float | None:
    usage = Usage(**{name: count for name, count in tokens._asdict().items() if count})
    try:
        return float(calc_price(usage, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None if provider is None else _listed_cost(model, None, tokens)
