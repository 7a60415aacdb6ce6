"""A client's `mcpServers` file, included as it is."""

import os

from waystate.config import load_config

VS_CODE = """\ufeff// Servers of this project
{
\t"inputs": [{"id": "api-key", "type": "promptString"}],
\t"servers": {
\t\t/* The tracker,
\t\t   on the web. */
\t\t"tracker": {"type": "http", "url": "https://example.com//mcp", "headers": {"X-Key": "${input:api-key}"},},
\t\t"notes": {"command": "node", "args": ["${workspaceFolder}/notes.js"], "envFile": ".env"}
\t}
}
"""


def connections(written, name, content):
    written(content, name)
    config = load_config(written({"include": [name]}))
    return {name: each.declared for name, each in config.connections.items()}, config.warnings


def test_servers_become_connections_and_the_clients_own_settings_are_left(written, monkeypatch):
    monkeypatch.setenv("LEVEL", "debug")
    variables = {"A": "${env:TOKEN}", "B": "${LEVEL:-info}", "C": "${ABSENT_HERE:-info}", "D": None, "E": "${userHome}"}
    servers = {
        "notes": {
            "type": "stdio",
            "command": "node",
            "args": ["n.js"],
            "env": variables,
            "cwd": "~",
            "autoApprove": [],
        },
        "wind": {"serverUrl": "https://example.com/sse", "headers": None},
        "off": {"command": "node", "disabled": True},
    }
    found, warnings = connections(written, "desktop.json", {"mcpServers": servers, "preferences": {}, "version": 2})
    expanded = {"A": "${TOKEN}", "B": "${LEVEL}", "C": "info", "E": os.path.expanduser("~")}
    assert found == {
        "notes": {"kind": "mcp", "command": "node", "args": ["n.js"], "env": expanded, "workingDirectory": "~"},
        "wind": {"kind": "mcp", "url": "https://example.com/sse"},
    }
    assert warnings == ()


def test_an_editors_file_may_have_comments_and_tabs_and_keeps_its_lines(written, tmp_path):
    found, (warning,) = connections(written, ".vscode/mcp.json", VS_CODE.replace("\n", "\r\n").encode())
    assert found["tracker"] == {"kind": "mcp", "url": "https://example.com//mcp", "headers": {"X-Key": "${API_KEY}"}}
    assert found["notes"]["args"] == [f"{tmp_path}/notes.js"]
    assert warning.line == 8 and "'envFile' of the server 'notes' has no effect" in warning.message


def test_a_clients_list_of_tools_is_not_dropped_in_silence(written):
    _, (warning,) = connections(written, "a.json", {"mcpServers": {"git": {"command": "g", "excludeTools": ["push"]}}})
    assert "Use 'include' or 'exclude'" in warning.message


def test_the_including_file_can_add_to_a_server_and_servers_can_be_pasted(written):
    written({"mcpServers": {"git": {"command": "g"}}}, "a.json")
    own = {
        "include": ["a.json"],
        "connections": {"git": {"workingDirectory": "/"}},
        "mcpServers": {"b": {"command": "b"}},
    }
    found = load_config(written(own)).connections
    assert (found["git"].declared["workingDirectory"], found["b"].kind) == ("/", "mcp")


def test_mistakes_have_their_lines(problems):
    assert problems({"mcpServers": []}) == ["flow.yaml:2: 'mcpServers' must be a map, with an entry for each server."]
    twice = {"connections": {"a": {"kind": "mcp", "command": "a"}}, "mcpServers": {"a": {}, "b": 1, "c": {}}}
    found = " ".join(problems(twice))
    assert all(words in found for words in ("under 'connections' too", "'b' must be a map", "'c' has no 'command'"))
