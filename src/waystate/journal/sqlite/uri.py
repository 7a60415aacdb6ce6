"""Turning a file's path into a SQLite URI."""

import os


def uri(path: str, options: str) -> str:
    """The URI that means just that file, whatever is in its name."""
    escaped = path.replace(os.sep, "/").replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    return f"file:{'//' if escaped.startswith('/') else ''}{escaped}?{options}"
