"""Workflows that an engineer has to look into."""

import asyncio
import os

from pydantic import BaseModel

from waystate import Step, Transition, Workflow


class Mailing(BaseModel):
    to: list[str]
    sent: int = 0


class Receipt(BaseModel):
    number: int
    carrier: str = "post"


mailing = Workflow("mailing", context=Mailing)


@mailing.task(timeout=0.2, repeatable=False)
async def send(step: Step, address: str) -> Receipt:
    await asyncio.Event().wait()


@mailing.step(to="done")
def send_all(step: Step[Mailing]) -> None:
    for address in step.context.to:
        step.spawn(send, address)


mailing.state("done", terminal=True)

crash = Workflow("crash")


@crash.step(to="done", repeatable=False)
def charge(step: Step) -> None:
    os._exit(9)


crash.state("done", terminal=True)

pipeline = Workflow("pipeline")


@pipeline.task()
def fetch(step: Step, page: int) -> int:
    if page == step.context.get("broken"):
        raise ValueError(f"Page {page} is gone.")
    return page


@pipeline.task()
def parse(step: Step, page: int) -> str:
    return f"page {page}"


@pipeline.task()
def index(step: Step, pages: list[str]) -> int:
    return len(pages)


@pipeline.step(to="report")
def crawl(step: Step) -> None:
    step.spawn(index, [step.spawn(parse, step.spawn(fetch, page)) for page in range(step.context["pages"])])


@pipeline.step(to="done")
def report(step: Step) -> None:
    step.spawn(parse, 0, name="cover")


pipeline.state("done", terminal=True)

stoppable = Workflow("stoppable")
stoppable.step(name="work", to={"worked": "done", "stop": Transition("done", actor="human", interrupts=True)})(
    lambda step: None
)
stoppable.state("done", terminal=True)

workflows = [mailing, crash, pipeline, stoppable]
