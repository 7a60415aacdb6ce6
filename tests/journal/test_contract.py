"""What every store does."""

import multiprocessing
import os
import threading
import uuid

import pytest

from tests import services
from tests.conftest import needed
from tests.journal.records import READY, WAITING, entry, following, new, put, refused, seqs, together
from waystate.journal.sql import layout
from waystate.journal.store import Append, Commit, Conflict, Lease, LeaseLost, Query, Row, Sealed, role_mark

BLOG = {"blog": 1}
ANY_TIME = 1e300


def holders(store):
    return [each.holder for each in store.holdings()]


@pytest.fixture(scope="module")
def database(postgres_server):
    with postgres_server.database() as url:
        yield url


@pytest.fixture(scope="module")
def pooler(postgres_server, database):
    with needed(), services.PgBouncer(postgres_server) as server:
        yield server.url(database)


@pytest.fixture(params=["memory", "sqlite", "database", "pooler"])
def location(request, tmp_path):
    if request.param in ("memory", "sqlite"):
        return ":memory:" if request.param == "memory" else str(tmp_path / "runs.db")
    url = request.getfixturevalue(request.param)
    return f"{url}{'&' if '?' in url else '?'}schema=S-{uuid.uuid4().hex}"


@pytest.fixture
def store(location, opened):
    return opened(location)


shared = pytest.mark.parametrize("location", ["sqlite", "database", "pooler"], indirect=True)


def ids(store, **query):
    return [row.id for row in store.rows(Query(**query))]


def test_a_store_that_was_never_written_reads_as_empty_and_is_not_created(store):
    assert (store.row("a"), store.snapshot("a"), store.shape("d"), store.next_due(0)) == (None,) * 4
    assert store.rows(Query()) == store.counts() == store.entries("a") == holders(store) == store.keys("a") == []
    assert store.shapes() == store.heads(["a"]) == store.labels("a") == {}
    assert store.claim("me", 5, 0, BLOG, 1) == []
    assert not store.has_key("a", "k")
    store.delete(["a"])
    store.renew("me", 5, ["a"])
    assert not store.exists()
    put(store, new("a"))
    assert store.exists()


@pytest.mark.parametrize("count", [1, 2, 200])
def test_entries_come_back_exactly(store, count):
    text = '{"a":"\\u0000 é 😀 \' ? $1 %s @runs"}'
    added = [Sealed(2 + i, 2**40, "k", 0.1 + 0.2, '{"name":"é"}', text, bytes([0, i, 255])) for i in range(count)]
    put(store, new("a"))
    put(store, Append("a", entry(1).hash, added))
    assert store.entries("a") == [entry(1), *added]


def test_an_entry_of_sixteen_megabytes_is_kept(store):
    put(store, new("a", entries=[entry(1, "x" * 2**24)]))
    assert store.entries("a")[0].data == "x" * 2**24


def test_entries_are_paged_either_way_and_never_reach_another_run(store):
    entries = [entry(seq, kind="even" if seq % 2 == 0 else "odd") for seq in range(1, 8)]
    put(store, new("before"), new("a", entries=entries), new("after"))
    assert seqs(store, "a", after=2, limit=3) == [3, 4, 5]
    assert seqs(store, "a", before=6, limit=2) == [4, 5]
    assert seqs(store, "a", after=3, before=6) == [4, 5]
    assert seqs(store, "a", kinds=["even"], before=2**70, limit=2) == [4, 6]
    assert seqs(store, "a", after=-(2**70), limit=2**70) == [1, 2, 3, 4, 5, 6, 7]
    assert seqs(store, "a", after=2**32) == seqs(store, "a", before=0) == seqs(store, "a", limit=0) == []


@pytest.mark.parametrize("more", [{}, {"summary": READY}], ids=["entries", "summary"])
def test_only_what_follows_the_last_entry_is_appended(store, more):
    put(store, new("a", entries=[entry(1), entry(2)]), new("gone"))
    store.delete(["gone"])
    for append in (
        following("a", 1, **more),
        following("a", 1, count=3, **more),
        following("a", 3, **more),
        Append("a", b"another hash", [entry(3)], **more),
        Append("a", entry(2).hash, [entry(4)], **more),
        Append("a", entry(1).hash, [], **more),
        following("gone", 1, **more),
        new("a", READY),
    ):
        with pytest.raises(Conflict):
            put(store, append)
    assert (seqs(store, "a"), store.row("a").summary, store.row("gone")) == ([1, 2], WAITING, None)


