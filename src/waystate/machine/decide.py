"""The one place where a command becomes entries.

It reads no clock, draws no random number, starts no thread and writes to no store. What it must know beyond the family
in memory, it asks of the family's `Source`.
"""

from collections.abc import Callable
from typing import Any

from waystate.machine import agenda, calls, commands, requests
from waystate.machine import family as rules
from waystate.machine.commands import Command
from waystate.machine.members import Decision, Family
from waystate.machine.tools import permits

_RULES: dict[type, Callable[[Family, Any], None]] = {
    commands.Start: requests.start,
    commands.Submit: requests.submit,
    commands.Send: requests.send,
    commands.AskPermit: permits.permit,
    commands.Record: permits.record_outcome,
    commands.Explain: requests.explain,
    commands.Resume: requests.resume,
    commands.Migrate: requests.migrate,
    commands.Cancel: requests.cancel,
    commands.Revive: requests.revive,
    commands.Resolve: requests.revive,
    commands.Fork: requests.fork,
    commands.Outcome: rules.take_outcome,
    commands.Ask: calls.ask,
    commands.Park: calls.park,
    commands.Note: rules.take_note,
    commands.Advance: agenda.advance,
}


def decide(family: Family, command: Command, now: float) -> Decision:
    """Bring the family past `command`, and give the entries for each run and the work to start and stop.

    Commands add to one decision until the family is told `committed` or `forget`. A refused submit is an entry too.
    Other refusals raise, and the decision must then be forgotten.
    """
    family.now = now
    _RULES[type(command)](family, command)
    return family.decision
