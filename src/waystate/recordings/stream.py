"""Reads the JSON values of a file one after another, from a single document or from JSON Lines."""

import json
import re
from collections.abc import Iterator
from io import BytesIO, TextIOWrapper
from typing import NamedTuple

from waystate.values.strict import Json
from waystate.values.text import FilePath, read_bytes

_DECODER = json.JSONDecoder()
# Files that were joined keep their BOMs.
_NOT_BLANK = re.compile(r"[^ \t\n\ufeff]")
_LINE_THAT_OPENS = re.compile(r"\n(?=\ufeff?[\[{])|\Z")


class Value(NamedTuple):
    """A value, and the line on which it starts."""

    line: int
    value: Json


class Broken(NamedTuple):
    """A value that starts on `line` and cannot be used, with the reason."""

    line: int
    problem: str


def read_values(path: FilePath) -> Iterator[Value | Broken]:
    """Each value of the file. After a broken one, reading goes on at the next line that starts with a bracket."""
    data = read_bytes(path)
    # A byte that does not decode becomes \xNN, which is not JSON, so it breaks only its own line.
    text = TextIOWrapper(BytesIO(data), json.detect_encoding(data), "backslashreplace").read()
    line, start, end = 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            end = next(_LINE_THAT_OPENS.finditer(text, start)).start()
            yield Broken(line, f"It {why_unreadable(error)}.{_skipped(line, text[start:end])}")
        else:
            yield Value(line, value)


def why_unreadable(error: ValueError | RecursionError) -> str:
    """What the parser's error says of the text, as the rest of a sentence."""
    if isinstance(error, RecursionError):
        return "nests too deeply"
    if not isinstance(error, json.JSONDecodeError):
        return "has a number with too many digits"
    place = f"line {error.lineno}, column {error.colno}"
    if error.doc.startswith("\\x", error.pos):
        return f"has a byte that is not UTF-8, or an escape that JSON lacks, at {place}"
    return f"is not JSON: {error.msg.removesuffix(' at')} at {place}"


def _skipped(line: int, text: str) -> str:
    last = line + text.rstrip().count("\n")
    return f" Lines {line} to {last} are skipped." if last > line else ""
