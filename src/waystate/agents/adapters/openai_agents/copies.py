"""Copies of a user's agent, which is never changed: the one that `durable` gives, and the one that a run uses."""

from typing import Any, ClassVar, TypeVar

from agents import Agent, RunContextWrapper, Tool

from waystate.agents.adapters.openai_agents.errors import unsupported
from waystate.agents.adapters.options import Options
from waystate.engine.step.step import current_step

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])


class Marked:
    """An agent that is recorded inside a step. Its class has the options, so that `clone` keeps them."""

    waystate_options: ClassVar[Options]
    waystate_class: ClassVar[type]
    # Of the copy that a run uses: the agent that it stands for.
    waystate_source: Any = None

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        if current_step() is not None:
            advice = (
                "Start it with Runner.run, run_sync or run_streamed, and put durable() around the agent that the run "
                "starts with. If you call set_default_agent_runner, do so before durable()."
            )
            raise unsupported("This way of running a durable agent", advice)
        return await super().get_all_tools(run_context)  # type: ignore[misc, no-any-return]


def marked(agent: AnyAgent, options: Options, kind: type[Marked] = Marked) -> AnyAgent:
    """A shallow copy, which shares the agent's lists of tools and handoffs."""
    agent = unrecorded(agent)
    own = getattr(agent, "waystate_class", type(agent))
    derived: Any = type(own.__name__, (kind, own), {"waystate_options": options, "waystate_class": own})
    twin: AnyAgent = object.__new__(derived)
    vars(twin).update(vars(agent))
    return twin


def unrecorded(agent: AnyAgent) -> AnyAgent:
    """A run's own copy reaches the user as `last_agent`, and may start another run."""
    return getattr(agent, "waystate_source", None) or agent
