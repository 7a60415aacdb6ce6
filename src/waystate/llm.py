"""Models inside a workflow, through pydantic-ai. Calling them needs the `llm` extra; importing this does not."""

from waystate.agents.ask import ask, ask_async
from waystate.agents.model_errors import ModelError, ModelUnavailable
from waystate.agents.walk import Turn, Walk, drive

__all__ = ["ModelError", "ModelUnavailable", "Turn", "Walk", "ask", "ask_async", "drive"]
