"""Parsing a command's arguments by its signature, and writing its help."""

import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import Misuse

# How typer's help spells the bounds of a number. A number outside them is refused with them anyway.
_RANGE = re.compile(r"; [\d.<=]*x[<>]=[\d.]+| +\[[\d.<=]*x[<>]=[\d.]+\]")


def _shared(
    _store: Annotated[
        str | None,
        typer.Option("--store", metavar="STORE", envvar="WAYSTATE_STORE", help="A path or a postgresql:// URL."),
    ] = None,
    _app: Annotated[
        str | None,
        typer.Option(
            "--app", "--config", "-c", metavar="APP", envvar="WAYSTATE_APP", help="FILE.py, MODULE or FILE.yaml."
        ),
    ] = None,
    _json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """The parameters that every command gains."""


class _Command(TyperCommand):
    """A command whose help is spelled as in the manual: `RUN [ARGUMENTS]`, with no names of Python types."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *map(_spelled, self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [(each.metavar, each.help or "") for each in self._arguments()]
        options = [each.get_help_record(ctx) for each in self.get_params(ctx) if each.param_type_name == "option"]
        options = [(names, _RANGE.sub("", text)) for names, text in filter(None, options)]
        for heading, rows in (("Arguments", arguments), ("Options", options)):
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]


def _spelled(argument: Any) -> str:
    return f"{argument.metavar}" if argument.required else f"[{argument.metavar}]"


def call(cli: Invocation, name: str, command: Callable[..., int | None], arguments: list[str]) -> int:
    """Parse `arguments` for one command, and run it."""
    parsed: list[dict[str, Any]] = []

    def collect(**values: Any) -> None:
        parsed.append(values)

    own = [*inspect.signature(command, eval_str=True).parameters.values()][1:]
    every = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *inspect.signature(_shared).parameters.values())]
    vars(collect)["__signature__"] = inspect.Signature(every)
    collect.__annotations__ = {each.name: each.annotation for each in every}
    settings = {"help_option_names": ["-h", "--help"], **getattr(command, "context_settings", {})}
    parser = typer.Typer(add_completion=False, rich_markup_mode=None)
    parser.command(name, help=inspect.getdoc(command), cls=_Command, context_settings=settings)(collect)
    try:
        code = typer.main.get_command(parser).main(arguments, f"waystate {name}", standalone_mode=False)
    except Exception as error:
        # Typer's usage errors have no public class. They quote what was typed, so they are printed as ours are.
        if not hasattr(error, "format_message"):
            raise
        raise Misuse(f"{error.format_message()}\nSee: waystate {name} --help") from None
    if not parsed:
        return int(code or 0)
    values = parsed[0]
    cli.store_option, cli.app_option, cli.json = values.pop("_store"), values.pop("_app"), values.pop("_json")
    if cli.json:
        cli.reserve_stdout()
    try:
        return command(cli, **values) or 0
    except typer.Exit as stop:
        return stop.exit_code
