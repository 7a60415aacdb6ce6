"""What the index says of a run."""

from waystate.definition.compiled import Definition
from waystate.journal.store import Summary
from waystate.machine.messages import is_busy
from waystate.machine.state import RunState
from waystate.machine.timers import due
from waystate.machine.transitions import offered


def summary_of(definition: Definition, run: RunState, before: Summary | None) -> Summary:
    """The run's summary. It is `before` itself, if nothing in that has changed."""
    state, status, awaiting = definition.states.get(run.state), run.status, None
    if state is not None and state.asks_human and any(edge.human for edge in offered(state, run)):
        # A loop of steps that a person may interrupt keeps its first time, or each turn would rewrite the index.
        awaiting = (before and before.status == status == "running" and before.awaiting) or run.entered
    ready, time = (is_busy(definition, run), due(definition, run)) if run.parent is None else (False, None)
    summary = (run.revision, run.state, status, awaiting, ready, time)
    return before if before is not None and summary == before else Summary(*summary)
