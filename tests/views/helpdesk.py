"""Workflows whose steps make calls, ask people, sleep and receive messages."""

import asyncio
import os
from datetime import timedelta

from pydantic import BaseModel, Field, field_validator

from waystate import Transition, Workflow


class Refund(BaseModel):
    amount: int = Field(gt=0, description="In euros.")
    note: str = ""

    @field_validator("amount")
    @classmethod
    def in_tens(cls, amount):
        if amount % 10:
            raise ValueError("Refunds come in tens")
        return amount


def one_step(work):
    flow = Workflow(work.__name__)
    flow.step(to="done")(work)
    flow.state("done", terminal=True)
    return flow


def look_up(order):
    return {"order": order, "total": 40}


def pay(amount) -> str:
    return f"paid {amount}"


@one_step
def refund(step):
    def investigate(order):
        return step.call(look_up, order)["total"]

    order = step.context["order"]
    total = step.call(investigate, order)
    answer = step.ask_human(
        f"Refund {order}?", Refund, {"order": order}, {"amount": total}, role="finance", timeout=timedelta(days=3)
    )
    step.context["outcome"] = step.call(pay, answer.value.amount) if answer else answer.reason


@one_step
def escalate(step):
    step.context["outcome"] = step.call(refund, {"order": "o9"})["outcome"]


@one_step
async def poll(step):
    answers = await asyncio.gather(step.ask_human("Tea?"), step.ask_human("Jam?"))
    step.context["answers"] = [answer.approved for answer in answers]


@one_step
def remind(step):
    step.sleep(timedelta(days=5))


@one_step
def checkout(step):
    step.context["payment"] = step.receive("paid", timeout=step.context.get("patience"))


@one_step
def transfer(step):
    async def wire(amount) -> int:
        await asyncio.Event().wait()

    step.context["receipt"] = step.call(wire, 5, timeout=0.01, repeatable=False)


@one_step
def divide(step):
    def share(among) -> int:
        return 12 // among

    step.context["each"] = step.call(share, 0)


@one_step
def stray(step):
    step.call(look_up, os.environ.get("HELPDESK_ORDER", "o1"), id="look")
    step.receive("go")


chat = Workflow("chat")
chat.state("idle", to={"say": "reply", "note": Transition("idle", input=Refund), "review": "reviewing"})
chat.state("reviewing", to={"close": Transition("closed", actor="human"), "reopen": "idle"})
chat.state("closed", terminal=True)


@chat.step(to="idle")
def reply(step):
    step.context.setdefault("said", []).append(step.arguments["text"])


workflows = [refund, escalate, poll, remind, checkout, transfer, divide, stray, chat]
