"""The outermost capability of an agent that has the adapter. It wraps the model and the toolsets of each run."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import AbstractToolset, ModelResponse, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapModelRequestHandler
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.models import Model, ModelRequestContext

from waystate.agents.adapters.options import Options
from waystate.agents.adapters.pydantic_ai.background import Background
from waystate.agents.adapters.pydantic_ai.checks import Checked
from waystate.agents.adapters.pydantic_ai.digest import Digest
from waystate.agents.adapters.pydantic_ai.models import RecordedModel
from waystate.agents.adapters.pydantic_ai.recording import Recording
from waystate.agents.adapters.pydantic_ai.toolsets import RecordedToolset
from waystate.agents.llm.meter import Meter
from waystate.engine.step.step import current_step


@dataclass
class Recorder(AbstractCapability[Any]):
    """Wraps an agent's model and toolsets.

    Each run inside a step gets a copy with a `recording`; others are unchanged.
    """

    engine: BaseDurabilityCapability[Any]
    # Runs a function as one of the engine's tools, with a record of what that emits and enqueues.
    units: AbstractToolset[Any]
    options: Options
    streams: bool
    agent_name: str
    recording: Recording | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> "Recorder":
        if current_step() is None:
            return self
        if ctx.agent is not None and isinstance(model := ctx.agent.model, Model):
            self.engine.register_model(f"agent-{id(model)}", model)  # It may have been a name when the agent was built.
        return replace(self, recording=Recording(self.options, self.streams, Digest(self.agent_name)))

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if self.recording is None:
            return
        self.recording.background = Background(ctx.in_flight)
        if meter := next((each for each in ctx.capabilities.values() if isinstance(each, Meter)), None):
            self.recording.take_over(meter)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        if (recording := self.recording) is None:
            return None
        recorded = toolset.visit_and_replace(lambda leaf: RecordedToolset(leaf, self.units, recording))
        return Checked(recorded, self.options)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        # Wrap it this early, since hooks may use the model, for example to compact the conversation.
        request_context.model = self.get_wrapper_model(request_context.model) or request_context.model
        return await handler(request_context)

    def get_wrapper_model(self, model: Model) -> Model | None:
        if self.recording is None or isinstance(model, RecordedModel):
            return None
        return RecordedModel(model, self.recording)
