"""Refuses agent configurations that would bypass the journal or the tool rules."""

from collections.abc import Callable, Iterator
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from waystate.agents.adapters.known_tools import check_tools, governs_tools
from waystate.agents.adapters.langchain.failures import Unsupported
from waystate.agents.adapters.langchain.watch import seen_in
from waystate.agents.adapters.options import Options
from waystate.engine.step.step import Step
from waystate.values.errors import WorkError

_NOT_LAST = (
    "Put WaystateMiddleware last in middleware=[...]. Middleware after it could change the model, the tool or its"
    " arguments after they were recorded and allowed."
)


def check_model_request(step: Step, options: Options, request: ModelRequest[Any], handler: Callable[..., Any]) -> None:
    """Check the agent before a model request. Tool names are checked only before the agent's first request."""
    # LangChain tells a middleware neither its place nor the agent's tools, so both are read from the handler.
    bind = _closure(handler).get("_get_bound_model")
    if bind is None:
        raise Unsupported(_NOT_LAST)
    _check_graph(step)
    node, seen = _closure(bind)["tool_node"], seen_in(step)
    names = {*node.tools_by_name, *(each.name for each in request.tools if isinstance(each, BaseTool))}
    if governs_tools(step):
        _check_hosted([*request.tools, *getattr(request.model, "kwargs", {}).get("tools", ())], names)
    if id(node) not in seen.agents:
        try:
            check_tools(step, names, options, _tools_of)
        except WorkError as error:
            raise Unsupported(error.message, error.code) from None
        seen.agents.add(id(node))


def check_tool_request(step: Step, handler: Callable[..., Any]) -> None:
    """Check the agent before a tool call."""
    if handler.__module__ != ToolNode.__module__:
        raise Unsupported(_NOT_LAST)
    _check_graph(step)


def _closure(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def _check_graph(step: Step) -> None:
    if get_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER):
        raise Unsupported(
            "The agent, or a graph around it, has a checkpointer. A replay restarts the step, and would add to"
            " the saved thread each time. Leave the checkpointer out, and keep the messages in step.context."
        )
    if (node := seen_in(step).stray) is not None:
        raise Unsupported(
            f"In the node {node!r} a model was asked outside the journal, so a replay would ask it again and could"
            " diverge. Give that middleware or node waystate.langchain.durable(model), as in"
            " SummarizationMiddleware(durable(model)), and give every agent a WaystateMiddleware."
        )


def _check_hosted(tools: list[Any], names: set[str]) -> None:
    """Refuse tools that the provider runs. A dict that describes a local tool, or tool search, is allowed."""
    for tool in (each for each in tools if isinstance(each, dict)):
        kind = str(tool.get("type", ""))
        is_own = kind == "function" or "input_schema" in tool or "parameters" in tool or tool.get("name") in names
        if not is_own and not kind.startswith("tool_search"):
            raise Unsupported(
                f"The provider runs the tool {kind or next(iter(tool), '')!r} itself, where the workflow's rules and"
                " its list of tools cannot reach. Use a tool that runs here, or a workflow without them."
            )


def _tools_of(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, BaseTool):
        yield value.name, [getattr(value, "func", None), getattr(value, "coroutine", None)]
    elif isinstance(value, ToolNode):
        for tool in value.tools_by_name.values():
            yield from _tools_of(tool)
    elif isinstance(value, Pregel):
        for node in value.nodes.values():
            yield from _tools_of(node.bound)
