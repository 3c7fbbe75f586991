"""What executes a run: Remit's own loop, a verifier's command, or someone else's program."""

import asyncio
from importlib import import_module
from types import ModuleType

from remit.domain.states import Role
from remit.runtime.core.context import RunContext
from remit.runtime.harnesses import verifier
from remit.runtime.harnesses.builtin import loop


async def drive(context: RunContext) -> None:
    """Execute the run until it ends or waits. That may be a return, or `RunReleased`."""
    run = context.run
    if run.role in (Role.CHECK, Role.REVIEW):
        await verifier.reject_tampering(context)
    if run.config.get("baseline"):
        await (await _imported("harnesses.baseline")).run(context)
    if run.role == Role.CHECK:
        await verifier.run(context)
    elif run.role == Role.MERGE:
        await (await _imported("harnesses.merge")).run(context)
    elif run.role == Role.APPLY:
        await (await _imported("harnesses.applier")).run(context)
    elif run.workspace:
        async with (await _imported("files.attach")).attached(context):
            await _run_agent(context)
    else:
        await _run_agent(context)


async def _run_agent(context: RunContext) -> None:
    if context.run.harness == "builtin":
        await loop.run(context)
    else:
        await (await _imported("harnesses.program.supervisor")).run(context)


async def _imported(name: str) -> ModuleType:
    """The web server and libgit2 are slow to import, and other runs shouldn't stand still for them."""
    return await asyncio.to_thread(import_module, f"remit.runtime.{name}")
