"""Committing the turns of all the runs in a process together."""

from collections.abc import Mapping

from remit.domain.errors import Unavailable
from remit.runtime.core.listener import Listener
from remit.services.execution import turns
from remit.services.execution.turns import Outcome, Write
from remit.store.async_database import Storage, through_outages
from remit.store.batching import Batches


class Writer(Batches[Write, Outcome]):
    """The turn writes of every run in the process. They outlast an outage."""

    def __init__(self, storage: Storage, listeners: Mapping[str, Listener]) -> None:
        super().__init__(lambda writes: through_outages(lambda: _attempt(storage, writes, listeners)))


async def _attempt(storage: Storage, writes: list[Write], listeners: Mapping[str, Listener]) -> list[Outcome]:
    try:
        outcomes = await storage.write(turns.commit, writes)
    except Unavailable:
        for write in writes:
            write.repeated = True
        raise
    for write in writes if listeners else ():
        if write.steps and (listener := listeners.get(write.lease.run_id)):
            listener.steps_stored()
    return outcomes
