"""The adapter for the agents of LangChain's `create_agent`."""
