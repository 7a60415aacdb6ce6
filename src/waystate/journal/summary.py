"""Deriving a run's `Summary`, the columns that the store indexes, from its state."""

from itertools import islice

from waystate.definition.compiled import Definition
from waystate.definition.question import QUESTION
from waystate.journal.card import card_of
from waystate.journal.store import Summary, role_mark
from waystate.machine.messages import is_busy
from waystate.machine.state import RunState
from waystate.machine.timers import due
from waystate.machine.transitions import offered

_LABELS = 50


def summary_of(
    definition: Definition, run: RunState, before: Summary | None, parent: RunState | None = None
) -> Summary:
    """The run's summary. It is `before` itself, if nothing in that has changed.

    A question's card also has the words of its `parent`, as that stood when it asked.
    """
    state, status = definition.states.get(run.state), run.status
    awaiting = roles = card = None
    if state is not None and state.asks_human and (edges := [edge for edge in offered(state, run) if edge.human]):
        roles = "".join(sorted({role_mark(edge.role) for edge in edges}))
        # A loop of steps that a person may interrupt keeps its first time, or each turn would rewrite the index.
        if before and before.status == status == "running" and before.awaiting:
            awaiting, card = before.awaiting, before.card
        elif run.workflow == QUESTION and before and before.card:
            awaiting, card = run.entered, before.card
        elif run.workflow == QUESTION and parent is not None:
            asker = card_of([parent.workflow], parent.input, parent.context.root)
            awaiting, card = run.entered, f"{card_in(definition, run)} {asker}"
        else:
            awaiting, card = run.entered, card_in(definition, run)
    ready, time = (is_busy(definition, run), due(definition, run)) if run.parent is None else (False, None)
    summary: tuple[object, ...]
    summary = (run.revision, run.state, status, awaiting, ready, time, run.error and run.error["code"], roles, card)
    return before if before is not None and before == summary else Summary._make(summary)


def card_in(definition: Definition, run: RunState) -> str:
    """The card of a run as it stands."""
    state = definition.states.get(run.state)
    names = [run.id, run.parent, run.root, run.workflow, run.state]
    if state is not None:
        names += [state.goal, *(edge.role for edge in state.edges.values() if edge.human)]
    names += (f"{name}={value}" for name, value in islice(run.labels.items(), _LABELS))
    # A question's input only has the schema of its answer.
    return card_of(names, None if run.workflow == QUESTION else run.input, run.context.root)
