"""Reading the `mcpServers` of a desktop client's or an editor's config file as connections."""

import os
import re

from waystate.config.findings import Findings, Items, Map, where
from waystate.values.strict import Json

# VS Code says `servers`.
_LISTS = ("mcpServers", "servers")
_OURS = ("workflows", "connections", "capabilities", "proxy", "include")
_KEYS = {key: key for key in ("command", "args", "env", "url", "headers")} | {
    "cwd": "workingDirectory",
    "httpUrl": "url",
    "serverUrl": "url",
}
# What only concerns the client, or is found out from the server.
_UNNEEDED = ("type", "transport", "disabled", "description", "timeout", "autoApprove", "alwaysAllow", "trust")
_EDITORS = (".vscode", ".cursor", ".gemini", ".roo")
_VARIABLE = re.compile(r"\$\{(?:(?P<source>env|input):)?(?P<name>[\w.-]+)(?::-(?P<default>[^{}]*))?\}")
_HAS_SERVERS = re.compile(r'"(?:mcpServers|servers)"\s*:')
_TEXT_OR_NOISE = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/|\t', re.DOTALL)


def without_comments(text: str) -> str:
    """A client's config file without the comments and tabs that editors allow. Line numbers are kept."""
    if not text.lstrip().startswith(("{", "/")) or not _HAS_SERVERS.search(text):
        return text
    return _TEXT_OR_NOISE.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)


def with_servers(body: Map, path: str, findings: Findings) -> Map:
    """The document with its `mcpServers` moved under `connections`. The other keys of a client's file are ignored."""
    key = next((key for key in _LISTS if key in body), None)
    if key is None:
        return body
    found, servers = Map(body.place), body[key]
    if not body.keys().isdisjoint(_OURS):
        for name in body.keys() - {key}:
            found.put(name, body[name], where(body, name))
    connections = found.get("connections", Map(where(body, key)))
    if not isinstance(servers, Map):
        findings.error(where(body, key), f"{key!r} must be a map, with an entry for each server.")
    elif isinstance(connections, Map):
        for name, server in servers.items():
            if name in connections:
                findings.error(where(servers, name), f"{name!r} is under 'connections' too. Remove or rename one.")
            elif not isinstance(server, Map):
                connections.put(name, server, where(servers, name))
            elif server.get("disabled") is not True:
                connections.put(name, _connection(name, server, _project(path), findings), where(servers, name))
        found.put("connections", connections, where(connections))
    return found


def _connection(name: str, server: Map, project: str, findings: Findings) -> Map:
    connection = Map(server.place)
    connection.put("kind", "mcp", server.place)
    for key, value in server.items():
        if key in _KEYS and value is not None:
            connection.put(_KEYS[key], _respelled(value, project), where(server, key))
        elif key not in _UNNEEDED and value:
            advice = " Use 'include' or 'exclude' where you import it." if "tools" in key.lower() else ""
            findings.warn(where(server, key), f"{key!r} of the server {name!r} has no effect in waystate.{advice}")
    return connection


def _project(path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    return os.path.dirname(folder) if os.path.basename(folder) in _EDITORS else folder


def _respelled(value: Json, project: str) -> Json:
    """The value with each client's syntax for variables rewritten as `${NAME}`."""

    def variable(match: re.Match[str]) -> str:
        name, folders = match["name"], {"workspaceFolder": project, "userHome": os.path.expanduser("~")}
        if match["source"] == "input":  # An editor would prompt for it. Here it is an environment variable.
            name = re.sub(r"\W", "_", name).upper()
        if match["default"] is not None and not os.environ.get(name):
            return match["default"]
        return folders.get(name, f"${{{name}}}")

    if isinstance(value, Items):
        return Items(value.place, ((_respelled(item, project), where(value, at)) for at, item in enumerate(value)))
    if isinstance(value, Map):
        respelled = Map(value.place)
        for key, item in value.items():
            if item is not None:
                respelled.put(key, _respelled(item, project), where(value, key))
        return respelled
    return _VARIABLE.sub(variable, value) if isinstance(value, str) else value
