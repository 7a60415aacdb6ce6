"""`WaystateMiddleware`, which records an agent's model requests and tool calls as calls of the running step."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest

from waystate.agents.adapters.langchain.checks import check_model_request, check_tool_request
from waystate.agents.adapters.langchain.models import recorded
from waystate.agents.adapters.langchain.tools import ToolRun
from waystate.agents.adapters.options import Options, Policies
from waystate.agents.llm.charges import Prices
from waystate.engine.step.step import current_step


class WaystateMiddleware(AgentMiddleware[Any, Any, Any]):
    """Makes an agent durable, and puts its tools under the workflow's rules. It goes last in `middleware=[...]`.

    `tools` maps a tool's name or a pattern to a call policy, as in `{"refund": {"repeatable": False}}`. `prices` are
    per million input and output tokens, and replace the listed prices. Outside a step the middleware does nothing.
    """

    def __init__(self, *, tools: Policies | None = None, prices: Prices | None = None) -> None:
        self._options = Options(tools, prices)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._recorded(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await handler(self._recorded(request, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        tool = self._governed(request, handler)
        return handler(request) if tool is None else tool.run(handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        tool = self._governed(request, handler)
        return await (handler(request) if tool is None else tool.run_async(handler))

    def _recorded(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> ModelRequest[Any]:
        if (step := current_step()) is None:
            return request
        check_model_request(step, self._options, request, handler)
        return request.override(model=recorded(request.model, self._options))

    def _governed(self, request: ToolCallRequest, handler: Callable[..., Any]) -> ToolRun | None:
        """None outside a step, and for a tool that the agent lacks: LangChain then tells the model so."""
        if (step := current_step()) is None:
            return None
        check_tool_request(step, handler)
        return None if request.tool is None else ToolRun(step, self._options, request, request.tool)
