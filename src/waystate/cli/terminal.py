"""Terminal output. All text passes through here, which escapes control characters and hides passwords."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from itertools import zip_longest
from typing import Any, Self, TextIO

from waystate.values.errors import WaystateError

# Controls, line separators, lone surrogates, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD = re.compile(r"(:/+[^\s:/]*:)(?:\S+|(?!\d+\b)[^\n]+?\S*)(?=@)|(\bpassword=)[^\s&]+", re.IGNORECASE)
_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
STATUS_STYLES = {"completed": "green", "failed": "red", "waiting": "yellow", "running": "cyan"}


class Misuse(WaystateError):
    """The command was used wrongly: exit code 2."""

    def __init__(self, message: str, code: str = "USAGE") -> None:
        super().__init__(code, message)


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM. As with Ctrl-C, running work is released for another process. The exit code is 143."""


def terminate() -> None:
    """Stop the command, by raising `Terminated`."""
    raise Terminated


def safe(text: object) -> str:
    """The text with its control characters escaped. Line breaks and tabs stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def line(text: object, width: int | None = None) -> str:
    """The text escaped as by `safe`, on one line, and cut to `width` columns."""
    flat = safe(text).replace("\n", "\\n").replace("\t", "\\t")
    if width is None or columns(flat) <= width:
        return flat
    flat = flat[: max(width - 3, 1)]
    while columns(flat) > max(width - 3, 2):
        flat = flat[:-1]
    return f"{flat}..."


def columns(text: str) -> int:
    """How wide text is on a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def encoded(value: Any, indent: int | None = None, ascii: bool = True) -> str:
    """JSON text."""
    try:
        return json.dumps(value, indent=indent, ensure_ascii=ascii)
    except ValueError:  # A context may hold an integer longer than Python prints by default.
        limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(0)
        try:
            return json.dumps(value, indent=indent, ensure_ascii=ascii)
        finally:
            sys.set_int_max_str_digits(limit)


def json_line(value: Any, width: int | None = None) -> str:
    """A value as JSON on one line, cut to `width` columns."""
    return line(encoded(value, ascii=False), width)


def without_passwords(text: str) -> str:
    """The text with the password of any URL or connection string replaced by ***."""
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)


class Terminal:
    """Results go to `out`, and everything else to standard error. `held` is closed when the command ends."""

    def __init__(self, owns_process: bool = False) -> None:
        self.out: TextIO = sys.stdout
        self.json = False
        self.held = ExitStack()
        self.owns_process = owns_process
        # Whether the command itself reports failed work, so that the log need not.
        self.reports_failures = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.held.close()

    @property
    def width(self) -> int:
        """The number of columns to print in. A file or a pipe has no limit, unless COLUMNS sets one."""
        if not self.out.isatty() and not os.environ.get("COLUMNS"):
            return sys.maxsize
        return max(shutil.get_terminal_size().columns, 40)

    def reserve_stdout(self) -> None:
        """Reserve standard output for `out`. Whatever steps and their subprocesses print then goes to stderr."""
        if sys.stdout is not self.out:
            return
        if not self.owns_process:
            self.held.enter_context(redirect_stdout(sys.stderr))
            return
        # Never undone: an abandoned thread or an exit handler may print later.
        self.out.flush()
        self.out = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def print_logs(self) -> None:
        """Print log records on standard error, unless the app has configured logging itself."""
        import logging

        terminal = self

        class Notes(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                failure = record.name == "waystate" and record.levelno == logging.ERROR and not record.exc_info
                if not (failure and terminal.reports_failures):
                    terminal.note(self.format(record))

        self.held.callback(setattr, logging, "lastResort", logging.lastResort)
        logging.lastResort = Notes(logging.WARNING)

    def wrap(self, text: object, lead: str = "", style: str | None = None) -> None:
        """Print a wrapped paragraph after `lead`, with a hanging indent."""
        indent = " " * min(columns(lead), self.width // 2)
        lines = textwrap.wrap(line(text), self.width - len(indent), break_on_hyphens=False)
        self.say(line(lead) + f"\n{indent}".join(lines), style)

    def say(self, text: object = "", style: str | None = None) -> None:
        """Print for a person; with --json, not at all. `style` is bold, dim, red, green, yellow or cyan."""
        if not self.json:
            _write(self.out, _styled(self.out, safe(text), style))

    def say_omitted(self, number: int) -> None:
        """Say how many items of a list were left out for lack of --full, if any were."""
        if number > 0:
            self.say(f"  and {number:,} more; --full shows all.", "dim")

    def note(self, text: object, style: str | None = None) -> None:
        """Print on standard error."""
        _write(sys.stderr, _styled(sys.stderr, safe(without_passwords(str(text))), style))

    def answer(self, value: Any, text: str | None = None, indent: int | None = 2) -> None:
        """Print `value` with --json, and otherwise `text`, if there is any."""
        if self.json:
            _write(self.out, encoded(value, indent))
        elif text is not None:
            self.say(text)

    def fail(self, error: WaystateError) -> None:
        """Print an error."""
        message = without_passwords(error.message)
        more = {name: getattr(error, name) for name in ("transitions", "problems") if hasattr(error, name)}
        self.answer({"error": {"code": error.code, "message": message, **more}})
        self.note(message if error.code == "USAGE" else f"{error.code}: {message}", "red")

    def table(
        self, headings: Sequence[str], rows: Sequence[Sequence[object]], notes: Sequence[Sequence[str]] = ()
    ) -> None:
        """Print rows under headings, and notes under rows. The widest columns are cut to fit, but never the first."""
        if self.json:
            return
        cells = [[line(cell) for cell in row] for row in (headings, *rows)]
        widths = [max(map(columns, column)) for column in zip(*cells, strict=True)]
        room = self.width - 2 * (len(widths) - 1)
        while sum(widths) > room and max(widths[1:]) > 9:
            widths[widths.index(max(widths[1:]), 1)] -= 1
        for row, under in zip_longest(cells, ((), *notes)):
            printed = []
            for heading, cell, width in zip(headings, row, widths, strict=True):
                style = "dim" if row is cells[0] else STATUS_STYLES.get(cell) if heading == "STATUS" else None
                cut = line(cell, width)
                printed.append(_styled(self.out, cut, style) + " " * (width - columns(cut)))
            _write(self.out, "  ".join(printed).rstrip())
            for note in under or ():
                _write(self.out, line(f"  {note}", self.width))


def _styled(stream: TextIO, text: str, style: str | None) -> str:
    plain = style is None or not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{_STYLES[style or '']}m{text}\x1b[0m"


def _write(stream: TextIO, text: str) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()
    except OSError as error:
        # What is left in its buffer would fail again as Python exits.
        with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise WaystateError("UNWRITABLE_FILE", f"Cannot write the output: {error.strerror}.") from error
