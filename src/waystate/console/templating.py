"""The Jinja environment, with its filters and globals. Whatever is not `Markup` is escaped."""

from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from waystate.console.display import STATIC, amount, anchor, clip, legible, link, moment, picture
from waystate.console.folding import fold
from waystate.console.prose import changed_words, markdown
from waystate.values.strict import Json, dumps, loads, spell
from waystate.views.facts import facts, stored_context, stored_memory, stored_values
from waystate.views.questions import approval_of, question_of
from waystate.views.refusals import reason_of, status_of
from waystate.views.sentences import count, fault, sentence, span

_SHORT = 160
_PARTS = 16
_RENDERED = 50_000


def _markdown(text: str) -> Markup:
    return markdown(str(legible(clip(text, _RENDERED))))


def _changed_words(old: str, new: str) -> Markup:
    return changed_words(str(legible(old)), str(legible(new)))


def _is_brief(value: Json) -> bool:
    """Whether a value fits on a line as JSON. A large value is rejected without being serialized."""
    parts = [value]
    for part in parts:
        if len(parts) > _PARTS or (isinstance(part, str | dict | list) and len(part) > _SHORT):
            return False
        parts += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return len(dumps(value)) <= _SHORT


def _unwrapped(value: Json) -> Json:
    """Tools often answer with JSON in a text. A short one is easier to read as its value."""
    if isinstance(value, str) and value[:1] in ("{", "[") and len(value) < 1000:
        with suppress(ValueError, RecursionError):
            return parsed if _is_brief(parsed := loads(value)) else value
    return value


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    finalize=legible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"clip": clip, "span": span, "moment": moment, "json": dumps, "fold": fold, "picture": picture}
TEMPLATES.filters |= {"markdown": _markdown, "amount": amount, "unwrapped": _unwrapped}
TEMPLATES.tests |= {"brief": _is_brief}
TEMPLATES.globals |= {"link": link, "count": count, "anchor": anchor, "sentence": sentence, "fault": fault}
TEMPLATES.globals |= {"facts": facts, "stored_context": stored_context, "stored_memory": stored_memory}
TEMPLATES.globals |= {"question_of": question_of, "approval_of": approval_of, "changed_words": _changed_words}
TEMPLATES.globals |= {"spell": spell}
TEMPLATES.globals |= {"status_of": status_of, "reason_of": reason_of, "stored_values": stored_values}
TEMPLATES.globals["static"] = {name: link(name, v=anchor(file.content)) for name, file in STATIC.items()}
