"""A shop's assistant. Each model call and each tool call is a state of its own, so none that finished runs twice."""

import time
from dataclasses import dataclass

from pydantic import BaseModel

from waystate import Limits, Retry, Rule, Step, Transition, Workflow
from waystate.llm import ModelUnavailable, ask

from . import scripted
from .messages import Chat, Line, Plan

ORDERS = {
    "A-17": "a blue kettle for $40, delivered on Monday",
    "B-42": "two mugs for $18, due on Friday",
}
PLANNING = (
    "You are a shop's assistant. Choose what to do next: look_up an order, refund an order, or reply to the customer."
)
REPLYING = "You are a shop's assistant. Answer the customer's last message briefly, from what the tools said."
TOOLS_A_TURN = 2
# Reserved before each model call. A listed price replaces it; a model without one is charged this.
CALL = 0.004


@dataclass
class Shop:
    """The steps' `deps`. `delay` is how long its order system takes to answer."""

    delay: float = 0.3


class Said(BaseModel):
    """The arguments of `say`."""

    text: str


chat = Workflow(
    "chat",
    context=Chat,
    limits=Limits(cost=0.05),
    # Proved before anything runs: each refund has an approval of its own, whatever the model says.
    rules=[Rule(reach="refund", after="approve", by="human", since="plan")],
)


def hear(step: Step[Chat]) -> None:
    step.context.lines.append(Line(who="customer", text=step.arguments.text))


def interrupted(step: Step[Chat]) -> None:
    step.context.lines.append(Line(who="note", text="The customer stopped the assistant."))


def declined(step: Step[Chat]) -> None:
    step.context.lines.append(Line(who="tool", text=f"The refund of {step.context.order} was declined."))


STOP = Transition("listening", interrupts=True, action=interrupted)
RETRY = Retry(attempts=3, delay=0.5, on=ModelUnavailable)

chat.state("listening", to={"say": Transition("plan", input=Said, action=hear), "leave": "over"})


@chat.step(to={"look_up": "look_up", "refund": "approval", "reply": "reply", "stop": STOP}, retry=RETRY, cost=CALL)
def plan(step: Step[Chat]) -> str:
    """One model call: use a tool, or answer?"""
    talk = step.context
    if talk.model is None:
        chosen = scripted.plan(talk)
    else:
        chosen = ask(step, talk.model, talk.transcript(), Plan, instructions=PLANNING, stream=False)
    talk.order = chosen.order
    return chosen.action if len(talk.findings()) < TOOLS_A_TURN else "reply"


@chat.step(to={"found": "plan", "stop": STOP})
def look_up(step: Step[Chat]) -> None:
    """A tool that only reads."""
    time.sleep(step.deps.delay)
    order = step.context.order
    found = f"Order {order} is {ORDERS[order]}." if order in ORDERS else f"There is no order {order!r}."
    step.context.lines.append(Line(who="tool", text=found))


chat.state(
    "approval",
    to={"approve": Transition("refund", actor="human"), "decline": Transition("reply", actor="human", action=declined)},
    goal="Decide whether the order is to be refunded",
)


@chat.step(to="plan")
def refund(step: Step[Chat]) -> None:
    """A tool that moves money. Give a real payment service `step.key`, so that a repeat after a crash pays nothing."""
    time.sleep(step.deps.delay)
    talk = step.context
    due = talk.order in ORDERS and talk.order not in talk.refunded
    if due:
        talk.refunded.append(talk.order)
    text = f"Order {talk.order} was refunded." if due else f"There is nothing to refund for {talk.order!r}."
    talk.lines.append(Line(who="tool", text=text))


@chat.step(to={"replied": "listening", "stop": STOP}, retry=RETRY, cost=CALL)
def reply(step: Step[Chat]) -> None:
    """One model call, which streams."""
    talk = step.context
    if talk.model is None:
        text = scripted.reply(step)
    else:
        text = ask(
            step,
            talk.model,
            talk.transcript(),
            instructions=REPLYING,
            settings={"max_tokens": 1000},
            allow_cut_off=True,
        )
    talk.lines.append(Line(who="assistant", text=text))


chat.state("over", terminal=True)
