"""The executors of a YAML transition: a program, an HTTP request, an MCP tool or a child run."""
