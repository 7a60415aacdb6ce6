"""The MCP gateway: seven tools in front of any number of workflows and upstream tools."""
