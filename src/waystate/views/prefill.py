"""Calls transitions' `prefill` functions, which return the starting values of their forms."""

from dataclasses import replace
from typing import Any, NamedTuple

from waystate.definition.actor import Actor
from waystate.definition.codec import is_model, jsonable
from waystate.definition.compiled import Edge
from waystate.engine.host import Host
from waystate.machine.run import Run, facts
from waystate.values.errors import WorkError
from waystate.values.strict import Json, printable


class Prefill(NamedTuple):
    """The values, or why there are none."""

    values: dict[str, Json]
    problem: str | None = None


def prefills(host: Host, run: Run, actor: Actor) -> dict[str, Prefill]:
    """The prefill of each offered transition that has one. The function sees the run as a guard does."""
    found: dict[str, Prefill] = {}

    def as_guard(edge: Edge) -> Edge:
        def guard(step: Any) -> bool:
            found[edge.name] = _called(edge, step)
            return True

        return replace(edge, guard=guard, precheck=None)

    if any(edge.prefill for edge in facts(run).edges):
        host.look(run.id, actor, lambda now: [as_guard(edge) for edge in facts(now).edges if edge.prefill])
    return found


def _called(edge: Edge, step: Any) -> Prefill:
    assert edge.prefill is not None
    try:
        given: Any = edge.prefill(step)
        values = jsonable(
            given.model_dump(mode="json", by_alias=True) if is_model(type(given)) else given, ("prefill",)
        )
    except Exception as error:
        reason = error.message if isinstance(error, WorkError) else f"It raised {error!r:.2000}."
        return Prefill({}, printable(f"The prefill of {edge.name!r} failed. {reason}"))
    if not isinstance(values, dict | None):
        return Prefill({}, f"The prefill of {edge.name!r} must return a dict or a model, not {type(given).__name__}.")
    return Prefill(values or {})
