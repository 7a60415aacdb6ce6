"""With what others wrote: real servers behind the gateway, and another SDK's client in front."""

import json
import subprocess

from tests.gateway.harness import HERE, WAYSTATE
from tests.gateway.upstream import IMAGE
from tests.services import program


def test_git_and_time_servers_are_governed_and_a_commit_waits_for_a_person(site, tmp_path, mcp_servers):
    repo = tmp_path / "repo"

    def git(*words):
        return subprocess.run(["git", "-C", repo, *words], check=True, capture_output=True, text=True).stdout

    repo.mkdir()
    git("init")
    git("config", "user.name", "Ana")
    git("config", "user.email", "ana@example.com")
    git("commit", "--allow-empty", "-m", "Begin")
    (repo / "otters.txt").write_text("otters\n")
    paths = {"repo_path": "$.input.repo", "message": "$.input.message"}
    commit = {"kind": "mcp", "connection": "git", "tool": "git_commit", "map": paths}
    states = {
        "review": {"transitions": {"approve": {"actor": "human", "target": "approved"}}},
        "approved": {"transitions": {"commit": {"actor": "deterministic", "target": "done", "executor": commit}}},
        "done": {"terminal": True},
    }
    imports = [{"connection": "git", "include": ["git_status", "git_add"]}, {"connection": "time", "prefix": "time"}]
    gateway = site(
        {
            "connections": {
                "git": {"kind": "mcp", "command": str(mcp_servers / "mcp-server-git"), "args": ["-r", str(repo)]},
                "time": {"kind": "mcp", "command": str(mcp_servers / "mcp-server-time")},
            },
            "proxy": {"import": imports},
            "workflows": {"commit": {"initialState": "review", "states": states}},
        }
    )
    call = gateway.open("stdio")
    assert call("gateway.search", query="convert between timezones")["items"][0]["item"]["id"] == "time.convert_time"
    run = call.start()
    assert run.rels == ["git_add", "git_status", "time.convert_time", "time.get_current_time"]
    run = call.submit(run, "time.convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert "T21:00:00+09:00" in json.dumps(run.last)
    assert call.submit(run, "time.get_current_time").code == "INPUT_SCHEMA_VIOLATION"
    assert call.submit(run, "time.get_current_time", timezone="Nowhere/Town").code == "EXECUTOR_FAILED"
    run = call.submit(run, "git_add", repo_path=str(repo), files=["otters.txt"])
    assert "new file:   otters.txt" in json.dumps(call.submit(run, "git_status", repo_path=str(repo)).last)

    change = call.start("commit", repo=str(repo), message="Add otters")
    assert call.submit(change, "approve").code == "ACTOR_MISMATCH"
    assert git("log", "--format=%s") == "Begin\n"
    assert gateway.command("approve", change.id).returncode == 0
    assert (call.get(change).status, git("log", "--format=%s")) == ("completed", "Add otters\nBegin\n")


def test_the_typescript_client_walks_a_workflow(desk, node_modules):
    target = [desk.url] if hasattr(desk, "url") else [*WAYSTATE, "serve", *desk.options]
    command = [program("node"), HERE / "client.mjs", node_modules, *target]
    done = subprocess.run(command, cwd=desk.folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    seen = {"tools": 7, "state": "review", "refused": "ACTOR_MISMATCH", "image": IMAGE}
    assert json.loads(done.stdout) == seen | {"unknown": [True, "UNKNOWN_RUN"]}
