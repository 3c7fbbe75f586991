"""A shop's books, in a SQLite file. Every customer has one order."""

import contextlib
import sqlite3
from pathlib import Path


class Shop:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, customer INTEGER, cents INTEGER)")

    def _execute(self, statement: str, *values: object) -> list[tuple[int, ...]]:
        with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def orders(self, customer: int) -> list[dict[str, str]]:
        return [{"order": f"A-{customer}", "item": "teapot", "status": "shipped"}]

    def refund(self, customer: int, cents: int, key: str) -> None:
        """A key that it has seen before pays nothing."""
        self._execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", key, customer, cents)

    def refunds(self) -> list[tuple[int, ...]]:
        return self._execute("SELECT customer, cents FROM refunds ORDER BY customer")
