"""Who may see and take a run's transitions."""

from waystate.definition.actor import Actor
from waystate.definition.compiled import Edge
from waystate.machine.run import Offer, Run


def has_role(actor: Actor | None, role: str | None) -> bool:
    """Whether the actor has the role. A role of None is open to anybody."""
    return role is None or (actor is not None and role in actor.roles)


def for_people(run: Run) -> dict[str, Offer]:
    """The transitions that the run offers now and that only a person can take."""
    return {name: offer for name, offer in run.transitions.items() if offer.actor == "human"}


def is_shown_to_agent(edge: Edge, agent: Actor) -> bool:
    """Whether an agent sees this transition. It sees a person's, to know what it waits for, but not another role's."""
    return edge.human or has_role(agent, edge.role)
