"""The one place where a command becomes entries. It changes nothing, and reads no clock and no store."""

from collections.abc import Callable
from typing import Any

from waystate.definition.compiled import Definition
from waystate.machine import calls, commands, fit, operators, progress, results
from waystate.machine.commands import Command, Scope
from waystate.machine.entry import Entry
from waystate.machine.state import RunState

_DECISIONS: dict[type, Callable[[Definition, RunState, Any, Scope], list[Entry]]] = {
    commands.Start: calls.start,
    commands.Submit: calls.submit,
    commands.Cancel: operators.cancel,
    commands.Revive: operators.revive,
    commands.Resolve: operators.resolve,
    commands.Fork: operators.fork,
    commands.Resume: operators.resume,
    commands.Refit: fit.refit,
    commands.Advance: progress.advance,
    commands.Finish: results.finish,
    commands.Fail: results.fail,
    commands.Interrupt: results.interrupt,
    commands.Note: results.note,
    commands.Report: results.report,
}


def decide(workflow: Definition, run: RunState, command: Command, scope: Scope) -> list[Entry]:
    """The entries that follow from `command`. A refused submit is an entry too; other refusals raise."""
    return _DECISIONS[type(command)](workflow, run, command, scope)
