"""What carries a run: Remit's own loop, a verifier's command, or someone else's program."""

import asyncio
from importlib import import_module

from remit.domain.states import Role
from remit.runtime.context import RunContext
from remit.runtime.harnesses import builtin, check


async def drive(context: RunContext) -> None:
    """Carry the run until it ends or waits. That may be a return, or `Stop`."""
    if context.run.role == Role.CHECK:
        await check.run(context)
    elif context.run.harness == "builtin":
        await builtin.run(context)
    else:
        # The web server is slow to import, and other runs shouldn't stand still for it.
        command = await asyncio.to_thread(import_module, "remit.runtime.harnesses.command")
        await command.run(context)
