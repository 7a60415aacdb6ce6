"""The web console, where people inspect runs and approve what waits for them. `Console(runtime)` is an ASGI app."""

from waystate.console.app import Console

__all__ = ["Console"]
