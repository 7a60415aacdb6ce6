"""Reading YAML files and their includes into JSON that remembers its lines.

Values are built straight from the parser's events: that bounds depth and aliases before they cost anything, and
leaves no tag that could construct an object.
"""

import math
import os
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from waystate.config.client_files import with_servers, without_comments
from waystate.config.findings import Findings, Items, Map, Place, joined, where
from waystate.values.errors import DefinitionError, WaystateError
from waystate.values.strict import MAX_DEPTH, Json, dumps, loads
from waystate.values.text import decode

MAX_SIZE = 5 * 1024 * 1024

_CORE = "tag:yaml.org,2002:"
_TYPES: dict[str, Any] = {"null": type(None), "bool": bool, "int": int, "float": int | float}
_WORDS: dict[str, Json] = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"(?P<whole>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<real>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)
# Splits the parser's message where it may begin to quote the file. What it "expected", and names such as '<scalar>',
# are the parser's own words.
_QUOTES_INPUT = re.compile(r"""\A((?:.*\bexpected (?:(?! but ).)*)?+[^'"(]*+)(?!'<[a-z ]+>'\Z)(.+)""", re.DOTALL)


def read_document(path: str, findings: Findings) -> Map:
    """The file merged with all that it includes. Raises if any of them cannot be parsed."""
    return _Reader(findings).include(path, (path, 0), ())


def read_alone(path: str, findings: Findings) -> Map:
    """Read one file, without following `include`. Raises if it cannot be parsed."""
    reader = _Reader(findings)
    return reader.parse(path, reader.read(path, (path, 0)))


def at_home(path: str) -> str:
    """`path` with `~` expanded. An invalid path is returned as it is, so that opening it reports the error."""
    try:
        return os.path.expanduser(path)
    except ValueError:
        return path


def overlaid(under: Json, over: Json) -> Json:
    """Maps merged deeply and lists joined; otherwise `over`."""
    if isinstance(under, list) and isinstance(over, list):
        return joined(under, over)
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    merged = Map(where(over))
    for layer in (under, over):
        for key, value in layer.items():
            merged.put(key, overlaid(merged.get(key), value), where(layer, key))
    return merged


