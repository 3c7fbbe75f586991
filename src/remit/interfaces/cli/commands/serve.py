"""`remit serve`."""

import asyncio
import gc
import logging
from typing import Annotated

import typer

from remit.interfaces.cli import foreground, logs
from remit.interfaces.cli.common import App, opened
from remit.interfaces.server.app import create_app
from remit.interfaces.server.serving import listen, serving, url_of
from remit.runtime.worker.worker import Worker
from remit.services.core.leases import Scope
from remit.services.operations import logins
from remit.settings import DEFAULT_PORT, note_address

log = logging.getLogger("remit.server")


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free one.")] = DEFAULT_PORT,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave runs to `remit worker` processes.")] = False,
    app: App = None,
    log_level: logs.LogLevel = logs.Level.INFO,
) -> None:
    """Start the dashboard, the API, MCP and a worker. Any number of servers can share a PostgreSQL database."""
    logs.start(log_level)
    with opened() as (db, actor), listen(host, port) as listener:
        tools, url = foreground.register_app(db, actor, app), url_of(listener)
        note_address(db.settings, url)

        async def job(worker: Worker) -> None:
            async with serving(create_app(worker.runtime, host), listener) as server:
                gc.freeze()  # or each full collection would pause every request to walk the imported modules
                log.info("Remit is serving at %s", url)
                if link := await worker.runtime.storage.write(logins.first_link, actor):
                    print(f"Sign in with this link, which works once, within an hour:\n{link.url}", flush=True)
                await asyncio.shield(server)

        # With nothing in its scope, a worker still expires claims, keeps deadlines and sends webhooks.
        foreground.work(db, tools, job, Scope(everything=not no_worker), tell=log.warning)
