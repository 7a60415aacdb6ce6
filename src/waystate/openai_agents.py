"""An agent of the OpenAI Agents SDK inside a step: `Runner.run(durable(agent), ...)`."""

from waystate.agents.adapters.requirement import require

require("openai-agents", "openai-agents", (0, 30), (0, 31))

from waystate.agents.adapters.openai_agents.runner import durable  # noqa: E402

__all__ = ["durable"]
