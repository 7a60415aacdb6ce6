"""The environment of their own that the other libraries are installed in."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.process import ROOT, Workloads

PEERS = ROOT / ".venv-peers" / "bin" / "python"


@cache
def install() -> None:
    uv = Path(sys.executable).with_name("uv")
    if not PEERS.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, PEERS.parents[1]], check=True)
    wanted = Path(__file__).with_name("requirements.txt")
    subprocess.run([uv, "pip", "install", "--quiet", "--python", PEERS, "--requirement", wanted], check=True)


def peer(module: str) -> Workloads:
    """The workloads of that module of this package, with the libraries installed."""
    install()
    return Workloads(f"peers.{module}", PEERS)
