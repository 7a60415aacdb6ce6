"""Copies of a user's agent, which is never changed: the copy that `durable` returns, and the copy that a run uses."""

from typing import Any, ClassVar, TypeVar

from agents import Agent, RunContextWrapper, Tool

from waystate.agents.adapters.openai_agents.errors import unsupported
from waystate.agents.adapters.options import Options
from waystate.engine.step.step import current_step

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])


class Marked:
    """A mixin for an agent that is recorded inside a step. The options are on the class, so `clone` keeps them."""

    waystate_options: ClassVar[Options]
    waystate_class: ClassVar[type]
    # Set on a run's copy: the agent that was copied.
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
    """A shallow copy of the agent with the mixin `kind`. It shares the agent's lists of tools and handoffs."""
    agent = unrecorded(agent)
    own = getattr(agent, "waystate_class", type(agent))
    derived: Any = type(own.__name__, (kind, own), {"waystate_options": options, "waystate_class": own})
    twin: AnyAgent = object.__new__(derived)
    vars(twin).update(vars(agent))
    return twin


def unrecorded(agent: AnyAgent) -> AnyAgent:
    """The agent behind a run's copy. Users get such a copy as `last_agent`, and may start another run with it."""
    return getattr(agent, "waystate_source", None) or agent
