"""What a `Run` holds beyond its public fields. The layers above take these from here, and import no machine."""

from waystate.machine.run import facts, had_its_effect, met_its_limits, stored_context, stored_memory
from waystate.machine.task_view import stored_values

__all__ = ["facts", "had_its_effect", "met_its_limits", "stored_context", "stored_memory", "stored_values"]
