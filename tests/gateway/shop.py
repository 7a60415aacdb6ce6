"""Python workflows for a gateway to serve. They print, which must not reach the protocol."""

import os
import subprocess
import sys
import time

from pydantic import BaseModel

from waystate import Step, Transition, Workflow

print("noise from the import")


class Order(BaseModel):
    item: str
    count: int = 0
    visits: int = 0


class Count(BaseModel):
    count: int


def note(step: Step[Order]) -> None:
    step.context.count = step.arguments.count


order = Workflow("order", context=Order)
order.state("open", to={"count": Transition("pack", input=Count, action=note)}, goal="Say how many")


@order.step(to="packed")
def pack(step: Step[Order]) -> None:
    print("noise from a step")
    subprocess.run([sys.executable, "-Sc", "import sys; print('noise from a program', sys.stdin.read())"], check=True)
    if step.context.count < 0:
        raise ValueError("cannot pack that many")


order.state("packed", to={"send": Transition("sent", actor="human")})
order.state("sent", terminal=True)

slow = Workflow("slow")


@slow.step(to="done")
def work(step: Step) -> None:
    with open("began", "a") as file:
        file.write(f"{step.key}\n")
    while not os.path.exists("go"):
        time.sleep(0.01)


slow.state("done", terminal=True)

basket = Workflow("basket")


@basket.step(to="done")
def split(step: Step) -> None:
    step.spawn(order, {"item": "tea"})


basket.state("done", terminal=True)
