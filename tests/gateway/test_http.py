"""Who may call over HTTP, and many callers at once."""

import signal
import socket

import httpx2
import pytest

from tests.gateway.harness import HERE, Answer, Site, heard, move, upstream
from tests.services import wait_until
from waystate import Runtime, WaystateError
from waystate.gateway.agents import Tokens
from waystate.gateway.http import Http, parse_address
from waystate.serving.addresses import host_name

ANA, BEN, BOSS = (f"{name}-0123456789abcdef" for name in ("ana", "ben", "boss"))
TOKENS = {"ana": {"token": ANA, "roles": ["exporter"]}, "ben": {"token": BEN}, "boss": {"token": BOSS, "runs": "all"}}
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}},
}


def desk_app(folder):
    connections = {name: upstream(folder, name) for name in ("crm", "billing")}
    imports = [{"connection": "crm", "include": ["echo"]}]
    return {"include": [str(HERE / "desk.yaml")], "connections": connections, "proxy": {"import": imports}}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    with Site(folder, desk_app(folder)) as site:
        site.serve("--http", "0", "--tokens", str(site.write("tokens.yaml", TOKENS)))
        yield site


def post(site, token=ANA, headers=(), **body):
    sent = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json", **dict(headers)}
    sent |= {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.post(site.url, headers=sent, timeout=60, trust_env=False, verify=False, **(body or {"json": HELLO}))


def test_it_binds_to_loopback_and_refuses_other_hosts_and_origins(guarded):
    assert guarded.url.startswith("http://127.0.0.1:")
    assert post(guarded, headers={"Origin": guarded.url.removesuffix("/mcp")}).status_code == 200
    assert post(guarded, headers={"Host": "shop.example"}).status_code == 421
    for origin in ("http://shop.example", "http://localhost:1", "null"):
        assert post(guarded, headers={"Origin": origin}).status_code == 403


@pytest.mark.parametrize("token", [None, "wrong", ANA[:-1]])
def test_a_call_without_a_known_token_is_refused(guarded, token):
    response = post(guarded, token)
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert "UNAUTHORIZED" in response.json()["error"]["message"]


def test_a_body_that_is_broken_or_oversized_is_refused(guarded):
    assert post(guarded, content=b'{"jsonrpc": \xff').status_code == 400
    assert post(guarded, content=b" " * 34_000_000).status_code == 413
    assert post(guarded).status_code == 200


def test_a_token_names_an_agent_and_its_roles(guarded):
    ana, ben = guarded.connect(ANA), guarded.connect(BEN, "legacy")
    assert ben.submit(ben.start("release", build=1), "export").code == "ACTOR_MISMATCH"
    run = ana.start("release", build=1)
    assert run.rels == ["export", "test"]
    assert ana.submit(run, "export").status == "completed"
    with Runtime(guarded.store) as rt:
        (moved,) = [entry for entry in rt.history(run.id) if entry.kind == "transition"]
    assert (moved.actor.kind, moved.actor.name) == ("agent", "ana")


def test_a_token_reaches_only_its_own_runs_unless_granted_all(guarded):
    ana, ben, boss = map(guarded.connect, (ANA, BEN, BOSS))
    run = ana.start("door")
    for answer in (ben.get(run), ben.submit(run, "find"), ben("workflow.explain", workflowId=run.id, transition="a")):
        assert (answer.code, "context" in answer) == ("UNKNOWN_RUN", False)
    assert boss.submit(run, "find").place == ana.get(run).place == ("shut", 1)


def test_a_session_belongs_to_the_token_that_opened_it(guarded):
    session = {"Mcp-Session-Id": post(guarded, ANA).headers["mcp-session-id"]}
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    assert [post(guarded, token, session, json=ping).status_code for token in (ANA, BEN)] == [200, 404]


def test_a_reload_revokes_a_token_even_if_the_app_is_broken(guarded):
    spare = "spare-0123456789abcdef"
    guarded.write("app.yaml", "workflows: [")
    for tokens, status in ((TOKENS | {"spare": {"token": spare}}, 200), (TOKENS, 401)):
        guarded.write("tokens.yaml", tokens)
        guarded.process.send_signal(signal.SIGHUP)
        wait_until(lambda status=status: post(guarded, spare).status_code == status)
    assert post(guarded).status_code == 200


def test_of_fifty_racing_clients_one_wins_each_version(store, site, tmp_path):
    race = site(desk_app(tmp_path), store=store)
    clients = []
    for _ in range(2):  # Two processes, so that the store must decide too.
        race.serve("--http", "0")
        clients += [race.connect(mode=("auto", "legacy")[number % 2]) for number in range(25)]
    run, winners = clients[0].start(), []
    for version in range(3):
        calls = [client.begin("workflow.submit", move(run, "echo", who=who)) for who, client in enumerate(clients)]
        answers = [Answer(each.result(120)) for each in calls]
        (winner,) = [who for who, answer in enumerate(answers) if answer.status == "executed"]
        assert {answer.code for answer in answers} <= {None, "BUSY", "STALE_WORKFLOW_VERSION"}
        winners.append({"who": winner})
        run = clients[-1].get(run)
        assert (run.place, run.last["arguments"]) == (("ready", version + 1), {"who": winner})
    assert [each["params"]["arguments"] for each in heard(tmp_path, "crm")] == winners


def test_an_address_that_others_can_reach_needs_tokens():
    with pytest.raises(WaystateError) as caught:
        Http("0.0.0.0", 0, None)
    assert caught.value.code == "TOKENS_REQUIRED"


def test_off_loopback_it_answers_only_to_its_names_and_tokens(site):
    gateway = site(HERE / "shop.py")
    gateway.serve(
        "--http", "0.0.0.0:0", "--host", "Shop.example", "--tokens", str(gateway.write("tokens.yaml", TOKENS))
    )
    other = post(gateway, headers={"Host": "other.example"})
    assert (other.status_code, "--host" in other.json()["error"]["message"]) == (421, True)
    assert [post(gateway, token, {"Host": "shop.example"}).status_code for token in (ANA, None)] == [200, 401]
    assert post(gateway, headers={"Origin": "http://shop.example"}).status_code == 403


def test_a_host_is_a_name_or_an_address_with_an_optional_port():
    given = ["A.example", "a.example:80", "[::1]:80", "", "[", "https://a.example", "*.example", "a@localhost"]
    assert [*map(host_name, given)] == ["a.example", "a.example", "::1", *[None] * 5]


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(WaystateError, match="in use") as caught:
        Http(*taken.getsockname(), None)
    assert caught.value.code == "ADDRESS_UNAVAILABLE"


def test_an_address_is_a_port_with_an_optional_host():
    given = ["80", "localhost:80", "[::1]:80", "", "65536", "localhost", "http://localhost:80", "::1:80"]
    assert [*map(parse_address, given)] == [("127.0.0.1", 80), ("localhost", 80), ("::1", 80), *[None] * 5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_may_come_from_a_variable(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("ANA", f"{ANA}\n")
    (tmp_path / "tokens.yaml").write_text("ana:\n  token: ${ANA}\n  roles: [a]\n", encoding, newline="\r\n")
    actor = Tokens(str(tmp_path / "tokens.yaml")).bearer(f"bearer {ANA}".encode()).actor
    assert (actor.name, set(actor.roles)) == ("ana", {"a"})
