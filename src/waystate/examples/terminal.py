"""Terminal output and input that the demos share. `waystate demo NAME --copy` copies this file too."""

import os
import shlex
import shutil
import sys
from threading import Thread

from waystate import Run, Runtime


def show(text: str) -> None:
    """Print text from a document or a model, without control characters."""
    plain = "".join(each if each.isprintable() or each in "\n\t" else " " for each in text)
    encoding = sys.stdout.encoding or "utf-8"
    print(plain.encode(encoding, "replace").decode(encoding), flush=True)


def watch(rt: Runtime, run: Run) -> Run:
    """Resume the run until it waits or ends, while another thread prints what its steps emit.

    A failed run is retried first. Only the work that did not complete runs again.
    """
    if run.status == "failed":
        run = rt.retry(run.id, wait=False)

    def narrate() -> None:
        for entry in rt.follow(run.id, after=run.seq):
            for news in entry.data["items"] if entry.kind == "emitted" else ():
                show(f"  {news}".rstrip())

    narrator = Thread(target=narrate, daemon=True)
    narrator.start()
    resumed = rt.resume(run.id)
    narrator.join()
    return resumed


def typed_unless_moved(rt: Runtime, run: Run, prompt: str) -> str | None:
    """A line from the keyboard, or None as soon as the run has moved, as by a decision in the console.

    On Windows, or without a terminal, it waits for the line. A submit with the run's version is then refused.
    """
    if os.name != "posix" or not sys.stdin.isatty():
        return input(prompt)
    import select
    import termios

    print(prompt, end="", flush=True)
    while not select.select([sys.stdin], [], [], 0.3)[0]:
        now = rt.get(run.id)
        if (now.version, now.status) != (run.version, run.status):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Half an answer must not begin the next one.
            show("\n  [answered elsewhere]")
            return None
    return input()


def command(store: str) -> str:
    """How to call `waystate` on this store from the user's shell. A URL may hold a password, so it is not shown."""
    words = ["waystate"] if shutil.which("waystate") else [os.path.relpath(sys.executable), "-m", "waystate"]
    if store != os.environ.get("WAYSTATE_STORE", "waystate.db"):
        words += ["--store", "URL" if "://" in store else store]
    if __package__ and not __package__.startswith("waystate."):
        words += ["--app", __package__]
    return shlex.join(words)
