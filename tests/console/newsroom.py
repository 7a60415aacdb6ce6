"""Workflows whose decisions take more than a button: a long draft, a nested order, and an action that is slow."""

import threading
from datetime import date
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field, field_validator

from waystate import Step, Transition, Workflow

DRAFT = """\
# Why otters hold hands

Sea otters sleep on their backs, **wrapped in kelp** so as not to drift. Where there is no kelp, a mother holds her pup,
and rafts of up to a hundred animals float together through the night.

## What they eat

- Sea urchins, which would otherwise strip the kelp forests
- Clams and mussels, opened on a favourite stone
- Crabs, when they can catch them

An otter eats a quarter of its weight each day, since it has no blubber and keeps warm by its fur alone. That fur is the
densest of any animal, and grooming it takes several hours. See [the aquarium](https://example.com/otters) for more.

They were hunted almost to extinction, and about 3,000 live off California today.
"""


class Revision(BaseModel):
    text: str


class Remark(BaseModel):
    reason: str


def revise(step: Step) -> None:
    step.context["draft"] = step.arguments.text


article = Workflow("article")
article.state(
    "review",
    goal="Is this article ready?",
    to={
        "publish": Transition(
            "published",
            actor="human",
            input=Revision,
            action=revise,
            prefill=lambda step: {"text": step.context["draft"]},
        ),
        "send_back": Transition("drafting", actor="human", input=Remark),
    },
)
article.state("drafting", to={"write": Transition("review", input=Revision, action=revise)})
article.state("published", terminal=True)

YAML = """
workflows:
  claim:
    inputSchema: {type: object, properties: {customer: {type: string}, amount: {type: number}, letter: {type: string}}}
    initialContext: {checked: true}
    initialState: review
    states:
      review:
        goal: Pay this claim?
        transitions:
          pay:
            actor: human
            target: paid
            prefill: {amount: $.input.amount, letter: $.input.letter}
            inputSchema:
              type: object
              required: [amount]
              properties: {amount: {type: number, maximum: 1000}, letter: {type: string}}
          refuse: {actor: human, target: refused}
      paid: {terminal: true}
      refused: {terminal: true}
"""


class Address(BaseModel):
    street: str = Field(max_length=80)
    postcode: str = Field(pattern=r"^\d{4}$", description="Four digits.")


class Item(BaseModel):
    sku: str = Field(max_length=20)
    count: int = Field(gt=0, le=99)


class Shipment(BaseModel):
    address: Address
    items: list[Item] = Field(min_length=1)
    ship_on: date
    collect_at: AwareDatetime | None = None
    extras: list[Literal["insured", "gift wrap"]] = []
    courier: Address | int | None = None
    reference: str = Field("", max_length=20)

    @field_validator("reference")
    @classmethod
    def is_ours(cls, reference):
        if reference and not reference.startswith("R-"):
            raise ValueError("Our references begin with R-")
        return reference


order = Workflow("order")
ship = Transition("shipped", actor="human", input=Shipment, prefill=lambda step: {"items": step.context["items"]})
order.state("packed", goal="Ship this order?", to={"ship": ship})
order.state("shipped", terminal=True)

bank_may_answer, bank_is_down = threading.Event(), threading.Event()


def pay_out(step: Step) -> None:
    bank_may_answer.wait(120)
    if bank_is_down.is_set():
        raise ConnectionError("The bank is down.")


transfer = Workflow("transfer")
transfer.state(
    "review",
    goal="Send this transfer?",
    to={
        "send": Transition("sent", actor="human", input=Remark, action=pay_out),
        "hold": Transition("held", actor="human", input=Remark),
    },
)
transfer.state("sent", terminal=True)
transfer.state("held", terminal=True)

workflows = [article, order, transfer]
