"""The files of the first release, read from the repository's history."""

import shutil
import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

from tests.needs import lacking

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "1481a59"


def extract(folder, *paths):
    """Write those paths of the release into `folder`, and return it."""
    command = ["git", "archive", RELEASE, *paths]
    archive = shutil.which("git") and subprocess.run(command, cwd=ROOT, capture_output=True)
    if not archive or archive.returncode:
        lacking(f"this checkout has no history that leads to commit {RELEASE}")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return folder
