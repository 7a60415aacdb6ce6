"""What the gateway says of itself in `initialize` and `server/discover`."""

from waystate.definition.compiled import Definition
from waystate.gateway.transparent.library import Library
from waystate.gateway.transparent.wording import place
from waystate.values.strict import Json


def capabilities(library: Library | None) -> Json:
    """The upstreams' capabilities. While they are still opening, `library` is None and all are declared."""
    possible: Json = {"resources": {"listChanged": True}, "prompts": {"listChanged": True}, "completions": {}}
    offered = {name: each for name, each in possible.items() if library is None or library.offers(name)}
    return {"tools": {"listChanged": True}, **offered}


def whole(workflow: Definition, state: str, library: Library | None) -> Json:
    """The capabilities, and instructions made of the workflow's description, the run's state and the upstreams' own."""
    matters = len(workflow.states) > 1 or any(each.goal for each in workflow.states.values())
    own = [workflow.about.get("description"), place(workflow, state) if matters else None]
    said = "\n\n".join(filter(None, [*own, *(library.instructions() if library else ())]))
    return {"capabilities": capabilities(library)} | ({"instructions": said} if said else {})
