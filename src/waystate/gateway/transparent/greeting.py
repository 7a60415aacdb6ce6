"""What the gateway says of itself in `initialize` and `server/discover`."""

from waystate.definition.compiled import Definition
from waystate.gateway.transparent.library import Library
from waystate.gateway.transparent.wording import place
from waystate.values.strict import Json


def capabilities(library: Library | None) -> Json:
    """Those of the upstreams. While they are still opening, any may turn out to be there."""
    possible: Json = {"resources": {"listChanged": True}, "prompts": {"listChanged": True}, "completions": {}}
    offered = {name: each for name, each in possible.items() if library is None or library.offers(name)}
    return {"tools": {"listChanged": True}, **offered}


def whole(workflow: Definition, state: str, library: Library | None) -> Json:
    """Its instructions are the workflow's description, where the run stands, and what the upstreams say."""
    matters = len(workflow.states) > 1 or any(each.goal for each in workflow.states.values())
    own = [workflow.about.get("description"), place(workflow, state) if matters else None]
    said = "\n\n".join(filter(None, [*own, *(library.instructions() if library else ())]))
    return {"capabilities": capabilities(library)} | ({"instructions": said} if said else {})
