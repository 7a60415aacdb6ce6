"""Running a workload in a fresh process, so that it inherits no threads, caches or garbage."""

import ast
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.deadline import GAVE_UP
from benchmarks.settings import DEADLINE

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT = DEADLINE + 60  # For a workload that has no deadline of its own, or is too stuck to notice it.
NO_TELEMETRY = {
    "BURR_TELEMETRY_ENABLED": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_ENDPOINT": "http://127.0.0.1:0",
}


class Failed(Exception):
    """A workload could not be measured."""


class Unfinished(Failed):
    """A workload was still going at its deadline."""


@dataclass(frozen=True)
class Workloads:
    """A module of this package, and the Python that runs its workloads. Imports look in `source` first."""

    module: str
    interpreter: str | Path = sys.executable
    source: Path | None = None

    def python(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run the interpreter to its end."""
        environment = {**os.environ, **NO_TELEMETRY, "PYTHONDONTWRITEBYTECODE": ""}
        if self.source:
            environment["PYTHONPATH"] = str(self.source)
        command = [self.interpreter, *arguments]
        try:
            done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            raise Unfinished(f"{' '.join(arguments)} did not finish in {TIMEOUT:g} s.") from None
        if done.returncode == GAVE_UP:
            raise Unfinished(f"{self.module}: {done.stderr.splitlines()[-1]}")
        if done.returncode:
            raise Failed(f"{' '.join(arguments)} failed:\n{done.stderr[-4000:]}")
        return done

    def process(self, workload: str, store: str, size: int, *flags: str) -> subprocess.CompletedProcess[str]:
        """The finished process that called `workload(store, size)`. The flags are the interpreter's."""
        return self.python(*flags, "-m", "benchmarks.once", self.module, workload, str(size), store)

    def run(self, workload: str, store: str, size: int) -> Any:
        """What `workload(store, size)` gives, which must be made of literals."""
        return ast.literal_eval(self.process(workload, store, size).stdout)
