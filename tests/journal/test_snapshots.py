import sqlite3
from contextlib import closing

import pytest

from waystate import Runtime, StoreError, Workflow
from waystate.journal.chain import checksum

flow = Workflow("flow")


@flow.step(to=["count", "rest"])
def count(step):
    step.context["n"] += 1
    return "count" if step.context["n"] < 200 else "rest"


flow.state("rest", to={"nod": None})


@pytest.fixture
def edited(tmp_path):
    """A runtime on a store whose snapshot names another payee, with its old checksum or a fresh one."""

    def edit(fresh_checksum):
        path = tmp_path / "runs.db"
        with Runtime(path, [flow]) as rt:
            rt.start(flow, {"n": 0, "payee": "ana"}, id="a")
        with closing(sqlite3.connect(path)) as connection, connection:
            (stored,) = connection.execute("SELECT data FROM snapshots").fetchone()
            text = stored[64:].replace('"ana"', '"eve"')
            assert "eve" in text
            connection.execute(
                "UPDATE snapshots SET data = ?", [(checksum("a", text) if fresh_checksum else stored[:64]) + text]
            )
        return Runtime(path, [flow])

    return edit


def test_a_damaged_snapshot_is_not_believed(edited):
    with edited(fresh_checksum=False) as rt:
        assert rt.submit("a", "nod").context == {"n": 200, "payee": "ana"}


@pytest.mark.parametrize("fresh_checksum", [False, True])
def test_verify_finds_a_snapshot_that_differs_from_the_entries(edited, fresh_checksum):
    with edited(fresh_checksum) as rt, pytest.raises(StoreError, match="snapshot that was changed"):
        rt.verify("a")
