"""Who calls."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from waystate.values.errors import Refused
from waystate.values.strict import Json


@dataclass(frozen=True, slots=True)
class Actor:
    """The caller of a transition. The host program decides this; nothing in a payload does."""

    kind: Literal["agent", "human", "system"]
    name: str
    roles: tuple[str, ...] = ()

    @classmethod
    def agent(cls, name: str = "agent", roles: Iterable[str] = ()) -> "Actor":
        """A model or a program."""
        return cls("agent", *_checked(name, roles))

    @classmethod
    def human(cls, name: str, roles: Iterable[str] = ()) -> "Actor":
        """A person, who alone may take a transition marked `actor="human"`."""
        return cls("human", *_checked(name, roles))

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" if self.name != self.kind else self.kind


AGENT = Actor("agent", "agent")
SYSTEM = Actor("system", "system")
OPERATOR = Actor("system", "operator")


def is_name(name: object) -> bool:
    """Whether `name` can name something: one line of text that every store and terminal keeps."""
    return isinstance(name, str) and 0 < len(name) <= 255 and name.isprintable() and not name.isspace()


def _checked(name: str, roles: Iterable[str]) -> tuple[str, tuple[str, ...]]:
    held = (roles,) if isinstance(roles, str) or not isinstance(roles, Iterable) else tuple(roles)
    for text in (name, *held):
        if not is_name(text):
            raise Refused("INVALID_ARGUMENT", f"An actor's name and roles are short lines of text, not {text!r:.200}.")
    return name, held


def actor_json(actor: Actor) -> Json:
    """The stored form."""
    return {"kind": actor.kind, "name": actor.name, "roles": list(actor.roles)}


def actor_from(stored: Json) -> Actor:
    """The actor of a stored form."""
    return Actor(stored["kind"], stored["name"], tuple(stored["roles"]))
