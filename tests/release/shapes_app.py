"""The app on which shapes.py runs each command. Its runs fill every part of the commands' JSON."""

from pydantic import BaseModel

from waystate import CallFailed, Limits, Refused, Retry, Rule, ToolRule, Transition, Workflow, Workspace


class Amount(BaseModel):
    amount: int


def look_up(order: str) -> dict:
    return {"total": 150}


def refund(order: str, amount: int) -> str:
    return "paid"


def discount() -> int:
    raise CallFailed("There is none today.", data={"days": 1})


RULES = [
    ToolRule("refund", after="look_up", same="order"),
    ToolRule("refund", when="arguments.amount > 100", role="finance", edit="amount"),
    ToolRule("erase", at_most=0, reason="Nothing is erased."),
    ToolRule("push", after="test", since="edit", require="arguments.safe", failed="error != null"),
]
order = Workflow(
    "order",
    rules=[Rule(reach="shipped", after="release", by="human", role="finance"), *RULES],
    limits=Limits(transitions=100, cost=10),
)


@order.task
def price(step, item: str) -> int:
    step.emit("pricing")
    step.spend(0.25)
    return {"tea": 4}[item]


@order.task
def add_up(step, prices: list[int]):
    step.context["total"] = sum(prices)


@order.step(to="review")
def pack(step):
    step.spawn(add_up, [step.spawn(price, item, description=item) for item in step.context["items"]])


release = Transition("shipped", actor="human", role="finance", input=Amount)
order.state(
    "review", goal="Check it", to={"release": release, "repack": "pack", "lapse": Transition("pack", after=9e6)}
)
order.state("shipped", terminal=True)

clerk = Workflow("clerk", rules=RULES)


@clerk.step(to="closed")
def serve(step):
    try:
        step.tool(refund, {"order": "A", "amount": 120})
    except Refused:
        step.tool(look_up, {"order": "A"})
    try:
        step.call(discount, retry=Retry(attempts=2))
    except CallFailed:
        step.tool(refund, {"order": "A", "amount": 120})
    step.receive("arrived")
    step.ask_human("How much more?", Amount, details={"order": "A"}, prefill={"amount": 1}, timeout=9e6)
    step.sleep(9e6)


clerk.state("closed", terminal=True)

ticket = Workflow("ticket")
ticket.state("open", to={"escalate": "approval"})
ticket.state("approval", to={"approve": Transition("closed", actor="human")})
ticket.state("closed", terminal=True)

site = Workspace("site", root="site")


@site.owner("*.txt")
def page(step, change):
    return None


workflows = [order, clerk, ticket, site]
