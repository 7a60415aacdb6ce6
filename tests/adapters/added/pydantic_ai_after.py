import sys

from pydantic_ai import Agent

from tests.adapters.added.tools import TOOLS
from waystate import Runtime, ToolRule, Workflow
from waystate.pydantic_ai import WaystateDurability

agent = Agent(
    "openai-chat:gpt-4o-mini",
    instructions="Help the customer.",
    tools=TOOLS,
    capabilities=[WaystateDurability()],
)

looked_up = ToolRule("refund", after="look_up_order", same="order")
once = ToolRule("refund", at_most=1, same="order")
approved = ToolRule("refund", when="arguments.amount > 100", by="human")
support = Workflow("support", rules=[looked_up, once, approved])


@support.step(to="done")
def reply(step):
    step.context["answer"] = agent.run_sync(step.context["question"]).output


support.state("done", terminal=True)

with Runtime("runs.db", [support]) as rt:
    print(rt.start(support, {"question": sys.argv[1]}).context.get("answer"))
