"""Installed with no extras, outside the checkout, it runs every demo and the console."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import lacking
from tests.release.tour import ENV, output, tour

ROOT = Path(__file__).resolve().parents[2]
NO_INDEX = re.compile("Failed to fetch|error sending request|network was disabled|Network connectivity is disabled")


def uv(*words):
    program = shutil.which("uv", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    done = subprocess.run([program or lacking("uv is not installed."), *words], env=ENV, capture_output=True, text=True)
    if done.returncode and NO_INDEX.search(done.stderr):
        pytest.skip("No package index can be reached.")
    assert done.returncode == 0, done.stderr


def wheel(folder):
    """Built from the source archive, so that what that leaves out is missed too."""
    uv("build", "--python", sys.executable, "--out-dir", folder / "dist", ROOT)
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    """A new repository with what a commit of the working tree would hold."""
    repository = folder / "waystate.git"
    git = [shutil.which("git") or lacking("git is not installed."), "--git-dir", repository]
    output(folder, *git, "init", "--bare")
    git += ["--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=no"]
    output(ROOT, *git, "add", ".")
    output(ROOT, *git, "commit", "--no-verify", "--message", "A release")
    return f"git+{repository.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_install_runs_every_demo_and_the_console(source, tmp_path):
    environment = tmp_path / "environment"
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    uv("venv", "--python", sys.executable, environment)
    uv("pip", "install", "--python", environment, "--constraint", ROOT / "requirements.txt", source(tmp_path))

    look = "import json, importlib.util as u; print(json.dumps([u.find_spec(n) and u.find_spec(n).origin for n in %r]))"
    names = ["waystate", "psycopg", "temporalio", "pydantic_ai"]
    home, *extras = json.loads(output(tmp_path, programs / "python", "-c", look % names))
    assert Path(home).resolve().is_relative_to(environment.resolve())
    assert Path(home).with_name("py.typed").exists()
    assert not any(extras)
    tour(tmp_path, programs / "waystate")
    refused = subprocess.run([programs / "waystate", "demo", "support"], cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode and "its extra 'llm'" in refused.stderr and "Traceback" not in refused.stderr