def test_a_commit_is_written_whole_or_not_at_all(store):
    put(store, new("a"), new("b"))
    fine = following("a", 1, summary=READY, snapshot="s", keys=["k"], shapes=[("d", "blog", "t")])
    with pytest.raises(Conflict):
        put(store, fine, new("c"), following("b", 5), lease=Lease("a", None, "me", 5))
    assert (store.heads(["a", "c"]), store.row("a").summary) == ({"a": (1, None)}, WAITING)
    assert (store.snapshot("a"), store.keys("a"), store.shapes()) == (None, [], {})


def test_a_row_changes_only_with_a_summary(store):
    put(store, new("a", entries=[entry(1), entry(2)]))
    put(store, following("a", 2))
    assert store.row("a") == Row("a", "blog", None, "a", WAITING, 1001.25, 1002.25, 2, None, False)
    changed = READY._replace(revision=2, awaiting=4.5, due=5.5)
    put(store, following("a", 3, summary=changed))
    assert store.row("a") == Row("a", "blog", None, "a", changed, 1001.25, 1004.25, 4, None, False)
    put(store, following("a", 4, count=0, summary=WAITING))
    assert store.row("a") == Row("a", "blog", None, "a", WAITING, 1001.25, 1004.25, 4, None, False)


def test_the_latest_snapshot_replaces_the_one_before(store):
    put(store, new("a", snapshot="one"))
    put(store, following("a", 1, count=2))
    assert store.snapshot("a") == (1, "one")
    put(store, following("a", 3, count=0, snapshot="three"))
    assert store.snapshot("a") == (3, "three")


def test_keys_and_labels_belong_to_one_run(store):
    put(store, new("a", labels={"team": "é"}, keys=["k"]), new("b"))
    put(store, following("a", 1, keys=["k", "l"]))
    assert (store.has_key("a", "l"), store.has_key("b", "l"), store.keys("a")) == (True, False, ["k", "l"])
    assert (store.labels("a"), store.labels("b")) == ({"team": "é"}, {})


def test_a_shape_that_is_stored_again_becomes_the_most_recent(store):
    put(store, new("a", shapes=[("z", "blog", "first"), ("y", "blog", "second"), ("x", "shop", "other")]))
    assert store.shapes() == {"blog": "y", "shop": "x"}
    put(store, new("b", shapes=[("z", "blog", "first")]))
    assert (store.shapes()["blog"], store.shapes_of("blog"), store.shape("y")) == ("z", ["y", "z"], "second")


def test_those_that_await_a_human_are_listed_by_their_wait_and_paged_past_an_answer(store):
    times = {"late": 9.25, "tied": 5.1, "none": None, "also": 5.1, "early": 0.0}
    put(store, *(new(id, WAITING._replace(awaiting=at), labels={"a": "b"}) for id, at in times.items()))
    assert (
        ids(store, since=-float("inf")) == ids(store, since=0, labels={"a": "b"}) == ["early", "tied", "also", "late"]
    )
    assert ids(store, since=5.1, after="tied") == ["also", "late"]
    put(store, following("tied", 1, summary=READY))
    assert ids(store, since=5.1, after="tied") == ["also", "late"]


def test_runs_are_listed_by_any_mix_of_filters(store):
    put(
        store,
        new("z%", labels={"team": "red", "tier": "1"}),
        new("zb", WAITING._replace(awaiting=0.0), "shop", parent="z%", labels={"team": "red"}),
        new("Zc", READY, parent="zb", root="z%", entries=[entry(1), entry(2)]),
        new("d", READY._replace(status="failed"), labels={"team": "blue", "tier": "1"}),
    )
    assert ids(store) == ["z%", "zb", "Zc", "d"]
    assert ids(store, workflow="shop") == ids(store, awaiting=True) == ids(store, parent="z%") == ["zb"]
    assert ids(store, state="write") == ids(store, statuses={"failed", "running"}) == ["Zc", "d"]
    assert ids(store, root="z%") == ["z%", "zb", "Zc"]
    assert ids(store, roots_only=True) == ids(store, labels={"tier": "1"}) == ["z%", "d"]
    assert ids(store, prefix="z") == ids(store, labels={"team": "red"}) == ["z%", "zb"]
    assert ids(store, prefix="z%") == ids(store, labels={"tier": "1", "team": "red"}) == ["z%"]
    assert ids(store, updated_before=1002) == ["z%", "zb", "d"]
    assert ids(store, workflow="blog", state="write", roots_only=True, labels={"tier": "1"}, statuses=["failed"]) == [
        "d"
    ]
    assert ids(store, prefix="z", awaiting=True, workflow="blog") == ids(store, state="") == []
    assert ids(store, after="z%", limit=2) == ["zb", "Zc"]
    assert ids(store, after="Zc", newest_first=True, labels={"team": "red"}) == ["zb", "z%"]
    assert [store.count(Query(workflow="blog", limit=limit)) for limit in (None, 2, 0)] == [3, 2, 0]
    assert store.count(Query(labels={"team": "red"}, awaiting=True)) == 1
    assert store.counts() == [
        ("blog", "review", "waiting", 1),
        ("blog", "write", "failed", 1),
        ("blog", "write", "running", 1),
        ("shop", "review", "waiting", 1),
    ]
    with refused("UNKNOWN_RUN"):
        ids(store, after="nobody")


