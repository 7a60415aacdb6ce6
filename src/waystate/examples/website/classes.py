"""Class names in CSS, HTML and JavaScript. Patterns find the usual places; a name that code computes is missed."""

import posixpath
import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from urllib.parse import quote, unquote

Renames = Mapping[str, str]

NAME = r"-?[^\W\d][\w-]*"
# Comments and strings are matched first, so that nothing inside them is taken for a class.
IN_SELECTOR = re.compile(rf"""/\*.*?\*/|"[^"]*"|'[^']*'|\.({NAME})""", re.DOTALL)
IN_STYLESHEET = re.compile(rf"""/\*.*?\*/|"[^"]*"|'[^']*'|url\([^)]*\)|\.({NAME})(?=[^{{}};]*\{{)""", re.DOTALL)
ATTRIBUTE = re.compile(r"""(<\w(?:[^<>"']|"[^"]*"|'[^']*')*?\sclass\s*=\s*)("[^"]*"|'[^']*'|[\w-]+)""", re.IGNORECASE)
STRING = r"""(?:"[^"\n]*"|'[^'\n]*'|`[^`]*`)"""
QUERY = re.compile(r"""(\b(?:querySelector|querySelectorAll|closest|matches)\(\s*["'`])([^\n]*?)(?=["'`]\s*\))""")
LINK = re.compile(r"""(<link\s[^>]*?href=["']?)(?!//)([^"':?#>]+\.css)\b""", re.IGNORECASE)
NAMES = re.compile(rf"(\b(?:classList\.\w+\(|getElementsByClassName\(|className\s*\+?=))((?:\s*{STRING}\s*,?)+)")


def defined(css: str) -> list[str]:
    """The classes in a stylesheet's selectors, in order."""
    return [name for name in IN_STYLESHEET.findall(css) if name]


def renamed(old: str, new: str) -> dict[str, str]:
    """The classes that one version of a stylesheet has lost, each with the new one that stands in its place."""
    before, after = defined(old), defined(new)
    pairs: dict[str, str] = {}
    for _, start, end, new_start, new_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if end - start == new_end - new_start:
            pairs.update(zip(before[start:end], after[new_start:new_end], strict=True))
    return {was: now for was, now in pairs.items() if was not in after and now not in before}


def in_css(css: str, renames: Renames, pattern: re.Pattern[str] = IN_STYLESHEET) -> str:
    """Rename classes in selectors."""
    return pattern.sub(lambda found: f".{renames[found[1]]}" if found[1] in renames else found[0], css)


def in_html(html: str, renames: Renames) -> str:
    """Rename classes in `class` attributes."""
    return ATTRIBUTE.sub(lambda found: found[1] + _words(found[2], renames), html)


def in_script(script: str, renames: Renames) -> str:
    """Rename classes in the strings that are given to the DOM."""
    script = QUERY.sub(lambda found: found[1] + in_css(found[2], renames, IN_SELECTOR), script)
    return NAMES.sub(lambda found: found[1] + _words(found[2], renames), script)


def _words(text: str, renames: Renames) -> str:
    return re.sub(r"[\w-]+", lambda word: renames.get(word[0], word[0]), text)


def stylesheets(page: str, html: str) -> list[str]:
    """The site's own stylesheets that a page links to."""
    paths = (_from_root(page, link) for _, link in LINK.findall(html))
    return [path for path in paths if not path.startswith("..")]


def relinked(page: str, html: str, moved: Renames) -> str:
    """Fix the links to stylesheets after they, or the page, have moved."""
    was = next((old for old, new in moved.items() if new == page), page)

    def mended(found: re.Match[str]) -> str:
        path = _from_root(was, found[2])
        path = moved.get(path, path)
        if path == _from_root(page, found[2]) or path.startswith(".."):
            return found[0]
        return found[1] + quote(posixpath.relpath(path, posixpath.dirname(page) or "."))

    return LINK.sub(mended, html)


def _from_root(page: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), unquote(link))).lstrip("/")
