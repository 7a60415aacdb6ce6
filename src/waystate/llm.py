"""Models inside a workflow, through pydantic-ai. Calling them needs the `llm` extra; importing this does not."""

from waystate.agents.llm.ask import ask, ask_async
from waystate.agents.llm.errors import ModelError, ModelUnavailable
from waystate.agents.llm.walk import Turn, Walk, drive

__all__ = ["ModelError", "ModelUnavailable", "Turn", "Walk", "ask", "ask_async", "drive"]
