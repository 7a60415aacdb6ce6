"""The store's tables, as a list of schema migrations. A new store runs them all, so it equals an upgraded one.

A released upgrade is never edited. A layout's version is the number of upgrades that it has had.
"""

from waystate.values.errors import StoreError

# Capitalised types that SQL lacks, and `@` before a table, are spelled out by each back end.
UPGRADES: list[str] = [
    """
    CREATE TABLE @runs (
        n COUNTER PRIMARY KEY, id WORD NOT NULL UNIQUE, workflow WORD NOT NULL, parent WORD, root WORD NOT NULL,
        revision INT64 NOT NULL, state WORD NOT NULL, status WORD NOT NULL, awaiting FLOAT,
        ready BOOLEAN NOT NULL, due FLOAT, created FLOAT NOT NULL, updated FLOAT NOT NULL, seq INT64 NOT NULL,
        holder WORD, expires FLOAT, queued FLOAT NOT NULL
    );
    CREATE INDEX runs_workflow ON @runs (workflow, n);
    CREATE INDEX runs_state ON @runs (state, n);
    CREATE INDEX runs_status ON @runs (status, n);
    CREATE INDEX runs_parent ON @runs (parent, n);
    CREATE INDEX runs_root ON @runs (root, n);
    CREATE INDEX runs_awaiting ON @runs (n) WHERE awaiting IS NOT NULL;
    CREATE INDEX runs_inbox ON @runs (awaiting, n) WHERE awaiting IS NOT NULL;
    CREATE INDEX runs_ready ON @runs (queued) WHERE ready;
    CREATE INDEX runs_due ON @runs (due) WHERE due IS NOT NULL;
    CREATE INDEX runs_holder ON @runs (holder) WHERE holder IS NOT NULL;
    CREATE TABLE @entries (
        place INT64 PRIMARY KEY, hash BYTES NOT NULL, version INT64 NOT NULL, kind TEXT NOT NULL,
        time FLOAT NOT NULL, actor TEXT, data TEXT NOT NULL
    );
    CREATE TABLE @snapshots (run INT64 PRIMARY KEY, seq INT64 NOT NULL, data TEXT NOT NULL);
    CREATE TABLE @labels (run INT64, name WORD, value WORD NOT NULL, PRIMARY KEY (run, name)) CLUSTERED;
    CREATE INDEX labels_value ON @labels (name, value, run);
    CREATE TABLE @submits (run INT64, key WORD, PRIMARY KEY (run, key)) CLUSTERED;
    CREATE TABLE @shapes (
        digest WORD, workflow WORD, stored INT64 NOT NULL, data TEXT NOT NULL, PRIMARY KEY (digest, workflow)
    );
    CREATE INDEX shapes_stored ON @shapes (workflow, stored)
    """,
    # A claim need not step over the runs that are being worked on, and people can search and order runs.
    # The version also stands for new kinds of entry.
    """
    CREATE INDEX runs_queue ON @runs (queued) WHERE ready AND holder IS NULL;
    DROP INDEX IF EXISTS @runs_ready;
    ALTER TABLE @runs ADD error WORD;
    ALTER TABLE @runs ADD source WORD;
    ALTER TABLE @runs ADD roles WORD;
    ALTER TABLE @runs ADD card WORD;
    CREATE INDEX runs_moved ON @runs (updated, n);
    CREATE INDEX runs_source ON @runs (source, n) WHERE source IS NOT NULL
    """,
]


def upgrades(name: str, version: int) -> list[tuple[int, list[str]]]:
    """Each later version and the statements that lead to it. A newer layout than this release knows is refused."""
    if version > len(UPGRADES):
        raise StoreError(
            "STORE_TOO_NEW",
            f"{name} has layout {version}, and this waystate knows only up to {len(UPGRADES)}. Upgrade waystate.",
        )
    return [(reached, upgrade.split(";")) for reached, upgrade in enumerate(UPGRADES, 1) if reached > version]
