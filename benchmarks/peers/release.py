"""The released waystate, taken from the repository's history, which today's must be no slower than."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.floor import scratch
from benchmarks.process import ROOT, Failed, Workloads

COMMIT = "1481a59"


def archive() -> bytes:
    try:
        done = subprocess.run(["git", "archive", "--format=tar", COMMIT, "src"], cwd=ROOT, capture_output=True)
    except FileNotFoundError:
        raise Failed(f"The release is taken from commit {COMMIT} with git, which is not installed.") from None
    if done.returncode:
        raise Failed(
            f"The release, commit {COMMIT}, is not in this clone ({done.stderr.decode().strip()}). "
            "Use a full clone, or run `git fetch --unshallow`."
        )
    return done.stdout


@contextmanager
def released() -> Iterator[Workloads]:
    """Today's workloads on the release's source."""
    with scratch() as path:
        folder = Path(path).parent
        subprocess.run(["tar", "-xf", "-"], cwd=folder, input=archive(), check=True)
        workloads = Workloads("workloads", source=folder / "src")
        imported = workloads.python("-c", "import waystate; print(waystate.__file__)").stdout.strip()
        if not Path(imported).is_relative_to(folder):
            raise Failed(f"The release was unpacked in {folder}, but Python imports {imported} in its place.")
        yield workloads