def test_runs_are_listed_by_when_they_last_moved_and_paged_past_one_that_moves(store):
    put(store, *(new(id, labels={"a": "b"}) for id in ("moved", "tied", "also")))
    put(store, following("moved", 1, summary=READY))
    assert ids(store, moved=float("inf")) == ids(store, moved=2000, labels={"a": "b"}) == ["moved", "also", "tied"]
    assert ids(store, moved=2000, updated_after=1002) == ids(store, updated_after=1002) == ["moved"]
    put(store, following("also", 1, count=2, summary=READY))
    assert ids(store, moved=1001.25, after="also") == ["tied"]


def test_failures_are_found_and_tallied_by_their_code(store):
    failed = WAITING._replace(status="failed")
    codes = {"a": "TIMEOUT", "b": "STEP_FAILED", "c": "TIMEOUT"}
    put(store, *(new(id, failed._replace(error=code)) for id, code in codes.items()))
    put(store, new("asks", WAITING._replace(revision=2, awaiting=1.0)))
    assert ids(store, error="TIMEOUT") == ["a", "c"]
    assert sorted(store.tally(Query()), key=repr) == [
        (1, "review", "failed", False, "STEP_FAILED", 1),
        (1, "review", "failed", False, "TIMEOUT", 2),
        (2, "review", "waiting", True, None, 1),
    ]
    assert sum(each.number for each in store.tally(Query(limit=2))) == 2


def test_those_that_await_a_human_are_found_by_words_and_roles_and_one_without_a_card_is_kept(store):
    def asking(card, *roles):
        return WAITING._replace(awaiting=1.0, card=card, roles="".join(map(role_mark, roles)))

    put(store, new("tea", asking("refund zoë 100% tea", "finance", "legal")), new("jam", asking("refund jam", None)))
    put(store, new("older", WAITING._replace(awaiting=1.0)))
    assert ids(store, awaiting=True, words=["fund", "zoë"]) == ids(store, words=["%"]) == ["tea", "older"]
    assert ids(store, words=["tea", "jam"]) == ["older"]
    assert ids(store, roles=[]) == ids(store, roles=["fin", "Finance"]) == ["jam", "older"]
    assert ids(store, roles=["legal"]) == ["tea", "jam", "older"]


def test_runs_are_found_by_the_workflow_above_them_and_by_the_run_that_they_are_a_fork_of(store):
    put(store, new("a"), new("b", workflow="shop", parent="a"), new("c", workflow="ask", parent="b", root="a"))
    assert [ids(store, within=name) for name in ("blog", "shop", "ask")] == [["a", "b", "c"], ["b", "c"], ["c"]]
    past = [entry(1), entry(2, '{"source":"a"}', "forked")]
    put(store, new("fork", entries=past), new("again", entries=[*past, entry(3, '{"source":"fork"}', "forked")]))
    assert (ids(store, source="a"), ids(store, source="fork")) == (["fork"], ["again"])


@pytest.mark.parametrize("name", ["a\0", "\ud800", "a' OR '1'='1"])
def test_looking_for_an_impossible_name_finds_nothing(store, name):
    put(store, new("a", labels={"a": "a"}, keys=["a"]))
    assert (store.row(name), store.entries(name), store.has_key("a", name)) == (None, [], False)
    assert ids(store, state=name) == ids(store, prefix=name) == ids(store, labels={"a": name}, workflow="blog") == []


def test_a_deleted_run_leaves_nothing_to_one_that_takes_its_id(store):
    put(store, new("b"), new("a", labels={"x": "y"}, keys=["k"], snapshot="s", entries=[entry(1), entry(2)]))
    store.delete(["a", "unknown"])
    assert ids(store) == ["b"]
    put(store, new("a"))
    assert (seqs(store, "a"), store.labels("a"), store.keys("a"), store.snapshot("a")) == ([1], {}, [], None)
    assert seqs(store, "b") == [1]


