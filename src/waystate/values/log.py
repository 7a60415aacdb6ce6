"""The library's logger."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def log() -> "Logger":
    """The logger named `waystate`. `logging` is slow to import, and a healthy run never needs it."""
    import logging

    return logging.getLogger("waystate")
