"""One module for each framework says how its users do what the suite needs. All have the same names:

- `agent(url, tools, ...)` builds an agent from plain functions, with the adapter unless `durable=False`. `marked` names
  the tools with the framework's own approval mark, and `options` are the adapter's keywords.
- `run` and `run_sync` give a `Reply`, and `stream` yields the text through the framework's streaming API.
- `with_mcp(url, command)` is an async context manager for an agent with the tools of a stdio server.
- `tool_failure(message)` is what a tool raises for the model to read, and `ModelError` what a status 500 becomes.
"""

from importlib import import_module
from typing import Any, NamedTuple

NAMES = ["pydantic_ai", "langchain", "openai_agents"]


class Reply(NamedTuple):
    output: Any
    history: list
    """The conversation as JSON, which `run` takes back."""
    tokens: int
    """The framework's own total."""


def load(name):
    return import_module(f"{__name__}.{name}")
