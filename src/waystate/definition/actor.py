"""`Actor`: the agent, human or system that makes a request."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from waystate.values.errors import Refused
from waystate.values.strict import Json


# pydantic copies this class's docstring into the schema of a model with an `Actor` field, and so into stored digests.
@dataclass(frozen=True, slots=True)
class Actor:
    """The caller of a transition. The host program decides this; nothing in a payload does."""

    kind: Literal["agent", "human", "system"]
    name: str
    roles: tuple[str, ...] = ()

    @classmethod
    def agent(cls, name: str = "agent", roles: Iterable[str] = ()) -> "Actor":
        """An actor for a model or a program. `name` is recorded in the journal, and `roles` satisfy `role=`."""
        return cls("agent", *_checked(name, roles))

    @classmethod
    def human(cls, name: str, roles: Iterable[str] = ()) -> "Actor":
        """An actor for a person. Only a human may take a transition marked `actor="human"`.

        `name` is recorded in the journal, and `roles` satisfy `role=`. Your program must authenticate the person.
        """
        return cls("human", *_checked(name, roles))

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" if self.name != self.kind else self.kind


AGENT = Actor("agent", "agent")
SYSTEM = Actor("system", "system")
OPERATOR = Actor("system", "operator")


def is_name(name: object) -> bool:
    """Whether `name` is valid as a name: 1 to 255 printable characters, not all of them spaces."""
    return isinstance(name, str) and 0 < len(name) <= 255 and name.isprintable() and not name.isspace()


def _checked(name: str, roles: Iterable[str]) -> tuple[str, tuple[str, ...]]:
    held = (roles,) if isinstance(roles, str) or not isinstance(roles, Iterable) else tuple(roles)
    for text in (name, *held):
        if not is_name(text):
            message = f"An actor's name and roles must be short lines of text, not {text!r:.200}."
            raise Refused("INVALID_ARGUMENT", message)
    return name, held


def actor_json(actor: Actor) -> Json:
    """An actor as the JSON that is stored."""
    return {"kind": actor.kind, "name": actor.name, "roles": list(actor.roles)}


def actor_from(stored: Json) -> Actor:
    """The inverse of `actor_json`."""
    return Actor(stored["kind"], stored["name"], tuple(stored["roles"]))
