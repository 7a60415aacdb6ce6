"""A run that a newer release wrote is refused as too new, left as it is, and holds up no other."""

import json
import logging
from contextlib import closing

import pytest

from tests.journal.records import add_entry, put, refused
from waystate import Runtime, Workflow
from waystate.cli import main
from waystate.journal.chain import checksum
from waystate.journal.copy import copy
from waystate.journal.opening import open_store
from waystate.journal.replay import Journal
from waystate.journal.store import Append
from waystate.machine.snapshot import snapshot

flow = Workflow("flow")


@flow.step(to="rest")
def work(step):
    step.context["worked"] = True


flow.state("rest", to={"nod": None})


def add_limit(store, id):
    add_entry(store, id, "retried", '{"limits":{"tokens":5}}')


def add_snapshot(change):
    def add(store, id):
        journal = Journal(store, id).load()
        stored = json.loads(snapshot(journal.run))
        change(stored)
        text = json.dumps(stored)
        put(store, Append(id, journal.head, (), snapshot=checksum(id, text) + text))

    return add


NEWER = {
    "kind": add_entry,
    "field of an entry": add_limit,
    "field of a run": add_snapshot(lambda stored: stored.update(mood="calm")),
    "field of a task": add_snapshot(lambda stored: stored["open"][0].update(mood="calm")),
}
every_way = pytest.mark.parametrize("newer", NEWER.values(), ids=list(NEWER))


@pytest.fixture
def newer():
    return add_entry


@pytest.fixture
def raw(store, opened, newer):
    """The store, with two runs in its queue. A newer release has written to the first."""
    with Runtime(store, [flow]) as rt:
        for id in ("new", "old"):
            rt.start(flow, id=id, wait=False)
    newer(raw := opened(store), "new")
    return raw


def contents(raw):
    return raw.entries("new"), raw.snapshot("new"), raw.row("new").summary


@every_way
def test_every_call_says_to_upgrade_and_changes_nothing(store, raw):
    before = contents(raw)
    with Runtime(store, [flow]) as rt:
        for call in (rt.get, rt.verify, rt.resume, rt.cancel, rt.retry, rt.delete, lambda id: rt.submit(id, "nod")):
            with refused("STORE_TOO_NEW") as caught:
                call("new")
            assert "Upgrade waystate" in caught.value.message and "delete" not in caught.value.message
    assert contents(raw) == before


@every_way
def test_a_list_and_a_migration_name_it_and_hide_no_other(store, raw):
    with Runtime(store, [flow]) as rt:
        assert {run.id: run.error and run.error.code for run in rt.list()} == {"new": "STORE_TOO_NEW", "old": None}
        assert list(rt.migrate(flow).refused) == ["new"]


def test_history_names_the_unknown_kind(store, raw):
    with Runtime(store) as rt, refused("STORE_TOO_NEW") as caught:
        rt.history("new", after=1)
    assert "Entry 2 of run new is of the kind 'hibernated'" in caught.value.message


@pytest.mark.parametrize("newer", [lambda store, id: add_entry(store, id, sound=False)])
def test_an_unknown_kind_with_a_wrong_hash_is_damage(store, raw):
    with Runtime(store) as rt:
        for call in (rt.get, rt.history, rt.verify):
            with refused("JOURNAL_CORRUPT"):
                call("new")


@every_way
def test_a_worker_says_so_once_and_goes_on_with_the_others(store, raw, caplog):
    before = contents(raw)
    with Runtime(store, [flow]) as rt, caplog.at_level(logging.WARNING):
        rt.work(until_idle=True)
        assert rt.get("old").context == {"worked": True}
    assert ["Upgrade waystate" in record.getMessage() for record in caplog.records] == [True]
    assert raw.row("new").holder is None
    assert contents(raw) == before


@pytest.mark.parametrize("newer", [add_entry, NEWER["field of a run"]])
def test_copy_leaves_it_out_and_takes_the_others(raw, tmp_path):
    with closing(open_store(tmp_path / "copy.db")) as target:
        result = copy(raw, target)
        assert (result.copied, result.refused["new"].code, target.row("new")) == (["old"], "STORE_TOO_NEW", None)


def test_the_verify_command_goes_on_and_does_not_call_it_broken(store, raw, capfd):
    assert main(["--store", store, "verify"]) == 1
    assert "Verified 1 run; 1 too new to check." in capfd.readouterr().out
