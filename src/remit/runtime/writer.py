"""Shared commits: whatever turn writes are waiting go into the next transaction."""

import asyncio

from remit.domain.errors import Unavailable
from remit.runtime.storage import Storage, through_outages
from remit.services import turns
from remit.services.turns import Outcome, Write

_MAX_BATCH = 1000
_Waiting = tuple[Write, asyncio.Future[Outcome]]


class Writer:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._waiting: list[_Waiting] = []
        self._draining: asyncio.Task[None] | None = None

    def write(self, write: Write) -> asyncio.Future[Outcome]:
        """Resolves once the write is durable. It commits even if the caller is cancelled."""
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((write, future))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return future

    async def close(self, timeout: float) -> None:
        if self._draining:
            await asyncio.wait([self._draining], timeout=timeout)
            self._draining.cancel()

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
            await self._commit(batch)

    async def _commit(self, batch: list[_Waiting]) -> None:
        writes = [write for write, _ in batch]
        try:
            outcomes = await through_outages(lambda: self._attempt(writes))
        except Exception as error:
            if len(batch) > 1:  # one bad write fails alone
                for each in batch:
                    await self._commit([each])
            elif not batch[0][1].done():
                batch[0][1].set_exception(error)
            return
        for (_, future), outcome in zip(batch, outcomes, strict=True):
            if not future.done():
                future.set_result(outcome)

    async def _attempt(self, writes: list[Write]) -> list[Outcome]:
        try:
            return await self._storage.write(turns.commit, writes)
        except Unavailable:
            for write in writes:
                write.repeated = True
            raise
