"""A pydantic-ai agent inside a step: `Agent(..., capabilities=[WaystateDurability()])`. It needs the `llm` extra."""

from waystate.agents.adapters.requirement import require

require("llm", "pydantic-ai-slim", (2, 82), (3, 0))

from waystate.agents.adapters.pydantic_ai.capability import WaystateDurability  # noqa: E402

__all__ = ["WaystateDurability"]
