"""The environment of every test and page: no framework reports anywhere, and no client defaults to a real host."""

NOWHERE = "http://127.0.0.1:0"
"""No server can listen on port 0."""

OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_ENDPOINT": NOWHERE,
    "OPENAI_BASE_URL": f"{NOWHERE}/v1",
    "ANTHROPIC_BASE_URL": NOWHERE,
}
