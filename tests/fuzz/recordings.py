"""The target for recorded conversations. An input is a file, or after a NUL edits to valid conversations."""

import json
from functools import cache

from tests.calls.test_random_tool_rules import desk
from tests.fuzz.damage import damaged
from tests.fuzz.files import saved
from waystate import Actor, Runtime, ToolRule, WaystateError
from waystate.engine.host import Host
from waystate.recordings.conversations import Conversation, read_conversations
from waystate.recordings.messages import Answer
from waystate.recordings.trial import Asked, Trial

RULES = [
    ToolRule("pay", after="get", since="edit", same="order", require="arguments.amount <= earlier.result.total"),
    ToolRule("pay", at_most=1, same="order"),
    ToolRule("pay", when="arguments.amount > 1", by="human"),
    ToolRule("*", failed="error != null && error == 'No.'"),
]
GET, PAY, FOUND = {"order": 1}, {"order": 1, "amount": 2}, '{"total": 2}'


def _chat(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def _use(id, name, arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


CHAT = [
    {"role": "assistant", "tool_calls": [_chat("a", "get", GET), _chat("b", "pay", PAY)]},
    {"role": "tool", "tool_call_id": "a", "content": FOUND},
    {"role": "assistant", "tool_calls": [_chat("a", "pay", PAY), _chat("c", "edit", GET)]},
]
RESPONSES = [
    {"type": "function_call", "call_id": "a", "name": "get", "arguments": json.dumps(GET)},
    {"type": "function_call_output", "call_id": "a", "output": FOUND},
    {"type": "shell_call", "call_id": "b", "action": {"commands": ["ls"]}},
    {"type": "function_call", "call_id": "c", "name": "pay", "arguments": json.dumps(PAY)},
]
ANTHROPIC = [
    {"role": "assistant", "content": [_use("a", "get", GET)]},
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": FOUND}]}],
    },
    {"role": "assistant", "content": [_use("b", "pay", PAY)]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "b", "content": "No.", "is_error": True}]},
    {"role": "assistant", "content": [_use("c", "pay", PAY), _use("d", "pay", PAY)]},
]
CONVERSATIONS = [CHAT, {"id": 7, "messages": RESPONSES}, ANTHROPIC]
LAST = json.dumps({"id": "the last line", "messages": CHAT[:1]})


def recordings(data):
    if data[:1] == b"\0":
        data = "\n".join(map(json.dumps, damaged(CONVERSATIONS, data[1:]))).encode()
    found = list(read_conversations(saved(data)))
    for each in found:
        if isinstance(each, Conversation):
            assert _replayed(each.transcript) == _enforced(each.transcript), each.transcript.events
        else:
            each.problem.encode()

    # Whatever comes before a valid line, that line is read, and has the right number.
    longer = data + b"\n" + LAST.encode()
    if json.detect_encoding(longer).startswith("utf-8"):
        after = (each for each in read_conversations(saved(longer)) if isinstance(each, Conversation))
        assert len(longer.splitlines()) in [each.line for each in after if each.id == "the last line"]


@cache
def _workflow():
    return desk(RULES)


def _replayed(transcript):
    """What `waystate replay` says of each call that it does not simply allow."""
    with Runtime(":memory:", [_workflow()]) as rt:
        findings = list(Trial(Host(rt).definition("desk"), None, 0).hold(transcript))
    json.dumps([each.arguments for each in findings], allow_nan=False)
    return {each.call.number: "asked" if isinstance(each, Asked) else "refused" for each in findings}


def _enforced(transcript):
    """The same from a real run, which is asked for a permit for each call and is told each answer."""
    verdicts = {}
    if not transcript.events:
        return verdicts
    with Runtime(":memory:", [_workflow()]) as rt:
        rt.start("desk", id="run")
        for event in transcript.events:
            if not isinstance(event, Answer):
                verdicts[event.number] = "refused" if event.problem else _verdict(rt, event)
            elif verdicts[event.call.number] != "refused":
                _record(rt, event)
    return {number: verdict for number, verdict in verdicts.items() if verdict != "allowed"}


def _verdict(rt, call):
    verdict = "allowed"
    try:
        while (permit := rt.permit("run", call.tool, call.arguments, str(call.number))).pending:
            rt.submit(permit.pending, "approve", actor=Actor.human("ana"))
            verdict = "asked"
    except WaystateError:
        return "refused"
    return verdict if permit.allowed else "refused"


def _record(rt, answer):
    text = answer.content if isinstance(answer.content, str) else json.dumps(answer.content)
    try:
        rt.record("run", str(answer.call.number), **{"error": text} if answer.is_error else {"result": answer.content})
    except WaystateError as error:  # A result that cannot be stored leaves its call open.
        assert error.code in ("INVALID_VALUE", "TOO_LARGE"), error


SEEDS = [
    "\0",
    json.dumps(CONVERSATIONS, indent=1),
    "\n".join(map(json.dumps, ANTHROPIC)),
    f"{{broken\r\n{json.dumps(CHAT)}",
]
WORDS = (
    '"role": "tool" "function" "messages": "tool_calls": "function_call" "custom": "custom_tool_call" "input": "id":'
    ' "is_error":true "tool_use" "tool_result" "_call" get pay edit order amount No. \ufeff'
)
