"""The functions that every expression can call, beyond the evaluator's own."""

import ntpath
import posixpath
import re
from datetime import timedelta
from pathlib import PurePath, PurePosixPath, PureWindowsPath

from waystate.definition.cel.values import Undecided

_LONGEST_PATH = 32_768
_SECONDS = {"h": 3600, "ms": 1e-3, "m": 60, "s": 1, "us": 1e-6, "ns": 1e-9}
_SPAN = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_SPAN.pattern})+)")
# The evaluator counts nanoseconds in 64 bits.
_MOST_SECONDS = 2**63 / 1e9


def size(value: object) -> int:
    """The length of a list, a map or a text. The evaluator's own counts a text's bytes, not its characters."""
    if not isinstance(value, str | bytes | list | dict):
        raise Undecided("size takes a text, a list or a map")
    return len(value)


def duration(text: object) -> timedelta:
    """Parse a duration such as "1h30m". The evaluator's own function would read "1h 500h" as one hour."""
    if not isinstance(text, str) or not _DURATION.fullmatch(text):
        raise Undecided(f'duration takes a text such as "1h30m", not {text!r:.100}')
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))
    if seconds >= _MOST_SECONDS:
        raise Undecided("a duration is too long")
    return timedelta(seconds=-seconds if text.startswith("-") else seconds)


def under(path: object, folder: object) -> bool:
    """Whether `path` is `folder` or lies in it, judged from the text alone, without the file system.

    A rule may allow a folder or forbid it, so if the text does not settle the answer, this raises `Undecided`.
    """
    if not isinstance(path, str) or not isinstance(folder, str):
        raise Undecided("under takes a path and a folder, both as text")
    if any(not 0 < len(each) <= _LONGEST_PATH or "\0" in each for each in (path, folder)):
        raise Undecided("a path is empty, too long, or holds a NUL character")
    on_windows = _inside(PureWindowsPath(ntpath.normpath(path)), PureWindowsPath(ntpath.normpath(folder)))
    if "\\" in folder or PureWindowsPath(folder).drive:
        on_posix = on_windows
    else:
        on_posix = _inside(PurePosixPath(posixpath.normpath(path)), PurePosixPath(posixpath.normpath(folder)))
    if on_posix is None or on_windows is None or path.startswith("~") != folder.startswith("~"):
        raise Undecided(f"{path!r:.100} and {folder!r:.100} start from different directories")
    if on_posix != on_windows:
        raise Undecided(f"whether {path!r:.100} is under {folder!r:.100} depends on backslashes or upper case")
    return on_posix


def _inside(path: PurePath, folder: PurePath) -> bool | None:
    """None if they start from different places: one is absolute, or climbs higher than the other."""
    if path.anchor.lower() != folder.anchor.lower() or path.parts.count("..") != folder.parts.count(".."):
        return None
    return path.is_relative_to(folder)
