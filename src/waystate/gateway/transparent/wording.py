"""What the gateway itself says to a model. It is short, since it stays in the model's context."""

from waystate import Run
from waystate.definition.actor import Actor
from waystate.gateway.transparent.menu import Menu, legal_moves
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


def refusal(reason: str, name: str, run: Run, menu: Menu, actor: Actor) -> Json:
    """Why that tool or transition did not go through, where the run stands, and what else is legal."""
    return tool_error(f"{reason}\nState: {run.state}. {_prospects(run, menu, actor, name)}")


def standing(run: Run, menu: Menu, actor: Actor) -> str:
    """The state, its goal, and what is legal."""
    return f"{place(run)}\n{_prospects(run, menu, actor)}"


def place(run: Run) -> str:
    """The state and its goal."""
    state = facts(run).definition.states.get(run.state)
    guidance = None if state is None else state.about.get("guidance")
    lines = (f"State: {run.state}.", run.goal and f"Goal: {run.goal}", guidance)
    return "\n".join(filter(None, lines))


def _prospects(run: Run, menu: Menu, actor: Actor, refused: str = "") -> str:
    if run.status == "failed":
        return "The run has failed. Nothing is legal until an operator retries or resolves it."
    if run.status in ("completed", "cancelled"):
        return f"The run is {run.status}, so nothing more is legal."
    legal = [*(edge.name for edge in legal_moves(run, actor)), *(tool.name for tool in menu.legal_tools(run))]
    names = [menu.names(name) for name in legal if name != refused]
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    said = f"Legal now: {', '.join(names[:_MOST_NAMED]) or 'nothing'}{more}."
    if people := for_people(run):
        return f"{said} A person can: {', '.join(people)}."
    return f"{said} The run goes on by itself." if run.status == "running" or waits(run) else said
