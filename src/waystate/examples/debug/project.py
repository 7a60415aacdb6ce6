"""The project under repair. It is only ever read: each run of its tests has a scratch copy."""

import difflib
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, TypeAdapter

PROBE = Path(__file__).with_name("probe.py")
IGNORED = shutil.ignore_patterns(".*", "__pycache__", "venv", "node_modules", "waystate.db*")


class Edit(BaseModel, frozen=True):
    """One line, and what it is to become."""

    file: str
    line: int
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}  {self.new.strip()}"


class Outcome(BaseModel):
    """One test's result, the lines that it ran, and `{"module:f(arguments)": result}` for its plain calls."""

    problem: str | None
    lines: list[tuple[str, int]]
    calls: dict[str, str | None]


Outcomes = dict[str, Outcome]


def failing(outcomes: Outcomes) -> set[str]:
    """The names of the tests that failed."""
    return {name for name, outcome in outcomes.items() if outcome.problem}


class Project(BaseModel):
    """A folder, with the edits and the new files so far. `seconds` is how long its tests may take."""

    folder: str
    seconds: float = 30
    edits: list[Edit] = []
    added: dict[str, str] = {}

    @property
    def base(self) -> Path:
        """What its files' names start from. A package is imported from the folder above it."""
        folder = Path(self.folder)
        return folder.parent if (folder / "__init__.py").exists() else folder

    def edited(self, edit: Edit) -> "Project":
        """The same project with one more edit."""
        return self.model_copy(update={"edits": [*self.edits, edit]})

    def editable(self, file: str) -> bool:
        """Whether the file can be edited: not if the tests made it, or if it is not UTF-8."""
        try:
            return bool(self.original(file))
        except (UnicodeDecodeError, FileNotFoundError):
            return False

    def original(self, file: str) -> list[str]:
        """A file's lines as they are on disk, with their endings."""
        return [line.decode() for line in (self.base / file).read_bytes().splitlines(keepends=True)]

    def lines(self, file: str) -> list[str]:
        """A file's lines after the edits."""
        lines = self.original(file)
        for edit in self.edits:
            if edit.file == file:
                if lines[edit.line - 1 : edit.line] != [edit.old]:
                    raise RuntimeError(f"{file} was changed during this run. Start another.")
                lines[edit.line - 1] = edit.new
        return lines

    def changes(self) -> dict[str, list[str]]:
        """The lines of each file that is edited or new."""
        new = {file: text.splitlines(keepends=True) for file, text in self.added.items()}
        return {edit.file: self.lines(edit.file) for edit in self.edits} | new

    def test(self, first: str = "") -> Outcomes | None:
        """Run the tests, and stop early if `first` fails. None if they hang or crash."""
        with TemporaryDirectory(prefix="waystate-debug-") as scratch:
            copy, report = Path(scratch, "project"), Path(scratch, "report.json")
            # Plain copies, because the originals may be read-only.
            place = copy / Path(self.folder).relative_to(self.base)
            shutil.copytree(self.folder, place, ignore=IGNORED, copy_function=shutil.copyfile)
            for folder in (place, *(path for path in place.rglob("*") if path.is_dir())):
                folder.chmod(0o700)
            for file, lines in self.changes().items():
                (copy / file).write_bytes("".join(lines).encode())
            command = [sys.executable, "-B", "-P", str(PROBE), str(report), str(self.seconds), first]
            subprocess.run(command, cwd=copy, stdin=subprocess.DEVNULL, capture_output=True)
            return TypeAdapter(Outcomes).validate_json(report.read_bytes()) if report.exists() else None

    def patch(self) -> str:
        """All the changes, for `patch -p1` in `base`."""
        diff: list[str] = []
        for file, lines in self.changes().items():
            before, name = ([], "/dev/null") if file in self.added else (self.original(file), f"a/{file}")
            diff += difflib.unified_diff(before, lines, name, f"b/{file}", n=2)
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in diff)
