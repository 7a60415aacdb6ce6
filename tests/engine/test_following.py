"""Followers are told of commits, and miss none."""

from itertools import islice

from tests.engine.ledger import soon
from waystate import Limits, Workflow
from waystate.engine.runtime import engine_of

counter = Workflow("counter", limits=Limits(steps=None))


@counter.step(to=["count", "done"])
def count(step):
    seen = step.context["seen"]
    if len(seen) in step.context["pauses"]:
        step.deps.hold(f"at {len(seen)}")
    seen.append({"n": len(seen)})
    return "count" if len(seen) < step.context["to"] else "done"


counter.state("done", terminal=True)


def counting(rt, background, ledger, to, pauses=(0,)):
    """Starts `run`, and returns while it is in its first pause."""
    run = background(rt.start, counter, {"seen": [], "to": to, "pauses": list(pauses)}, id="run")
    ledger.reached(f"at {pauses[0]}")
    return run


def test_followers_read_nothing_while_their_runtime_drives_the_run(stored, background, ledger, monkeypatch):
    rt = stored(counter)
    run = counting(rt, background, ledger, to=50)
    followers = [rt.follow("run") for _ in range(5)]
    first = [list(islice(follower, 2)) for follower in followers]
    store, reads = engine_of(rt).store, []
    entries = store.entries

    def counted(*arguments, **options):
        reads.append(arguments)
        return entries(*arguments, **options)

    rests = [background(list, follower) for follower in followers]
    with monkeypatch.context() as patch:
        patch.setattr(store, "entries", counted)
        ledger.release()
        heard = [start + rest.result(60) for start, rest in zip(first, rests, strict=True)]
    assert run.result(60).status == "completed"
    # The driver may read too, when it looks whether another process has written.
    assert len(reads) < len(followers)
    assert heard == [rt.history("run")] * 5


def test_a_follower_hears_of_each_commit_of_another_runtime_while_the_run_goes_on(runtime, background, ledger):
    driver, watcher, heard = runtime(counter), runtime(), []
    counting(driver, background, ledger, to=6, pauses=(0, 3))
    following = background(lambda: [heard.append(entry) for entry in watcher.follow("run")])
    soon(lambda: len(heard) == 2)
    ledger.release("at 0")
    soon(lambda: len(heard) == 5)
    assert not following.done()
    ledger.release()
    following.result(60)
    assert heard == driver.history("run")


def test_a_follower_hears_of_another_process(stored, process, background, ledger):
    process("start", stored.store, "steps")
    ledger.reached("second")
    rt = stored()
    follower = rt.follow("run")
    heard = list(islice(follower, rt.get("run").seq))
    ledger.release()
    assert [*heard, *follower] == rt.history("run")
    assert rt.get("run").status == "completed"


def test_a_follower_goes_on_after_any_entry(runtime, background, ledger):
    rt = runtime(counter)
    counting(rt, background, ledger, to=8, pauses=(3,))
    followers = [background(list, rt.follow("run", after=after)) for after in range(12)]
    ledger.release()
    heard = [follower.result(60) for follower in followers]
    assert heard == [rt.history("run")[after:] for after in range(12)]
    assert [len(entries) for entries in heard[-3:]] == [1, 0, 0]


def test_a_follower_may_change_its_entries(runtime, background, ledger):
    rt = runtime(counter)
    run = counting(rt, background, ledger, to=4, pauses=(0, 3))
    vandal, other = rt.follow("run"), rt.follow("run", after=1)
    next(vandal).data["context"]["seen"].append("spoilt")
    assert next(vandal) == (began := next(other))
    ledger.release("at 0")
    for entry in islice(vandal, 3):
        entry.data["patch"][0][2][0]["n"] = "spoilt"
        entry.data.clear()
    ledger.release()
    assert run.result(60).context["seen"] == [{"n": n} for n in range(4)]
    assert [began, *other] == rt.history("run", after=1)
    assert list(vandal) == rt.history("run")[-1:]


def test_a_follower_that_falls_over_a_thousand_commits_behind_catches_up(plain, background, ledger):
    rt = plain(counter)
    counting(rt, background, ledger, to=1110, pauses=(0, 1100))
    follower = rt.follow("run")
    heard = list(islice(follower, 2))
    ledger.release("at 0")
    ledger.reached("at 1100")
    heard += islice(follower, 1100)
    ledger.release()
    assert [*heard, *follower] == rt.history("run")
    assert rt.get("run").version == 1110


def test_a_childs_follower_hears_of_another_runtimes_cancel_while_the_family_works_on(plain, ledger, background):
    def talk(step):
        step.deps.mark("talking")
        soon(lambda: step.emit("token") or step.cancelled)

    child, parent = Workflow("child"), Workflow("parent")
    child.step(to="done")(talk)
    parent.task(name="sibling")(lambda step: step.deps.hold("sibling"))
    parent.step(name="fan", to="done")(lambda step: step.spawn(child, optional=True) and step.spawn("sibling") and None)
    for flow in (child, parent):
        flow.state("done", terminal=True)
    rt = plain(parent, child)
    background(rt.start, parent, id="run")
    ledger.reached("talking")
    (row,) = rt.list(parent="run")
    entries = rt.follow(row.id)
    next(entry for entry in entries if entry.kind == "emitted")
    plain().cancel(row.id)
    assert (background(list, entries).result(20)[-1].kind, rt.get("run").status) == ("cancelled", "running")
