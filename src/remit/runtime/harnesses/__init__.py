"""What executes a run: Remit's own loop, a verifier's command, or someone else's program."""

import asyncio
from importlib import import_module

from remit.domain.states import Role
from remit.runtime.core.context import RunContext
from remit.runtime.harnesses import verifier
from remit.runtime.harnesses.builtin import loop


async def drive(context: RunContext) -> None:
    """Execute the run until it ends or waits. That may be a return, or `RunReleased`."""
    if context.run.role == Role.CHECK:
        await verifier.run(context)
    elif context.run.harness == "builtin":
        await loop.run(context)
    else:
        # The web server is slow to import, and other runs shouldn't stand still for it.
        command = await asyncio.to_thread(import_module, "remit.runtime.harnesses.program.supervisor")
        await command.run(context)
