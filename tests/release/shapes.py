"""What each command prints with `--json`: `python -m tests.release.shapes` runs them all, and prints keys and types.

A line is `json COMMAND PATH: TYPES`, with the types that were seen there. In a path, `[]` is an item of an array,
`[KIND]` is a journal entry of that kind, and `*` stands for keys that are names or ids. A user's own value is `any`.
"""

import json
import os
import re
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import chdir, closing, redirect_stdout
from importlib import import_module
from io import StringIO
from pathlib import Path
from unittest.mock import patch

from tests.offline import OFFLINE
from waystate import Runtime, cli

HERE = Path(__file__).resolve().parent
TYPES = {dict: "object", list: "array", str: "string", int: "number", float: "number", bool: "boolean"}
USERS_OWN = re.compile(r"\.(context|inputs?|memory|arguments|args|result|schema|details|prefill|old|new)$|.\.output$")
# The engine's own records. That an entry has them is pinned, but not what is inside.
PRIVATE = re.compile(r"\]\.data\.(?!error$)\w+$")
KEYED_BY_NAME = re.compile(r"\.(labels|transitions|changes|verified|broken|refused|other_workflows|stale)$")
AMOUNT, ITEMS = '{"amount": 120}', '{"items": ["tea"]}'
FINANCE = ("--human", "ana", "--role", "finance")


def walk(value, path=""):
    """Each (path, type) in a value."""
    if USERS_OWN.search(path):
        yield path, "any"
        return
    yield path, "null" if value is None else TYPES[type(value)]
    if PRIVATE.search(path):
        return
    if isinstance(value, list):
        for item in value:
            yield from walk(item, f"{path}[]")
    elif isinstance(value, dict):
        is_keyed = KEYED_BY_NAME.search(path) and "code" not in value
        for key, item in value.items():
            owner = f"[{value['kind']}]" if key == "data" and "seq" in value else path
            yield from walk(item, f"{owner}.{'*' if is_keyed else key}")


class Commands:
    """Runs commands, and keeps the types that each has printed at each path."""

    def __init__(self):
        self.seen = defaultdict(set)

    def __call__(self, name, *words, exits=0, app="shapes_app.py"):
        with redirect_stdout(StringIO()) as printed:
            code = cli.main(["--json", "--app", app, name, *words])
        text = printed.getvalue()
        assert code == exits, f"waystate {name} {words} exited {code}: {text}"
        values = [json.loads(each) for each in re.split(r"\n(?=[\[{])", text)]
        for value in values:
            is_error = isinstance(value, dict) and list(value) == ["error"]
            for path, kind in walk(value):
                self.seen["(error)" if is_error else name, path].add(kind)
        return values[-1]

    def lines(self):
        for (name, path), kinds in sorted(self.seen.items()):
            yield f"json {name} {path or '.'}: {' | '.join(sorted(kinds))}"


def define(run):
    run("--version")
    run("check")
    Path("broken.py").write_text(BROKEN)
    run("check", app="broken.py", exits=1)
    Path("warned.yaml").write_text(WARNED)
    run("check", app="warned.yaml")
    run("draw", "--workflow", "order")
    run("draw", "--workflow", "order", "--output", "order.dot")
    run("demo")
    run("demo", "team", "--copy", "copied")
    run("demo", "team", "--store", "demo.db")

    def use(id, name, **arguments):
        return {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": arguments}]}

    answer = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "2", "content": "found"}]}
    messages = [use("1", "refund", order="A", amount=120), use("2", "look_up", order="A"), answer]
    messages.append(messages[0])
    lines = [json.dumps(each) for each in (messages, [{"id": "first", "messages": messages}])]
    Path("recorded.jsonl").write_text("\n".join([*lines, "{broken"]))
    run("replay", "recorded.jsonl", "--workflow", "clerk", exits=1)


