"""Formatting links, text, times, costs and diagrams for the console's pages."""

import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from markupsafe import Markup

from waystate.values.errors import WaystateError
from waystate.views.sentences import span
from waystate.views.svg import svg

# Controls, lone surrogates, and the marks that reorder text: each could make a page say what the data does not.
UNSAFE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_HERE = Path(__file__).parent
_TYPES = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "forms.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


class File(NamedTuple):
    """A static file."""

    content: bytes
    type: str


STATIC = {name: File((_HERE / "static" / name).read_bytes(), type) for name, type in _TYPES.items()}


def link(page: str, /, **query: object) -> str:
    """A relative URL. Ids and names go in the query string, where any text is safe."""
    given = urlencode({name: value for name, value in query.items() if value is not None}, errors="replace")
    return f"{page}?{given}" if given else page


def legible(value: object) -> object:
    """Text with its invisible and control characters escaped. Any other value is returned as it is."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], value) if type(value) is str else value


def legible_json(text: str) -> str:
    """Like `legible`, for JSON text, which still decodes to the same value."""
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def clip(text: str, most: int = 200) -> str:
    """The first `most` characters of a text, with an ellipsis if it is longer."""
    return text if len(text) <= most else f"{text[:most]}…"


def moment(at: float | datetime, clock: bool = False) -> Markup:
    """A `<time>` element: relative to now, or absolute with `clock`. The page's script converts it to local time."""
    seconds = min(at.timestamp() if isinstance(at, datetime) else at, 2.5e11)
    when, gone = datetime.fromtimestamp(seconds, UTC), time.time() - seconds
    rough = "just now" if -1 < gone < 120 else f"{span(gone)} ago" if gone > 0 else f"in {span(-gone)}"
    return Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}" title="{0:%Y-%m-%d %H:%M:%S} UTC"{1}>{2}</time>').format(
        when, Markup(" data-clock") if clock else "", f"{when:%b %d, %H:%M:%S} UTC" if clock else rough
    )


def picture(dot: str, links: Sequence[str] = ()) -> Markup:
    """A DOT graph as inline SVG, or the reason why it cannot be drawn."""
    try:
        return Markup(svg(dot, links))
    except WaystateError as error:
        return Markup('<p class="quiet">{}</p>').format(error.message)


def anchor(*parts: object) -> str:
    """A short hash of any values that is valid as an element's id."""
    return "x" + sha256(ascii(parts).encode()).hexdigest()[:12]


def amount(cost: float) -> str:
    """A cost, which for one request of a model may be a small fraction, without an exponent."""
    return f"{cost:,.6f}".rstrip("0").rstrip(".") if cost >= 0.00001 or not cost else f"{cost:.10f}".rstrip("0")
