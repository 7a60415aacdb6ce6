"""Long text for reading: as Markdown, and as the words that changed.

Markdown drops signs such as `*` and `+`, so it is only ever a preview of the exact text. Nothing in it is fetched or
followed: its HTML stays text, an image is a link, and a link is its words with its address beside them.
"""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup

from waystate.views.sentences import count
from waystate.views.text_changes import Piece, text_changes

_LONG = 280
_PIECES = 400
_CHARACTERS = 40_000
_LINE_ENDS = {"\r\n": "CRLF", "\n": "LF", "\r": "CR"}
_LINE_END = re.compile("|".join(_LINE_ENDS))


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        return '<span class="link">'

    def link_close(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        opening = next(tokens[at] for at in range(index, -1, -1) if tokens[at].type == "link_open")
        where = " ".join(map(str, opening.attrs.values()))
        return "</span>" + (
            "" if opening.info == "auto" else str(Markup(' <span class="quiet">({})</span>').format(where))
        )

    def fence(self, tokens: Sequence[Token], index: int, *_: Any) -> str:
        token = tokens[index]
        about = Markup('<p class="quiet">{}</p>').format(token.info) if token.info.strip() else Markup()
        return str(about + Markup("<pre>{}</pre>").format(token.content))


# A reference's definition would vanish, and an entity could spell what cannot be seen.
_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}, renderer_cls=_Renderer)
_MARKDOWN.enable(["table", "strikethrough"]).disable(["image", "reference", "entity"])


def is_long(text: str) -> bool:
    """Whether a text is long enough to be shown at full width."""
    return len(text) > _LONG or text.count("\n") > 3


def markdown(text: str) -> Markup:
    """Render Markdown.

    If that would lose words, as a table with an extra cell does, the plain text is shown instead.
    """
    tokens = _MARKDOWN.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)
        if token.type.startswith("heading_"):
            token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
        elif token.type == "list_item_open" and token.info:
            token.attrs["value"] = token.info
    if _letters(text) > sum(_letters(token.content + token.info) for token in tokens):
        return Markup('<div class="text">{}</div>').format(text)
    return Markup('<div class="markdown">{}</div>').format(
        Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
    )


def is_formatted(rendered: Markup) -> bool:
    """Whether the result of `markdown` has more than paragraphs and line breaks."""
    return re.search(r"<(?!/|div|p>|br)", rendered) is not None


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def changed_words(old: str, new: str) -> Markup:
    """A word diff, with a few words around each change. A change of line ends is reported once, not on every line."""
    shown, was, now = Markup(), _line_ends(old), _line_ends(new)
    if was and now and was != now:
        shown = Markup('<p class="quiet">The line ends changed from {} to {}.</p>').format(was, now)
        old, new = _LINE_END.sub("\n", old), _LINE_END.sub("\n", new)
    pieces, left = text_changes(old, new), _CHARACTERS
    for piece in pieces[:_PIECES]:
        shown += _piece(piece, max(left, 200))
        left -= len(piece.text) * (piece.kind != "skipped")
    if rest := sum(piece.kind in ("added", "removed") for piece in pieces[_PIECES:]):
        shown += Markup('<span class="skipped">and {}</span>').format(count(rest, "more change"))
    return Markup('<div class="words text">{}</div>').format(shown)


def _line_ends(text: str) -> str:
    return " and ".join(sorted(_LINE_ENDS[each] for each in set(_LINE_END.findall(text))))


def _piece(piece: Piece, most: int) -> Markup:
    if piece.kind == "skipped":
        return Markup('<span class="skipped">{}</span>').format(count(len(piece.text), "unchanged character"))
    tag = {"same": "span", "removed": "del", "added": "ins"}[piece.kind]
    more = len(piece.text) - most
    cut = Markup('<span class="skipped">{}</span>').format(count(more, "more character")) if more > 0 else ""
    return Markup("<{0}>{1}{2}</{0}>").format(tag, piece.text[:most], cut)
