"""Opening a store: SQLite for a path, PostgreSQL for a URL."""

import os
import re

from waystate.journal.store import Store
from waystate.values.errors import Refused, StoreError, install_advice


def open_store(location: str | os.PathLike[str]) -> Store:
    """The store at a path, in `":memory:"`, or at a `postgresql://` URL."""
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise Refused("INVALID_ARGUMENT", f"A store is a path, ':memory:' or a postgresql:// URL, not {location!r}.")
    text = os.fspath(location)
    if text.startswith(("postgresql://", "postgres://")):
        try:
            from waystate.journal.postgres.store import PostgresStore
        except ImportError as error:
            advice = f"A postgresql:// store needs psycopg. {install_advice('postgres')}"
            raise StoreError("MISSING_EXTRA", advice) from error
        return PostgresStore(text)
    # A mistyped URL must not become a file, or a message, with the password in it.
    if url := re.match(r"\W*([\w+.-]*)://|\W*postgres(ql)?:|.*(://|\bpassword=)", text, re.IGNORECASE | re.DOTALL):
        kind = f"no {url[1]}:// store" if url[1] else "no such kind of store"
        raise Refused("INVALID_ARGUMENT", f"There is {kind}. Give a path, or a postgresql:// URL.")
    from waystate.journal.sqlite.store import SqliteStore

    return SqliteStore(text)
