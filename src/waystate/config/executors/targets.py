"""What an executor calls, in a form that shows whether two executors call the same thing."""

from collections.abc import Mapping
from typing import NamedTuple

from waystate.config.connections import Connection
from waystate.config.expressions.paths import as_text, is_path
from waystate.values.strict import Json


class Target(NamedTuple):
    """What an executor calls.

    `words` are the server or program, then the details. None is a word that a run fills in.
    """

    kind: str
    words: tuple[str | None, ...]
    text: str

    def may_be(self, other: "Target") -> bool:
        """Whether both could be the same call. A command with fewer arguments may do the same by its defaults."""
        pairs = zip(self.words, other.words, strict=False)
        fits = self.kind == other.kind and (self.kind == "cli" or len(self.words) == len(other.words))
        return fits and all(None in pair or pair[0] == pair[1] for pair in pairs)


def target(executor: Json, connections: Mapping[str, Connection]) -> Target | None:
    """What an executor calls, if anything. Connections are compared by their address or command, not by name."""
    name = executor.get("connection")
    declared = connections[name].declared if name in connections else {}
    match executor.get("kind"):
        case "mcp":
            server = declared.get("url") or as_text([declared["command"], *declared.get("args", ())])
            return Target("mcp", (server, executor["tool"]), f"the tool {executor['tool']!r} of {name!r}")
        case "rest":
            method, path = executor.get("method", "GET").upper(), executor.get("path", "/")
            base = declared["baseUrl"].rstrip("/").split("/")
            route = (None if "{" in each else each for each in path.partition("?")[0].split("/") if each)
            return Target("rest", (method, *base, *route), f"{method} {path} on {name!r}")
        case "cli":
            own = "command" in executor
            start = [executor["command"]] if own else [declared["command"], *declared.get("args", ())]
            given = (None if _has_path(each) else as_text(each) for each in executor.get("args", ()))
            return Target("cli", (*map(as_text, start), *given), f"the command {start[0]!r}")
        case "workflow":
            return Target("workflow", (executor["definitionId"],), f"the workflow {executor['definitionId']!r}")
    return None


def _has_path(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_path, value.values() if isinstance(value, dict) else value))
    return is_path(value)
