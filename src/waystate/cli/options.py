"""Parsing a command's arguments, and the options that several commands have."""

import getpass
import inspect
import io
import json
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import Misuse
from waystate.machine.actor import Actor
from waystate.machine.policy import Limits
from waystate.values.errors import WaystateError
from waystate.values.text import decode, read_text

# How typer's help spells the bounds of a number. A number outside them is refused with them anyway.
_RANGE = re.compile(r"; [\d.<=]*x[<>]=[\d.]+| +\[[\d.<=]*x[<>]=[\d.]+\]")

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]
At = Annotated[int | None, typer.Option("--at", "--version", metavar="N", help="This version, not the latest.")]
Human = Annotated[str | None, typer.Option("--human", metavar="NAME", help="Act as this person.")]
Roles = Annotated[list[str] | None, typer.Option("--role", metavar="ROLE", help="A role that you hold. Repeatable.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="A label. Repeatable.")]
Grace = Annotated[
    float, typer.Option("--grace", metavar="SECONDS", min=0, max=86400, help="How long a stop waits for work.")
]
Bounds = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="NAME=N", help="steps, tasks, transitions, cost or parallel; `none` lifts it."),
]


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
    """Writes its help as the manual does: `RUN [ARGUMENTS]`, and no names of Python types."""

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


def person(name: str | None = None, roles: list[str] | None = None) -> Actor:
    """The human of that name, or the one who is logged in."""
    try:
        return Actor.human(getpass.getuser() if name is None else name, roles or ())
    except (OSError, KeyError):
        raise Misuse("This account has no name. Say who you are with --human NAME.") from None


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """The NAME=VALUE of each use of an option."""
    for pair in given or ():
        if "=" not in pair:
            raise Misuse(f"{option} takes NAME=VALUE, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in given or ())


def limits(given: list[str] | None, before: Limits) -> Limits | None:
    """`before` with each `--limit` changed, or None if there is none."""
    changes: dict[str, Any] = {}
    for name, text in pairs("--limit", given).items():
        if name not in asdict(before):
            raise Misuse(f"There is no limit {name!r}. There are: {', '.join(asdict(before))}.")
        try:
            changes[name] = None if text.lower() == "none" else float(text) if name == "cost" else int(text)
            replace(before, **changes)
        except (ValueError, WaystateError) as error:
            reason = getattr(error, "problems", [f"{name} takes a {'' if name == 'cost' else 'whole '}number."])[0]
            raise Misuse(f"--limit {name}={text}: {reason}") from None
    return replace(before, **changes) if changes else None


def read_json(given: str | None, what: str = "input") -> Any:
    """The value of an argument that is JSON, `@FILE`, or `-` for standard input."""
    if given is None:
        return None
    if given == "-":
        source, text = "Standard input", decode(getattr(sys.stdin, "buffer", io.BytesIO()).read(), "Standard input")
    elif given.startswith("@"):
        source, text = given[1:], read_text(given[1:])
    else:
        source, text = f"The {what}", given
    try:
        return json.loads(text, object_pairs_hook=_object, parse_int=lambda digits: int(Decimal(digits)))
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        problem = problem if text.strip() else "it is empty"
    except ValueError as error:
        problem = str(error)
    except RecursionError:
        raise WaystateError("TOO_LARGE", f"{source} is nested too deeply.") from None
    advice = """ Give JSON such as '{"name": "value"}', @FILE, or - for standard input.""" if text is given else ""
    raise Misuse(f"{source} is not JSON: {problem}.{advice}", "INVALID_JSON")


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in members:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
