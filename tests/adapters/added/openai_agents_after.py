import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI

from tests.adapters.added.tools import TOOLS
from waystate import Runtime, ToolRule, Workflow
from waystate.openai_agents import durable

model = OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI())
agent = Agent("support", model=model, instructions="Help the customer.", tools=[function_tool(each) for each in TOOLS])

looked_up = ToolRule("refund", after="look_up_order", same="order")
once = ToolRule("refund", at_most=1, same="order")
approved = ToolRule("refund", when="arguments.amount > 100", by="human")
support = Workflow("support", rules=[looked_up, once, approved])


@support.step(to="done")
def reply(step):
    step.context["answer"] = Runner.run_sync(durable(agent), step.context["question"]).final_output


support.state("done", terminal=True)

with Runtime("runs.db", [support]) as rt:
    print(rt.start(support, {"question": sys.argv[1]}).context.get("answer"))
