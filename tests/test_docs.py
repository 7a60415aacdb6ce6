"""The examples in README.md and docs/ run, and their links lead somewhere.

A page becomes one script, with the page's line numbers, which runs in an empty folder:

- A `python` block is part of the script.
- A block with `title="NAME"` is first written to that file.
- In a `console` block, each `$ waystate ...` line runs in bash and must exit 0, or N if it ends in `# exits N`.
  `$ export NAME=value` and `$ NAME=$(waystate ...)` hold for the later commands. Nothing else in it is checked.
- Other blocks, such as `sh` and `text`, are only shown.
- `<!-- needs: local_model, postgres_url -->` asks for fixtures, which arrive as `VARIABLES` says.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.adapters.model import call, plan, serving
from tests.offline import OFFLINE

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Any other fixture goes by its name in capitals, and `mcp_servers` is put on PATH.
VARIABLES = {"local_model": "OPENAI_BASE_URL", "shop_model": "OPENAI_BASE_URL", "postgres_url": "DATABASE_URL"}
FENCE = re.compile(
    r"^ *(?P<fence>`{3,})(?P<language>[\w-]*)(?P<info>[^`\n]*)\n(?P<body>.*?)^ *(?P=fence) *$", re.M | re.S
)
COMMAND = re.compile(r"(\w+=\S* +)*waystate\b")
ASSIGNMENT = re.compile(r"""(?:export +)?(\w+)=(?:"?\$\(waystate\b.*\)"?|"[^"]*"|'[^']*'|\S*) *(?:#.*)?""")


def shell_script(body, variables):
    """Bash for one console block. Assignments are kept in the file `variables`, for later blocks."""
    kept = shlex.quote(str(variables))
    lines = ["set -o pipefail", f"source {kept}"]
    for command in re.findall(r"^\$ +(.*)", body.replace("\\\n", " "), re.M):
        assignment = ASSIGNMENT.fullmatch(command)
        if assignment or COMMAND.match(command):
            expected = found[1] if (found := re.search(r"# exits (\d+) *$", command)) else 0
            complaint = f'echo "exit $status, not {expected}:" {shlex.quote(command)} >&2'
            lines += [command, "status=$?", f"if ((status != {expected})); then {complaint}; exit 1; fi"]
        if assignment:
            lines.append(f"declare -p {assignment[1]} >> {kept}")
    return "\n".join(lines)


def script(text, variables):
    """The page as Python, line for line."""
    lines = [""] * (text.count("\n") + 1)
    for block in FENCE.finditer(text):
        opening, body = text.count("\n", 0, block.start()), textwrap.dedent(block["body"])
        if title := re.search(r'title="([^"]+)"', block["info"]):
            path = f"__import__('pathlib').Path({title[1]!r})"
            lines[opening] = f"{path}.parent.mkdir(parents=True, exist_ok=True); {path}.write_bytes({body.encode()!r})"
            lines[opening] += "; __import__('importlib').invalidate_caches()"
        elif block["language"] == "console":
            bash = ["bash", "-c", shell_script(body, variables)]
            lines[opening] = f"__import__('subprocess').call({bash!r}) and __import__('sys').exit('line {opening + 1}')"
        if block["language"] in ("python", "py"):
            lines[opening + 1 : opening + 1 + body.count("\n")] = body.split("\n")[:-1]
    return "\n".join(lines)


def run_page(text, folder, fixture):
    """Run a page under `folder`. Returns its output if it failed, or ended before its last block; else None."""
    empty, variables, finished, source = (folder / name for name in ("work", "variables", "finished", "page.py"))
    empty.mkdir()
    variables.touch()
    source.write_text(f"{script(text, variables)}\nopen({str(finished)!r}, 'w').close()\n", encoding="utf-8")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("WAYSTATE_", "OPENAI_"))}
    env |= OFFLINE
    path = [Path(sys.executable).parent, *os.get_exec_path()]
    for name in re.findall(r"\w+", " ".join(re.findall(r"<!-- *needs:(.*?)-->", text))):
        env[VARIABLES.get(name, name.upper())] = str(fixture(name))
        if name == "mcp_servers":
            path.insert(1, fixture(name))
        if name in ("local_model", "shop_model"):
            env["OPENAI_API_KEY"] = "unused"
    env |= {"PATH": os.pathsep.join(map(str, path)), "PYTHONPATH": str(empty), "PYTHONUNBUFFERED": "1"}
    with (folder / "output").open("w+", encoding="utf-8", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        code = subprocess.run([sys.executable, source], cwd=empty, env=env, timeout=150, **streams).returncode
        output.seek(0)
        return None if code == 0 and finished.exists() else f"The page stopped with exit {code}:\n{output.read()}"


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ +(.*?) *$", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for found in re.findall(r'\]\(([^)\s]+)|(?:src|srcset|href)="([^"]+)"|^\[[^\]^]+\]: +(\S+)', text, re.M):
        link = "".join(found)
        if not re.match(r"[a-z]+:", link):
            name, _, anchor = unquote(link).partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                yield link


@pytest.fixture
def shop_model():
    """A scripted model for the pages about agents. It refunds too early, looks the order up, and refunds again."""
    refund = call("refund", order="A-17", amount=120)
    with serving() as server:
        server.plans = {
            "Hello.": plan(answer="Hello!"),
            "Order A-17 arrived broken. Please refund it.": plan(refund, call("look_up_order", order="A-17"), refund),
        }
        yield server.url


@each_page
def test_the_examples_run(page, tmp_path, request):
    if failure := run_page(page.read_text(encoding="utf-8"), tmp_path, request.getfixturevalue):
        pytest.fail(f"{page.name}: {failure}", pytrace=False)


@each_page
def test_the_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Words.\n\n```python\nx = 1\n```\n```python\nassert x == 2\n```\n", "line 7"),
        ("```python\nraise SystemExit\n```\n", "exit 0"),
        ("```console\n$ waystate no-such-command\n```\n", "not 0: waystate no-such-command"),
        ("```console\n$ export A=b  # exits 1\n```\n", "exit 0, not 1"),
    ],
)
def test_a_wrong_example_is_caught(text, complaint, tmp_path):
    assert complaint in run_page(text, tmp_path, None)


def test_a_page_gets_its_files_and_fixtures(tmp_path):
    text = """<!-- needs: postgres_url -->
```yaml title="flows/a.yaml"
a: 1
```
```sh
exit 1
```
1. In a list:
   ```python
   import os
   assert (open("flows/a.yaml").read(), os.environ["DATABASE_URL"]) == ("a: 1\\n", "POSTGRES_URL")
   os.mkdir("ran")
   ```
"""
    assert run_page(text, tmp_path, str.upper) is None
    assert (tmp_path / "work" / "ran").exists()


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](page.md#a-b-c) [2](#gone) ![3](gone.png) [4](https://example.com) `x[5](y)`")
    assert list(broken_links(page)) == ["#gone", "gone.png"]
