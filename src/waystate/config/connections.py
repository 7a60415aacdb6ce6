"""A file's `connections`: expanding their `${VAR}`s, hiding those values in output, and sharing open clients."""

import atexit
import json
import os
import re
import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from waystate.config.expressions.paths import as_text
from waystate.config.failures import failure
from waystate.config.outcomes import Outcome
from waystate.values.strict import Json, printable

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")

# Replacing a shorter value, such as "1" or "main", would garble every output and hide no secret.
_SHORTEST_SECRET = 6


class _Closes(Protocol):
    def close(self) -> object: ...


Resource = TypeVar("Resource", bound=_Closes)


def expand(text: str, owner: str, values: dict[str, str] | None = None) -> str:
    """`text` with each `${VAR}` replaced. Each value that was put in is recorded in `values`, to be hidden later."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise failure(Outcome.NOT_SENDABLE, f"{owner} needs the environment variable {match[1]}. Set it.")
        found = os.environ[match[1]]
        if values is not None and found.strip():
            # A server or a program may echo it trimmed or escaped.
            bare = printable(found.strip())
            values.update(dict.fromkeys((bare, quote(bare, safe=""), json.dumps(bare)[1:-1]), match[0]))
        return found

    return VARIABLE.sub(value, text)


class Connection:
    """A program or a server that executors use. Nothing is read or opened until the first use."""

    def __init__(self, name: str, declared: dict[str, Json]) -> None:
        self.name = name
        self.kind: str = declared.get("kind", "")
        self.declared = declared
        self._values: dict[str, str] = {}
        self._lock = threading.RLock()
        self._kept: Any = None

    def settings(self) -> dict[str, Json]:
        """The connection's settings, with variables and `~` expanded, and every scalar as text."""
        values: dict[str, str] = {}

        def expanded(value: Json, is_path: bool) -> Json:
            if isinstance(value, dict):
                return {key: expanded(item, False) for key, item in value.items()}
            if isinstance(value, list):
                return [expanded(item, as_text(item).startswith("~/")) for item in value]
            text = os.path.expanduser(value) if is_path else as_text(value)
            return expand(text, f"Connection {self.name!r}", values)

        found = {key: expanded(value, key in ("command", "workingDirectory")) for key, value in self.declared.items()}
        with self._lock:
            self._values = self._values | values
        return found

    def hide(self, value: Json) -> Json:
        """An output with each value of the connection's variables replaced by its `${VAR}`."""
        secrets = [text for text in self._values if len(text) >= _SHORTEST_SECRET]
        return self._replaced(value, _any_of(secrets)) if secrets else value

    def scrub(self, message: str) -> str:
        """Like `hide`, for an error message. Short values are hidden too, where they are whole words."""
        return str(self._replaced(message, _any_of(list(self._values)))) if self._values else message

    def _replaced(self, value: Json, secrets: re.Pattern[str]) -> Json:
        if isinstance(value, dict):
            return {self._replaced(key, secrets): self._replaced(item, secrets) for key, item in value.items()}
        if isinstance(value, list):
            return [self._replaced(item, secrets) for item in value]
        if isinstance(value, str):
            return secrets.sub(lambda match: self._values[match[0]], value)
        return self._values[as_text(value)] if secrets.fullmatch(as_text(value)) else value

    def keep(self, open: Callable[["Connection"], Resource]) -> Resource:
        """The connection's client: created once by `open`, shared by all threads, and closed by `close` or at exit."""
        with self._lock:
            if self._kept is None:
                self._kept = open(self)
                atexit.register(self.close)
            kept: Resource = self._kept
            return kept

    def close(self) -> None:
        """Close the client, if one is open. The next use opens it again."""
        with self._lock:
            kept, self._kept = self._kept, None
        if kept is not None:
            atexit.unregister(self.close)
            kept.close()


def _any_of(texts: list[str]) -> re.Pattern[str]:
    return re.compile(
        "|".join(
            re.escape(text) if len(text) >= _SHORTEST_SECRET else rf"(?<!\w){re.escape(text)}(?!\w)"
            for text in sorted(texts, key=len, reverse=True)
        )
    )
