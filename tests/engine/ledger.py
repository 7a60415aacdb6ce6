"""What steps really did, kept in files so that it is seen from any thread or process and outlasts a kill."""

import time
from pathlib import Path


def soon(condition, what="the condition", timeout=60):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.003)
    return value


class Ledger:
    """Given to steps as `deps`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.file = self.folder / "ledger.txt"
        self.file.touch()

    @property
    def lines(self):
        return self.file.read_text().splitlines()

    def mark(self, line):
        with self.file.open("a") as file:
            file.write(f"{line}\n")

    def count(self, line):
        return self.lines.count(line)

    def reached(self, line, times=1):
        soon(lambda: self.count(line) >= times, f"{line!r} in the ledger")

    def hold(self, line, step=None):
        """Mark the line, and stay until it is released or `step` is cancelled."""
        self.mark(line)
        gates = (self.folder / f"{line}.open", self.folder / "all.open")
        soon(lambda: any(gate.exists() for gate in gates) or (step and step.cancelled), f"{line!r} to be released")
        if step is not None and step.cancelled:
            self.mark(f"{line} cancelled")

    def release(self, line="all"):
        (self.folder / f"{line}.open").touch()
