"""Accessors for a `Run`'s internal data, re-exported so that upper layers need not import `machine`."""

from waystate.machine.run import facts, had_its_effect, met_its_limits, stored_context, stored_memory
from waystate.machine.task_view import stored_values

__all__ = ["facts", "had_its_effect", "met_its_limits", "stored_context", "stored_memory", "stored_values"]
