"""`remit worker`."""

import asyncio
import logging
from typing import Annotated

import typer

from remit.interfaces.cli import foreground, logs
from remit.interfaces.cli.common import App, opened
from remit.runtime.worker.worker import Worker
from remit.services.core.leases import Scope

log = logging.getLogger("remit.worker")


def worker(
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit when nothing is pending or running.")] = False,
    concurrency: Annotated[int | None, typer.Option(min=1, metavar="N", help="Runs at once. By default 256.")] = None,
    app: App = None,
    log_level: logs.LogLevel = logs.Level.INFO,
) -> None:
    """Work on queued runs, and recover those of workers that died. Any number of workers can share a database."""

    async def job(worker: Worker) -> None:
        log.info("Worker %s is ready.", worker.name)
        try:
            await (worker.until_idle() if until_idle else asyncio.Event().wait())
        finally:
            log.info("Worker %s is stopping.", worker.name)

    logs.start(log_level)
    with opened() as (db, actor):
        foreground.work(
            db, foreground.register_app(db, actor, app), job, Scope(everything=True), concurrency, log.warning
        )
