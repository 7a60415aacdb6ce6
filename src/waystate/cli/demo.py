"""`waystate demo`: list the shipped demos, run one, or copy its source to a folder."""

import ast
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from waystate.cli.apps import EXAMPLES, demos, imported
from waystate.cli.invocation import Invocation
from waystate.cli.terminal import Misuse, terminate
from waystate.engine.host import on_sigterm
from waystate.values.errors import WaystateError
from waystate.values.text import read_text

_USAGE = """
waystate demo NAME [ARGUMENTS]   Run a demo. Add --help for its arguments.
waystate demo NAME --copy DIR    Copy its source, to start your own from."""


def demo(
    cli: Invocation,
    words: Annotated[list[str] | None, typer.Argument(metavar="NAME")] = None,
    folder: Annotated[str | None, typer.Option("--copy", metavar="DIR")] = None,
) -> int:
    """List the demos, run one with its own arguments, or copy its source to a folder."""
    name, *arguments = words or ["--help"]
    if name in ("-h", "--help") and not arguments and folder is None:
        summaries = {each: _summary(each) for each in demos()}
        cli.answer([{"name": each, "summary": summary} for each, summary in summaries.items()])
        for each, summary in summaries.items():
            cli.wrap(summary, f"{each:<10}")
        cli.say(_USAGE)
        return 0
    if name not in demos():
        raise Misuse(f"Name a demo first, one of: {', '.join(demos())}.")
    if folder is not None:
        if arguments:
            raise Misuse(f"--copy does not run the demo, so it takes no {arguments[0]!r}.")
        _copy(cli, name, Path(os.path.expanduser(folder)))
        return 0
    module = imported(f"waystate.examples.{name}")
    cli.reports_failures = True
    cli.print_logs()
    try:
        with on_sigterm(terminate):
            code = int(module.main(arguments, cli.store) or 0)
    except SystemExit as stop:  # From its own parser of arguments.
        if isinstance(stop.code, str):
            cli.note(stop.code)
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    cli.answer({"demo": name, "exit": code})
    return code


# Options that this command does not know, --help among them, are the demo's.
vars(demo)["context_settings"] = {"ignore_unknown_options": True, "help_option_names": []}


def _summary(name: str) -> str:
    """The first line of a demo's docstring. The demo is not imported, which could be slow or need an extra."""
    return (ast.get_docstring(ast.parse(read_text(EXAMPLES / name / "__init__.py"))) or "").partition("\n")[0]


def _copy(cli: Invocation, name: str, folder: Path) -> None:
    source = EXAMPLES / name
    found = (each for each in source.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
    files = {each.relative_to(source).as_posix(): each.read_bytes() for each in sorted(found)}
    # What the demos share goes with each one that uses it, so that a copy stands alone.
    for shared in EXAMPLES.glob("[!_]*.py"):
        outside, inside = (f"from {dots}{shared.stem} import".encode() for dots in ("..", "."))
        if any(outside in data for data in files.values()):
            files = {file: data.replace(outside, inside) for file, data in files.items()}
            files[shared.name] = shared.read_bytes()
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise WaystateError(
                "FOLDER_EXISTS", f"{folder} is not an empty folder. Name a new or empty folder. Nothing was written."
            )
        for file, data in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(data)
    except OSError as error:
        raise WaystateError("UNWRITABLE_FILE", f"Cannot write to {folder}: {error.strerror}.") from error
    cli.answer({"demo": name, "folder": str(folder), "files": sorted(files)})
    whole = Path(os.path.abspath(folder))
    place = "" if whole.parent == Path.cwd() else f", from {whole.parent}"
    cli.say(f"Wrote {name} to {folder}.\nRun it{place}: python -m {shlex.quote(whole.name)}")
    cli.say(f"Check it: waystate check {shlex.quote(str(folder))}")
