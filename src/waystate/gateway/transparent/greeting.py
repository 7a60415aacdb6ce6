"""What the gateway says of itself in `initialize` and `server/discover`."""

from waystate import Run
from waystate.gateway.transparent.library import Library
from waystate.gateway.transparent.menu import Menu
from waystate.gateway.transparent.wording import place
from waystate.values.strict import Json


def capabilities(library: Library | None) -> Json:
    """Those of the upstreams. While they are still opening, any may turn out to be there."""
    possible: Json = {"resources": {"listChanged": True}, "prompts": {"listChanged": True}, "completions": {}}
    offered = {name: each for name, each in possible.items() if library is None or library.offers(name)}
    return {"tools": {"listChanged": True}, **offered}


def instructions(menu: Menu, library: Library, run: Run) -> str:
    """The workflow's description, where its run stands if there is anywhere else, and what the upstreams say."""
    own = [menu.workflow.about.get("description"), place(run) if run.goal or len(menu.workflow.states) > 1 else None]
    return "\n\n".join(filter(None, [*own, *library.instructions()]))
