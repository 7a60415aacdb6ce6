"""The MCP gateway.

It proxies upstream tools under one workflow's rules, or serves any workflows through seven tools.
"""
