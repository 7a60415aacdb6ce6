"""`WaystateDurability`, the capability that implements pydantic-ai's durable execution interface."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_ai import AbstractToolset, DeferredToolRequests, DeferredToolResults, RunContext, ToolCallPart
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, CombinedCapability
from pydantic_ai.durable_exec import BaseDurabilityCapability, DurabilityEngineSpec, conversation_id_from_run_id
from pydantic_ai.models import Model

from waystate.agents.adapters.options import Options, Policies
from waystate.agents.adapters.pydantic_ai import waits
from waystate.agents.adapters.pydantic_ai.operations import Backend, Codec, Relay, running_step
from waystate.agents.adapters.pydantic_ai.recorder import Recorder
from waystate.agents.adapters.pydantic_ai.toolsets import MODELS_CALL, Named
from waystate.agents.adapters.pydantic_ai.watch import watch_other_agents
from waystate.agents.llm.charges import Prices
from waystate.engine.extension import Extension
from waystate.engine.step.step import current_step
from waystate.values.arguments import wrong

# Numbers the runs of agents in each running attempt.
_RUNS: "WeakKeyDictionary[object, count[int]]" = WeakKeyDictionary()


class WaystateDurability(BaseDurabilityCapability[Any]):
    """Makes an agent durable inside a step, by recording each model request and tool call. Outside a step it is idle.

    `tools` maps a tool's name or a pattern to a call policy, as in `{"refund": {"repeatable": False}}`. `prices` are
    per million input and output tokens, and replace the listed prices. With `stream=False`, `agent.run` asks for whole
    replies. `models` names any other `Model` objects that a capability's durable operation may use.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="waystate",
        durable_unit_noun="call",
        durable_container_noun="step",
        codec=Codec(),
        wrapped_toolset_kinds=frozenset({"function"}),
    )

    def __init__(
        self,
        *,
        tools: Policies | None = None,
        prices: Prices | None = None,
        stream: bool = True,
        models: Mapping[str, Model] | None = None,
    ) -> None:
        if not isinstance(stream, bool):
            raise wrong("stream", "True or False", stream)
        super().__init__(models=models)
        self._options, self._streams, self._has_models = Options(tools, prices), stream, bool(models)
        watch_other_agents()

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        relay = Relay(id="waystate")
        bound = CombinedCapability([super().for_agent(_Registered(agent, relay))]).capabilities
        engine = next(each for each in bound if isinstance(each, WaystateDurability))
        units = super(WaystateDurability, engine).get_wrapper_toolset(relay)
        assert units is not None
        return CombinedCapability([Recorder(engine, units, self._options, self._streams, agent.name or ""), *bound])

    @property
    def in_durable_context(self) -> bool:
        return current_step() is not None

    @property
    def has_resolve_model_id(self) -> bool:
        return self._has_models  # Or else the agent would make its model anew for each run.

    def get_durable_operation_backend(self) -> Backend:
        return Backend()

    def get_default_run_id(self) -> str | None:
        if (step := current_step()) is None:
            return None
        return f"{step.key}:{next(_RUNS.setdefault(Extension(step).identity, count(1)))}"

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return Named(toolset) if self.in_durable_context else None

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        outer = MODELS_CALL.set(call)
        try:
            return await handler(args)
        finally:
            MODELS_CALL.reset(outer)

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        """Deliver background results.

        This is not in the `Recorder`, because the innermost capability's hook runs first.
        """
        for each in ctx.capabilities.values():
            if isinstance(each, Recorder) and each.recording is not None:
                await each.recording.background.after_node(ctx, result, each.recording.digest.latest)
        return result

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        return await waits.approvals(running_step(), requests) if self.in_durable_context else None

    async def durable_sleep(self, seconds: float) -> None:
        await waits.sleep(running_step(), seconds)

    def external_event_waiter(self) -> waits.MessageWaiter:
        return waits.MessageWaiter()

    # The base class hands a stream on only once it has ended, and takes only registered models. The `Recorder`
    # has these jobs instead.
    wrap_model_request = AbstractCapability.wrap_model_request
    before_model_request = AbstractCapability.before_model_request
    prepare_model_request = AbstractCapability.prepare_model_request
    # Calls are known by their names and arguments, so those that run together need no scheduling.
    before_node_run = AbstractCapability.before_node_run
    prepare_tools = AbstractCapability.prepare_tools
    prepare_output_tools = AbstractCapability.prepare_output_tools


class _Registered(WrapperAgent[Any, Any]):
    """The agent with the name, model and toolset ids that the base class requires and waystate does not."""

    def __init__(self, agent: AbstractAgent[Any, Any], relay: Relay) -> None:
        super().__init__(agent)
        self._relay = relay

    @property
    def name(self) -> str:
        return self.wrapped.name or "agent"

    @name.setter
    def name(self, value: str | None) -> None:
        self.wrapped.name = value

    @property
    def model(self) -> Any:
        return self.wrapped.model or "given to each run"

    @property
    def toolsets(self) -> Sequence[AbstractToolset[Any]]:
        return [self._relay]
