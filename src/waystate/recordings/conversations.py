"""Finds the conversations in a file: lists of messages, objects with a `messages` list, or bare messages."""

from collections.abc import Iterator
from typing import NamedTuple

from waystate.recordings.messages import Misshapen, Transcript, id_from, is_message
from waystate.recordings.stream import Broken, read_values
from waystate.values.strict import Json
from waystate.values.text import FilePath


class Conversation(NamedTuple):
    """A conversation in the JSON value that starts on `line`. If that lists several, `item` is its number, from 1."""

    id: str | None
    line: int
    item: int | None
    transcript: Transcript


def read_conversations(path: FilePath) -> Iterator[Conversation | Broken]:
    """Each conversation of a file. All bare messages form one conversation, which comes last."""
    loose = None
    for each in read_values(path):
        if isinstance(each, Broken):
            yield each
        elif is_message(each.value):
            loose = loose or Conversation(None, each.line, None, Transcript())
            try:
                loose.transcript.add(each.value)
            except Misshapen as error:
                yield Broken(each.line, f"The message {error}.")
        elif isinstance(each.value, list) and not any(map(is_message, each.value)):
            yield from (_conversation(value, each.line, item) for item, value in enumerate(each.value, 1))
        else:
            yield _conversation(each.value, each.line, None)
    if loose is not None:
        yield loose


def _conversation(value: Json, line: int, item: int | None) -> Conversation | Broken:
    subject = "It" if item is None else f"Item {item}"
    id, messages = (value.get("id"), value.get("messages")) if isinstance(value, dict) else (None, value)
    if not isinstance(messages, list):
        return Broken(line, f'{subject} is not a conversation: a list of messages, or an object with "messages".')
    transcript = Transcript()
    for number, message in enumerate(messages, 1):
        try:
            transcript.add(message)
        except Misshapen as error:
            return Broken(line, f"{subject} is skipped: its message {number} {error}.")
    return Conversation(id_from(id), line, item, transcript)
