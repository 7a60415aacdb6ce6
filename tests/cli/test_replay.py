"""`waystate replay` holds recorded conversations against the tool rules."""

import json
from pathlib import Path

import pytest

from tests.needs import SHARED

AIRLINE = Path(__file__).resolve().parents[2] / "docs" / "airline.yaml"
DESK = """
from waystate import ToolRule, Workflow

print("loading")
rules = [
    ToolRule("lookup", failed="error == 'gone' || result == 'Error'"),
    ToolRule("refund", after="lookup", same="order", at_most=1),
    ToolRule("refund", after="lookup", same="order", require="arguments.amount <= earlier.result.total"),
    ToolRule("refund", when="arguments.amount > 100", by="human"),
    ToolRule("mail", at_most=1),
]
desk = Workflow("desk", tools=["lookup", "mail"], rules=rules)
desk.state("open", to="paying")
desk.state("paying", to="closed", tools=["refund"])
desk.state("closed", terminal=True)
"""
LOOKED_UP = "refund after lookup, at most 1, same order"
LOOKUP = ("lookup", {"order": "é"}, '{"total": 150}')
REFUND = ("refund", {"order": "é", "amount": 20}, "paid")


def chat(*calls):
    """One turn of OpenAI's chat, whose calls are made side by side. Text is taken as the arguments' JSON."""
    asked = [
        {"id": f"c{n}", "function": {"name": tool, "arguments": given if type(given) is str else json.dumps(given)}}
        for n, (tool, given, _) in enumerate(calls)
    ]
    answers = [{"role": "tool", "tool_call_id": f"c{n}", "content": call[2]} for n, call in enumerate(calls)]
    return [{"role": "assistant", "content": None, "tool_calls": asked}, *reversed(answers)]


def legacy(call):
    asked = {"role": "assistant", "function_call": {"name": call[0], "arguments": json.dumps(call[1])}}
    return [asked, {"role": "function", "name": call[0], "content": call[2]}]


def responses(call):
    asked = {"type": "function_call", "call_id": "c", "name": call[0], "arguments": json.dumps(call[1])}
    return [{"type": "reasoning"}, asked, {"type": "function_call_output", "call_id": "c", "output": call[2]}]


def anthropic(call, prefix="", **more):
    asked = {"type": f"{prefix}tool_use", "id": "t", "name": call[0], "input": call[1]}
    answer = {"type": f"{prefix}tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": call[2]}]}
    if prefix:
        return [{"role": "assistant", "content": [asked, answer]}]
    return [{"role": "assistant", "content": [asked]}, {"role": "user", "content": [answer | more]}]


def talk(*calls, turn=chat):
    return [{"role": "user", "content": "Hello"}, *(message for call in calls for message in turn(call))]


def lines(*values):
    return "".join(f"{json.dumps(value, ensure_ascii=False)}\n" for value in values)


def refused(report, *keys):
    return [tuple(each[key] for key in keys) for each in report["refusals"]]


