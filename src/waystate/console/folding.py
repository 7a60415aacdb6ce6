"""Rendering a JSON value of any size as collapsible HTML, with links to the parts that do not fit."""

from collections.abc import Callable, Sequence
from itertools import islice

from markupsafe import Markup

from waystate.console.display import clip, legible, link
from waystate.console.prose import is_formatted, is_long, markdown
from waystate.values.strict import Json, dumps
from waystate.views.sentences import count

_TEXT = 2000


class Fold:
    """Renders a JSON value within a size budget. `address` returns the URL of the page for the part at a path.

    Up to `prose` characters of long texts are shown at full width, exactly, with a Markdown preview.
    """

    def __init__(self, address: Callable[[str], str], budget: int = 150, prose: int = 0) -> None:
        self._address, self._left, self._prose = address, budget, prose

    def show(self, value: Json, path: Sequence[str | int] = (), depth: int = 0) -> Markup:
        """Render as much of a value as the budget allows."""
        self._left -= 1
        if isinstance(value, str) and is_long(value) and self._prose > _TEXT and depth <= 2:
            return self._for_reading(value, path)
        if not isinstance(value, dict | list) or not value:
            text = value if isinstance(value, str) and value else dumps(value)
            most = _TEXT if self._left > 0 else 100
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
        if not depth or (len(value) <= 6 and len(parts) < 1500) or 'class="prose"' in parts:
            return parts
        return Markup("<details><summary>{}</summary>{}</details>").format(count(len(value), noun), parts)

    def parts(self, value: Json, path: Sequence[str | int], start: int, most: int, depth: int = 0) -> Markup:
        """Render at most `most` of a value's fields or items, from `start` on."""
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

    def _for_reading(self, text: str, path: Sequence[str | int]) -> Markup:
        shown = text[: self._prose]
        self._prose -= len(shown)
        more = self._more(path, len(text) - len(shown), "more character") if shown != text else ""
        exact = str(legible(shown))
        rendered, preview = markdown(exact), Markup()
        if is_formatted(rendered):
            preview = Markup("<details><summary>Preview as Markdown</summary>{}</details>").format(rendered)
        return Markup('<div class="prose">{}<div class="text">{}</div>{}</div>').format(preview, exact, more)

    def _more(self, path: Sequence[str | int], number: int, noun: str, start: int = 0) -> Markup:
        address = self._address(dumps(list(path))) + (f"&start={start}" if start else "")
        return Markup(' <a class="more" href="{}">{}</a>').format(address, count(number, noun))


def fold(value: Json, *path: str | int, budget: int = 150, prose: int = 0, **source: object) -> Markup:
    """Render a value. `source` and `path` are the query by which the value page finds it, for the "more" links."""
    return Fold(lambda part: link("value", **source, path=part), budget, prose).show(value, path)
