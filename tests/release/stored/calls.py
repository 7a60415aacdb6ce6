"""The workflows of the stored runs that are amid calls, as a user wrote them for 0.2.0. Change nothing that is here.

Every function that is called tells `step.deps`, so a test can see which of them run again.
"""

import asyncio
from datetime import UTC, datetime

from pydantic import AwareDatetime, BaseModel

from tests.release.stored.flows import CENTURY, TEXT, Visits
from waystate import AsyncStep, CallFailed, Refused, Step, Team, ToolRule, Transition, Workflow, current_step

DUE = datetime(2150, 1, 1, tzinfo=UTC)


class Price(BaseModel):
    item: str
    cents: int


class Amount(BaseModel):
    amount: int


def tell(work: str) -> None:
    current_step().deps(current_step(), work)


def price(item: str) -> Price:
    tell(f"price {item}")
    return Price(item=item, cents=100 * len(item))


def basket(items: list[str]) -> int:
    tell("basket")
    return sum(current_step().call(price, item).cents for item in items)


def discount() -> int:
    tell("discount")
    raise CallFailed("There is none today.", data={"why": TEXT})


def wire(cents: int) -> str:
    tell("wire")
    return "W-1"


nested = Workflow("nested")


@nested.step(to="done")
def add_up(step: Step) -> None:
    step.context["cents"] = step.call(price, "tea").cents + step.call(basket, ["milk", "honey"])


sleeper = Workflow("sleeper")


@sleeper.step(to="done")
async def nap(step: AsyncStep) -> None:
    prices = await asyncio.gather(step.call(price, "tea"), step.call(price, "milk", id="second"))
    try:
        await step.call(discount)
    except CallFailed as error:
        step.context["why"] = error.data["why"]
    await step.sleep(CENTURY)
    step.context["cents"] = [each.cents for each in (*prices, await step.call(price, "honey"))]


transfer = Workflow("transfer")


@transfer.step(to="done")
def pay(step: Step) -> None:
    step.context["receipt"] = step.call(wire, step.call(price, "tea").cents, repeatable=False)


asking = Workflow("asking")


@asking.step(to="done")
def ask(step: Step) -> None:
    found = step.call(price, "tea")
    first = step.ask_human(TEXT, details=found)
    second = step.ask_human("How much?", Amount, prefill={"amount": found.cents}, role="editor", timeout=CENTURY)
    step.context.update(first=first.actor.name, second="late" if second.timed_out else second.value.amount)


caller = Workflow("caller")


@caller.step(to="done")
def delegate(step: Step) -> None:
    step.call(price, "milk")
    step.context["child"] = step.call(asking, {})


def look_up(order: str) -> dict:
    tell(f"look_up {order}")
    return {"total": 150}


def refund(order: str, amount: int) -> str:
    tell(f"refund {order}")
    return f"paid {amount}"


RULES = [
    ToolRule("refund", after="look_up", same="order", require="arguments.amount <= earlier.result.total"),
    ToolRule("refund", at_most=1, same="order"),
    ToolRule("refund", when="arguments.amount > 100", by="human", edit="amount"),
]
clerk = Workflow("clerk", tools=["look_up", "refund"], rules=RULES)


@clerk.step(to="done")
def serve(step: Step) -> None:
    large = (refund, {"order": "A", "amount": 120})
    answers = step.context["answers"] = []
    for function, arguments in (large, (look_up, {"order": "A"}), large, large):
        try:
            answers.append(step.tool(function, arguments))
        except Refused as error:
            answers.append(error.code)


desk = Workflow("desk", tools=["look_up", "refund"], rules=RULES)
desk.state("open", to={"close": "done"})


def note(step: Step) -> None:
    step.context["amount"] = step.arguments.amount


mailbox = Workflow("mailbox")
mailbox.state("closed", to={"open": "open"})
mailbox.state("open", to={"bid": Transition("done", input=Amount, action=note)})

auction = Workflow("auction")


@auction.step(to="done")
def listen(step: Step) -> None:
    step.call(price, "tea")
    step.context["bids"] = [step.receive("bid", Amount).amount for _ in range(2)]


class Reminder(BaseModel):
    due: AwareDatetime


reminder = Workflow("reminder", context=Reminder)
reminder.state("set", to={"ring": Transition("done", at=lambda step: step.context.due)})


class Shopping(BaseModel):
    items: dict[str, str]


shoppers = Team("shoppers", input=Shopping)


@shoppers.agent(each="input.items", memory=Visits)
def buy(step: Step[None, Visits], item: str) -> int:
    step.memory.count += 1
    cents = step.call(price, item).cents
    return cents if cents < 500 or step.ask_human(f"Buy {item}?") else 0


@shoppers.agent
def total(step: Step, buy: dict[str, int]) -> int:
    tell("total")
    return sum(buy.values())


workflows = [nested, sleeper, transfer, asking, caller, clerk, desk, mailbox, auction, reminder]
for each in workflows:
    each.state("done", terminal=True)
workflows.append(shoppers)
