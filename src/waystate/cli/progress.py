"""One live line on standard error while long work goes on. Where that is no terminal, nothing."""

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
    """Show what `describe` says, which is asked from another thread, until the block ends."""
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
    """Show the state and count the tasks of the run that `host` drives."""
    if not sys.stderr.isatty():  # Counting would only slow the run.
        yield
        return
    stop_listening = host.listen(counted := Progress())
    try:
        with ticking(cli, lambda: counted.text):
            yield
    finally:
        stop_listening()
