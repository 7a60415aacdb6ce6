"""With what others wrote: the git and filesystem servers behind the gateway, and three kinds of client in front."""

import asyncio
import json
import os
import shutil
import subprocess
import sys

import pytest
from mcp import StdioServerParameters, stdio_client

from tests.gateway.harness import HERE, WAYSTATE, Site
from tests.needs import lacking
from tests.services import program
from waystate import Runtime

# The same commits get the same ids.
WHO = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in
       {"NAME": "Ana", "EMAIL": "ana@example.com", "DATE": "2026-01-01T00:00:00+0000"}.items()}  # fmt: skip
PNG = bytes.fromhex("89504e470d0a1a0a0000000d49484452")


def calls(repo):
    git = {"repo_path": str(repo)}
    files = [
        ("write_file", {"path": f"{repo}/otters.txt", "content": "Ötters 🦦\n"}),
        ("edit_file", {"path": f"{repo}/otters.txt", "edits": [{"oldText": "🦦", "newText": "swim"}]}),
        ("read_text_file", {"path": f"{repo}/otters.txt"}),
        ("read_media_file", {"path": f"{repo}/logo.png"}),
        ("list_directory", {"path": str(repo)}),
        ("search_files", {"path": str(repo), "pattern": "*.txt"}),
        ("read_text_file", {"path": f"{repo}/absent.txt"}),
        ("list_allowed_directories", {}),
    ]
    gits = [
        ("git_status", git),
        ("git_add", git | {"files": ["otters.txt"]}),
        ("git_diff_staged", git),
        ("git_commit", git | {"message": "Add otters"}),
        ("git_log", git),
        ("git_create_branch", git | {"branch_name": "river"}),
        ("git_branch", git | {"branch_type": "local"}),
        ("git_checkout", git | {"branch_name": "absent"}),
    ]
    return [["files", *call] for call in files] + [["git", *call] for call in gits]


@pytest.fixture
def project(tmp_path, mcp_servers, node_modules):
    """A site whose servers come from a client's own file. `reset()` makes its repository anew."""
    repo, filesystem = tmp_path / "repo", node_modules / "@modelcontextprotocol/server-filesystem/dist/index.js"
    if not filesystem.exists():
        lacking("the filesystem server is not installed; .ci/install gets it")

    def reset():
        shutil.rmtree(repo, ignore_errors=True)
        repo.mkdir()
        (repo / "logo.png").write_bytes(PNG)
        for words in (["init"], ["commit", "--allow-empty", "-m", "Begin"]):
            subprocess.run(["git", *words], cwd=repo, env=os.environ | WHO, check=True, capture_output=True)

    servers = {
        "git": {"command": str(mcp_servers / "mcp-server-git"), "args": ["-r", str(repo)], "env": WHO},
        "files": {"command": program("node"), "args": [str(filesystem), str(repo)]},
    }
    rules = [{"tool": "git_commit", "after": "git_diff_staged", "since": "git_add"}]
    states = {"open": {"transitions": {"finish": {"target": "done"}}}, "done": {"terminal": True}}
    app = {
        "include": [".mcp.json"],
        "proxy": {"import": [{"connection": name} for name in servers]},
        "workflows": {"code": {"rules": rules, "initialState": "open", "states": states}},
    }
    reset()
    with Site(tmp_path, app) as site:
        site.write(".mcp.json", {"mcpServers": servers})
        site.repo, site.reset, site.servers = repo, reset, servers
        site.gateway = {
            "command": sys.executable,
            "args": [*WAYSTATE[1:], "serve", *site.options, "--workflow", "code"],
        }
        site.gateway["env"] = dict(os.environ)
        yield site


def with_python(site, servers, mode):
    """The tools and the answers, as they came."""
    opened = {}
    for server in servers.values():
        if id(server) not in opened:
            opened[id(server)] = site._caller(stdio_client(StdioServerParameters(**server), site._errors), mode)
    tools = [tool for caller in opened.values() for tool in caller.ask("tools/list")["tools"]]
    answers = [
        opened[id(servers[name])].ask("tools/call", name=tool, arguments=given)
        for name, tool, given in calls(site.repo)
    ]
    for answer in answers:  # These name the protocol and the server that answers.
        answer.pop("resultType", None)
        assert answer.pop("_meta", {}).keys() <= {"io.modelcontextprotocol/serverInfo"}
    return {"tools": tools, "answers": answers}


def compare(site, through):
    direct = through(site.servers)
    site.reset()
    governed = through(dict.fromkeys(site.servers, site.gateway))
    assert governed["answers"] == direct["answers"]
    assert [bool(answer.get("isError")) for answer in direct["answers"]].count(True) == 2
    assert governed["tools"][-1]["name"] == "finish"
    assert sorted(governed["tools"][:-1], key=lambda it: it["name"]) == sorted(
        direct["tools"], key=lambda it: it["name"]
    )
    with Runtime(site.store) as rt:
        (run,) = rt.list()
        assert [entry.kind for entry in rt.history(run.id)].count("recorded") == len(calls(site.repo))


def test_the_python_client_gets_the_same_tools_and_answers_as_without_it(project, mode):
    compare(project, lambda servers: with_python(project, servers, mode))


def test_the_typescript_client_gets_the_same_tools_and_answers_as_without_it(project, node_modules):
    def through(servers):
        command = [program("node"), HERE / "transparent" / "caller.mjs", node_modules]
        plan = json.dumps({"servers": servers, "calls": calls(project.repo)})
        done = subprocess.run(command, cwd=project.folder, input=plan, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    compare(project, through)


def test_an_agent_on_a_real_model_works_through_it(project, local_model):
    """The small model has no tool calls of its own, so it writes each as JSON that must fit the listed schema."""
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai import Agent, ModelResponse, NativeOutput, StructuredDict, TextPart, ToolCallPart
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("smollm2", provider=OpenAIProvider(base_url=local_model, api_key="x"))
    plan, made, read = ["git_commit", "list_allowed_directories", "git_status", "finish"], [], []

    async def turn(messages, info):
        read.append(str(messages[-1].parts[-1].content))
        if not plan:
            return ModelResponse([TextPart("Done")])
        name = plan.pop(0)
        schema = next(tool.parameters_json_schema for tool in info.function_tools if tool.name == name)
        short = {key: each | {"maxLength": 120} for key, each in schema.get("properties", {}).items()}
        output = NativeOutput(StructuredDict(schema | {"properties": short, "additionalProperties": False}))
        prompt = f"{read[-1]}\nWrite the arguments of {name}. The repo_path is {project.repo}"
        made.append((name, (await Agent(model, output_type=output).run(prompt)).output))
        return ModelResponse([ToolCallPart(*made[-1])])

    async def work():
        toolset = MCPToolset(StdioTransport(**project.gateway, keep_alive=False), init_timeout=60)
        return await Agent(FunctionModel(turn), toolsets=[toolset]).run("Commit the changes.")

    assert asyncio.run(work()).output == "Done"
    assert read[1].startswith("Call git_diff_staged before git_commit.") and str(project.repo) in read[2]
    assert read[4].startswith("State: done.")
    with Runtime(project.store) as rt:
        (run,) = rt.list()
        decided = [entry for entry in rt.history(run.id) if entry.kind in ("permitted", "denied")]
    assert [(entry.data["tool"], entry.data["arguments"]) for entry in decided] == made[:3]
    assert ([entry.kind for entry in decided], run.status) == (["denied", "permitted", "permitted"], "completed")