@pytest.mark.parametrize("id", ["root", "child"])
@pytest.mark.parametrize("more", [{}, {"summary": READY}], ids=["entries", "summary"])
def test_a_holder_that_was_replaced_commits_nothing(store, id, more):
    put(store, new("root", READY), new("child", parent="root"), lease=Lease("root", None, "old", -1))
    put(store, following(id, 1, **more), lease=Lease("root", "old", "old"))
    assert store.claim("new", 60, 0, BLOG, 1, {"old": ANY_TIME}) == ["root"]
    for lease in (Lease("root", "old", "old"), Lease("root", "old", None), Lease("root", None, "old", 5)):
        with pytest.raises(LeaseLost):
            put(store, following(id, 2, **more), lease=lease)
    store.renew("old", -1, ["root"])
    assert (seqs(store, id), store.row("root").holder, store.row("root").expired) == ([1, 2], "new", False)


def test_anyone_may_append_to_a_held_run_and_its_holder_then_has_a_conflict(store):
    put(store, new("a"), lease=Lease("a", None, "me", 60))
    put(store, following("a", 1))
    with pytest.raises(Conflict) as caught:
        put(store, following("a", 1), lease=Lease("a", "me", "me"))
    assert not isinstance(caught.value, LeaseLost)
    assert store.heads(["a"]) == {"a": (2, "me")}


def test_a_lease_is_taken_renewed_and_released(store):
    put(store, new("a"), new("b"))
    put(store, lease=Lease("a", None, "me", -1))
    put(store, lease=Lease("b", None, "me", -1))
    store.renew("me", 60, ["a"])
    assert ([row.expired for row in store.rows(Query())], holders(store)) == ([False, True], ["me"])
    put(store, lease=Lease("a", "me", None))
    put(store, lease=Lease("b", "me", None))
    assert holders(store) == []
    with pytest.raises(LeaseLost):
        put(store, lease=Lease("unknown", None, "me", 5))


def test_holdings_have_the_first_and_the_last_end_of_each_holders_leases_and_a_touch_changes_neither(store):
    for id, seconds in (("a", -10), ("b", 50)):
        put(store, new(id), lease=Lease(id, None, "me", seconds))
    store.touch("me")
    ((holder, earliest, latest, clock),) = store.holdings()
    assert (holder, earliest, latest) == ("me", store.row("a").expires, store.row("b").expires)
    assert earliest < clock <= store.renew("me", 60, ["a"]) < latest


def test_changed_names_only_the_runs_that_are_not_where_they_were_thought_to_be(store):
    put(store, new("same"), new('grown "é"'))
    put(store, following('grown "é"', 1))
    assert store.changed({"same": 1, 'grown "é"': 1, "gone": 3, "never": 0}) == {'grown "é"': 2, "gone": 0}


def test_commits_that_are_given_together_land_or_conflict_each_by_itself(store):
    put(store, new("a"))
    commits = [Commit([new("b"), new("a")]), Commit([following("a", 1)]), Commit([new("c")], Lease("c", None, "me", 5))]
    assert [type(outcome) for outcome in store.commit_all(commits)] == [Conflict, type(None), type(None)]
    assert store.heads("abc") == {"a": (2, None), "c": (1, "me")}


def test_a_claim_takes_only_what_is_due_known_and_free(store):
    put(store, new("waits"), new("later", WAITING._replace(due=101)), new("due", WAITING._replace(due=90)))
    put(store, new("foreign", READY, "shop"), new("newer", READY._replace(revision=2)), new("skipped", READY))
    put(store, new("both", READY._replace(due=50)))
    for holder, seconds in (("alive", 60), ("dead", 60), ("expired", -1)):
        put(store, new(holder, READY), lease=Lease(holder, None, holder, seconds))
    assert store.claim("me", 60, 100, BLOG, 0) == ["both"]
    assert store.claim("me", 60, 100, {}, 9) == []
    clock = store.holdings()[0].clock
    gone = {"alive": clock, "dead": ANY_TIME, "expired": clock}
    assert store.claimable(100, BLOG, 9, {}, ["skipped"]) == ["both", "due"], "that a lease has ended is not enough"
    assert store.claimable(100, BLOG, 3, gone, ["skipped"]) == ["both", "due", "dead"]
    assert store.claim("me", 60, 100, BLOG, 9, gone, ["skipped"]) == ["both", "due", "dead", "expired"]
    assert store.claim("you", 60, 100, {"blog": 2, "shop": 1}, 9) == ["foreign", "newer", "skipped"]
    assert holders(store) == ["alive", "me", "you"]
    assert (store.next_due(90), store.next_due(101)) == (101, None)


