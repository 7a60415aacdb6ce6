"""Whoever is storing a value, as far as a codec needs to know."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from waystate.values.strict import Json, Path


class Writer(Protocol):
    """A step, or a caller's command."""

    def warn(self, path: Path, problem: str) -> None:
        """The value at `path` is stored, but will not behave the same."""

    def stored(self) -> Iterable[tuple[Any, Json]]:
        """What it was given from the store, each with its `Codec`. That has been valid, and may be written again."""


WRITER: ContextVar[Writer | None] = ContextVar("waystate.writer", default=None)


@contextmanager
def writing(writer: Writer) -> Iterator[None]:
    """Whatever is encoded meanwhile is that writer's."""
    outer = WRITER.set(writer)
    try:
        yield
    finally:
        WRITER.reset(outer)


def stored_before() -> Iterator[Json]:
    """The JSON that the writer was given, if there is one. It is looked up only when it is read."""
    if (writer := WRITER.get()) is not None:
        yield from (stored for _, stored in writer.stored())


def warn(path: Path, problem: str) -> None:
    """Tell the writer, if there is one. There is none when a definition is checked or a run is read."""
    if (writer := WRITER.get()) is not None:
        writer.warn(path, problem)