def act(run):
    run("start", "order", ITEMS, "--id", "order", "--label", "desk=tea")
    run("send", "order", "later", AMOUNT, "--key", "sent")
    run("submit", "order", "repack", "--key", "submitted")
    run("submit", "order", "release", exits=1)
    run("start", "order", app="broken.py", exits=1)
    with Runtime("waystate.db", import_module("shapes_app").workflows) as rt:
        rt.permit("order", "erase", {})
        rt.record("order", rt.permit("order", "look_up", {"order": "A"}).call_id, result={"total": 150})
        rt.record("order", rt.permit("order", "look_up", {"order": "B"}).call_id, error="It is down.")
        rt.permit("order", "refund", {"order": "A", "amount": 5})
        rt.permit("order", "refund", {"order": "A", "amount": 120})

    (approval,) = run("start", "clerk", "--id", "clerk")["pending"]
    run("inbox")
    run("approve", approval, "approve", *FINANCE)
    run("send", "clerk", "arrived")
    (question,) = run("resume", "clerk")["pending"]
    run("inbox")
    run("show", question)
    run("approve", question, "approve", "--human", "ana")

    run("start", "ticket", "--id", "ticket")
    run("drive", "ticket", "--model", "test", "--prices", "1,2")
    run("approve", "ticket", "approve", "--human", "ana")

    Path("site").mkdir()
    Path("site/a.txt").write_text("The first page.\n")
    run("start", "site", "--id", "site")
    run("watch", "site", "--once")
    Path("site/a.txt").rename("site/b.txt")
    run("watch", "site", "--once")
    Path("site/b.txt").unlink()
    Path("site/b.txt").symlink_to("../shapes_app.py")
    run("watch", "site", "--once", exits=1)

    run("start", "order", ITEMS, "--id", "queued", "--no-wait")
    run("worker", "--until-idle")
    with patch("uvicorn.Server.run"):
        run("console", "--port", "0", "--human", "ana")


def operate(run):
    run("start", "order", '{"items": ["gin"]}', "--id", "failed", exits=1)
    run("retry", "failed", "--limit", "cost=20", exits=1)
    run("resolve", "failed", run("show", "failed")["error"]["task_id"], "12")
    run("cancel", run("fork", "failed")["id"])
    run("migrate", "--dry-run")
    Path("changed.py").write_text(CHANGED)
    run("migrate", "--dry-run", app="changed.py", exits=1)
    run("delete", "ticket", "--dry-run")


def look(run):
    for each in run("list"):
        run("show", each["id"])
        run("history", each["id"])
    run("history", "ticket", "--follow")
    run("diff", "order", "0")
    run("verify")
    run("copy", "waystate.db", "backup.db", "ticket")
    with closing(sqlite3.connect("waystate.db", isolation_level=None)) as database:
        database.execute("UPDATE entries SET data = replace(data, 'tea', 'gin') WHERE data LIKE '%desk%'")
    run("verify", exits=1)
    run("copy", "waystate.db", "backup.db", exits=1)


BROKEN = """
from waystate import Rule, Workflow
order, lost = Workflow("order", rules=[Rule(reach="shipped", after="release")]), Workflow("lost")
order.state("review", to={"release": "shipped", "skip": "shipped"})
order.state("shipped", terminal=True)
lost.state("start", to="nowhere")
"""
CHANGED = """
from waystate import Migration, Workflow
order = Workflow("order", version=2, migrations={1: Migration(states={"review": "checked"})})
clerk = Workflow("clerk")
for each in (order, clerk):
    each.state("checked", to="shipped")
    each.state("shipped", terminal=True)
"""
WARNED = """
version: "1"
connections: {files: {kind: mcp, command: never-started}}
capabilities: {pay: {executor: {kind: cli, command: never-run}}}
proxy:
  import: [{connection: files}]
  expose: [{capability: pay}]
workflows:
  refund:
    rules: [{reach: paid, after: approve, by: human}]
    initialState: asked
    states:
      asked: {transitions: {approve: {actor: human, target: approved}}}
      approved: {transitions: {pay: {target: paid, executor: {capability: pay}}}}
      paid: {terminal: true}
"""


def main():
    run = Commands()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(OFFLINE, XDG_STATE_HOME=folder, WAYSTATE_STORE="waystate.db")
        shutil.copy(HERE / "shapes_app.py", folder)
        for part in (define, act, operate, look):
            part(run)
    print(*run.lines(), sep="\n")


if __name__ == "__main__":
    main()
