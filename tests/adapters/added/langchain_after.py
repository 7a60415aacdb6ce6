import sys

from langchain.agents import create_agent

from tests.adapters.added.tools import TOOLS
from waystate import Runtime, ToolRule, Workflow
from waystate.langchain import WaystateMiddleware

agent = create_agent(
    "openai:gpt-4o-mini",
    system_prompt="Help the customer.",
    tools=TOOLS,
    middleware=[WaystateMiddleware()],
)

looked_up = ToolRule("refund", after="look_up_order", same="order")
once = ToolRule("refund", at_most=1, same="order")
approved = ToolRule("refund", when="arguments.amount > 100", by="human")
support = Workflow("support", rules=[looked_up, once, approved])


@support.step(to="done")
def reply(step):
    step.context["answer"] = agent.invoke({"messages": [("user", step.context["question"])]})["messages"][-1].text


support.state("done", terminal=True)

with Runtime("runs.db", [support]) as rt:
    print(rt.start(support, {"question": sys.argv[1]}).context.get("answer"))