class _Reader:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._seen: dict[str, Place] = {}
        self._size = 0

    def include(self, path: str, asked: Place, trail: tuple[str, ...]) -> Map:
        if len(trail) >= MAX_DEPTH:
            raise self._fatal(asked, f"Includes nest more than {MAX_DEPTH} levels deep. Flatten them.", "TOO_LARGE")
        data, real = self.read(path, asked), os.path.realpath(path)
        if real in self._seen:
            circle = " -> ".join((*trail, path))
            self._findings.error(asked, f"Include cycle: {path!r} is reached twice ({circle}). Include it only once.")
            return Map(asked)
        self._seen[real] = asked
        body = with_servers(self.parse(path, data), path, self._findings)
        merged, names = Map(body.place), body.get("include")
        for index, name in enumerate(names if isinstance(names, list) else ()):
            if isinstance(name, str):
                other = os.path.join(os.path.dirname(path), at_home(name))
                merged = overlaid(merged, self.include(other, where(names, index), (*trail, path)))
        return overlaid(merged, body) if merged else body

    def read(self, path: str, asked: Place) -> bytes:
        try:
            with open(path, "rb") as file:
                return file.read(MAX_SIZE + 1)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise self._fatal(asked, f"{path!r} cannot be read: {reason}. Check the path.") from None

    def _fatal(self, place: Place, message: str, code: str | None = None) -> DefinitionError:
        self._findings.error(place, message)
        return self._findings.refusal(code)

    def _grow(self, size: int, place: Place) -> None:
        self._size += size
        if self._size > MAX_SIZE:
            message = "The YAML is over 5 MB with its includes and aliases expanded. Keep large data out of it."
            raise self._fatal(place, message, "TOO_LARGE")

    def parse(self, path: str, data: bytes) -> Map:
        self._grow(len(data), (path, 0))
        try:
            text = without_comments(decode(data))
        except WaystateError as error:
            raise self._fatal((path, 0), error.message) from None
        self._file = path
        self._anchors: dict[str, tuple[Json, int, int]] = {}
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        bodies = []
        try:
            for event in self._events:
                if isinstance(event, events.NodeEvent) and (body := self._node(event, 0)[0]) is not None:
                    bodies.append((body, self._place(event)))
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:
            line, message = _syntax(error, text, self._findings)
            raise self._fatal((path, line), message) from None
        if len(bodies) > 1:
            raise self._fatal(bodies[1][1], "A second YAML document starts here. Remove the '---', or use include.")
        if not bodies or not isinstance(bodies[0][0], Map):
            found = "is not a map of keys" if bodies else "is empty"
            raise self._fatal((path, 1), f"The file {found}. Write its entries as 'key: value'.")
        return bodies[0][0]

    def _place(self, event: Any) -> Place:
        return self._file, event.start_mark.line + 1

    def _node(self, event: Any, depth: int) -> tuple[Json, int]:
        """The value that starts with `event`, and how many levels it has."""
        place, before = self._place(event), self._size
        value: Json
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                name, advice = self._findings.shown(event.anchor), "Define it first, or put text in quotes."
                raise self._fatal(place, f"*{name} has no complete &{name} above it. {advice}")
            value, height, size = self._anchors[event.anchor]
            self._grow(size, place)
            self._fits(depth + height, place)
            return value, height
        if isinstance(event, events.ScalarEvent):
            value, height, last = self._scalar(event, place), 0, event
        else:
            self._fits(depth + 1, place)
            if event.tag not in (None, "!", _CORE + "map", _CORE + "seq"):
                self._unknown_tag(event, place)
            collect = self._map if isinstance(event, events.MappingStartEvent) else self._list
            value, height, last = collect(place, depth + 1)
        if event.anchor is not None:
            size = last.end_mark.index - event.start_mark.index + self._size - before
            self._anchors[event.anchor] = value, height, size
        return value, height

    def _fits(self, depth: int, place: Place) -> None:
        if depth > MAX_DEPTH:
            raise self._fatal(place, f"This nests more than {MAX_DEPTH} levels deep. Flatten it.", "TOO_LARGE")

    def _list(self, place: Place, depth: int) -> tuple[Json, int, Any]:
        items, tallest = Items(place), 0
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            value, height = self._node(event, depth)
            items.add(value, self._place(event))
            tallest = max(tallest, height)
        return items, tallest + 1, event

    def _map(self, place: Place, depth: int) -> tuple[Json, int, Any]:
        found, tallest = Map(place), 0
        inherited: list[Json] = []
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            at, key = self._place(event), self._node(event, depth)[0]
            value, height = self._node(next(self._events), depth)
            tallest = max(tallest, height)
            if isinstance(event, events.ScalarEvent) and not isinstance(key, str):
                key = event.value
            if not isinstance(key, str):
                self._findings.error(at, "A key must be text. Put it in quotes.")
            elif key == "<<" and not getattr(event, "style", None):
                sources = value if isinstance(value, list) else [value]
                if all(isinstance(source, Map) for source in sources):
                    inherited += sources
                else:
                    self._findings.error(at, "'<<' merges a map or a list of maps. Write '<<: *anchor'.")
            elif key in found:
                first, name = found.places[key][1], self._findings.named(key, value)
                self._findings.error(at, f"Duplicate key {name}: it is also on line {first}. Remove or rename one.")
            else:
                found.put(key, value, at)
        for source in inherited:
            for key, value in source.items():
                if key not in found:
                    found.put(key, value, source.places[key])
        return found, tallest + 1, event

    def _scalar(self, event: Any, place: Place) -> Json:
        text: str = event.value
        if not text.isascii():
            try:  # JSON writes a character beyond U+FFFF as two escapes.
                text = text.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                self._findings.error(place, "This text has half of a surrogate pair. Write the character itself.")
                return ""
        if event.tag in ("!", _CORE + "str", _CORE + "merge") or (event.tag is None and event.style):
            return text
        value = _resolved(text)
        if isinstance(value, float) and not math.isfinite(value):
            number = self._findings.shown(text)
            self._findings.error(place, f"JSON has no number {number}. Use null, or put it in quotes.")
            return 0
        if event.tag is not None and not isinstance(value, _TYPES.get(event.tag.removeprefix(_CORE), ())):
            self._unknown_tag(event, place)
        if type(value) in (int, float) and (spelled := dumps(value)) != text:
            self._findings.respelled[place, spelled] = text
        return value

    def _unknown_tag(self, event: Any, place: Place) -> None:
        tag, advice = self._findings.shown(repr(event.tag.replace(_CORE, "!!"))), "Remove it, or put text in quotes."
        self._findings.error(place, f"The tag {tag} cannot be used here: values are plain JSON. {advice}")


def _resolved(text: str) -> Json:
    """An unquoted scalar, by YAML 1.2's core schema."""
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if number is None:
        return text
    if number["whole"]:
        size = loads(text.lstrip("+-").lstrip("0") or "0")
        return -size if text[0] == "-" else size
    return int(text, 0) if number["based"] else float(text) if number["real"] else math.nan


def _syntax(error: Exception, text: str, findings: Findings) -> tuple[int, str]:
    """The line of a parser's error, and what to tell its author. The line is not quoted: it may hold a secret."""
    if isinstance(error, ReaderError):
        return text.count("\n", 0, error.position) + 1, "This line has a control character. Remove or escape it."
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        return 0, f"This is not valid YAML: {findings.shown(str(error))}."
    index = error.problem_mark.line
    line = "".join(text.split("\n")[index : index + 1])
    if "\t" in line[: len(line) - len(line.lstrip())] or "'\\t'" in str(error.problem):
        return index + 1, "This line has a tab where YAML allows only spaces. Replace it with spaces."
    if line.startswith("```"):
        return index + 1, "This line is a Markdown fence, which came with copied text. Remove it."
    near = text.split("\n")[max(index - 2, 0) : index + 1]
    for back, each in enumerate(reversed(near)):
        if re.search(r"^ *\xa0|[:-]\xa0", each):
            return index + 1 - back, "This line has a no-break space, as copied text often does. Type a plain one."
    begun = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    advice = "Check the indentation, and put text in quotes if it has ': ' or brackets, or starts with a symbol."
    problem = _QUOTES_INPUT.sub(lambda match: match[1] + findings.shown(match[2]), str(error.problem))
    return index + 1, f"This is not valid YAML: {problem}{begun}. {advice}"
