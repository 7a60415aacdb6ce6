"""Documents, cut into passages and indexed with SQLite's FTS5."""

import json
import math
import re
import sqlite3
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from threading import Lock

from pydantic import BaseModel

SUFFIXES = (".md", ".markdown", ".txt", ".rst")
# A fenced block, a heading, or lines as far as the next of those or an empty line.
BLOCK = re.compile(
    r"^ *(?P<fence>```|~~~).*\n(?P<code>(?:.*\n)*?) *(?P=fence)"
    r"|^#+ +(?P<title>.*)"
    r"|^(?:[=*~^-]{3,} *\n)?(?P<underlined>\S.*)\n[=*~^-]{3,} *$"
    r"|^.*\S.*(?:\n(?! *```|#+ ).*\S.*)*",
    re.MULTILINE,
)
# What reads better without its markup: bold words, a word that is split over two lines, a footnote's mark.
MARKUP = re.compile(r"(?<!\S)\*\*(\w[^*]*\S)\*\*(?!\w)|(?<=\w-)\n *(?=\w)|(?<!\S)\[\d+\]_?(?!\S)")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
ITEM = r" *(?:[-*+] |\d+\. |\|)"


class Passage(BaseModel):
    """A paragraph, where it stands, the code that follows it, and whether it is the `first` under its heading."""

    document: str
    line: int
    heading: str
    text: str
    example: str = ""
    first: bool = False


def passages(document: str, content: str) -> list[Passage]:
    """The paragraphs of Markdown, reST or plain text. A list stays with the words that introduce it."""
    found: list[Passage] = []
    section = heading = ""
    line, counted = 1, 0
    for block in BLOCK.finditer(content):
        line, counted = line + content.count("\n", counted, block.start()), block.start()
        text, last = block["code"] or block[0], found[-1] if found and found[-1].heading == heading else None
        indented = text.startswith(("  ", "\t")) and not re.search(r"[a-z]+ [a-z]+.*[.:]\W*$", text, re.DOTALL)
        unwrapped = re.sub(rf"\s*\n(?!{ITEM})\s*|  +", " ", MARKUP.sub(r"\1", text).strip())
        if title := block["title"] or block["underlined"]:
            section = heading = title.strip()
        elif block["fence"] or indented or re.search(r"^ *>>> |::=", text):
            if last and not last.example:
                last.example = textwrap.dedent(text).rstrip()
        elif re.fullmatch(r"[\w.]+\(.*\)|\w+\.\w+", text):  # A signature heads what follows it.
            heading = f"{section}, {text}".removeprefix(", ")
        elif last and re.match(ITEM, text) and re.search(r":$", last.text, re.MULTILINE) and len(last.text) < 600:
            last.text += f"\n{unwrapped}"
        else:
            found.append(Passage(document=document, line=line, heading=heading, text=unwrapped, first=not last))
    return found


class Index:
    """The passages of a folder, or of Python's own reference if there is none."""

    def __init__(self, folder: str | None, files: tuple[tuple[Path, int], ...]) -> None:
        self.skipped: list[str] = []
        documents = dict(self._read(folder, [path for path, _ in files]))
        # Python's topics repeat each other. The shortest that has a paragraph is the one to cite.
        unique: dict[str, Passage] = {}
        for name in sorted(documents, key=lambda name: len(documents[name])):
            for passage in passages(name, documents[name]):
                unique.setdefault(passage.text, passage)
        self.documents, self.passages = len(documents), list(unique.values())
        self._lock, self._db = Lock(), sqlite3.connect(":memory:", check_same_thread=False)
        self._db.execute("CREATE VIRTUAL TABLE texts USING fts5(heading, text, example, tokenize=porter)")
        rows = [(number, each.heading, each.text, each.example) for number, each in enumerate(self.passages)]
        self._db.executemany("INSERT INTO texts(rowid, heading, text, example) VALUES (?, ?, ?, ?)", rows)

    def _read(self, folder: str | None, files: list[Path]) -> Iterator[tuple[str, str]]:
        if folder is None:
            from pydoc_data.topics import topics

            yield from ((f"pydoc {name}", text) for name, text in topics.items())
        for path in files:
            name = path.relative_to(folder or "").as_posix().encode(errors="replace").decode()
            try:
                data = path.read_bytes()
                text = data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with or without a mark.
            except (OSError, UnicodeDecodeError) as error:
                self.skipped.append(f"{name}: {getattr(error, 'strerror', 'not Unicode text; save it as UTF-8')}")
                continue
            if "\0" in text:
                self.skipped.append(f"{name}: binary")
            else:
                yield name, re.sub(r"\r\n?", "\n", COLOUR.sub("", text))

    def search(self, query: str, limit: int = 30) -> list[Passage]:
        """The best matches for an FTS5 query."""
        sql = "SELECT rowid FROM texts(?) ORDER BY bm25(texts, 2, 1, 0.3) LIMIT ?"
        with self._lock:
            return [self.passages[number] for (number,) in self._db.execute(sql, (query, limit))]

    def rarity(self, word: str) -> float:
        """How much it says about a passage that this word is in it."""
        with self._lock:
            (count,) = self._db.execute("SELECT count(*) FROM texts(?)", (f'"{word}"',)).fetchone()
        return math.log(1 + len(self.passages) / (count or 1))


def index(folder: str | None) -> Index:
    """An index lives in memory, and is built again after a restart or a change to the files."""
    if folder is not None and not Path(folder).is_dir():
        raise NotADirectoryError(f"{folder} is not a folder.")
    files = sorted(Path(folder).rglob("*")) if folder else []
    shown = (path for path in files if not any(part[0] == "." for part in path.relative_to(folder or "").parts))
    stamps = tuple(
        (path, path.stat().st_mtime_ns) for path in shown if path.suffix.lower() in SUFFIXES and path.is_file()
    )
    with _building:
        return _cached(folder, stamps)


_building, _cached = Lock(), lru_cache(maxsize=1)(Index)
