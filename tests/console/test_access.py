"""Who gets in, and what they may do."""

import time

import pytest

from tests.console.desk import PEOPLE, token
from waystate import Actor, AsyncRuntime, Refused
from waystate.console import Console, sessions
from waystate.console.app import _PAGES
from waystate.console.people import read_people

SECRET = "a-secret-that-is-long-enough"
FILE = f"""\
proxy: {{header: X-Forwarded-User, secret: "${{PROXY_SECRET}}"}}
people:
  ana: {{token: {token("ana")}, roles: [operator]}}
  zoë:
"""


def test_no_page_opens_without_a_session(rt, site, client):
    run = rt.start("refund", {"customer": "Maya"}, id="r")
    nobody = client(None)
    headers = {"origin": site.url.rstrip("/"), "authorization": f"Bearer {token('ana')}", "x-forwarded-user": "ana"}
    for method, page in _PAGES:
        answer = nobody.request(method, f"{page}?id=r&verb=cancel", headers=headers)
        assert (answer.status_code, "Maya" in answer.text) == (401, False)
    assert nobody.get("runs?token=an-agents-gateway-token").status_code == 401
    assert rt.get("r").seq == run.seq


def test_the_secret_leaves_the_address_and_is_not_the_cookie(rt, site, client):
    ana = client(None)
    answer = ana.get(f"runs?q=a&token={token('ana')}")
    assert answer.url.raw_path.endswith(b"/runs?q=a")
    cookie = answer.history[-1].headers["set-cookie"]
    assert token("ana") not in cookie + answer.text + str(answer.url)
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie


def test_on_loopback_each_token_leads_to_its_own_folder_and_elsewhere_links_can_be_shared(rt, site, client):
    anas, bens = (str(client(name).base_url) for name in PEOPLE)
    assert len({site.url, anas, bens}) == 3
    ben = client(None)
    assert str(ben.enter(f"{anas}runs?token={token('ben')}").url) == f"{bens}runs"
    assert [cookie.path.strip("/") for cookie in ben.cookies.jar] == [ben.base_url.path.strip("/")]
    assert client(None).get(f"{anas}runs").status_code == 401

    site.app = Console(rt, tokens={SECRET: PEOPLE["ana"]}, hosts=["ops.example.com", "ops.localhost"])
    for host, folder in {"ops.example.com": False, "ops.localhost": True, "localhost:1": True, "[::1]": True}.items():
        answer = client(None).get(f"runs?token={SECRET}", headers={"host": host}, follow_redirects=False)
        assert (answer.headers["location"] != "./runs", "set-cookie" not in answer.headers) == (folder, folder)


def test_the_sign_in_form_goes_nowhere_else_whatever_the_address(rt, site, client):
    assert 'action="./mailto:someone"' in client(None).get(f"{site.url}mailto:someone").text


def test_a_session_outlives_a_restart_but_not_its_token(rt, site, client):
    ana = client()
    site.show(rt)
    assert ana.get("runs").status_code == 200
    site.app = Console(rt, tokens={SECRET: PEOPLE["ana"]})
    assert ana.get("runs").status_code == 401


def with_cookies_of(person, client):
    copy = client(None)
    copy.base_url, copy.cookies = person.base_url, person.cookies
    return copy


def test_signing_out_ends_that_session_for_good_and_no_other(rt, site, client, state_folder):
    laptop, phone = client(), client()
    copy = with_cookies_of(laptop, client)
    assert copy.get("runs").status_code == 200
    laptop.press("runs", "leave")
    assert (copy.get("runs").status_code, phone.get("runs").status_code) == (401, 200)
    site.show(rt)
    assert (copy.get("runs").status_code, phone.get("runs").status_code) == (401, 200)
    assert [file.stat().st_size for file in state_folder.rglob("*") if file.is_file()] == [0]


def test_a_sign_out_that_cannot_be_stored_holds_in_the_process_and_is_logged(rt, client, state_folder, caplog):
    state_folder.write_text("A file is in the way.")
    ana = client()
    copy = with_cookies_of(ana, client)
    ana.press("runs", "leave")
    assert copy.get("runs").status_code == 401
    assert "A sign-out holds only in this process" in caplog.text


def test_a_session_ends_after_thirty_days_and_cannot_be_made_younger(monkeypatch):
    known = sessions.Sessions({SECRET: PEOPLE["ana"]})
    session, now = known.open(SECRET), time.time()
    name, opened, *rest = session.split(".")
    assert (known.person(session), known.open(SECRET + "x"), known.person("...")) == (PEOPLE["ana"], None, None)
    monkeypatch.setattr(time, "time", lambda: now + sessions.LIFETIME + 60)
    assert known.person(session) is known.person(".".join([name, str(int(opened) + 3600), *rest])) is None


