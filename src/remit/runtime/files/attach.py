"""Giving a run its files for as long as a worker has it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from remit.domain.errors import LeaseLost, RemitError
from remit.domain.states import Role, WorkspaceMode
from remit.runtime.core.context import RunContext
from remit.runtime.files.copied import CopiedFiles
from remit.runtime.files.in_place import InPlaceFiles

log = logging.getLogger("remit.files")
_CLOSING_SECONDS = 60  # or a worker couldn't stop while its database is down


@contextlib.asynccontextmanager
async def attached(context: RunContext) -> AsyncIterator[None]:
    run = context.run
    if run.workspace == WorkspaceMode.COPY and not run.config.get("closing"):
        context.files = CopiedFiles(context)
    elif run.role in (Role.WORK, Role.SOLO, Role.REVIEW) and context.grant.can_write:
        context.files = InPlaceFiles(context)
    if context.files is None:
        yield
        return
    try:
        await context.files.open()
        yield
    finally:
        try:
            async with asyncio.timeout(_CLOSING_SECONDS):
                await context.files.close()
        except LeaseLost:
            pass
        except (RemitError, OSError) as error:  # the run has stopped already, and its earlier snapshots stand
            log.warning("The last snapshot of a run failed: %s", error, extra={"run_id": run.id})