def test_a_run_that_is_released_or_becomes_ready_joins_the_back_of_the_queue(store):
    put(store, new("late"))
    put(store, new("a", READY))
    put(store, new("b", READY))
    assert store.claim("me", 60, 0, BLOG, 1) == ["a"]
    put(store, lease=Lease("a", "me", None))
    put(store, following("late", 1, summary=READY))
    assert store.claim("me", 60, 0, BLOG, 3) == ["b", "a", "late"]


def test_of_racing_appends_exactly_one_lands(store):
    put(store, new("a"))
    outcomes = together(8, lambda i: put(store, following("a", 1, 2, str(i), summary=READY if i % 2 else None)))
    assert sum(isinstance(outcome, Conflict) for outcome in outcomes) == 7
    assert [found.data for found in store.entries("a", after=1)] == [str(outcomes.index(None))] * 2


def test_a_conflict_does_not_harm_the_commits_beside_it(store):
    def work(i):
        put(store, new(f"r{i}"))
        for seq in range(1, 11):
            with pytest.raises(Conflict):
                put(store, new(f"stray{i}"), following(f"r{i}", 99))
            put(store, following(f"r{i}", seq))

    assert together(12, work) == [None] * 12
    assert store.heads(ids(store)) == {f"r{i}": (11, None) for i in range(12)}


@shared
def test_racing_workers_never_claim_the_same_run(store, location, opened):
    put(store, *(new(f"r{i:02}", READY) for i in range(40)))
    workers = [opened(location) for _ in range(4)]

    def work(i):
        return [id for some in iter(lambda: workers[i].claim(f"w{i}", 60, 0, BLOG, 3), []) for id in some]

    assert sorted(id for claimed in together(4, work) for id in claimed) == ids(store)


@shared
def test_many_may_create_a_store_at_once(store, location, opened):
    assert together(6, lambda i: put(opened(location), new(f"r{i}"))) == [None] * 6
    assert len(ids(store)) == 6


@shared
def test_many_may_upgrade_an_older_layout_at_once_and_its_runs_go_on(store, location, opened, monkeypatch):
    put(store, new("a"), new("b"), new("c"))
    store.close()
    monkeypatch.setattr(layout, "UPGRADES", [*layout.UPGRADES, "UPDATE @runs SET revision = revision + 1"])
    assert together(3, lambda i: put(opened(location), following("abc"[i], 1))) == [None] * 3
    upgraded = opened(location)
    assert [row.summary.revision for row in upgraded.rows(Query())] == [2, 2, 2]
    assert upgraded.heads("abc") == dict.fromkeys("abc", (2, None))


@shared
def test_an_upgrade_that_fails_leaves_the_older_layout(store, location, opened, monkeypatch):
    put(store, new("a"))
    with monkeypatch.context() as patch, refused("STORE_CORRUPT"):
        patch.setattr(layout, "UPGRADES", [*layout.UPGRADES, "DELETE FROM @runs; DELETE FROM @missing"])
        opened(location)
    assert ids(opened(location)) == ["a"]


@shared
def test_a_newer_layout_is_refused(store, location, opened, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(layout, "UPGRADES", [*layout.UPGRADES, "CREATE TABLE @future (x INT64)"])
        put(opened(location), new("a"))
    with refused("STORE_TOO_NEW"):
        opened(location)
    with refused("STORE_TOO_NEW"):
        put(store, new("b"))


@shared
def test_a_watcher_is_told_of_work_from_elsewhere_even_if_that_creates_the_store(store, location, opened):
    seen = threading.Event()
    store.watch(lambda: None)
    store.watch(lambda: store.claim("me", 5, 0, BLOG, 0) and seen.set())
    put(opened(location), new("a", READY))
    assert seen.wait(20)


@shared
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_writing_after_its_parent_closes(store, location, opened):
    forking = multiprocessing.get_context("fork")
    began, closed = forking.Event(), forking.Event()

    def child():
        put(store, following("a", 1))
        began.set()
        closed.wait(20)
        put(store, following("a", 3))

    put(store, new("a"))
    assert ids(store) == ["a"]
    process = forking.Process(target=child)
    process.start()
    assert began.wait(20)
    put(store, following("a", 2))
    store.close()
    closed.set()
    process.join()
    assert seqs(opened(location), "a") == [1, 2, 3, 4]


def test_a_closed_store_says_so(store):
    put(store, new("a"))
    store.close()
    with refused("STORE_CLOSED"):
        store.row("a")
    with refused("STORE_CLOSED"):
        put(store, new("b"))
