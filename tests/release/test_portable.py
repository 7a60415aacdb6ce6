"""Nothing that only Unix has is needed to import or run it. This stands in for Windows, and is no test on Windows."""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.release import without_unix
from tests.release.surface import SOURCE
from tests.release.tour import ENV, output, tour

COMMAND = (sys.executable, without_unix.__file__)


def hidden(folder, script):
    start = f"import runpy; runpy.run_path({without_unix.__file__!r})['hide']()\n"
    return output(folder, sys.executable, "-c", start + script)


def test_what_is_hidden_is_really_out_of_reach(tmp_path):
    script = """
for line in ("import fcntl", "from os import fork", "import signal; signal.SIGHUP", "import os; os.O_NOFOLLOW"):
    try:
        exec(line, {"__name__": "waystate.new"})
    except (ImportError, AttributeError):
        print("hidden")
"""
    assert hidden(tmp_path, script).split() == ["hidden"] * 4


def test_every_module_imports_and_a_bag_is_saved(tmp_path):
    files = (file.relative_to(SOURCE.parent).with_suffix("") for file in SOURCE.rglob("*.py"))
    modules = sorted(".".join(file.parts).removesuffix(".__init__") for file in files if file.name != "__main__")
    script = f"""
import importlib
for name in {modules!r}:
    importlib.import_module(name)
from waystate import StateBag
for number in (1, 2):
    StateBag({{"n": number}}).save("bag.json")
print(StateBag.load("bag.json")["n"])
"""
    assert hidden(tmp_path, script) == "2\n"


def test_every_demo_and_the_console_run(tmp_path):
    tour(tmp_path, *COMMAND)


def test_the_gateway_and_a_worker_run(tmp_path):
    app = ("--app", Path(__file__).with_name("stored") / "refund.yaml")
    client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    start = {"name": "workflow.start", "arguments": {"definitionId": "refund", "input": {"amount": 5}}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "serve", *app], cwd=tmp_path, env=ENV, text=True, **pipes) as gateway:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=gateway.stdin, flush=True)
            return json.loads(gateway.stdout.readline())["result"] if "id" in message else None

        send(id=1, method="initialize", params=client)
        send(method="notifications/initialized")
        run = send(id=2, method="tools/call", params=start)["structuredContent"]["workflow"]["id"]
    assert gateway.returncode == 0
    output(tmp_path, *COMMAND, "approve", run, "--human", "ana", "--no-wait", *app)
    assert "completed in 'paid'" in output(tmp_path, *COMMAND, "worker", "--until-idle", *app)


def test_no_source_uses_an_argument_or_a_format_that_only_unix_takes():
    unix = re.compile(r"dir_fd|preexec_fn|pass_fds|process_group|%-[a-zA-Z]|strftime\(.*%[sklP]")
    files = [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.html")]
    assert [(file.name, found) for file in files for found in unix.findall(file.read_text("utf-8"))] == []
