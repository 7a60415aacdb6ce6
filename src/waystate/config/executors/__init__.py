"""What a transition in a file can run: a program, an HTTP request, an MCP tool or a child."""
