"""The MCP gateway: upstream tools under one workflow's rules, or seven tools in front of any number of workflows."""
