"""The files of a workspace. Nothing outside its root is ever read or written."""

import os
import posixpath
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from waystate.values.errors import WaystateError
from waystate.values.text import FilePath, Form, decode_with_form, read_bytes, write_atomically

# An owner's entry holds the old text, the new and its output, and must stay within the journal's limit.
_LARGEST = 4 * 2**20


class Folder:
    """Items are named by their path under `root`, with forward slashes."""

    def __init__(self, root: FilePath) -> None:
        self.root = os.path.realpath(os.path.expanduser(root))

    @staticmethod
    def name(given: str) -> str:
        """The one spelling of an item's name."""
        name = posixpath.normpath(given)
        foreign = "\\" in name or re.match(r"[A-Za-z]:", name) or (os.name == "nt" and ":" in name)
        if foreign or name.split("/")[0] in ("", ".", ".."):
            message = f"{given!r} is not a file under the root. Name it by its path from there, with forward slashes."
            raise WaystateError("OUTSIDE_ROOT", message)
        return name

    def path(self, name: str) -> str:
        """Where an item is. A link is refused even if it stays inside, or one file would have two owners."""
        path = os.path.join(self.root, *name.split("/"))
        if os.path.normcase(os.path.realpath(path)) != os.path.normcase(path):
            raise WaystateError("OUTSIDE_ROOT", f"{name!r} leads through a symbolic link. Items are real files.")
        return path

    def read(self, name: str) -> tuple[str | None, Form]:
        """An item's text, or None if there is no such file, and how it is saved."""
        path = self.path(name)
        with suppress(OSError):  # Reading it then says what is wrong.
            try:
                found = os.stat(path)
            except FileNotFoundError:
                return None, Form()
            if not stat.S_ISREG(found.st_mode):
                raise WaystateError("NOT_TEXT", f"{name!r} is a folder or a device. Items are text files.")
            if found.st_size > _LARGEST:
                raise _too_large(name)
        text, form = decode_with_form(read_bytes(path), name)
        return self.text(name, text), form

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

    def write(self, name: str, text: str, form: Form) -> None:
        """Replace or create an item's file, atomically."""
        path = self.path(name)
        with suppress(OSError):  # Writing then says what is wrong.
            os.makedirs(os.path.dirname(path), exist_ok=True)
        write_atomically(path, form.encode(text))


def _too_large(name: str) -> WaystateError:
    return WaystateError("TOO_LARGE", f"{name!r} is over {_LARGEST // 2**20} MB, which is the most that an item holds.")
