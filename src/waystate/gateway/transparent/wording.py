"""What the gateway itself says to a model. It is short, since it stays in the model's context."""

from waystate import Run
from waystate.definition.actor import Actor
from waystate.definition.compiled import Definition
from waystate.gateway.transparent.menu import Menu, legal_moves
from waystate.machine.state import ENDED_STATUSES
from waystate.values.errors import Refused
from waystate.values.strict import Json, printable
from waystate.views.facts import facts
from waystate.views.offers import for_people
from waystate.views.waits import waits

_MOST_NAMED = 30


def text_block(text: str) -> Json:
    """A block of a result's content."""
    return {"type": "text", "text": printable(text)}


def tool_error(text: str) -> Json:
    """A result that a model reads as a failure."""
    return {"content": [text_block(text)], "isError": True}


def refusal(refused: Refused, name: str, run: Run, menu: Menu, actor: Actor) -> Json:
    """Why that tool or transition did not go through, where the run stands, and what else is legal."""
    # The engine's words for these would name people's moves, or say the run's end twice.
    is_amiss = refused.code == "INVALID_TRANSITION" or run.status in ENDED_STATUSES
    reason = f"{menu.names(name)} is not legal now." if is_amiss else refused.message
    return tool_error(f"{reason}\nState: {run.state}. {_prospects(run, menu, actor, name)}")


def standing(run: Run, menu: Menu, actor: Actor) -> str:
    """The state, its goal, and what is legal."""
    return f"{place(facts(run).definition, run.state)}\n{_prospects(run, menu, actor)}"


def place(workflow: Definition, name: str) -> str:
    """The state of that name, and its goal."""
    state = workflow.states.get(name)
    about = () if state is None else (state.goal and f"Goal: {state.goal}", state.about.get("guidance"))
    return "\n".join(filter(None, (f"State: {name}.", *about)))


def _prospects(run: Run, menu: Menu, actor: Actor, refused: str = "") -> str:
    if run.status == "failed":
        return "The run has failed. Nothing is legal until an operator retries or resolves it."
    if run.status in ENDED_STATUSES:
        return f"The run is {run.status}, so nothing more is legal."
    legal = [*(edge.name for edge in legal_moves(run, actor)), *(tool.name for tool in menu.legal_tools(run))]
    names = [menu.names(name) for name in legal if name != refused]
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    # A call with other arguments may yet pass, so a list without its tool must not read as the whole list.
    said = (
        f"{'Other legal calls' if refused in legal else 'Legal now'}: {', '.join(names[:_MOST_NAMED]) or 'none'}{more}."
    )
    if people := for_people(run):
        return f"{said} A person can: {', '.join(people)}."
    return f"{said} The run goes on by itself." if run.status == "running" or waits(run) else said
