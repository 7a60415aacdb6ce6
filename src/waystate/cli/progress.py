"""A live progress line on standard error, shown only if that is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import line
from waystate.engine.host import Host
from waystate.views.progress import Progress

# Work that ends sooner than this many seconds shows nothing.
_PATIENCE = 0.3


@contextmanager
def ticking(cli: Invocation, describe: Callable[[], str]) -> Iterator[None]:
    """Show the text of `describe` until the block ends. `describe` is called from another thread."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console, Group, RenderableType
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console, began = Console(stderr=True), time.monotonic()
    spinner = Spinner("line")

    def frame() -> RenderableType:
        elapsed = time.monotonic() - began
        if elapsed < _PATIENCE:
            return Group()
        spinner.update(text=Text(line(f"{elapsed:.0f} s  {describe()}", console.width - 3)))
        return spinner

    shown = Live(get_renderable=frame, console=console, transient=True, redirect_stdout=sys.stdout.isatty())

    def stop_for_debugger(event: str, _: Any) -> None:
        if event == "builtins.breakpoint":
            shown.stop()

    if cli.owns_process:  # An audit hook cannot be removed.
        sys.addaudithook(stop_for_debugger)
    with shown:
        yield


@contextmanager
def progress(cli: Invocation, host: Host) -> Iterator[None]:
    """Show the state and the task counts of the run that `host` is executing."""
    if not sys.stderr.isatty():  # Counting would only slow the run.
        yield
        return
    stop_listening = host.listen(counted := Progress())
    try:
        with ticking(cli, lambda: counted.text):
            yield
    finally:
        stop_listening()
