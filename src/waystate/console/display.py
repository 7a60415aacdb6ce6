"""The templates, and how values are shown in them. Whatever is not `Markup` is escaped."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from waystate.values.errors import WaystateError
from waystate.values.strict import Json, dumps
from waystate.views.facts import facts, stored_context, stored_memory, stored_values
from waystate.views.questions import approval_of, question_of
from waystate.views.refusals import reason_of, status_of
from waystate.views.sentences import count, fault, sentence, span
from waystate.views.svg import svg

# Controls, lone surrogates, and the marks that reorder text: each could make a page say what the data does not.
_UNSAFE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_HERE = Path(__file__).parent
_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


class File(NamedTuple):
    """A static file."""

    content: bytes
    type: str


STATIC = {name: File((_HERE / "static" / name).read_bytes(), type) for name, type in _TYPES.items()}


def link(page: str, /, **query: object) -> str:
    """A relative address. Ids and names go in the query, where any text is safe."""
    given = urlencode({name: value for name, value in query.items() if value is not None}, errors="replace")
    return f"{page}?{given}" if given else page


def legible(value: object) -> object:
    """Text with what cannot be seen spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], value) if type(value) is str else value


def clip(text: str, most: int = 200) -> str:
    """The start of a text."""
    return text if len(text) <= most else f"{text[:most]}…"


def moment(at: float | datetime, clock: bool = False) -> Markup:
    """How long ago or ahead, or the time on the `clock`. The script puts it in the reader's time zone."""
    seconds = min(at.timestamp() if isinstance(at, datetime) else at, 2.5e11)
    when, gone = datetime.fromtimestamp(seconds, UTC), time.time() - seconds
    rough = "just now" if -1 < gone < 120 else f"{span(gone)} ago" if gone > 0 else f"in {span(-gone)}"
    return Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}" title="{0:%Y-%m-%d %H:%M:%S} UTC"{1}>{2}</time>').format(
        when, Markup(" data-clock") if clock else "", f"{when:%b %d, %H:%M:%S} UTC" if clock else rough
    )


def picture(dot: str) -> Markup:
    """A diagram, or why there is none."""
    try:
        return Markup(svg(dot))
    except WaystateError as error:
        return Markup('<p class="quiet">{}</p>').format(error.message)


def anchor(*parts: object) -> str:
    """An element's id, for any text."""
    return "x" + sha256(ascii(parts).encode()).hexdigest()[:12]


class Fold:
    """Shows a JSON value within a budget. `address` gives the page that has more of the part at a path."""

    def __init__(self, address: Callable[[str], str], budget: int = 150) -> None:
        self._address, self._left = address, budget

    def show(self, value: Json, path: Sequence[str | int] = (), depth: int = 0) -> Markup:
        """The start of a value."""
        self._left -= 1
        if not isinstance(value, dict | list) or not value:
            text = value if isinstance(value, str) and value else dumps(value)
            most = 2000 if self._left > 0 else 100
            self._left -= min(len(text), most) // 200
            more = self._more(path, len(text) - most, "more character") if len(text) > most else ""
            kind = "text" if text is value else "literal blank" if value in (None, "", [], {}) else "literal"
            return Markup('<span class="{}">{}</span>{}').format(kind, legible(clip(text, most)), more)
        noun = "field" if isinstance(value, dict) else "item"
        if depth and (self._left <= 0 or depth > 6):
            return self._more(path, len(value), noun)
        shown = 10 if depth else 40
        parts = self.parts(value, path, 0, shown, depth)
        if len(value) > shown:
            parts += self._more(path, len(value) - shown, f"more {noun}", shown)
        if not depth or (len(value) <= 6 and len(parts) < 1500):
            return parts
        return Markup("<details><summary>{}</summary>{}</details>").format(count(len(value), noun), parts)

    def parts(self, value: Json, path: Sequence[str | int], start: int, most: int, depth: int = 0) -> Markup:
        """Some of the fields or items of a value."""
        pairs = list(islice(value.items() if isinstance(value, dict) else enumerate(value), start, start + most))
        rows = Markup()
        for number, (key, part) in enumerate(pairs):
            # At the top, each part gets a share of the budget: the last field is often the one to decide on.
            kept = 0 if depth else max(self._left - max(self._left // (len(pairs) - number), 2), 0)
            self._left -= kept
            shown = self.show(part, (*path, key), depth + 1)
            self._left += kept
            rows += Markup("<div><dt>{}</dt><dd>{}</dd></div>").format(legible(clip(str(key))), shown)
        return Markup('<dl class="tree {}">{}</dl>').format(type(value).__name__, rows)

    def _more(self, path: Sequence[str | int], number: int, noun: str, start: int = 0) -> Markup:
        address = self._address(dumps(list(path))) + (f"&start={start}" if start else "")
        return Markup(' <a class="more" href="{}">{}</a>').format(address, count(number, noun))


def fold(value: Json, *path: str | int, budget: int = 150, **source: object) -> Markup:
    """A value, folded. It lies at `path` in what the value page finds by `source`."""
    return Fold(lambda part: link("value", **source, path=part), budget).show(value, path)


TEMPLATES = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    auto_reload=False,
    finalize=legible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"clip": clip, "span": span, "moment": moment, "json": dumps, "fold": fold, "picture": picture}
TEMPLATES.globals |= {"link": link, "count": count, "anchor": anchor, "sentence": sentence, "fault": fault}
TEMPLATES.globals |= {"facts": facts, "stored_context": stored_context, "stored_memory": stored_memory}
TEMPLATES.globals |= {"question_of": question_of, "approval_of": approval_of}
TEMPLATES.globals |= {"status_of": status_of, "reason_of": reason_of, "stored_values": stored_values}
TEMPLATES.globals["static"] = {name: link(name, v=anchor(file.content)) for name, file in STATIC.items()}
