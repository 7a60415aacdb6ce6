import sys

from langchain.agents import create_agent

from tests.adapters.added.tools import TOOLS

agent = create_agent(
    "openai:gpt-4o-mini",
    system_prompt="Help the customer.",
    tools=TOOLS,
)

print(agent.invoke({"messages": [("user", sys.argv[1])]})["messages"][-1].text)
