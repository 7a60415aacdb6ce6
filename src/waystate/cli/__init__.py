"""The `waystate` command: the list of subcommands, and the dispatch to one. Only that one's module is imported.

A subcommand is a function of the same name. Its first parameter is the `Invocation`, which carries the shared options,
and typer parses the others. Its docstring is its `--help` text. It returns an exit code, or None for 0.
"""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from waystate.cli.invocation import Invocation
from waystate.cli.terminal import Misuse, Terminated
from waystate.values.errors import WaystateError

__all__ = ["main"]

# For each heading: the command, its module, and what it does.
_COMMANDS = {
    "Define": [
        ("check", "define", "Prove the rules, and warn of likely mistakes"),
        ("draw", "define", "Draw a workflow, a run's path or its tasks"),
        ("replay", "replay", "Test the tool rules on recorded conversations"),
        ("demo", "demo", "List the demos, run one, or copy one out"),
    ],
    "Act": [
        ("start", "act", "Start a run"),
        ("submit", "act", "Take a transition"),
        ("send", "send", "Queue a message for a run"),
        ("inbox", "look", "List the runs that wait for a person"),
        ("approve", "approve", "Approve or reject, as the person at this terminal"),
        ("resume", "act", "Continue a run, such as after a crash"),
        ("drive", "drive", "Let an LLM choose a run's transitions"),
        ("watch", "watch", "Watch a workspace's files, and submit each edit"),
    ],
    "Look": [
        ("list", "look", "List runs"),
        ("show", "show", "Show a run's state, context and tasks"),
        ("history", "history", "Show who did what to a run"),
        ("diff", "look", "Show how the context changed between versions"),
        ("verify", "look", "Check that no journal was altered or damaged"),
    ],
    "Operate": [
        ("fork", "operate", "Make a new run from a version of another"),
        ("cancel", "operate", "Cancel a run and its child runs"),
        ("retry", "operate", "Retry the failed tasks of a run"),
        ("resolve", "operate", "Record what a failed task really did"),
        ("migrate", "operate", "Migrate unfinished runs to changed workflows"),
        ("delete", "operate", "Delete completed and cancelled runs permanently"),
        ("copy", "operate", "Copy runs to another store"),
    ],
    "Serve": [
        ("worker", "worker", "Execute runs and fire timers as they become due"),
        ("serve", "serve", "Offer workflows and tools to agents over MCP"),
        ("console", "console", "Serve the web console for approvals and inspection"),
    ],
}
_MODULES = {name: module for group in _COMMANDS.values() for name, module, _ in group}
_OPTIONS = """Options, before or after the command:
  --store STORE   A path or a postgresql:// URL [WAYSTATE_STORE; waystate.db]
  --app APP       FILE.py, MODULE or FILE.yaml; also -c, --config [WAYSTATE_APP]
  --json          Print JSON
  --version       Print the version
  -h, --help      Print this, or a command's own help"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, 1 for a refusal or a failed run or check, or 2 for wrong usage."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # A supervisor may start the process with the stream closed.
            nowhere = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(nowhere, True)
            setattr(sys, name, os.fdopen(nowhere, "r+", encoding="utf-8", closefd=False))
    cli = Invocation(owns_process=argv is None)
    cli.json = "--json" in arguments
    try:
        try:
            with cli:
                return _dispatch(cli, arguments)
        except WaystateError as error:
            cli.fail(error)
            return 2 if isinstance(error, Misuse) else 1
    except KeyboardInterrupt as stop:
        return 143 if isinstance(stop, Terminated) else 130
    except BrokenPipeError:
        return 141


def _dispatch(cli: Invocation, arguments: list[str]) -> int:
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 2 if arguments[at] in ("--store", "--app", "--config", "-c") else 1
    leading, name = arguments[:at], arguments[at] if at < len(arguments) else None
    if "--version" in leading:
        from importlib.metadata import version

        cli.answer({"version": version("waystate")}, f"waystate {version('waystate')}")
        return 0
    if name is None:
        if leading and not {"-h", "--help"} & {*leading}:
            raise Misuse("Name a command. `waystate --help` lists them.")
        cli.json = False
        cli.say(_help())
        return 0
    if name not in _MODULES:
        from waystate.values.suggestions import suggest

        raise Misuse(f"There is no command {name!r}.{suggest(name, _MODULES) or ' `waystate --help` lists them.'}")
    from waystate.cli.parser import call

    module = import_module(f"waystate.cli.{_MODULES[name]}")
    command = getattr(module, f"{name}_", None) or getattr(module, name)
    return call(cli, name, command, [*leading, *arguments[at + 1 :]])


def _help() -> str:
    groups = [
        "\n".join([f"{heading}:", *(f"  {name:<9} {summary}" for name, _, summary in group)])
        for heading, group in _COMMANDS.items()
    ]
    summary = "Durable state machines and task graphs for AI agents. Try: waystate demo"
    return "\n\n".join(["Usage: waystate [OPTIONS] COMMAND [ARGUMENTS]", summary, *groups, _OPTIONS])
