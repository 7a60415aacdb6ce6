"""Workflows for the console to show: a refund that needs a person, and work that spawns, streams and fails."""

import threading
import time
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel, Field

from waystate import Actor, Limits, Rule, Step, Transition, Workflow

PEOPLE = {"ana": Actor.human("ana", ["operator"]), "ben": Actor.human("ben", ["finance"])}


def token(name):
    return f"the-secret-token-of-{name}"


class Refund(BaseModel):
    customer: str
    amount: float = 120
    complaint: str = ""
    risk: str = ""
    note: str = ""


class Approval(BaseModel):
    amount: float = Field(gt=0, le=500, description="At most 500.")
    method: Literal["card", "voucher"] = "card"


class Rejection(BaseModel):
    reason: str = Field(min_length=5)


refund = Workflow(
    "refund", context=Refund, rules=[Rule(reach="paid", after="approve", by="human")], limits=Limits(cost=0.5)
)


@refund.task()
def look_up(step: Step[Refund], what: str) -> str:
    step.spend(0.04)
    time.sleep(len(what) * (step.deps or 0))
    return what


@refund.task()
def score(step: Step[Refund], found: list[str]) -> None:
    time.sleep(5 * (step.deps or 0))
    step.context.risk = "low"


@refund.step(to="review")
def assess(step: Step[Refund]) -> None:
    step.spawn(score, [step.spawn(look_up, what, name=what) for what in ("order", "past refunds")])


def agree(step: Step[Refund]) -> None:
    step.context.amount = step.arguments.amount


def amend(step: Step[Refund]) -> None:
    step.context.note = "amended"


refund.state(
    "review",
    goal="Should this customer get a refund?",
    to={
        "approve": Transition("paid", actor="human", input=Approval, action=agree),
        "reject": Transition("declined", actor="human", input=Rejection),
        "amend": Transition("assess", action=amend),
        "lapse": Transition("declined", after=timedelta(days=3)),
    },
)
refund.state("paid", terminal=True)
refund.state("declined", terminal=True)

payout = Workflow("payout")
payout.state("sign", to={"sign": Transition("signed", actor="human", role="finance")})
payout.state("signed", terminal=True)

batch = Workflow("batch")


@batch.step(to="done")
def fan_out(step: Step) -> None:
    for customer in step.context["customers"]:
        step.spawn(refund, {"customer": customer})


batch.state("done", terminal=True)

sync = Workflow("sync")
service_is_up = threading.Event()


@sync.task()
def fetch(step: Step) -> int:
    if not service_is_up.is_set():
        raise ConnectionError(step.context.get("fault", "The ledger did not answer."))
    return 1


@sync.task()
def keep(step: Step, rows: int) -> None:
    step.context["rows"] = rows


@sync.step(to="done")
def pull(step: Step) -> None:
    step.spawn(keep, step.spawn(fetch))


sync.state("done", terminal=True)

writer = Workflow("writer")
may_finish = threading.Event()
writer.state("idle", to={"write": Transition("write", actor="human")})


@writer.step(to="done")
def write(step: Step) -> None:
    step.emit("Once upon ")
    may_finish.wait(120)
    step.emit("a time")


writer.state("done", terminal=True)

loop = Workflow("loop")


@loop.step(to=["turn", "done"])
def turn(step: Step) -> str:
    step.context["left"] -= 1
    return "turn" if step.context["left"] else "done"


loop.state("done", terminal=True)

workflows = [refund, payout, batch, sync, writer, loop]
