"""Stops an agent without the adapter from running a governed tool in a step.

pydantic-ai has no hook that sees every agent, so this wraps the one method through which all of them run a tool.
"""

from functools import cache, wraps
from typing import Any

from pydantic_ai import UserError
from pydantic_ai.tool_manager import ToolManager

from waystate.agents.adapters.known_tools import is_governed
from waystate.agents.adapters.pydantic_ai.recorder import Recorder
from waystate.engine.extension import Extension
from waystate.engine.step.step import current_step


@cache
def watch_other_agents() -> None:
    """Install the check, once per process. Outside a step it changes nothing."""
    execute = ToolManager.execute_tool_call

    @wraps(execute)
    async def watched(manager: ToolManager[Any], validated: Any, **options: Any) -> Any:
        step, name = current_step(), validated.call.tool_name
        if step is not None and not _is_recorded(manager) and is_governed(Extension(step).definition, name):
            raise UserError(
                f"The tool {name!r} was about to run without passing the workflow's rules, since its agent lacks the"
                " adapter. Give that agent capabilities=[WaystateDurability()] too."
            )
        return await execute(manager, validated, **options)

    ToolManager.execute_tool_call = watched  # type: ignore[method-assign, assignment]


def _is_recorded(manager: ToolManager[Any]) -> bool:
    return manager.ctx is not None and any(isinstance(each, Recorder) for each in manager.ctx.capabilities.values())
