import re
import shlex

import pytest

from tests.adapters.model import KEY, call, plan, serving
from tests.examples.running import on_terminal, shell
from waystate import Runtime
from waystate.examples import support
from waystate.examples.support.shop import Shop

DEMO = ("waystate", "demo", "support")


def test_a_refusal_an_edit_and_a_kill_leave_one_refund_and_one_email(tmp_path):
    done = shell(tmp_path, *DEMO)
    assert done.returncode == 0, done.stdout
    for words in ("a script in place of a model", "TOOL_REFUSED", "amount=45", "killed (exit code -9)"):
        assert words in done.stdout
    shop = Shop(str(tmp_path / "demo-shop.db"))
    assert (shop.refunds(1), len(shop.emails(1))) == ([45], 1) and "pydantic_ai" not in done.stdout


def test_a_manager_on_a_terminal_may_say_no(tmp_path):
    code, screen = on_terminal(tmp_path, *DEMO, typed="lots\nno\n")
    assert code == 0 and "We could not give a refund" in screen and "Refunds: none" in screen


def test_the_printed_command_answers_a_run_that_waits(tmp_path):
    waiting = shell(tmp_path, *DEMO, "--wait").stdout
    approved = shell(tmp_path, *shlex.split(re.search(r"waystate approve .*amount.*", waiting)[0]))
    assert approved.returncode == 0, approved.stdout
    assert "Refunds: $45. Emails: 1." in shell(tmp_path, *DEMO, *re.search(r"--run \w+", waiting)[0].split()).stdout


def test_a_named_model_answers_the_users_own_complaint(tmp_path, monkeypatch, capsys):
    turns = call("look_up_order", order=1), call("refund", order=1, amount=15)
    with serving() as model:
        model.plans = {"About order 1: The tea is stale.": plan(*turns, answer="Refunded the tea.")}
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert support.main(["--model", "openai-chat:gpt-5.4-mini", "--say", "The tea is stale."], "runs.db") == 0
    assert "Refunds: $15." in capsys.readouterr().out
    with Runtime("runs.db") as rt:
        assert rt.list()[0].spent > 0


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--say", "Hi"], "needs --model"),
        (["--model", "nobody:x"], "cannot use"),
        (["--shop", "."], "cannot keep"),
    ],
)
def test_a_bad_option_is_named(tmp_path, monkeypatch, capsys, words, complaint):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        support.main(words, "runs.db")
    assert complaint in capsys.readouterr().err