def test_it_answers_only_to_its_own_names(rt, site, client):
    site.app = Console(rt, identify=lambda request: PEOPLE["ana"], hosts=["Ops.example.com"])
    names = {"localhost:1": 200, "[::1]:1": 200, "ops.example.com": 200, "other.example.com": 400, "[": 400}
    assert {name: client(None).get("runs", headers={"host": name}).status_code for name in names} == names


def test_a_form_must_come_from_its_own_page_and_session(rt, site, client):
    rt.start("payout", id="p")
    ana, address, own = client(), "operate?id=p&verb=cancel", site.url.rstrip("/")
    key, bens = (each.get("runs").text.split('name="form_key" value="')[1][:64] for each in (ana, client("ben")))
    for origin, given in ((None, key), ("null", key), ("http://127.0.0.1:1", key), (own, "é"), (own, bens)):
        answer = ana.post(address, data={"form_key": given}, headers={"origin": origin} if origin else {})
        assert (answer.status_code, rt.get("p").status) == (403, "waiting")
    ana.post(address, data={"form_key": key}, headers={"origin": own})
    assert rt.get("p").status == "cancelled"


def test_a_strangers_form_is_not_read_far(rt, site, client):
    assert client(None).post("", data={"token": "x" * 5000}, headers={"origin": site.url[:-1]}).status_code == 413


def test_a_strangers_decision_is_read_only_as_far_as_it_can_be_carried_through_a_sign_in(rt, site, client):
    answers = [
        client(None).post("decide?id=p", data={"text": "x" * size}, headers={"origin": site.url[:-1]})
        for size in (100_000, 2**20)
    ]
    assert [answer.status_code for answer in answers] == [401, 413]


def test_a_form_is_bounded_as_a_whole_even_if_it_does_not_say_its_length(rt, site, client):
    headers = {"origin": site.url[:-1], "content-type": "application/x-www-form-urlencoded"}
    fields = (f"field{number}={'x' * 100}&".encode() for number in range(50))
    assert client(None).post("", content=fields, headers=headers).status_code == 413


def test_a_form_with_a_file_is_refused(rt, site, client):
    answer = client().post("decide?id=p", files={"version": b"0"}, headers={"origin": site.url[:-1]})
    assert (answer.status_code, "This form cannot be read" in answer.text) == (400, True)


def test_every_answer_has_a_strict_policy(rt, client):
    for answer in (client().get("runs"), client().get("nowhere"), client(None).get(""), client(None).get("icon.svg")):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


@pytest.mark.parametrize("verb", ["retry", "resolve", "cancel", "fork", "resume"])
def test_an_operators_verb_needs_the_role(rt, client, verb):
    run, ben = rt.start("sync", id="s"), client("ben")
    assert "operate?" not in ben.get("run?id=s").text + ben.get("version?id=s").text
    answer = ben.press("runs", f"operate?id=s&verb={verb}&task={run.error.task_id}", seq=run.seq)
    assert answer.status_code == 403
    assert [each.seq for each in rt.list()] == [run.seq]


def test_a_transitions_role_is_asked_even_of_an_operator(rt, client):
    rt.start("payout", id="p")
    assert "ACTOR_MISMATCH" in client("ana").press("decide?id=p", transition="sign", version=0).text
    client("ben").press("decide?id=p", transition="sign", version=0)
    assert rt.history("p")[-1].actor == PEOPLE["ben"]
    assert rt.get("p").state == "signed"


@pytest.mark.parametrize("tokens", [{}, {"short": PEOPLE["ana"]}, {SECRET: Actor.agent()}])
def test_a_console_for_nobody_or_with_a_weak_token_or_for_an_agent_is_refused(rt, tokens):
    with pytest.raises(Refused, match=r"token"):
        Console(rt, tokens=tokens)


def test_an_agent_that_the_host_app_names_stays_out(site, client):
    site.app = Console(AsyncRuntime(":memory:"), identify=lambda request: Actor.agent("bot", ["operator"]))
    assert client(None).get("runs").status_code == 401


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_proxy_is_believed_only_with_its_secret(rt, site, client, tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("PROXY_SECRET", SECRET)
    (tmp_path / "people.yaml").write_text(FILE, encoding, newline="\r\n")
    site.app = Console(rt, **read_people(str(tmp_path / "people.yaml"))._asdict())
    rt.start("writer", id="w")
    zoe = client(None)
    for name, secret in (("ana", ""), ("ana", SECRET + "x"), ("stranger", SECRET)):
        assert zoe.get("runs", headers={"x-forwarded-user": name, "waystate-proxy-secret": secret}).status_code == 401
    zoe.headers = {"x-forwarded-user": "zoë".encode(), "waystate-proxy-secret": SECRET}
    zoe.press("decide?id=w", transition="write", version=0)
    assert rt.history("w")[1].actor == Actor.human("zoë")
    assert "Cancel run" in client("ana").get("run?id=w").text
