"""Hints that something was committed. They only shorten the wait: listeners poll regardless."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa

CHANNEL = "remit"
_SQLITE_POLL_SECONDS = 0.04


class Changes:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._listeners: list[Callable[[], object]] = []
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def listening(self, listener: Callable[[], object]) -> Iterator[None]:
        """Call `listener`, from any thread, when this process or another commits. It must be quick."""
        self._listeners.append(listener)
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, name="remit-changes", daemon=True)
            self._thread.start()
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def signal(self) -> None:
        for listener in list(self._listeners):
            listener()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        watch = self._watch_postgres if self._engine.dialect.name == "postgresql" else self._watch_sqlite
        while not self._closed.is_set():
            # Whatever goes wrong, listeners still poll, and this reconnects.
            with contextlib.suppress(Exception):
                pooled = self._engine.raw_connection()
                connection = pooled.driver_connection
                pooled.detach()
                try:
                    watch(connection)
                finally:
                    pooled.invalidate()  # closes it without the rollback that a dead connection would fail
            self._closed.wait(1)

    def _watch_postgres(self, connection: Any) -> None:
        connection.autocommit = True
        connection.execute(f"LISTEN {CHANNEL}")
        while not self._closed.is_set():
            if list(connection.notifies(timeout=1, stop_after=1)):
                self.signal()

    def _watch_sqlite(self, connection: Any) -> None:
        seen = None
        while not self._closed.wait(_SQLITE_POLL_SECONDS):
            if (version := connection.execute("PRAGMA data_version").fetchone()) != seen:
                seen = version
                self.signal()
