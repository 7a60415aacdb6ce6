import sys

from pydantic_ai import Agent

from tests.adapters.added.tools import TOOLS

agent = Agent(
    "openai-chat:gpt-4o-mini",
    instructions="Help the customer.",
    tools=TOOLS,
)

print(agent.run_sync(sys.argv[1]).output)
