"""What carries a run: Remit's own loop, a verifier's command, or someone else's program."""

from remit.domain.states import Role
from remit.runtime.context import RunContext
from remit.runtime.harnesses import builtin, check


async def drive(context: RunContext) -> None:
    """Carry the run until it ends or waits. That may be a return, or `Stop`."""
    await (check if context.run.role == Role.CHECK else builtin).run(context)
