"""What a person is asked to decide on: the input or the call, the context, and the newest messages."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from waystate.machine.run import Run, facts, stored_context, stored_memory
from waystate.values.strict import Json, dumps
from waystate.views.conversations import Said, conversations_in, said_in
from waystate.views.detail import Detail, Reader
from waystate.views.lines import flattened
from waystate.views.questions import approval_of, question_of
from waystate.views.sentences import count
from waystate.views.transcript import transcript

_NEWEST = 4
_CONVERSATIONS = 3
_LINES = 30


class Shown(NamedTuple):
    """A value, which lies at `path` in the "input", the "context" or the "memory" of a run."""

    value: Json
    run: Run
    of: str
    path: tuple[str, ...] = ()


class Messages(NamedTuple):
    """The newest of a conversation. `source` has all of it, unless these are from the run's transcript."""

    said: list[Said]
    earlier: int = 0
    source: Shown | None = None


class Subject(NamedTuple):
    """What a decision is about: the run itself, or the run that asks a question. No value is in two fields."""

    run: Run
    input: Shown | None
    context: Shown | None
    messages: list[Messages]


def subject_of(reader: Reader, detail: Detail) -> Subject | None:
    """None for a question whose asker is gone."""
    is_question = question_of(detail.run) is not None
    about = reader.find(detail.run.parent or "") if is_question else detail
    if about is None:
        return None
    run = about.run
    given, talks = facts(run).input, list(islice(_conversations(run), _CONVERSATIONS))
    spoken = {talk.path[0] for talk in talks if talk.of == "context"}
    context = {name: value for name, value in _beyond_input(run).items() if name not in spoken}
    messages = [_newest(talk) for talk in talks]
    # A step that waits has committed nothing yet, so what it has heard is only in its calls.
    if (is_question or not talks) and (said := _said_lately(reader, about)):
        messages.append(Messages(said))
    return Subject(
        run,
        Shown(given, run, "input") if given else None,
        Shown(context, run, "context") if context else None,
        messages,
    )


def gist_of(run: Run, most: int) -> list[tuple[str, Json]]:
    """The first few plain values of what is decided on, with their names."""
    question, approval = question_of(run), approval_of(run)
    if question is not None:
        return list(islice(_plain("", approval.arguments if approval else question.details), most))
    found = [*islice(_plain("", facts(run).input), most), *islice(_plain("", _beyond_input(run)), most)]
    newest = [(said.who, said.text) for talk in islice(_conversations(run), 1) for said in _newest(talk).said[-1:]]
    return found[: most - len(newest)] + newest


def _plain(name: str, value: Json, depth: int = 0) -> Iterator[tuple[str, Json]]:
    """The scalar values and short lists in a value, with their names, outer ones first."""
    if isinstance(value, dict):
        fields = list(islice(value.items(), 20)) if depth < 3 else []
        for key, part in sorted(fields, key=lambda field: isinstance(field[1], dict | list)):
            yield from _plain(key, part, depth + 1)
    elif isinstance(value, list):
        if value and not any(isinstance(each, dict | list) for each in value[:5]):
            yield name, value[:5] + ["…"] * (len(value) > 5)
        elif value:
            yield name, count(len(value), "item")
    elif value is not None and value != "":
        yield name, value


def _beyond_input(run: Run) -> dict[str, Json]:
    """The fields of the context that do not only repeat the input."""
    given = facts(run).input if isinstance(facts(run).input, dict) else {}
    return {name: value for name, value in stored_context(run).items() if name not in given or given[name] != value}


def _conversations(run: Run) -> Iterator[Shown]:
    for name, items in conversations_in(stored_context(run)):
        yield Shown(items, run, "context", (name,))
    for state, memory in stored_memory(run).items():
        for name, items in conversations_in(memory):
            yield Shown(items, run, "memory", (state, name))


def _newest(talk: Shown) -> Messages:
    items = talk.value[-_NEWEST:]
    said = [each for item in items for each in said_in(item) or [Said("", "", {"item": item})]]
    return Messages(said, len(talk.value) - len(items), talk)


def _said_lately(reader: Reader, detail: Detail) -> list[Said]:
    """The latest model replies, tool results and messages that a stored conversation does not have yet."""
    said: list[Said] = []
    has_conversation = any(_conversations(detail.run))
    for line in flattened(transcript(reader.host.store, detail, _LINES).lines):
        entry = line.entry
        if entry.kind == "transition" and has_conversation:
            said = []
        elif line.kind == "model" and line.text.strip():
            said.append(Said(line.usage.model or "model", line.text, {}))
        elif line.kind == "tool" and line.status == "completed" and line.result is not None:
            given = "" if line.arguments is None else dumps((line.edited or line.arguments).value)
            result = line.result.value
            text, rest = ("", result) if isinstance(result, dict) else (result, {})
            said.append(Said(f"{line.name} {given}", text if isinstance(text, str) else dumps(text), rest))
        elif entry.kind == "sent":
            said.append(Said(entry.actor.name, entry.data["name"], entry.data["arguments"]))
    return said[-_NEWEST:]
