"""The backend that runs pydantic-ai's durable operations, of capabilities and workspaces, as calls."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import FunctionToolset, RunContext, ToolsetTool
from pydantic_ai.durable_exec import (
    CapabilityOperationId,
    DurableOperation,
    DurableOperationBackend,
    ToolsetCallToolParams,
    durable_unit_scope,
)

from waystate.agents.adapters.pydantic_ai import errors
from waystate.agents.adapters.pydantic_ai.digest import of_arguments
from waystate.engine.step.step import current_step
from waystate.values.errors import CallFailed
from waystate.values.strict import Json

if TYPE_CHECKING:
    from waystate.engine.step.async_step import AsyncStep


def running_step() -> "AsyncStep":
    """The current step, for code that runs only inside one."""
    return cast("AsyncStep", current_step())


class Codec:
    """Values as JSON, spelled as a model reads them: fields by their aliases, and bytes in base64."""

    def dump(self, tp: Any, value: Any) -> Json:
        return _adapter(tp).dump_python([value], mode="json", by_alias=True)[0]

    def load(self, tp: Any, payload: Json) -> Any:
        return _adapter(tp).validate_python([payload])[0]


@lru_cache(maxsize=512)
def _adapter(kind: Any) -> TypeAdapter[list[Any]]:
    """An adapter for a list of `kind`, since that of a bare dataclass takes no config."""
    return TypeAdapter(list[kind], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


@dataclass(kw_only=True)
class Relayed(ToolsetTool[Any]):
    """Carries any toolset's tool through pydantic-ai's durability base class, which wraps only some toolsets.

    `record` receives a function of the arguments. That function has the base class call `run`, and returns the result.
    """

    run: Callable[[dict[str, Any], RunContext[Any]], Awaitable[Any]]
    record: Callable[[Callable[[dict[str, Any]], Awaitable[Any]]], Awaitable[Any]]


class Relay(FunctionToolset[Any]):
    """The only toolset that is registered with the durability base class. It runs `Relayed` tools."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        assert isinstance(tool, Relayed)
        return await tool.run(tool_args, ctx)


class Backend(DurableOperationBackend[Any]):
    """Nothing is registered beforehand, and a tool's policy is found by its name when it is called."""

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> Any:
        return _Bound(operation)

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> Any:
        return {}

    def registrations(self) -> list[Any]:
        return []


@dataclass
class _Bound:
    operation: DurableOperation[Any, Any, Any]

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        if isinstance(params, ToolsetCallToolParams):
            assert isinstance(params.tool, Relayed)
            return await params.tool.record(lambda arguments: self._run(replace(params, tool_args=arguments)))
        id, codec = self.operation.operation_id, self.operation.result_codec
        assert isinstance(id, CapabilityOperationId)

        async def run(digest: str) -> Json:
            return codec.dump(await self._run(params))

        digest = of_arguments(params.arguments if hasattr(params, "arguments") else params.call)
        try:
            stored = await running_step().call(run, digest, name=f"{id.capability_id}.{id.operation}", output=Any)
        except CallFailed as failure:
            errors.raise_again(failure)
        return codec.load(stored)

    async def _run(self, params: Any) -> Any:
        try:
            with durable_unit_scope():
                return await self.operation.handler(params)
        except Exception as error:
            errors.raise_stored(error)
