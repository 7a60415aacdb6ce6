"""MCP tools whose error results count as failures. The SDK itself passes them on as if the tool had succeeded."""

from typing import Any

from agents import RunContextWrapper, Tool, default_tool_error_function
from agents.mcp import MCPUtil


class ErrorResult(Exception):
    """A result with `isError`. `output` is what the model is to read."""

    def __init__(self, output: Any) -> None:
        parts = output if isinstance(output, list) else [output]
        super().__init__("\n".join(part.get("text", "") for part in parts))
        self.output = output


class _Raising(MCPUtil):
    @classmethod
    async def _extract_custom_data(cls, **given: Any) -> dict[str, Any] | None:
        """The one place that sees both the server's result and what the SDK made of it."""
        if given["result"].is_error:
            raise ErrorResult(given["tool_output"])
        return await super()._extract_custom_data(**given)


def is_mcp(tool: Tool) -> bool:
    """Whether the tool came from an MCP server."""
    return getattr(tool, "_mcp_tool_binding", None) is not None


async def listed(agent: Any, context: RunContextWrapper[Any]) -> list[Tool]:
    """Like `Agent.get_mcp_tools`, but the tools raise `ErrorResult` for an error result."""
    config = agent.mcp_config
    prefixed = config.get("include_server_in_tool_names", False)
    return await _Raising.get_all_function_tools(
        agent.mcp_servers,
        config.get("convert_schemas_to_strict", False),
        context,
        agent,
        failure_error_function=config.get("failure_error_function", default_tool_error_function),
        include_server_in_tool_names=prefixed,
        reserved_tool_names=await agent._get_mcp_tool_reserved_names(context) if prefixed else None,  # noqa: SLF001
    )
