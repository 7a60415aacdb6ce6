"""Calls, questions, waits and messages, as people meet them in the command."""

import shlex
import shutil
from pathlib import Path

import pytest

from waystate import Actor, Runtime

FINANCE = ("--role", "finance")
HOSTILE = "\x1b[2J[red]x\u202e\nNext: rm"
NAPS = """
from waystate import Workflow

naps = Workflow("naps")

@naps.task
def nap(step):
    step.sleep(3600)

@naps.step(to="rested")
def rest(step):
    for _ in range(42):
        step.spawn(nap)

naps.state("rested", terminal=True)
"""


@pytest.fixture(autouse=True)
def _helpdesk(folder, monkeypatch):
    shutil.copy(Path(__file__).parents[1] / "views" / "helpdesk.py", folder)
    monkeypatch.setenv("WAYSTATE_APP", "helpdesk.py")


@pytest.fixture
def asked(waystate):
    """Start the refund `r`, and give the id of its question."""
    return lambda order="o1": waystate("start", "refund", {"order": order}, "--id", "r", "--json").json["pending"][0]


def suggested(text, lead, **filled):
    """The words of the command on the line that starts so."""
    (found,) = [each for each in text.splitlines() if each.strip().startswith(lead)]
    return [filled.get(word, word) for word in shlex.split(found.partition("waystate ")[2])]


def test_a_question_is_found_read_and_answered_by_the_suggested_commands(waystate, asked, on_each_store):
    question = asked()
    assert "\n  Refund o1? (from run r, for the role finance)\n" in waystate("inbox").out
    assert waystate("inbox", "--json").json[0]["question"]["details"] == {"order": "o1"}
    parent = waystate("show", "r").out
    assert f"It waits for a person to answer:\n  {question}  Refund o1?" in parent
    read = waystate(*suggested(parent, "Next:"), exits=2)
    assert 'Question: Refund o1?\n  order: "o1"\n' in read.out and "It times out in 3 d." in read.out
    assert "amount: integer, prefilled with 40. In euros.\n  note: string, optional." in read.out
    done = waystate(*suggested(read.err, "To approve:")).out
    assert done.index("Question:") < done.index('as human ana with {"amount": 40}') < done.index("Run r (refund) comp")
    assert 'outcome: "paid 40"' in done


def test_show_and_history_nest_calls_with_their_arguments_and_results(waystate, asked):
    waystate("approve", asked(), "approve", {"amount": 20}, *FINANCE)
    rows = [each[24:] for each in waystate("show", "r").out.splitlines() if each.startswith(("  2 ", "  3 ", "  4 "))]
    assert rows[:2] == ['investigate("o1") -> 40', '  look_up("o1") -> {"order": "o1", "total": 40}']
    assert rows[2].startswith('ask "Refund o1?" -> approved by ana with {"amount": 20, "note": ""}')
    told = waystate("history", "r", "--children").out
    for said in (
        'task 2 called look_up (task 3) with ["o1"]',
        "investigate (task 2) returned 40",
        "ask_human (task 4) asked a person: Refund o1?",
        "the timer time_out was set to fire in 3 d",
        "refund (task 1) stopped to wait for task 4",
        'human ana (finance) approved ask_human (task 4) with {"amount": 20',
    ):
        assert said in told


def test_a_rejection_has_its_reason_and_none_of_the_prefill(waystate, asked):
    words = suggested(waystate("show", asked()).out, "To reject:")
    assert 'outcome: "WHY"' in waystate(*words).out


def test_an_agent_a_person_without_the_role_and_a_wrong_answer_are_refused(refusal, asked):
    question = asked()
    assert refusal("submit", question, "approve", {"amount": 10}, *FINANCE) == "ACTOR_MISMATCH"
    assert refusal("send", question, "approve", {"amount": 10}, "--human", "ana", *FINANCE) == "ACTOR_MISMATCH"
    assert refusal("approve", question, "approve") == "ACTOR_MISMATCH"
    assert refusal("approve", question, "approve", {"amount": 7}, *FINANCE) == "INPUT_SCHEMA_VIOLATION"
    assert refusal("approve", question, "approve", "[1]", *FINANCE) == "INPUT_SCHEMA_VIOLATION"


