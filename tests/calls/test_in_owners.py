"""An owner in a workspace makes calls and waits, as any task does."""

from tests.calls.flows import marked
from tests.engine.flows import ANA
from waystate import Workspace
from waystate.testing import ForgetfulRuntime


def board(act, **options):
    """`act` handles what an item is told, and a dependent copies what changed."""
    workspace = Workspace("board", **options)

    @workspace.owner("*")
    def ticket(step, change):
        return act(step, change) if change.message else "".join(new for _, new in change.upstream.values()) or None

    return workspace


def tell(rt, message):
    rt.start("board", id="run")
    rt.submit("run", "add", {"item": "a", "content": "old"})
    rt.submit("run", "add", {"item": "b", "content": "old", "depends_on": ["a"]})
    return rt.submit("run", "tell", {"item": "a", "message": message})


def contents(run):
    return [item.content for item in run.context.items.values()]


def careful(step, change):
    change.reply("Drafted.")
    draft = step.call(marked, f"{change.content} {change.message}", id="draft")
    return draft if step.ask_human("Keep it?", details=draft) else None


def test_dependents_wait_for_an_owner_that_asks_sleeps_and_receives(stored, clock, ledger):
    def act(step, change):
        draft = careful(step, change)
        step.sleep(60)
        return f"{draft} {step.receive('sign')['by']}"

    run = tell(stored(board(act), clock=clock), "new")
    later = stored(board(act), clock=clock)
    later.submit(run.pending[0], "approve", actor=ANA)
    clock.advance(60)
    run = later.resume("run")
    assert (run.status, contents(run)) == ("waiting", ["old", "old"])
    later.send("run", "sign", {"by": "bo"})
    later.work(until_idle=True)
    run = later.get("run")
    assert (run.state, contents(run), ledger.lines) == ("ready", ["old new bo"] * 2, ["old new"])
    assert [each.text for each in run.context.items["a"].conversation] == ["new", "Drafted."]


def test_a_message_for_an_owner_queues_while_another_waits(plain):
    rt = plain(board(careful))
    run = tell(rt, "one")
    rt.send("run", "tell", {"item": "a", "message": "two"})
    rt.submit(run.pending[0], "approve", actor=ANA)
    rt.submit(rt.get("run").pending[0], "approve", actor=ANA)
    assert contents(rt.get("run")) == ["old one two"] * 2


def test_an_owner_of_a_file_replays_soundly(tmp_path, ledger):
    def act(step, change):
        return step.call(marked, change.content) + step.call(marked, change.message)

    with ForgetfulRuntime(tmp_path / "runs.db", [board(act, root=tmp_path / "www")], ledger) as rt:
        tell(rt, "new")
    assert ((tmp_path / "www" / "b").read_text(), ledger.lines) == ("oldnew", ["old", "new"])


def test_a_file_that_is_edited_while_its_owner_waits_keeps_the_edit(plain, tmp_path):
    rt, file = plain(board(careful, root=tmp_path / "www")), tmp_path / "www" / "a"
    run = tell(rt, "new")
    file.write_text("edited")
    rt.submit(run.pending[0], "approve", actor=ANA)
    assert (rt.get("run").error.code, file.read_text()) == ("REPLAY_DIVERGED", "edited")
    file.write_text("old")
    assert contents(rt.retry("run")) == ["old new"] * 2