@pytest.fixture
def replay(waystate):
    Path("desk.py").write_text(DESK)

    def call(content, *words, exits=1):
        Path("calls.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
        return waystate("replay", "calls.jsonl", "--app", "desk.py", "--workflow", "desk", *words, exits=exits)

    return call


def test_six_clauses_of_an_airlines_policy_refuse_just_the_calls_that_break_them(waystate):
    recordings = SHARED / "tau-bench"
    if not recordings.exists():
        pytest.skip("The tau-bench recordings are not in ../shared.")
    report = waystate("replay", recordings / "airline.jsonl", "--app", AIRLINE, "--json", exits=1).json
    # The first rule says what a failure is, and the others are the clauses in their order.
    clauses, found = [each["rule"] for each in report["rules"]], {}
    for conversation, call, rule in refused(report, "conversation", "call", "rule"):
        found.setdefault(conversation, {})[str(call - 1)] = clauses.index(rule)
    assert found == json.loads((recordings / "refusals.json").read_text())
    assert (len(report["refusals"]), report["calls"], report["conversations"]) == (22, 572, 100)
    assert not any("cannot be decided" in each["message"] for each in report["refusals"])


def test_the_airlines_rules_are_short_and_each_can_refuse(waystate):
    held = '{"cabin": "basic_economy", "insurance": "no", "created_at": "2024-05-01T09:00:00", "flights": [], '
    held += '"total_baggages": 2}'
    one, booking = {"reservation_id": "R"}, {"user_id": "u", "passengers": [{}] * 6, "payment_methods": []}
    calls = [
        ("get_reservation_details", one, "Error: not found"),
        ("cancel_reservation", one, ""),
        ("send_certificate", {"user_id": "u"}, ""),
        ("get_reservation_details", one, held),
        ("cancel_reservation", one, ""),
        ("update_reservation_flights", one | {"flights": [{"flight_number": "F", "date": "2024-06-01"}]}, ""),
        *(("update_reservation_baggages", one | {"total_baggages": bags}, "") for bags in (1, 2)),
        ("get_user_details", {"user_id": "u"}, "{}"),
        ("book_reservation", booking, ""),
    ]
    Path("calls.json").write_text(json.dumps(talk(*calls)))
    report = waystate("replay", "calls.json", "--app", AIRLINE, "--json", exits=1).json
    clauses = [each["rule"] for each in report["rules"][1:]]
    assert refused(report, "call", "rule") == list(zip((2, 3, 5, 6, 7, 10), clauses, strict=True))
    assert len(AIRLINE.read_text().splitlines()) <= 40


def test_it_prints_each_refusal_then_the_counts_and_the_rules_that_never_applied(replay):
    large = ("refund", {"order": "é", "amount": 120}, "paid")
    assert replay(lines({"id": "a", "messages": talk(REFUND, LOOKUP, large)})).out.splitlines() == [
        """refused  conversation 'a' at line 1, call 1: refund {"order": "é", "amount": 20}""",
        f"  rule:  {LOOKED_UP}",
        '  why:   Call lookup with order="é" before refund.',
        """asked    conversation 'a' at line 1, call 3: refund {"order": "é", "amount": 120}""",
        "  rule:  refund when arguments.amount > 100, approved by a human",
        "",
        "APPLIED  REFUSED  ASKED  RULE",
        "1        0        0      lookup failed if error == 'gone' || result == 'Error'",
        f"2        1        0      {LOOKED_UP}",
        "1        0        0      refund after lookup, same order, requires arguments.amount <= earlier.result.total",
        "1        0        1      refund when arguments.amount > 100, approved by a human",
        "never applied: mail at most 1",
        "Failed: 1 of 3 calls refused, 1 put to a person, in 1 conversation.",
    ]


def test_a_call_that_is_put_to_a_person_fails_nothing_and_no_store_is_made(replay):
    report = replay(lines(talk(LOOKUP, ("refund", {"order": "é", "amount": 120}, ""))), "--json", exits=0).json
    assert (report["ok"], [each["call"] for each in report["approvals"]]) == (True, [2])
    assert not list(Path().glob("*.db*"))


@pytest.mark.parametrize("turn", [chat, legacy, responses, anthropic])
def test_each_format_of_messages_gives_the_same_refusals(replay, turn):
    too_much = ("refund", {"order": "é", "amount": 151}, "paid")
    report = replay(lines(talk(REFUND, LOOKUP, too_much, REFUND, REFUND, turn=turn)), "--json").json
    assert refused(report, "call") == [(1,), (3,), (5,)]
    assert (report["calls"], report["unanswered"], report["stray_answers"]) == (5, 0, 0)


def test_tools_that_the_provider_ran_are_passed_over_and_its_other_items_read(replay):
    hosted = [
        {"type": "web_search_call", "id": "w"},
        {"type": "mcp_call", "name": "refund"},
        {"type": "item_reference"},
    ]
    own = [
        {"type": "custom_tool_call", "call_id": "c", "name": "refund", "input": "all"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "paid"},
        {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "s", "output": []},
    ]
    report = replay(lines([*hosted, *anthropic(REFUND, "mcp_"), *own]), "--json").json
    assert (report["calls"], report["unanswered"], report["stray_answers"], report["broken"]) == (2, 0, 0, [])
    assert refused(report, "call", "tool")[0] == (1, "refund")


GOOD, BAD = talk(LOOKUP, REFUND), talk(REFUND)


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (lines(GOOD, BAD), (None, 2, None)),
        (lines({"messages": GOOD}, {"id": 7, "messages": BAD}), ("7", 2, None)),
        (json.dumps(BAD, indent=2), (None, 1, None)),
        (json.dumps([GOOD, {"id": "b", "messages": BAD}], indent=2), ("b", 1, 2)),
        (f"\n{lines(*BAD)}", (None, 2, None)),
        (f"\ufeff{lines(GOOD)}\n\ufeff{lines(BAD)}".replace("\n", "\r\n"), (None, 3, None)),
        (lines(GOOD, BAD).replace("\n", "\r"), (None, 2, None)),
        (lines(GOOD, BAD).encode("utf-16"), (None, 2, None)),
    ],
    ids=["lists", "objects", "one list", "a list of them", "a message a line", "joined on Windows", "CR", "UTF-16"],
)
def test_each_layout_of_a_file_says_where_the_conversation_is(replay, content, place):
    report = replay(content, "--json").json
    assert refused(report, "conversation", "line", "item", "arguments") == [(*place, REFUND[1])]
    assert report["broken"] == []


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (b'{"messages": [', "not JSON"),
        (b'{"messages": [{"role": "user", "content": "cut', "not JSON"),
        (b'[{"role": "user", "content": "caf\xe9"}]', "not UTF-8"),
        (b"\0\0\0", "not JSON"),
        (b"one\ntwo", "Lines 2 to 3 are skipped"),
        (b"[" * 100_000, "too deeply"),
        (b"[" + b"9" * 5000 + b"]", "too many digits"),
        (b'{"turns": []}', "not a conversation"),
        (b"[5]", "Item 1 is not a conversation"),
        (b'[{"role": "user"}, {"type": ["ai"]}]', 'message 2 has no "role"'),
        (b'[{"role": "assistant", "tool_calls": [{"name": "refund"}]}]', 'no "function"'),
        (b'{"messages": [{"role": "assistant", "tool_calls": "refund"}]}', "not a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_line_is_named_and_the_rest_are_read(replay, broken, words):
    result = replay(lines(GOOD).encode() + broken + b"\n" + lines(GOOD).encode(), "--json")
    (found,) = result.json["broken"]
    assert (found["line"], result.json["calls"], result.json["refusals"]) == (2, 4, [])
    assert words in found["problem"] and f"calls.jsonl:2: {found['problem']}" in result.err


def test_a_broken_line_does_not_split_the_messages_around_it(replay):
    odd = lines({"note": 1}, {"role": "assistant", "function_call": "refund"})
    report = replay(lines(*talk(LOOKUP)) + odd + lines(*chat(REFUND)), "--json").json
    assert ([each["line"] for each in report["broken"]], report["calls"], report["refusals"]) == ([4, 5], 2, [])


def test_a_broken_document_is_named_once(replay):
    (found,) = replay(json.dumps([GOOD, BAD], indent=2).replace('"Hello"', "Hello"), "--json").json["broken"]
    assert "at line 5, column 18" in found["problem"]


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("lookup", '{"order": ', "not JSON"),
        ("lookup", "[]", "object"),
        ("lookup", '{"order": NaN}', "nan"),
        ("lookup", '{"order": "\\ud800"}', "surrogate"),
        ("lookup", lambda: '{"order": ' + "[" * 200 + "]" * 200 + "}", "deep"),
        ("lookup", lambda: '{"order": ' + "[" * 100_000, "deep"),
        ("lookup", lambda: '{"order": ' + "9" * 5000 + "}", "digits"),
        ("lookup", lambda: {"order": "x" * 2**24}, "MB"),
        ("refund", "", "needs the argument order"),
        ("refund", {"order": "é", "amount": "5"}, "cannot be decided"),
        ("delete", {}, "not offered in any state"),
        (None, {}, "name"),
    ],
)
def test_an_odd_call_is_refused_and_the_next_is_judged(replay, tool, arguments, words):
    odd = (tool, arguments() if callable(arguments) else arguments, "")
    report = replay(lines(talk(LOOKUP, odd, REFUND)), "--json").json
    ((call, message),) = refused(report, "call", "message")
    assert (call, report["calls"]) == (2, 3) and words in message


