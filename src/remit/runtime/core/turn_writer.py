"""Committing the turns of all the runs in a process together."""

from remit.domain.errors import Unavailable
from remit.services.execution import turns
from remit.services.execution.turns import Outcome, Write
from remit.store.async_database import Storage, through_outages
from remit.store.batching import Batches


class Writer(Batches[Write, Outcome]):
    """The turn writes of every run in the process. They outlast an outage."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(lambda writes: through_outages(lambda: _attempt(storage, writes)))


async def _attempt(storage: Storage, writes: list[Write]) -> list[Outcome]:
    try:
        return await storage.write(turns.commit, writes)
    except Unavailable:
        for write in writes:
            write.repeated = True
        raise
