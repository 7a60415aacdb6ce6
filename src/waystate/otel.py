"""OpenTelemetry tracing, with the `otel` extra. It is off until `instrument` is called."""

from typing import TYPE_CHECKING

from waystate.engine.services import Services
from waystate.values.arguments import wrong
from waystate.values.errors import WaystateError, install_advice

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument", "uninstrument"]


def instrument(tracer_provider: "TracerProvider | None" = None, content: bool = False) -> None:
    """Trace every runtime in this process, through that provider or the global one.

    Prompts, replies and error messages are left out, unless `content` is true.
    """
    if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
        raise wrong("tracer_provider", "a TracerProvider", tracer_provider)
    if not isinstance(content, bool):  # "false", from a variable, would send every prompt.
        raise wrong("content", "True or False", content)
    try:
        from waystate.engine.tracing import Spans
    except ImportError as error:
        raise WaystateError("MISSING_EXTRA", f"Tracing needs OpenTelemetry. {install_advice('otel')}") from error
    Services.tracer = Spans(tracer_provider, content)


def uninstrument() -> None:
    """Make no more spans."""
    Services.tracer = None
