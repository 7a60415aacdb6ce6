"""One live line on standard error while long work goes on. Where that is no terminal, nothing."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import line
from waystate.machine.graph import ENDED
from waystate.machine.state import RunState

if TYPE_CHECKING:
    from waystate.engine.live import Live
    from waystate.engine.runtime import Runtime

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
def progress(cli: Invocation, runtime: "Runtime") -> Iterator[None]:
    """Show the state and count the tasks of the run that `runtime` drives."""
    latest: list[RunState] = []

    def heard(live: "Live", entries: object) -> None:
        if live.parent is None:
            latest[:] = [live.run]

    runtime._engine.listen(heard)
    try:
        with ticking(cli, lambda: _standing(latest[0]) if latest else "waiting for the run"):
            yield
    finally:
        runtime._engine.listen(heard, on=False)


def _standing(run: RunState) -> str:
    tasks = [task for task in run.shown.copy() if not task.internal] if run.shown_root in run.graph.tasks else []
    statuses = Counter(task.status for task in tasks)
    facts = [f"{sum(statuses[each] for each in ENDED):,} of {len(tasks):,} tasks"] if tasks else [f"step {run.steps:,}"]
    facts += [f"{statuses[each]:,} {each}" for each in ("running", "waiting", "failed") if statuses[each]]
    facts += [f"spent {run.spent:g}"] * bool(run.spent)
    return f"{run.state}: {', '.join(facts)}"
