"""Whose a run's transitions are."""

from waystate.definition.actor import Actor
from waystate.definition.compiled import Edge
from waystate.machine.run import Offer, Run


def has_role(actor: Actor | None, role: str | None) -> bool:
    """Whether that caller may do what needs that role. Anybody may do what needs none."""
    return role is None or (actor is not None and role in actor.roles)


def for_people(run: Run) -> dict[str, Offer]:
    """The transitions that it offers now and that only a person can take."""
    return {name: offer for name, offer in run.transitions.items() if offer.actor == "human"}


def is_shown_to_agent(edge: Edge, agent: Actor) -> bool:
    """A person's transition is shown, so that the agent knows what it waits for. Another role's is not."""
    return edge.human or has_role(agent, edge.role)
