from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, Unpack, overload

from waystate.definition.builder import Workflow
from waystate.definition.policy import CallPolicy
from waystate.engine.step.step import (
    AnyCallOptions,
    Arguments,
    CallOptions,
    Container,
    Context,
    Deps,
    Given,
    Memory,
    Model,
    Result,
    Step,
)
from waystate.machine.answers import Answer

class AsyncStep(Step[Context, Memory, Deps, Arguments]):
    """A `Step`, annotated for code that awaits its calls."""

    @overload  # type: ignore[override]
    async def call(
        self,
        function: Workflow[Model] | str,
        input: Any = ...,
        /,
        *,
        name: str | None = None,
        id: str | None = None,
    ) -> Model: ...
    @overload
    async def call(
        self, function: Callable[[*Given], Awaitable[Result]], /, *args: *Given, **options: Unpack[CallOptions]
    ) -> Result: ...
    @overload
    async def call(
        self, function: Callable[[*Given], Result], /, *args: *Given, **options: Unpack[CallOptions]
    ) -> Result: ...
    @overload
    async def call(
        self, function: Callable[[*Given], object], /, *args: *Given, output: object, **options: Unpack[CallOptions]
    ) -> Any: ...
    @overload
    async def call(
        self, function: Callable[..., object], a: Container, /, *more: Any, **options: Unpack[AnyCallOptions]
    ) -> Any: ...
    @overload
    async def call(
        self, function: Callable[..., object], a: Any, b: Container, /, *more: Any, **options: Unpack[AnyCallOptions]
    ) -> Any: ...
    @overload
    async def call(
        self,
        function: Callable[..., object],
        a: Any,
        b: Any,
        c: Container,
        /,
        *more: Any,
        **options: Unpack[AnyCallOptions],
    ) -> Any: ...
    @overload
    async def call(
        self,
        function: Callable[..., object],
        a: Any,
        b: Any,
        c: Any,
        d: Any,
        /,
        *more: Any,
        **options: Unpack[AnyCallOptions],
    ) -> Any: ...
    async def tool(
        self,
        function: Callable[..., Any],
        arguments: Mapping[str, Any],
        name: str | None = None,
        id: str | None = None,
        output: Any = None,
        view: Callable[[Any], Any] | None = None,
        **policy: Unpack[CallPolicy],
    ) -> Any: ...
    async def ask_human(  # type: ignore[override]
        self,
        question: str,
        answer: type[Model] | None = None,
        details: Any = None,
        prefill: Any = None,
        role: str | None = None,
        timeout: float | timedelta | None = None,
        id: str | None = None,
    ) -> Answer[Model]: ...
    async def sleep(self, until: float | timedelta | datetime, /) -> None: ...  # type: ignore[override]
    @overload  # type: ignore[override]
    async def receive(self, name: str, input: type[Model], timeout: None = None) -> Model: ...
    @overload
    async def receive(self, name: str, input: type[Model], timeout: float | timedelta | None) -> Model | None: ...
    @overload
    async def receive(self, name: str, input: None = None, timeout: float | timedelta | None = None) -> Any: ...
