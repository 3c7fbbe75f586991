"""`remit worker`."""

import asyncio
from typing import Annotated

import typer

from remit.interfaces.cli import foreground
from remit.interfaces.cli.common import App, opened
from remit.interfaces.cli.terminal import say
from remit.runtime.worker import Worker
from remit.services.queue import Scope


def worker(
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit when nothing is pending or running.")] = False,
    concurrency: Annotated[int | None, typer.Option(min=1, metavar="N", help="Runs at once. By default 256.")] = None,
    app: App = None,
) -> None:
    """Work on queued runs, and recover those of workers that died. Any number of workers can share a database."""

    async def job(worker: Worker) -> None:
        say(f"Worker {worker.name} is ready.")
        await (worker.until_idle() if until_idle else asyncio.Event().wait())

    with opened() as (db, actor):
        foreground.work(db, foreground.register_app(db, actor, app), job, Scope(everything=True), concurrency)
