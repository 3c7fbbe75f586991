"""Leases and chores. They have a thread of their own, so they go on even if a tool blocks the event loop."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from remit.domain.errors import LeaseLost, Unavailable
from remit.services.core.actors import Lease
from remit.services.execution import recovery
from remit.services.queue import claiming, reservations
from remit.store.database import Database

log = logging.getLogger("remit.keeper")


class LeaseKeeper:
    """Renews `leases()`, reports those that are gone, and recovers other workers' lapsed ones.

    While `follows()`, it also renews the worker's keep on the work that it follows.
    """

    def __init__(
        self,
        db: Database,
        worker: str,
        leases: Callable[[], Collection[Lease]],
        on_lost: Callable[[Lease], object],
        follows: Callable[[], bool] = lambda: False,
    ) -> None:
        self._db, self._worker, self._leases, self._on_lost = db, worker, leases, on_lost
        self._lease_seconds = db.settings.lease_seconds
        self._follows = follows
        self._stopped = threading.Event()
        self._renewed = time.time()
        self._trust_leases_from = 0.0
        self._suspects: set[Lease] = set()

    def start(self) -> None:
        # Two threads, so that a chore stuck behind a dead host's lock can't cost this worker its own leases.
        for work in (self._keep, self._do_chores):
            threading.Thread(target=self._repeat, args=(work,), name="remit-keeper", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self._stopped.wait(min(0.5, self._lease_seconds / 6)):
            try:
                work()
            except Unavailable:
                # Nobody could renew during an outage, so everyone gets time to do so before being taken for dead.
                self._trust_leases_from = time.monotonic() + self._lease_seconds
            except Exception:
                log.exception("Keeping leases failed, and will be tried again.")

    def _keep(self) -> None:
        leases, follows = self._leases(), self._follows()
        if not (leases or follows):
            return
        # By the wall clock, which goes on while a laptop sleeps.
        if abs(time.time() - self._renewed) > self._lease_seconds / 4:
            self._db.write(claiming.renew, self._worker, [lease.run_id for lease in leases])
            if follows:
                self._db.write(reservations.renew, self._worker)
            self._renewed = time.time()
        held = self._db.read(claiming.held_by, self._worker)
        for lease in leases:
            if held.get(lease.run_id) != lease.fence and not self._stopped.is_set():
                self._on_lost(lease)

    def _dead(self, lapsed: set[Lease]) -> set[Lease]:
        """Other workers' leases that are still lapsed a tick after the database was seen to take a write.

        A frozen process that holds SQLite's lock keeps everyone from renewing, and none of them is dead.
        """
        if time.monotonic() < self._trust_leases_from:
            return set()
        lapsed = lapsed.difference(self._leases())
        dead, self._suspects = lapsed & self._suspects, set()
        if lapsed - dead:
            self._suspects = self._db.write(recovery.lapsed)
        return dead

    def _do_chores(self) -> None:
        with self._db.reading() as tx:
            lapsed, chores = recovery.lapsed(tx), recovery.due(tx)
        chores += [partial(recovery.expire, lease=lease) for lease in self._dead(lapsed)]
        for chore in chores:
            try:
                self._db.write(chore)
            except Unavailable:
                raise
            except LeaseLost:
                pass  # the run was deleted
            except Exception:  # one bad row must not hold up the rest
                log.exception("A recovery failed, and will be tried again.")
