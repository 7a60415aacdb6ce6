"""Copies of the stores that the releases wrote. A test never opens the originals."""

import json
import shutil
from pathlib import Path

import psycopg

from tests.release.stored.write import STORES

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"), key=lambda folder: [*map(int, folder.name.split("."))])


def restore(release, name, store):
    """Fill `store` with a copy of that release's store `name`, and return what it must read as."""
    kind = "postgres" if store.startswith("postgresql:") else "sqlite"
    if kind == "sqlite":
        shutil.copyfile(release / f"{name}.sqlite", store)
    else:
        with psycopg.connect(store) as database:
            database.execute((release / f"{name}.sql").read_text("utf-8"))
    return json.loads((release / STORES[name][2]).read_text("utf-8"))[kind]
