"""The ids by which a replay recognises model and tool calls, and making a call from LangChain's sync API."""

from collections.abc import Coroutine
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import ensure_config
from pydantic_core import to_jsonable_python

from waystate.agents.adapters.langchain.failures import Unsupported
from waystate.values.strict import fingerprint


def conversation_digest(given: Any) -> str:
    """A digest of a model's prompt, without system messages, ids or metadata."""
    if isinstance(given, PromptValue):
        given = given.to_messages()
    if isinstance(given, list | tuple):
        given = [each for each in convert_to_messages(given) if not isinstance(each, SystemMessage)]
    return _digest(given)


def tool_call_id(call: ToolCall) -> str:
    """A digest of the call's id, name and arguments. Equal calls may run in parallel, and models reuse ids."""
    return _digest([call["id"], call["name"], call["args"]])


def _digest(value: Any) -> str:
    """Includes the agent's name and enclosing graph nodes, since parallel agents may be sent the same prompt."""
    metadata = ensure_config().get("metadata", {})
    nodes = [each.partition(":")[0] for each in metadata.get("langgraph_checkpoint_ns", "").split("|")[:-1]]
    # LangGraph numbers the graphs that one node runs, in the order in which they happen to start.
    place = [metadata.get("lc_agent_name"), [node for node in nodes if not node.isdigit()]]
    return fingerprint([place, _content(value)])[:32]


def _content(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        calls = [[each["name"], each["args"]] for each in value.tool_calls] if isinstance(value, AIMessage) else []
        content = value.content if isinstance(value.content, str) else list(map(_without_id, value.content))
        return _content([value.type, content, calls])
    if isinstance(value, list | tuple):
        return list(map(_content, value))
    if isinstance(value, dict):
        return {ascii(key): _content(item) for key, item in value.items()}
    if isinstance(value, str | float):
        return ascii(value)  # Half a surrogate pair and NaN are no JSON.
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda each: type(each).__name__)


def _without_id(block: Any) -> Any:
    return {key: item for key, item in block.items() if key != "id"} if isinstance(block, dict) else block


def at_once(result: Any) -> Any:
    """The result of a call made from sync code. Raises on an event loop, where the call would need `await`."""
    if isinstance(result, Coroutine):
        result.close()
        raise Unsupported(
            "invoke() and stream() would block the event loop that this step runs on. In async code, use"
            " `await agent.ainvoke(...)`, `agent.astream(...)` or `await asyncio.to_thread(agent.invoke, ...)`."
        )
    return result
