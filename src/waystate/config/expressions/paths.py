"""Paths such as `$.context.items[0]`: parsed at load, and read from a run."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard

from waystate.config.findings import Findings, Place
from waystate.engine.extension import Extension
from waystate.values.strict import Json, dumps
from waystate.values.suggestions import suggest

MISSING: Any = object()

_ROOTS = {
    "$.arguments": "arguments",
    "$.context": "context",
    "$.workflow.input": "input",
    "$.input": "input",
    "$.output": "output",
}
PATH_WITHIN = re.compile(r"\$\.(?:arguments|context|workflow\.input|input|output)(?:\.\w+)+")
_INDEX = re.compile(r"\[([0-9]+)\]")
_COMPUTES = re.compile(r"""\[[-*?'":]|\.\*| [-+*/|] |\s\$\.""")


class Scope(NamedTuple):
    """What paths read."""

    arguments: Json
    context: Json
    input: Json
    output: Json = MISSING


class Path(NamedTuple):
    """A parsed path. `root` is a field of `Scope`."""

    text: str
    root: str
    keys: tuple[str, ...]

    def read(self, scope: Scope) -> Json:
        """The value at this path, or `MISSING`."""
        value = getattr(scope, self.root)
        for key in self.keys:
            if isinstance(value, dict):
                value = value.get(key, MISSING)
            elif isinstance(value, list) and key.isdecimal() and len(key) < 19 and int(key) < len(value):
                value = value[int(key)]
            else:
                return MISSING
        return value


@dataclass
class Site:
    """The compiler's notes on one transition or `onEnter`: where to report errors, and what it reads and calls.

    `given` is false where no caller gives arguments.
    """

    findings: Findings
    given: bool = True
    reads: list[tuple[Path, Place]] = field(default_factory=list)
    placeholders: list[tuple[str, Place]] = field(default_factory=list)
    evidence: list[tuple[str, Place]] = field(default_factory=list)
    executors: list[Json] = field(default_factory=list)

    def path(self, text: str, place: Place, output: bool = False) -> Path:
        """Parse a path. Only `output` mappings may read the output."""
        whole = "$.output" if text == "$" else _INDEX.sub(r".\1", text)
        root = next((root for root in _ROOTS if f"{whole}.".startswith(f"{root}.")), None)
        keys = tuple(whole[len(root or "") :].split(".")[1:])
        if root is None:
            advice = suggest(".".join(whole.split(".")[:2]), _ROOTS) or f" Start it with one of: {', '.join(_ROOTS)}."
            self.findings.error(place, f"The path {text!r} has an unknown root.{advice}")
        elif root == "$.output" and not output:
            self.findings.error(place, f"Only 'output' can read {text!r}. Map it to the context, and read it there.")
        elif "" in keys or not (keys or root == "$.output"):
            self.findings.error(place, f"The path {text!r} lacks a key. Write it like {root}.name.")
        else:
            if _COMPUTES.search(text):
                advice = "A path has only keys and indexes from 0; an 'output' can add or concat."
                self.findings.warn(place, f"{text!r} is read as plain keys, so it finds nothing. {advice}")
            self.reads.append((found := Path(text, _ROOTS[root], keys), place))
            return found
        return Path(text, "output", ())

    def scope(self, step: Any, context: Json, output: Json = MISSING) -> Scope:
        """The values that paths can read during `step`."""
        return Scope(self.arguments(step), context, Extension(step).input, output)

    def arguments(self, step: Any) -> Json:
        """The caller's arguments, or {} if there are none."""
        return (self.given and step.arguments) or {}


def is_path(value: Json) -> TypeGuard[str]:
    """Whether `value` is meant as a path."""
    return isinstance(value, str) and value.startswith("$.")


def is_number(value: Json) -> bool:
    """Whether `value` is a JSON number, which true and false are not."""
    return type(value) in (int, float)


def as_text(value: Json) -> str:
    """Text as it is, and anything else as compact JSON."""
    return value if isinstance(value, str) else dumps(value)
