"""The program behind the workflow's executors: `desk.py check TEXT` and `desk.py publish SLUG TEXT`."""

import html
import json
import os
import re
import sys
from pathlib import Path

HYPE = ("amazing", "game-changing", "revolutionary", "unbelievable")


def check(text: str) -> dict[str, object]:
    """Whether the text keeps to the house style, and what to change."""
    notes = [f"Drop the word '{word}'." for word in HYPE if re.search(rf"\b{word}\b", text, re.IGNORECASE)]
    if "!" in text:
        notes.append("Use no exclamation marks.")
    return {"passed": not notes, "notes": " ".join(notes)}


def publish(slug: str, text: str) -> dict[str, object]:
    """Write the page into the folder `PUBLISH_SITE`. Doing so twice does no harm."""
    page = Path(os.environ.get("PUBLISH_SITE", "site"), f"{slug}.html")
    page.parent.mkdir(parents=True, exist_ok=True)
    markup = (
        f'<!doctype html>\n<meta charset="utf-8">\n<title>{html.escape(slug)}</title>\n<p>{html.escape(text)}</p>\n'
    )
    page.write_text(markup, encoding="utf-8")
    return {"page": str(page)}


if __name__ == "__main__":
    print(json.dumps(check(*sys.argv[2:]) if sys.argv[1] == "check" else publish(*sys.argv[2:])))
