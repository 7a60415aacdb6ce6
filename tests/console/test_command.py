"""`waystate console`, as a process."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.console import desk
from waystate import Actor, Runtime
from waystate.cli import main


@contextmanager
def console(*arguments):
    command = [sys.executable, "-m", "waystate", "console", "--port", "0", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_it_prints_a_link_by_which_one_decides(client, tmp_path):
    with Runtime(tmp_path / "runs.db", desk.workflows) as rt:
        rt.start("payout", id="p")
        with console(
            "--store", tmp_path / "runs.db", "--app", desk.__file__, "--human", "ana", "--role", "finance"
        ) as url:
            browser = client(None)
            browser.base_url = url.partition("?")[0]
            assert url.startswith("http://127.0.0.1:")
            assert browser.get("inbox").status_code == 401
            assert browser.enter(url).url.path.endswith("/inbox")
            browser.press("decide?id=p", transition="sign", version=0)
        assert rt.history("p")[-1].actor == Actor.human("ana", ["finance", "operator"])


def test_with_people_it_prints_no_secret_and_without_an_app_it_reads(rt, client, tmp_path):
    rt.start("payout")
    (tmp_path / "people.yaml").write_text(f"people: {{ben: {{token: {desk.token('ben')}}}}}")
    with console("--store", tmp_path / "runs.db", "--people", tmp_path / "people.yaml") as url:
        assert "token" not in url
        assert "read only" in client(None).get(url, params={"token": desk.token("ben")}).text


def test_what_cannot_be_served_is_said(rt, tmp_path, capsys):
    store = ["console", "--store", str(tmp_path / "runs.db")]
    assert main(store) == 1
    assert "There is no store" in capsys.readouterr().err
    rt.start("payout")
    assert main([*store, "--bind", "0.0.0.0"]) == 2
    assert "Give --people" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main([*store, "--port", str(taken.getsockname()[1])]) == 1
    assert "ADDRESS_UNAVAILABLE" in capsys.readouterr().err