def test_without_the_app_an_answer_is_stored_and_the_step_asks_again_if_it_does_not_fit(
    waystate, asked, process, monkeypatch
):
    question = asked()
    monkeypatch.delenv("WAYSTATE_APP")
    out, err = process("approve", question, "approve", {"amount": 7}, *FINANCE).communicate()
    assert "The answer is stored, and run r has not continued yet" in out and err == ""
    (again,) = waystate(*suggested(out, "A worker will continue it", APP="helpdesk.py"), "--json").json["pending"]
    shown = waystate("show", again).out
    assert "The last answer did not fit: 'amount': Value error, Refunds come in tens" in shown
    assert "prefilled with 7" in shown
    assert (
        "A worker will continue it"
        in waystate("submit", again, "approve", {"amount": 10}, "--human", "bo", *FINANCE).out
    )
    assert 'outcome: "paid 10"' in waystate("resume", "r", "--app", "helpdesk.py").out


@pytest.mark.parametrize(("workflow", "texts"), [("escalate", ["Refund o9?"]), ("poll", ["Tea?", "Jam?"])])
def test_the_id_of_a_run_above_leads_to_its_questions_and_answers_none(waystate, asked, workflow, texts):
    asked("of another family")
    waystate("start", workflow, "--id", "top")
    waiting = waystate("inbox", "--json").json
    for words in ([], ["approve"]):
        said = waystate("approve", "top", *words, *FINANCE, exits=1).err
        assert "another family" not in said
        assert [
            each["goal"] for each in waiting if f"{each['goal']}\n    waystate approve {each['id']}" in said
        ] == texts
    assert waystate("inbox", "--json").json == waiting


def test_an_answer_that_makes_the_run_fail_exits_1(waystate, asked):
    question = asked()
    app = Path("helpdesk.py").read_text()
    Path("changed.py").write_text(app.replace('f"paid {amount}"', "1 / 0"))
    said = waystate("approve", question, "approve", *FINANCE, "--app", "changed.py", exits=1).out
    assert "was approved" in said and "Run r (refund) failed" in said


def test_a_runs_text_stays_text_and_is_bounded(waystate, asked):
    question = asked(HOSTILE + "y" * 5000)
    waystate("send", "r", "[bold]note", {"text": HOSTILE + "y" * 5000})
    commands = (["show", "r"], ["show", question], ["inbox"], ["history", "r", "--children"], ["approve", "r"])
    for words in (*commands, ["approve", question]):
        result = waystate(*words, exits=None)
        printed = result.out + result.err
        assert "[red]x" in printed and not {"\x1b", "\u202e"} & {*printed} and "\nNext: rm" not in printed
        assert max(map(len, printed.splitlines())) < 2100
    whole = waystate(*suggested(result.out, "This is shortened")).out
    assert whole.count("y" * 5000) == 2


def test_approve_shows_the_context_of_an_ordinary_run_before_it_acts(waystate):
    waystate("start", "chat", {"topic": "tea"}, "--id", "c")
    waystate("submit", "c", "review")
    said = waystate("approve", "c").out
    assert said.index('topic: "tea"') < said.index("Taking 'close'")


def test_a_sleeping_run_says_until_when(waystate):
    assert "(in 5 d).\nA worker wakes it: waystate worker" in waystate("start", "remind", "--id", "s").out
    run = waystate("show", "s", "--json").json
    assert run["timers"] == [{"name": "the end of the sleep", "due": run["tasks"][0]["until"]}]
    assert "sleep (task 2) began, to last 5 d" in waystate("history", "s").out


def test_show_says_how_many_timers_it_leaves_out(waystate):
    Path("naps.py").write_text(NAPS)
    waystate("--app", "naps.py", "start", "naps", "--id", "n")
    timers = waystate("--app", "naps.py", "show", "n").out.partition("\nTimers\n")[2]
    assert timers.count(": due in") == 40 and "and 2 more; --full shows all." in timers
    whole = waystate("--app", "naps.py", "show", "n", "--full").out
    assert whole.count(": due in") == 42 and "--full shows all" not in whole


