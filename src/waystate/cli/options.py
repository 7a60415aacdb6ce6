"""The options that several commands have, and reading their values."""

import getpass
import io
import json
import sys
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Annotated, Any

import typer

from waystate.cli.terminal import Misuse
from waystate.definition.actor import Actor
from waystate.definition.policy import Limits
from waystate.values.errors import WaystateError
from waystate.values.text import decode, read_text

# The default number of seconds that running work has to finish after SIGTERM.
GRACE = 30

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]
At = Annotated[int | None, typer.Option("--at", "--version", metavar="N", help="This version, not the latest.")]
Human = Annotated[str | None, typer.Option("--human", metavar="NAME", help="Act as this person.")]
Roles = Annotated[list[str] | None, typer.Option("--role", metavar="ROLE", help="A role that you hold. Repeatable.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="A label. Repeatable.")]
Grace = Annotated[
    float, typer.Option("--grace", metavar="SECONDS", min=0, max=86400, help="Time for work to finish at shutdown.")
]
Bounds = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="NAME=N",
        help="A limit on steps, tasks, transitions, cost or parallel. NAME=none removes it.",
    ),
]


def person(name: str | None = None, roles: list[str] | None = None) -> Actor:
    """A human actor of that name, by default the logged-in user."""
    try:
        return Actor.human(getpass.getuser() if name is None else name, roles or ())
    except (OSError, KeyError):
        raise Misuse("This account has no name. Say who you are with --human NAME.") from None


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """The values of a repeatable NAME=VALUE option, as a dict."""
    for pair in given or ():
        if "=" not in pair:
            raise Misuse(f"{option} takes NAME=VALUE, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in given or ())


def limits(given: list[str] | None, before: Limits) -> Limits | None:
    """`before` with each `--limit` applied, or None if no `--limit` was given."""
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


def json_or_text(typed: str) -> Any:
    """What a person typed for a field: parsed as JSON if it is valid, and otherwise as text."""
    try:
        return json.loads(typed, object_pairs_hook=_object)
    except (ValueError, RecursionError):
        return typed


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in members:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
