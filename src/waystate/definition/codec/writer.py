"""A context variable for the step or command that is storing a value. Codecs send their warnings to it."""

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
        """The stored values that it was given, each with its `Codec`. They were valid, so it may write them again."""


WRITER: ContextVar[Writer | None] = ContextVar("waystate.writer", default=None)


@contextmanager
def writing(writer: Writer) -> Iterator[None]:
    """Make `writer` the current writer for the length of the block."""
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
