"""What the pages say and do, over plain HTTP."""

import html
import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from threading import Barrier

import pytest
from pydantic import create_model

from tests.console import desk
from tests.journal.records import add_entry
from waystate import Limits, Migration, Retry, Runtime, Transition, Workflow, load
from waystate.cli import main
from waystate.console import lists
from waystate.engine.host import Host
from waystate.testing import Clock
from waystate.views import timeline


def text(response):
    """What a reader sees of the page's content."""
    main = response.text.partition('<main id="main">')[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def follow(client, response, caption):
    """Click a link."""
    return client.get(html.unescape(re.search(rf'href="([^"]*)"[^>]*>{caption}<', response.text)[1]))


def listed(response):
    return re.findall(r'<a class="id" href="run\?id=([^"]*)"', response.text)


def waiting(response):
    return re.findall(r'<a href="decide\?id=([^"&]*)', response.text)


def test_runs_are_found_by_each_filter(rt, client):
    rt.start("payout", id="pay-1", labels={"team": "a=b"})
    rt.cancel(rt.start("payout", id="pay-2").id)
    (child,) = rt.start("batch", {"customers": ["Maya"]}, id="batch").pending
    ana = client()
    assert listed(ana.get("runs?q=&workflow=&label=&order=started")) == [child, "batch", "pay-2", "pay-1"]
    assert listed(ana.get("runs?q=+pay-")) == listed(ana.get("runs?workflow=payout")) == ["pay-2", "pay-1"]
    assert listed(ana.get("runs?status=cancelled")) == ["pay-2"]
    assert listed(ana.get("runs?state=review")) == [child]
    assert listed(ana.get("runs?parent=batch")) == ["batch", child]
    assert listed(ana.get("runs?label=team%3Da%3Db")) == ["pay-1"]
    assert "No run matches" in text(ana.get("runs?q=%25"))


def test_the_list_and_the_inbox_are_paged(rt, client):
    ids = [rt.start("payout", id=f"p{number}").id for number in range(55)]
    ana = client()
    first = ana.get("runs?workflow=payout")
    assert len(listed(first)) == 50
    assert listed(first) + listed(follow(ana, first, "Older")) == ids[::-1]
    first = ana.get("inbox")
    assert waiting(first) + waiting(follow(ana, first, "Newer")) == ids[:50]


def test_the_inbox_and_its_command_put_the_longest_waiting_first(rt, client, tmp_path, capsys):
    def told(*more):
        assert main(["inbox", "--json", "--store", str(tmp_path / "runs.db"), *more]) == 0
        return [each["id"] for each in json.loads(capsys.readouterr().out)]

    rt.start("refund", {"customer": "Maya"}, id="asked again")
    ids = [rt.start("payout", id=f"p{number}").id for number in range(26)]
    rt.submit("asked again", "amend")
    ana = client()
    first = ana.get("inbox")
    assert (waiting(first), told()) == (ids[:25], [*ids, "asked again"])
    rt.cancel(ids[24])
    assert waiting(follow(ana, first, "Newer")) == [ids[25], "asked+again"]
    assert told("--after", ids[24]) == told("--after", ids[23]) == [ids[25], "asked again"]


def test_a_damaged_run_is_named_in_the_inbox_and_hides_no_other(rt, client, tmp_path):
    for drink in ("tea", "jam"):
        rt.start("payout", {"for": drink}, id=drink)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db, db:
        db.execute("""UPDATE entries SET data = replace(data, '"tea"', '"gin"')""")
    page = client().get("inbox")
    assert (waiting(page), "Entry 1 of run tea was changed" in text(page)) == (["jam"], True)


def test_a_run_of_a_newer_release_asks_for_an_upgrade_and_hides_no_other(rt, client):
    for id in ("new", "old"):
        rt.start("payout", id=id)
    add_entry(Host(rt).store, "new")
    inbox, page = client().get("inbox"), client().get("run?id=new")
    assert (waiting(inbox), listed(client().get("runs")), page.status_code) == (["old"], ["old", "new"], 503)
    assert "Upgrade waystate" in text(inbox) and "Upgrade waystate" in text(page)


def test_counting_stops_at_a_bound(rt, client, monkeypatch):
    monkeypatch.setattr(lists, "_COUNTED", 2)
    ids = [rt.start("payout").id for _ in range(3)]
    assert "2+ in the inbox State Need a person Other open Completed Cancelled sign 3+" in text(
        client().get("workflow?name=payout")
    )
    rt.cancel(ids[0])
    assert "payout 2 states 0 2 0 0 1" in text(client().get("workflows"))


@pytest.mark.parametrize(
    ("address", "status", "said"),
    [
        ("run?id=gone", 404, "There is no run 'gone'"),
        ("run", 404, "No such run"),
        ("version?id=gone&version=1", 404, "No such run"),
        ("version?id=p&version=9", 404, "has versions 0 to 0, and no 9"),
        ("version?id=p&version=-1", 400, "whole number"),
        ("run?id=p&before=²", 400, "whole number"),
        ("workflow?name=gone", 404, "There is no workflow 'gone'"),
        ("owner?id=p&name=gone", 404, "has no owner 'gone'"),
        ("value?id=p&path=[1]", 404, "no such value"),
        ("value?id=p&path={", 404, "no such value"),
        ("value?id=p&of=entry&seq=9", 404, "no such value"),
        ("operate?id=p&verb=delete", 404, "no operation 'delete'"),
        ("runs?label=team", 400, "NAME=VALUE"),
        ("runs?status=asleep", 400, "running, waiting"),
        ("runs?q=%00", 400, "one line of text"),
        ("runs?after=gone", 400, "no run 'gone'"),
        ("inbox?since=noon", 400, "in seconds"),
        ("inbox?q=" + "+".join(map(str, range(21))), 400, "at most 20 words"),
        ("runs?moved=ever", 400, "15m, 1h"),
        ("runs?order=size", 400, "moved or started"),
        ("runs?until=nan", 400, "in seconds"),
        ("runs?error=%00", 400, "one line of text"),
        ("task?id=p&task=9", 404, "shows no task '9'"),
        ("tasks?id=p&at=9", 404, "has no entry 9"),
        ("value?id=p&at=0", 404, "has no entry 0"),
        ("version?id=p&version=0&since=0", 400, "a version before 0"),
        ("elsewhere", 404, "No such page"),
        ("runs/p/deeper", 404, "No such page"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_so(rt, client, address, status, said):
    rt.start("payout", id="p")
    response = client().get(address)
    assert (response.status_code, said in text(response)) == (status, True), text(response)


def test_a_huge_context_is_folded_and_all_of_it_can_be_reached(rt, client):
    messages = [{"role": "user", "text": f"message {number} " + "x" * 1000} for number in range(2000)]
    tree = {f"a{a}": {f"b{b}": list(range(30)) for b in range(30)} for a in range(30)}
    rt.start("payout", {"messages": messages, "essay": "y" * 120_000 + "the end", "tree": tree, "n": 10**5000}, id="p")
    ana = client()
    page = ana.get("run?id=p")
    assert len(page.text) < 80_000
    assert len(ana.get("decide?id=p").text) < 50_000
    assert len(ana.get("inbox").text) < 5_000
    more = follow(ana, page, "1,990 more items")
    assert "message 10 " in text(more)
    assert "message 1999 " in text(follow(ana, more, "Last"))
    assert "the end" in text(follow(ana, follow(ana, page, "118,007 more characters"), "Last"))
    assert "0" * 5000 in text(follow(ana, page, r"3,001 more characters"))


def test_a_bulky_field_does_not_fold_away_those_after_it(rt, client):
    sources = [{f"field {number}": "x" * 500 for number in range(8)}] * 10
    rt.start("payout", {"sources": sources, "doubts": ["Two disagree."], "report": "word " * 200 + "the end"}, id="p")
    assert all(said in text(client().get("decide?id=p")) for said in ("Two disagree.", "the end"))


def test_a_long_history_is_paged_without_a_gap(rt, client, monkeypatch):
    monkeypatch.setattr(timeline, "_REACH", 70)
    run = rt.start("loop", {"left": 130}, id="l")
    ana = client()
    pages = [ana.get("run?id=l")]
    while ">Earlier<" in pages[-1].text:
        pages.append(follow(ana, pages[-1], "Earlier"))
    told = [int(seq) for page in pages[::-1] for seq in re.findall(r'<li id="x[0-9a-f]+-(\d+)"', page.text)]
    assert told == [entry.seq for entry in rt.history(run.id) if entry.kind != "began"]
    assert len(pages) == 3
    assert "Only the latest moves" not in text(follow(ana, pages[0], "Mark them all"))


def test_a_long_runs_page_reads_few_of_its_entries(site, client, monkeypatch):
    with Runtime(":memory:", [desk.loop]) as rt:
        site.show(rt)
        rt.start("loop", {"left": 2000}, id="l", limits=Limits(steps=2000))
        store, read = Host(rt).store, []
        entries = store.entries
        monkeypatch.setattr(store, "entries", lambda *given: read.extend(found := entries(*given)) or found)
        assert "completed in done" in text(client().get("run?id=l"))
        assert 50 < len(read) < 500


def test_the_timeline_tells_what_the_engine_did_by_itself(site, client, tmp_path):
    def flow(**options):
        made = Workflow("flow", **options)
        spare = made.task(name="spare")(lambda step: step.spend(2) or 1 / 0)
        shaky = made.task(name="shaky", retry=Retry(attempts=2), fallback=spare)(lambda step: 1 / 0)
        made.state("wait", to={"ring": Transition("work", after=60)})
        made.step(name="work", to="end", on_error="end")(lambda step: step.spawn(shaky) and None)
        made.state("end", terminal=True)
        return made

    clock = Clock()
    with Runtime(tmp_path / "flow.db", [flow()], clock=clock) as rt:
        rt.start("flow", id="f")
    clock.advance(60)
    with Runtime(tmp_path / "flow.db", [flow(version=2, migrations={1: Migration()})], clock=clock) as rt:
        site.show(rt)
        last, ana = rt.resume("f").version, client()
        told = text(ana.get("run?id=f&every=1"))
        assert {ana.get(f"version?id=f&version={number}").status_code for number in range(last + 1)} == {200}
    for said in (
        *("It was migrated to version 2", "The timer took ring", "shaky failed, and will be tried again"),
        *("shaky began, attempt 2", "falls back to spare", "shaky spent 2", "An error led there work → end"),
    ):
        assert said in told


def test_a_question_says_what_happens_if_nobody_decides_as_the_command_does(site, client, tmp_path, capsys):
    states = {"ask": {"transitions": {"agree": {"target": "end", "actor": "human"}}}, "end": {"terminal": True}}
    timed = {"initialState": "ask", "timeoutMs": 3_600_000, "onTimeout": {"target": "end"}, "states": states}
    (tmp_path / "app.yaml").write_text(json.dumps({"workflows": {"timed": timed}}))
    with Runtime(tmp_path / "timed.db", [*load(tmp_path / "app.yaml"), desk.refund]) as rt:
        site.show(rt)
        rt.start("timed", id="t")
        rt.start("refund", {"customer": "Maya"}, id="r")
        page = text(client().get("decide?id=t")) + text(client().get("decide?id=r"))
    assert "If nobody decides, the deadline moves it to end" in page
    assert "If nobody decides, the timer lapse moves it to declined" in page
    for id, name in (("t", "the deadline"), ("r", "lapse")):
        main(["show", id, "--json", "--store", str(tmp_path / "timed.db")])
        assert [timer["name"] for timer in json.loads(capsys.readouterr().out)["timers"]] == [name]


def test_the_journal_is_paged_with_every_entry(rt, client):
    run = rt.start("batch", {"customers": [f"customer {number}" for number in range(20)]}, id="b")
    ana = client()
    pages = [ana.get("run?id=b&every=1")]
    while ">Earlier<" in pages[-1].text:
        pages.append(follow(ana, pages[-1], "Earlier"))
    shown = [int(seq) for page in pages for seq in re.findall(r'id="entry-(\d+)"', page.text)]
    assert (shown, len(pages) > 1) == (list(range(run.seq, 0, -1)), True)


def test_text_that_would_hide_or_reorder_is_spelled_out(rt, client):
    rt.start("payout", {"to": "abc\u202e001\x1b"}, id="p")
    assert "abc\\u202e001\\x1b" in text(client().get("inbox"))


def test_an_amount_of_money_is_a_line_and_keeps_every_digit(site, client):
    pay, paid = Workflow("pay"), []
    amounts = create_model("Amounts", net=(Decimal, ...), tip=(Decimal | None, None))
    send = Transition("end", actor="human", input=amounts, action=lambda step: paid.append(step.arguments))
    pay.state("ask", to={"send": send})
    pay.state("end", terminal=True)
    with Runtime(":memory:", [pay]) as rt:
        site.show(rt)
        rt.start(pay, id="p")
        assert "<textarea" not in client().get("decide?id=p").text
        typed = {".net": "12345678901234567.10", ".tip": "a bit"}
        assert client().press("decide?id=p", transition="send", version=0, **typed).status_code == 422
        client().press("decide?id=p", transition="send", version=0, **typed | {".tip": ""})
        rt.resume("p")
    assert [(str(each.net), each.tip) for each in paid] == [("12345678901234567.10", None)]


def test_a_stale_page_cannot_approve_what_the_run_asks_now(rt, client):
    seen = rt.start("refund", {"customer": "Maya"}, id="r")
    now = rt.submit("r", "amend")
    answer = client().press("decide?id=r", transition="approve", version=seen.version, **{".amount": "12"})
    assert answer.status_code == 409
    assert "moved on" in text(answer)
    assert "note amended" in text(answer)
    assert 'value="12"' in answer.text
    assert client().press("decide?id=r", transition="approve", **{".amount": "12"}).status_code == 400
    assert (rt.get("r").state, rt.get("r").version) == ("review", now.version)


def test_of_decisions_that_are_sent_at_once_exactly_one_is_taken(rt, client):
    version, together = rt.start("refund", {"customer": "Maya"}, id="r").version, Barrier(2)

    def decide(person, amount):
        together.wait()
        return person.press("decide?id=r", transition="approve", version=version, **{".amount": amount}).status_code

    with ThreadPoolExecutor(2) as threads:
        statuses = list(threads.map(decide, [client("ana"), client("ben")], [1, 2]))
    assert sorted(statuses) == [200, 409]
    assert rt.resume("r").context.amount == statuses.index(200) + 1


def test_a_retry_that_was_confirmed_before_another_one_failed_is_not_made(rt, client):
    seq = rt.start("sync", id="s").seq
    again = rt.retry("s")
    answer = client().press("operate?id=s&verb=retry", seq=seq)
    assert (answer.status_code, rt.get("s").seq) == (409, again.seq)


def test_a_retry_can_raise_the_limit_that_was_reached(rt, client):
    assert rt.start("loop", {"left": 9}, id="l", limits=Limits(steps=3)).error.code == "LIMIT_REACHED"
    limits = {".steps": "-1", ".tasks": "10", ".parallel": "1"}
    refused = client().press("operate?id=l&verb=retry", **limits)
    assert (refused.status_code, 'value="-1"' in refused.text) == (409, True)
    client().press("operate?id=l&verb=retry", **limits | {".steps": "50"})
    assert rt.resume("l").status == "completed"


def test_a_step_is_resolved_by_choosing_its_transition(rt, client):
    assert rt.start("loop", id="l").status == "failed"
    ana = client()
    page = follow(ana, ana.get("run?id=l"), "Resolve turn")
    assert ana.press(str(page.url)).status_code == 422
    ana.press(str(page.url), **{".output": "done", ".rest": '{"turns": 9}'})
    assert (rt.resume("l").state, rt.get("l").context["turns"]) == ("done", 9)


def test_a_fork_and_a_cancel_say_first_what_may_have_happened(site, client):
    wire = Workflow("wire")
    wire.step(to="sent", name="send", repeatable=False)(lambda step: step.context.update(receipt=object()))
    wire.state("sent", terminal=True)
    rt = Runtime(":memory:", [wire])
    site.show(rt)
    assert rt.start("wire", id="w").error.code == "OUTCOME_UNKNOWN"
    ana = client()
    for verb in ("fork&version=0", "cancel"):
        assert "Nobody knows whether 'send' had its effect" in text(ana.get(f"operate?id=w&verb={verb}"))
    rt.resolve("w", "1")
    assert "not repeatable: 'send'" in text(ana.get("operate?id=w&verb=fork&version=0"))
    rt.close()


GATED = """
proxy:
  expose: [{name: pay, executor: {kind: cli, command: pay}}]
workflows:
  refund:
    initialState: review
    rules: [{reach: paid, after: approve, by: human}]
    states:
      review: {transitions: {approve: {target: paid, actor: human, executor: {kind: cli, command: pay}}}}
      paid: {terminal: true}
"""


def test_a_rule_with_an_open_door_is_not_shown_as_proved(site, client, tmp_path):
    (file := tmp_path / "gated.yaml").write_text(GATED)
    with Runtime(":memory:", load(file)) as rt:
        site.show(rt)
        page = text(client().get("workflow?name=refund"))
    assert ("proved" in page, "Remove it from proxy.expose" in page) == (False, True)


def test_a_run_that_nobody_drives_can_be_resumed(rt, client):
    rt.start("refund", {"customer": "Maya"}, id="r", wait=False)
    ana = client()
    page = ana.get("run?id=r")
    assert "no process has taken it up" in text(page)
    ana.press(str(follow(ana, page, "Resume").url))
    assert [entry.kind for entry in rt.follow("r")][-1] == "transition"


def test_a_version_that_cannot_be_forked_says_why(rt, client):
    rt.start("refund", {"customer": "Maya"}, id="r")
    ana, versions = client(), range(rt.submit("r", "amend").version + 1)
    offered = ["Fork from here" in text(ana.get(f"version?id=r&version={at}")) for at in versions]
    assert offered == [ana.press(f"operate?id=r&verb=fork&version={at}").status_code == 200 for at in versions]
    assert "has open tasks" in text(client().press("operate?id=r&verb=fork&version=1"))


def test_without_the_code_it_only_reads(rt, site, client, tmp_path):
    run = rt.start("refund", {"customer": "Maya"}, id="r")
    with Runtime(tmp_path / "runs.db") as reader:
        site.show(reader)
        ana = client()
        assert "Amount At most 500." in text(ana.get("decide?id=r"))
        assert "start it with --app" in text(ana.get("decide?id=r"))
        assert "proved" in text(ana.get("workflow?name=refund"))
        assert ana.press("decide?id=r", transition="amend", version=run.version).status_code == 403
        assert ana.press("inbox", "operate?id=r&verb=cancel").status_code == 403
    assert rt.get("r").seq == run.seq


def test_a_run_that_no_longer_fits_its_code_is_still_shown(rt, site, client, tmp_path):
    rt.start("payout", id="p")
    changed = Workflow("payout")
    changed.state("other", to={"go": Transition("end")})
    changed.state("end", terminal=True)
    with Runtime(tmp_path / "runs.db", [changed]) as newer:
        site.show(newer)
        for address in ("run?id=p", "inbox", "decide?id=p"):
            assert "DEFINITION_CHANGED" in text(client().get(address))
        assert "sign" in text(client().get("version?id=p"))


def test_a_run_that_was_deleted_and_started_anew_is_read_anew(rt, client):
    rt.start("payout", {"who": "before"}, id="p")
    assert "before" in text(client().get("run?id=p"))
    rt.delete(rt.cancel("p").id)
    assert client().get("run?id=p").status_code == 404
    rt.start("payout", {"who": "afterwards"}, id="p")
    assert "afterwards" in text(client().get("run?id=p"))


def test_a_store_that_fails_gets_a_page_too(rt, client):
    ana = client()
    rt.close()
    assert ana.get("runs").status_code == 503
