"""A step's question to a person, and what becomes of the answer."""

from functools import partial
from typing import Any

from waystate.definition.actor import actor_from
from waystate.definition.codec import ANY, Codec
from waystate.definition.codec.records import mark_unset
from waystate.definition.question import QUESTION, UNCHECKED, question_input
from waystate.engine.step import call_requests
from waystate.engine.step.call_requests import Request, stored_arguments, wrong
from waystate.engine.step.calling import CallSite
from waystate.engine.waiting import Waiting
from waystate.machine.answers import Answer
from waystate.values.errors import WorkError
from waystate.values.strict import Json


class Question:
    """A question of `ask_human`. On replay it is matched by its text, its details and its role."""

    def __init__(self, text: object, answer: Any, details: Any, prefill: Any, role: object, timeout: object) -> None:
        if not isinstance(text, str) or not text.strip():
            raise wrong(f"A question is some text, not {text!r:.200}.")
        self._codec = None if answer is None else call_requests.model_codec("answer", answer)
        shown = {"question": text, "details": details, "prefill": prefill}
        self._shown = {key: stored_arguments("ask_human", each, key) for key, each in shown.items() if each is not None}
        if not isinstance(self._shown.get("prefill", {}), dict):
            raise wrong(f"prefill has starting values for the fields of the answer, and is not {prefill!r:.200}.")
        self._role = None if role is None else call_requests.checked("A role", role)
        self._timeout = call_requests.span("timeout", timeout)
        self._form = (None, None) if self._codec is None else (self._codec.schema, answer.__qualname__)

    def ask(self, caller: CallSite, id: str | None) -> Any:
        """The `Answer`, or what to await for it."""
        return caller.make(self._request({}), id, partial(self._answer, caller, id))

    def _request(self, more: Json) -> Request:
        given = question_input(self._shown | more, self._role, self._timeout, *self._form)
        call = {"name": "ask_human", "kind": "question", "workflow": QUESTION, "args": [given]}
        digest = call_requests.digest("question", self._shown["question"], self._shown.get("details"), self._role)
        return Request(call, digest, ANY.decode)

    def _answer(self, caller: CallSite, id: str | None, stored: Json) -> Waiting[Answer]:
        """Validate the answer, which a process without the model may have accepted. Ask again if it is not valid."""
        codec = self._codec
        while codec is not None and stored["outcome"] == "approved":
            given = stored
            if stored.get("unset") == UNCHECKED:
                # As a call, since validators and defaults need not give the same on replay.
                check = call_requests.of_function(
                    partial(_check, codec), (stored["arguments"],), "check_answer", Any, {}
                )
                given = yield from caller.result(check, caller.key(check, None))
            if "problem" not in given:
                value = mark_unset(codec.decode(given["arguments"]), given.get("unset"))
                return Answer(True, value, actor=actor_from(stored["actor"]))
            again = self._request({"problem": given["problem"], "prefill": stored["arguments"]})
            stored = yield from caller.result(again, caller.key(again, id))
        if stored["outcome"] == "timed_out":
            return Answer(False, timed_out=True)
        return Answer(
            stored["outcome"] == "approved", None, stored["arguments"].get("reason"), actor_from(stored["actor"])
        )


def _check(codec: Codec, given: Json) -> Json:
    try:
        arguments, unset = codec.receive(given)
    except WorkError as error:
        return {"problem": error.message}
    return {"arguments": arguments, "unset": unset}
