"""Another program's sessions on a PostgreSQL server: they look at a store from outside, or get in its way."""

from contextlib import contextmanager

import psycopg


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def holding(url, statement):
    """Keeps the locks that a statement takes."""
    with psycopg.connect(url) as connection:
        connection.execute(statement)
        yield


def sessions(url, condition="TRUE"):
    """How many connections stores have to that database."""
    ours = "datname = current_database() AND application_name = 'waystate'"
    return sql(url, f"SELECT count(*) FROM pg_stat_activity WHERE {ours} AND {condition}")[0][0]


def blocked(url):
    """How many of those wait for a lock."""
    return sessions(url, "wait_event_type = 'Lock'")
