"""Installed outside the checkout, with no extra or with one, it runs what it should or names the extra it needs."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.adapters.model import call, plan, serving
from tests.needs import lacking
from tests.offline import OFFLINE
from tests.release import extras
from tests.release.history import ROOT
from tests.release.tour import ENV, output, tour

NO_INDEX = re.compile("Failed to fetch|error sending request|network was disabled|Network connectivity is disabled")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# For each function of extras.py, the extra that it needs.
NEEDS = {
    **{name: name for name in ("cel", "otel", "postgres", "temporal", "langchain")},
    "ask": "llm",
    "pydantic_ai": "llm",
    "openai_agents": "openai-agents",
}
BRING_CEL = ("llm", "openai-agents", "langchain")
SERVERS = {"postgres": ("DATABASE_URL", "postgres_url"), "temporal": ("TEMPORAL_ADDRESS", "temporal_address")}
# Those that need a server come last, since the rest of the test is skipped without it.
EXTRAS = ["cel", "otel", *BRING_CEL, *SERVERS]
# The suite tries each extra from the wheel, and one from git. Before a release, set this to try them all from both.
EVERY_INSTALL = bool(os.environ.get("WAYSTATE_TEST_EVERY_INSTALL"))


def uv(folder, *words):
    """Run uv in `folder`. In the checkout it would obey the overrides in pyproject.toml, which no user gets."""
    program = shutil.which("uv", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    command = [program or lacking("uv is not installed."), *words]
    done = subprocess.run(command, cwd=folder, env=ENV, capture_output=True, text=True)
    if done.returncode and NO_INDEX.search(done.stderr):
        pytest.skip("No package index can be reached.")
    assert done.returncode == 0, done.stderr


def wheel(folder):
    """Built from the source archive, so that what that leaves out is missed too."""
    uv(folder, "build", "--python", sys.executable, "--out-dir", folder / "dist", ROOT)
    return next((folder / "dist").glob("*.whl")).as_uri()


def git_url(folder):
    """A new repository with what a commit of the working tree would hold."""
    repository = folder / "waystate.git"
    git = [shutil.which("git") or lacking("git is not installed."), "--git-dir", repository]
    output(folder, *git, "init", "--bare")
    git += ["--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=no"]
    output(ROOT, *git, "add", ".")
    output(ROOT, *git, "commit", "--no-verify", "--message", "A release")
    return f"git+{repository.as_uri()}"


class Environment:
    """A clean environment. It is used for one extra after another, so that each library is compiled only once."""

    def __init__(self, folder, source):
        self.folder, self.url, self.home = folder, source(folder), folder / "environment"
        self.programs = self.home / ("Scripts" if os.name == "nt" else "bin")
        uv(folder, "venv", "--python", sys.executable, self.home)

    def install(self, extra=None):
        """Install waystate with that extra, and remove every package that it does not need."""
        wanted = f"waystate{f'[{extra}]' if extra else ''} @ {self.url}"
        pinned = ("--constraint", ROOT / "requirements.txt")
        uv(self.folder, "pip", "install", "--python", self.home, "--exact", *pinned, wanted)

    def check_files(self):
        """Every file of the source is installed: py.typed, the console's templates and the demos' data too."""
        found = output(self.folder, self.programs / "python", "-c", "import waystate; print(waystate.__file__)")
        package = Path(found.strip()).parent
        assert package.resolve().is_relative_to(self.home.resolve())
        source = ROOT / "src/waystate"
        files = (file for file in source.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
        listed = [file.relative_to(source).as_posix() for file in files]
        assert {"py.typed", "console/static/console.css", "examples/publish/publish.yaml"} <= set(listed)
        assert [name for name in listed if not (package / name).is_file()] == []

    def try_features(self, **servers):
        """What came of each function of extras.py. A server that is not given has an address where none can be."""
        nowhere = {"DATABASE_URL": "postgresql://127.0.0.1:0/none", "TEMPORAL_ADDRESS": "127.0.0.1:0"}
        refund = call("refund", order="A-17")
        with serving() as model:
            script = plan(refund, call("look_up_order", order="A-17"), refund)
            model.plans = {"Hello.": plan(answer="Hello!"), extras.PROMPT: script}
            env = ENV | OFFLINE | nowhere | servers | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
            command = [self.programs / "python", "-I", extras.__file__]
            done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def check_features(self, extra=None, **servers):
        # The MCP SDK needs OpenTelemetry's API too, so tracing works without its extra.
        present = {extra, "otel", "cel" if extra in BRING_CEL else None}
        outcomes = self.try_features(**servers)
        assert outcomes.keys() == NEEDS.keys()
        for feature, needed in NEEDS.items():
            wanted = "works" if needed in present else rf"MISSING_EXTRA: .*its extra '{needed}'.*"
            assert re.fullmatch(wanted, outcomes[feature], re.S), (
                f"With the extra {extra}: {feature}: {outcomes[feature]}"
            )


def test_every_extra_is_tried():
    assert set(EXTRAS) == set(NEEDS.values()) == set(PROJECT["optional-dependencies"])


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_install_runs_what_it_should_and_names_the_extra_for_the_rest(source, tmp_path, request):
    environment = Environment(tmp_path, source)
    waystate = environment.programs / "waystate"
    environment.install()
    environment.check_files()
    assert output(tmp_path, waystate, "--version") == f"waystate {PROJECT['version']}\n"
    tour(tmp_path, waystate)
    refused = subprocess.run([waystate, "demo", "support"], cwd=tmp_path, env=ENV, capture_output=True, text=True)
    assert refused.returncode and "its extra 'llm'" in refused.stderr and "Traceback" not in refused.stderr
    environment.check_features()

    tried = EXTRAS if source is wheel or EVERY_INSTALL else ["cel"]
    for extra in tried:
        environment.install(extra)
        variable, fixture = SERVERS.get(extra, (None, None))
        environment.check_features(extra, **({variable: request.getfixturevalue(fixture)} if fixture else {}))
        if extra == "llm":
            output(tmp_path, waystate, "demo", "support")
