"""A small shop's SQLite database. It knows nothing of agents, and would pay a refund twice if it were asked twice."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

TABLES = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS items (order_id INTEGER NOT NULL, name TEXT NOT NULL, price INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER NOT NULL, amount INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS outbox (order_id INTEGER NOT NULL, text TEXT NOT NULL);
"""


@dataclass(frozen=True)
class Shop:
    """Prices are in whole dollars."""

    path: str

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path)) as database, database:
            database.executescript(TABLES)
            yield database

    def sell(self, customer: str, prices: dict[str, int]) -> int:
        """Returns the number of the new order."""
        with self.transaction() as database:
            ((order,),) = database.execute("INSERT INTO orders (customer) VALUES (?) RETURNING id", [customer])
            database.executemany("INSERT INTO items VALUES (?, ?, ?)", [(order, *item) for item in prices.items()])
        return int(order)

    def order(self, order: int) -> dict[str, Any] | None:
        with self.transaction() as database:
            prices = dict(database.execute("SELECT name, price FROM items WHERE order_id = ?", [order]))
        if not prices:
            return None
        return {"items": prices, "total": sum(prices.values()), "refunded": sum(self.refunds(order))}

    def refund(self, order: int, amount: int) -> None:
        with self.transaction() as database:
            database.execute("INSERT INTO refunds VALUES (?, ?)", [order, amount])

    def refunds(self, order: int) -> list[int]:
        with self.transaction() as database:
            return [amount for (amount,) in database.execute("SELECT amount FROM refunds WHERE order_id = ?", [order])]

    def email(self, order: int, text: str) -> None:
        with self.transaction() as database:
            database.execute("INSERT INTO outbox VALUES (?, ?)", [order, text])

    def emails(self, order: int) -> list[str]:
        with self.transaction() as database:
            return [text for (text,) in database.execute("SELECT text FROM outbox WHERE order_id = ?", [order])]
