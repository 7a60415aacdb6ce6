"""Reading text files in any Unicode encoding, and writing files atomically."""

import codecs
import json
import os
import re
import stat
import sys
import zlib
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from waystate.values.errors import WaystateError
from waystate.values.strict import printable

FilePath: TypeAlias = str | os.PathLike[str]

SCRATCH_PREFIX = ".waystate-tmp-"

_BOM = "\ufeff"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


class Form(NamedTuple):
    """A text file's encoding, byte order mark and line ending. The default is UTF-8 with LF."""

    encoding: str = "utf-8"
    bom: bool = False
    newline: str = "\n"

    def encode(self, text: str) -> bytes:
        """`text` as the bytes of a file of this form, whatever line endings it came with."""
        lines = text.replace("\r\n", "\n").replace("\n", self.newline)
        try:
            return (_BOM * self.bom + lines).encode(self.encoding)
        except UnicodeEncodeError:
            advice = "Decode it with errors='replace'."
            raise WaystateError("INVALID_VALUE", f"Text with a lone surrogate cannot be saved. {advice}") from None


def read_bytes(path: FilePath) -> bytes:
    """A file's content, or an error that says why not."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        message = f"Cannot read {named(path)}: {_cause(error)}. Check the path and its permissions."
        raise WaystateError("UNREADABLE_FILE", message) from error


def read_text(path: FilePath) -> str:
    """A file's text, decoded by `decode`."""
    return decode(read_bytes(path), path)


def decode(data: bytes, path: FilePath | None = None) -> str:
    """The text in UTF-8, UTF-16 or UTF-32 `data`, without a BOM and with LF line endings. `path` is for errors."""
    return decode_with_form(data, path)[0]


def decode_with_form(data: bytes, path: FilePath | None = None) -> tuple[str, Form]:
    """As `decode`, with the `Form` to save the text in again. If line endings are mixed, the commoner wins."""
    subject = "The input" if path is None else named(path)
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # Saving under these names would change the byte order to this machine's.
        encoding += "-le" if data.startswith(codecs.BOM_LE) else "-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise WaystateError(
            "NOT_TEXT",
            f"{subject} is not {error.encoding.upper()} text: byte 0x{data[error.start]:02X} on line {line} is not "
            "valid. It is binary, truncated or in another encoding. Save it as UTF-8.",
        ) from None
    marked, text = text.startswith(_BOM), text.lstrip(_BOM)
    # Almost any bytes decode as UTF-16, so without a mark a control character also shows that they are no text.
    if "\0" in text or (encoding != "utf-8" and not marked and _CONTROL.search(text)):
        raise WaystateError("NOT_TEXT", f"{subject} is binary: it holds NUL bytes. If it is text, save it as UTF-8.")
    newline = "\n"
    if "\r" in text:
        if "\n" not in text:
            newline, text = "\r", text.replace("\r", "\n")
        else:
            newline = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
            text = text.replace("\r\n", "\n")
    return text, Form(encoding, marked, newline)


def write_atomically(path: FilePath, data: bytes) -> None:
    """Replace a file durably, keeping its mode. After a kill or a full disk it is the old file or the new one, whole.

    A symbolic link is followed. The folder must exist.
    """
    try:
        target = os.path.realpath(path)
        old = None
        with suppress(FileNotFoundError):
            old = os.stat(target)
        if old is not None and not stat.S_ISREG(old.st_mode):
            raise ValueError("it is not a regular file")
        _replace(target, data, old)
    except (OSError, ValueError) as error:
        message = f"Cannot write {named(path)}: {_cause(error)}. Check its folder, permissions and free space."
        raise WaystateError("UNWRITABLE_FILE", message) from error


def _replace(target: str, data: bytes, old: os.stat_result | None) -> None:
    descriptor, scratch = _open_scratch(target)
    with open(descriptor, "wb", buffering=0) as file:
        try:
            if old is not None and sys.platform != "win32":
                with suppress(OSError):  # Only root may give a file away.
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(descriptor)
            if sys.platform == "win32":  # It cannot rename an open file. Elsewhere the lock must outlast the rename.
                file.close()
            os.replace(scratch, target)
        except BaseException:
            if sys.platform == "win32":
                file.close()
            with suppress(OSError):
                os.unlink(scratch)
            raise
    sync_folder(os.path.dirname(target))


def sync_folder(path: FilePath) -> None:
    """Flush a folder to disk, so that a file created or renamed in it survives a loss of power."""
    if sys.platform != "win32":
        with suppress(OSError):  # Some file systems cannot sync a folder, and the change is in place by now.
            folder = os.open(path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _open_scratch(target: str) -> tuple[int, str]:
    """Open an empty temporary file beside `target`, for this writer alone.

    Its name is derived from the target's, so the next write reuses a file that a killed writer left behind. A live
    writer locks the file. If it is locked, or the system has no locks, a random name is used.
    """
    folder, name = os.path.split(target)
    scratch = os.path.join(folder, f"{SCRATCH_PREFIX}{zlib.crc32(os.fsencode(name)):08x}")
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            descriptor = os.open(scratch, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = os.fstat(descriptor)
                if os.path.samestat(held, os.lstat(scratch)):
                    if held.st_nlink == 1 and held.st_uid == os.geteuid():
                        os.ftruncate(descriptor, 0)
                        return descriptor, scratch
                    os.unlink(scratch)
            os.close(descriptor)
    scratch += f"-{os.urandom(6).hex()}"
    return os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o666), scratch


def named(path: FilePath) -> str:
    """A path as messages quote it."""
    return f"'{printable(os.fspath(path))}'"


def _cause(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]
