"""The files of a workspace. Nothing outside its root is ever read or written."""

import os
import posixpath
import re
import stat
import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from operator import eq

from waystate.values.errors import WaystateError
from waystate.values.text import FilePath, decode, decode_with_form, read_bytes, sync_folder, write_atomically

# An owner's entry holds the old text, the new and its output, and must stay within the journal's limit.
_LARGEST = 4 * 2**20


class Folder:
    """Items are named by their path under `root`, with forward slashes."""

    def __init__(self, root: FilePath) -> None:
        self.root = os.path.realpath(os.path.expanduser(root))

    @staticmethod
    def name(given: str) -> str:
        """The normalized name of an item. Raises if it is not under the root."""
        name = posixpath.normpath(given)
        foreign = "\\" in name or re.match(r"[A-Za-z]:", name) or (os.name == "nt" and ":" in name)
        if foreign or name.split("/")[0] in ("", ".", ".."):
            message = f"{given!r} is not a file under the root. Name it by its path from there, with forward slashes."
            raise WaystateError("OUTSIDE_ROOT", message)
        return name

    def path(self, name: str) -> str:
        """The path of an item's file. A link is refused even if it stays inside, or one file would have two owners."""
        path = os.path.join(self.root, *name.split("/"))
        if os.path.normcase(os.path.realpath(path)) != os.path.normcase(path):
            raise WaystateError("OUTSIDE_ROOT", f"{name!r} leads through a symbolic link. Items are real files.")
        return path

    def read(self, name: str) -> tuple[str | None, bytes]:
        """An item's text, or None if there is no such file, and the bytes that it is saved as."""
        path = self.path(name)
        with suppress(OSError):  # Reading it then says what is wrong.
            try:
                found = os.stat(path)
            except FileNotFoundError:
                return None, b""
            if not stat.S_ISREG(found.st_mode):
                raise WaystateError("NOT_TEXT", f"{name!r} is a folder or a device. Items are text files.")
            if found.st_size > _LARGEST:
                raise _too_large(name)
        data = read_bytes(path)
        return self.text(name, decode(data, name)), data

    @staticmethod
    def text(name: str, content: str) -> str:
        """`content` as it will be read back from its file."""
        if "\0" in content:
            raise WaystateError("NOT_TEXT", f"The content of {name!r} is binary: it holds NUL characters.")
        if len(content) > _LARGEST // 4 and len(content.encode()) > _LARGEST:
            raise _too_large(name)
        if "\r" in content:
            *lines, last = content.split("\n")
            content = "\n".join([*(line.rstrip("\r") for line in lines), last]) if lines else last.replace("\r", "\n")
        return content.lstrip("\ufeff")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep waystate's other writers out, where the system can lock a folder."""
        with ExitStack() as held:
            if sys.platform != "win32":
                import fcntl

                with suppress(OSError):
                    os.makedirs(self.root, exist_ok=True)
                    descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
                    held.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            yield

    def write(self, name: str, text: str, old: bytes) -> None:
        """Replace or create an item's file atomically, with the encoding and line endings of the `old` bytes."""
        path = self.path(name)
        with suppress(OSError):  # Writing then says what is wrong.
            os.makedirs(os.path.dirname(path), exist_ok=True)
        write_atomically(path, _saved_like(old, text))

    def move(self, old: str, new: str) -> None:
        """Rename a file, which keeps its bytes and its mode."""
        source, target = self.path(old), self.path(new)
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(source, target)
        except OSError as error:
            raise WaystateError("UNWRITABLE_FILE", f"Cannot move {old!r} to {new!r}: {error.strerror}.") from error
        for folder in {os.path.dirname(source), os.path.dirname(target)}:
            sync_folder(folder)


def _saved_like(old: bytes, text: str) -> bytes:
    """Encode the text like `old`. With mixed line endings, a line keeps its own, and a new line gets the commoner."""
    form = decode_with_form(old)[1]
    ended = old.decode(form.encoding).lstrip("\ufeff").split("\n")[:-1]
    before = [line.rstrip("\r") for line in ended]
    endings = [whole[len(line) :] + "\n" for whole, line in zip(ended, before, strict=True)]
    if set(endings) <= {form.newline}:
        return form.encode(text)
    *after, last = text.split("\n")
    kept = dict(zip(_identities(before, after), endings, strict=True))
    lines = (line + kept.get(key, form.newline) for line, key in zip(after, _identities(after, before), strict=True))
    return "".join(["\ufeff" * form.bom, *lines, last]).encode(form.encoding)


def _identities(lines: list[str], others: list[str]) -> Iterator[Hashable]:
    """A key for each line, equal to that of the same line in the other version. Unlike a diff, this takes linear time.

    After the shared start and end are set aside, a line's key has three parts: the nearest earlier line that occurs
    exactly once in both versions, the line's own text unless it changed, and a count of such lines.
    """
    start = sum(takewhile(bool, map(eq, lines, others)))
    end = sum(takewhile(bool, map(eq, reversed(lines[start:]), reversed(others[start:]))))
    middle = lines[start : len(lines) - end]
    ours, theirs, seen = Counter(middle), Counter(others[start : len(others) - end]), Counter[Hashable]()
    landmark = None
    yield from range(start)
    for line in middle:
        if ours[line] == theirs[line] == 1:
            landmark = line
        kind = landmark, line if line in theirs else None
        seen[kind] += 1
        yield kind, seen[kind]
    yield from range(-end, 0)


def _too_large(name: str) -> WaystateError:
    return WaystateError("TOO_LARGE", f"{name!r} is over {_LARGEST // 2**20} MB, which is the most that an item holds.")
