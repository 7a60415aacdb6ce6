"""What a chat stores, and what its model answers."""

from itertools import takewhile
from typing import Literal

from pydantic import BaseModel, Field


class Line(BaseModel):
    """One thing that was said or found."""

    who: Literal["customer", "assistant", "tool", "note"]
    text: str


class Plan(BaseModel):
    """What to do next."""

    action: Literal["reply", "look_up", "refund"]
    order: str = Field(max_length=8, description="The order's number, such as A-17. Empty for a reply.")


class Chat(BaseModel):
    """The context. Without a `model`, a script stands in for one."""

    model: str | None = None
    lines: list[Line] = []
    order: str = ""
    refunded: list[str] = []

    def transcript(self) -> str:
        """The conversation, for a prompt."""
        return "\n".join(f"{line.who}: {line.text}" for line in self.lines)

    def findings(self) -> list[str]:
        """What the tools have said since the customer last spoke."""
        return [line.text for line in takewhile(lambda line: line.who == "tool", reversed(self.lines))][::-1]