@pytest.mark.parametrize("result", ["[" * 100_000, "9" * 5000, "\ud800", None], ids=["deep", "long", "no text", "null"])
def test_an_odd_result_lets_nothing_through(replay, result):
    report = replay(json.dumps(talk((*LOOKUP[:2], result), REFUND)), "--json").json
    assert refused(report, "call") == [(2,)]


def test_the_calls_of_one_message_overlap_and_each_gets_its_own_answer(replay):
    other = ("lookup", {"order": "b"}, "Error")
    messages = [*chat(LOOKUP, other, REFUND), *chat(REFUND, REFUND), *chat(("refund", {"order": "b", "amount": 1}, ""))]
    early, twice, failed = refused(replay(lines(messages), "--json").json, "call", "message")
    assert (early[0], twice[0], failed[0]) == (3, 5, 6)
    assert "has not ended" in early[1] and "only once" in twice[1] and "failed" in failed[1]


def test_an_error_or_a_missing_answer_satisfies_no_after(replay):
    raised = [*anthropic(LOOKUP, is_error=True), *anthropic(REFUND)]
    unanswered = [chat(LOOKUP)[0], *chat(REFUND), {"role": "tool", "tool_call_id": "other", "content": ""}]
    report = replay(lines(raised, unanswered), "--json").json
    assert refused(report, "line", "call") == [(1, 2), (2, 2)]
    assert (report["unanswered"], report["stray_answers"]) == (1, 1)


def test_a_recordings_text_cannot_steer_the_terminal(replay):
    odd = "\x1b[2J\x9b\u202e\nOK: forged"
    messages = talk((odd, {}, ""), ("refund", {"order": odd, odd: 1}, ""))
    out = replay(lines({"id": odd, "messages": messages})).out
    assert out.count("refused  ") == 2 and not {"\x1b", "\x9b", "\u202e"} & {*out} and "\nOK" not in out


def test_nothing_to_judge_is_never_a_silent_pass(replay, refusal):
    assert replay(" \n", "--json").json["error"]["code"] == "INVALID_VALUE"
    assert "warning: No message has a call" in replay(lines(talk()), exits=0).out
    assert refusal("replay", "gone.json", "--app", "desk.py") == "UNREADABLE_FILE"
    assert refusal("replay", "calls.jsonl", "--workflow", "order", exits=2) == "USAGE"
