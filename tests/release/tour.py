"""What a new user tries first: every demo, and the console. `command` is how they say `waystate`."""

import json
import os
import re
import subprocess
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

# For each demo: its arguments, and the status that it leaves its run in. The chat goes on until its budget is used up.
DEMOS = {
    "chat": (["--delay", "0"], "failed"),
    "debug": ([], "completed"),
    "publish": ([], "completed"),
    "research": (["What does the with statement do?", "--delay", "0"], "completed"),
    "team": ([], "waiting"),
    "website": ([], "waiting"),
}
ENV = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("WAYSTATE_", "PYTHON", "VIRTUAL_ENV", "GIT_"))
}


def output(folder, *words):
    done = subprocess.run(words, cwd=folder, env=ENV, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), f"{words}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def tour(folder, *command):
    def answer(*words):
        return json.loads(output(folder, *command, "--json", *words))

    assert [demo["name"] for demo in answer("demo")] == sorted([*DEMOS, "support"])  # That one needs an extra.
    for name, (arguments, _) in DEMOS.items():
        output(folder, *command, "demo", name, *arguments)
    runs = answer("list")
    assert {run["workflow"]: run["status"] for run in runs} == {name: status for name, (_, status) in DEMOS.items()}
    output(folder, *command, "verify")

    words = [*command, "console", "--port", "0", "--human", "ana", "--json"]
    with subprocess.Popen(words, cwd=folder, env=ENV, stdout=subprocess.PIPE, text=True) as console:
        try:
            link = json.loads(console.stdout.readline())["url"]
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
            with browser.open(link) as entered:
                home = entered.url

            def page(address):
                with browser.open(urljoin(home, address)) as response:
                    return response.read().decode()

            for run in runs:
                assert run["id"] in page("runs")
                assert "<svg" in page(f"run?id={run['id']}")
            files = re.findall(r'<(?:link|script) [^>]*(?:href|src)="([^"]+)"', page("inbox"))
            assert len(files) >= 3
            assert all(map(page, files))
        finally:
            console.kill()
