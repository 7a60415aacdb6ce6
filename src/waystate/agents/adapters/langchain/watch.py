"""A global callback that detects model requests, tools and interrupts that bypass the middleware in a step."""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphInterrupt

from waystate.agents.adapters.known_tools import governs_tools
from waystate.agents.adapters.langchain.failures import Unsupported
from waystate.engine.extension import Extension
from waystate.engine.step.step import Step, current_step

NO_INTERRUPTS = (
    "interrupt() needs a checkpointer to resume from, and a step has none. Import HumanInTheLoopMiddleware from"
    " waystate.langchain, or write a ToolRule with by='human', or call current_step().ask_human(...)."
)


@dataclass
class Seen:
    """What has happened in one attempt at a step or a call."""

    # The agents with the middleware that have started, each by the id of its tool node.
    agents: set[int] = field(default_factory=set)
    # A node that asked a model outside any call.
    stray: str | None = None


_SEEN: WeakKeyDictionary[object, Seen] = WeakKeyDictionary()


def seen_in(step: Step) -> Seen:
    """The `Seen` of the current attempt. A call has its own, apart from its step's."""
    return _SEEN.setdefault(Extension(step).identity, Seen())


class _Watch(BaseCallbackHandler):
    run_inline = raise_error = True

    def get(self) -> "_Watch | None":
        """LangChain reads this as a context variable, for a handler to add to each run. Outside a step it adds none."""
        return None if current_step() is None else self

    def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        """Only note the request. It becomes an error at the agent's next call, which could depend on the reply."""
        if (step := current_step()) is not None and (node := (run.get("metadata") or {}).get("langgraph_node")):
            seen_in(step).stray = node

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        if run.get("run_type") == "llm":  # A decision model.
            self.on_chat_model_start(serialized, inputs, **run)

    def on_tool_start(self, serialized: Any, input_str: str, **run: Any) -> None:
        step, name = current_step(), serialized["name"]
        if step is None or run.get("tool_call_id") is None or not governs_tools(step):
            return
        task = Extension(step).task("tools")
        if (task.kind, task.name) != ("tool", name):
            raise Unsupported(
                f"The tool {name!r} was about to run without passing the workflow's rules. Give every agent in the"
                " step, also a sub-agent, middleware=[WaystateMiddleware()]. Run any other tool with step.tool."
            )

    def on_chain_error(self, error: BaseException, **_: Any) -> None:
        """Refuse `interrupt()`. The graph would return as if it had finished, and the step would continue."""
        if isinstance(error, GraphInterrupt) and (step := current_step()) is not None and seen_in(step).agents:
            raise Unsupported(NO_INTERRUPTS)


register_configure_hook(_Watch(), inheritable=True)  # type: ignore[arg-type]
