"""The temporary folder in which a target's input becomes a file."""

import tempfile
from functools import cache
from pathlib import Path


@cache
def folder():
    return tempfile.TemporaryDirectory(prefix="waystate-fuzz-")


def saved(data, name="input"):
    path = Path(folder().name, name)
    path.write_bytes(data)
    return path