def test_a_step_that_receives_is_sent_its_message_by_the_suggested_command(waystate, monkeypatch, on_each_store):
    started = waystate("start", "checkout", {"patience": 600}, "--id", "cart").out
    assert "It waits for the message 'paid' until " in started
    assert "the end of the wait for 'paid': due in 10 min" in waystate("show", "cart").out
    monkeypatch.delenv("WAYSTATE_APP")
    assert "Did you mean 'paid'?" in waystate("send", "ca", "payd").out
    words = [*suggested(started, "Next:", ARGUMENTS='{"sum": 5}'), "--key", "k"]
    sent = waystate(*words).out
    assert "Stored the message 'paid' for run cart, which has 2 waiting.\nThe run's step is waiting to" in sent
    assert "nothing was stored" in waystate(*words).out
    waystate(*suggested(sent, "A worker", APP="helpdesk.py"))
    shown = waystate("show", "cart").out
    assert "receive 'paid' -> {\"sum\": 5}" in shown and "Messages: 1 not taken\n  'payd' from agent" in shown
    assert "nothing will take it" in shown
    assert 'receive (task 2) took the message of entry 6: {"sum": 5}' in waystate("history", "cart").out


def test_a_receive_that_timed_out_says_so(waystate):
    waystate("start", "checkout", {"patience": 0}, "--id", "c")
    assert "receive 'paid' -> timed out" in waystate("show", "c").out
    assert "receive (task 2) ended with nothing" in waystate("history", "c").out


def test_send_starts_a_missing_run_once_and_says_what_takes_each_message(waystate):
    words = ("send", "c", "say", {"text": "hi"}, "--workflow", "chat", "--input", {"topic": "tea"})
    first = waystate(*words, "--human", "bo").out
    assert first.startswith("Started run c (chat).") and "as a transition of 'idle'" in first
    run = waystate(*words, "--json").json
    assert (run["context"], [each["actor"]["name"] for each in run["messages"]]) == ({"topic": "tea"}, ["bo", "agent"])
    assert "once it is waiting in 'reviewing'" in waystate("send", "c", "reopen").out
    run = waystate(*suggested(waystate("show", "c").out, "A worker"), "--json").json
    assert (run["context"]["said"], [each["name"] for each in run["messages"]]) == (["hi", "hi"], ["reopen"])
    assert "human bo took 'say' (sent as entry 2)" in waystate("history", "c").out


def test_a_message_that_cannot_be_sent_is_refused_with_its_cause(waystate, refusal):
    assert refusal("send", "c", "say") == "NO_STORE"
    assert refusal("send", "c", "say", "--workflow", "chatt") == "UNKNOWN_WORKFLOW"
    assert refusal("send", "c", "say", "--input", "{}", exits=2) == "USAGE"
    assert not Path("waystate.db").exists()
    waystate("start", "chat", "--id", "c")
    assert refusal("send", "d", "say") == "UNKNOWN_RUN"
    assert refusal("send", "c", "say", "{", exits=2) == "INVALID_JSON"
    assert refusal("send", "c", "close", "--human", "ana") == "ACTOR_MISMATCH"
    waystate("cancel", "c")
    assert refusal("send", "c", "say") == "RUN_ENDED"


def test_a_message_that_is_refused_in_its_turn_is_told_as_dropped(waystate):
    waystate("start", "chat", "--id", "c")
    with Runtime("waystate.db") as rt:
        rt.send("c", "note", {"text": 3}, Actor.agent("bot"))
    waystate("resume", "c")
    assert "the message 'note' from agent bot was refused in idle, and dropped" in waystate("history", "c").out


def test_an_unknown_call_is_resolved_with_its_result_and_no_context(waystate, refusal):
    failed = waystate("start", "transfer", "--id", "t", exits=1).out
    assert "--context" not in failed and "the JSON that the call would have returned" in failed
    words = suggested(failed, "If it did:", OUTPUT="77")
    assert refusal(*words, "--context", {"a": 1}) == "INVALID_ARGUMENT"
    assert "receipt: 77" in waystate(*words).out
    assert "human ana resolved wire (task 2) as 77" in waystate("history", "t").out


def test_the_call_that_failed_a_step_is_the_one_to_resolve(waystate):
    failed = waystate("start", "divide", exits=1).out
    assert "each: 4" in waystate(*suggested(failed, "Or give the result of share", OUTPUT="4")).out


def test_a_step_that_strayed_is_to_be_restored_and_retried(waystate, monkeypatch):
    waystate("start", "stray", "--id", "s")
    waystate("send", "s", "go")
    monkeypatch.setenv("HELPDESK_ORDER", "o2")
    failed = waystate("resume", "s", exits=1).out
    assert "REPLAY_DIVERGED" in failed and "Next: restore the code" in failed and "waystate resolve" not in failed
    assert "takes nothing until it is retried" in waystate("send", "s", "go").out
    monkeypatch.delenv("HELPDESK_ORDER")
    assert "completed" in waystate(*suggested(failed, "Then:")).out
