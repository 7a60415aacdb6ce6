import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI

from tests.adapters.added.tools import TOOLS

model = OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI())
agent = Agent("support", model=model, instructions="Help the customer.", tools=[function_tool(each) for each in TOOLS])

print(Runner.run_sync(agent, sys.argv[1]).final_output)
