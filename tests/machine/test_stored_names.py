"""The kinds of entry and the keys of snapshots are stored, so each is known everywhere and none is renamed."""

import json
import re
from dataclasses import fields
from pathlib import Path

from waystate.machine import snapshot
from waystate.machine.apply import _EFFECTS
from waystate.machine.entries import KINDS
from waystate.machine.node import Node
from waystate.machine.state import RunState

RUN_KEYS = """
    arguments called_root cancelled caught chained chaining created deadline entered entered_by error evidence expires
    fatal fingerprint held input keys labels messages migrations nonce numbered parent parent_task parked resets
    revision root seq shape shown_root since spenders spent stalled state stepped steps tasks terminal timers
    transitions undated unset updated validators version workflow
"""
TASK_KEYS = """
    after args attempts awaited began call calls child claim counted crashes description ended error failures
    fallbacks fragile held id internal kind moving name not_before optional output parent priority refs repeatable
    report reserved resolved returned shared spare spawned spends status timeout unset until use work workflow
"""
# These need more than a copy, and are always there.
WHOLE_KEYS = "actor caller context limits memory move open shown work"


def test_every_kind_of_entry_has_an_effect():
    assert sorted(_EFFECTS) == sorted(KINDS)


def test_the_manual_lists_every_kind_of_entry_and_no_other():
    manual = (Path(__file__).parents[2] / "docs" / "journal.md").read_text("utf-8")
    table = manual.partition("| kind |")[2].partition("\n\n")[0]
    listed = [name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert sorted(listed) == sorted(KINDS)


def test_the_keys_of_a_snapshot_stay_as_they_are():
    assert sorted(snapshot.RUN_KEYS) == RUN_KEYS.split()
    assert sorted(snapshot.TASK_KEYS) == TASK_KEYS.split()
    assert sorted(json.loads(snapshot.snapshot(RunState("run"))).keys() - snapshot.RUN_KEYS) == WHOLE_KEYS.split()


def test_a_snapshot_has_a_key_for_every_field():
    stored = {*snapshot.RUN_KEYS.values(), *WHOLE_KEYS.split()} - {"open", "shown"}
    # The store has the id, `open` and `shown` are the graph, and no snapshot is taken while there are `writes`.
    # `opening` is the first entry. `called`, `permits`, `tools` and each task's `saw` come with calls.
    assert stored | {"id", "graph", "writes", "opening", "called", "permits", "tools"} == {
        field.name for field in fields(RunState)
    }
    assert sorted([*snapshot.TASK_KEYS.values(), "saw"]) == sorted(field.name for field in fields(Node))
