"""Web pages on which people see runs and decide: `Console(runtime)` is an ASGI app."""

from waystate.console.app import Console

__all__ = ["Console"]
