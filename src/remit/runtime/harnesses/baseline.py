"""Trying a goal's checks before any money is spent, and a check that siblings share before they begin."""

import contextlib
from collections.abc import AsyncIterator

from remit.domain import clock
from remit.domain.errors import Conflict, Forbidden, Invalid
from remit.domain.states import Role, WorkspaceMode
from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.files import copied, shared
from remit.runtime.harnesses import verifier
from remit.runtime.harnesses.command_approval import approved
from remit.runtime.tools import check
from remit.services.core.steps import result_of
from remit.services.execution import baselines, briefs, run_files
from remit.workspaces.copies import Copy


async def run(context: RunContext) -> None:
    """It gives no verdict. A goal's other first runs wait here for the one that does it."""
    async with await shared.lock(context, "baseline"):
        if untried := await context.runtime.storage.read(baselines.untried, context.lease):
            await _try_all(context, untried)
        if context.run.role == Role.WORK:
            command = await context.call(baselines.shared_check)
            if command and not check.warning(context, command):
                async with _head(context) as copy:
                    await context.call(baselines.note_shared, await _fails(context, command, copy))


async def _try_all(context: RunContext, untried: baselines.Untried) -> None:
    programs = {(each["cmd"].split()[0], each["cwd"]): each for each in untried.every}
    async with _head(context) as copy:
        for command in programs.values():
            if missing := await check.missing_program(context, command, copy):
                reason = f"The check `{command['cmd']}` needs {missing}, which isn't installed, so nothing was started."
                remedy = "Install it, or activate the environment that has it, and resume."
                await context.call(run_files.halt, context.masker.text(f"{reason} {remedy}"))
                raise RunReleased
        failed = await _fails(context, untried.own, copy) if untried.own else None
    await context.call(baselines.tried, failed)


async def _fails(context: RunContext, command: check.Check, copy: Copy | None) -> bool:
    """A coordinator has the output as the first steps of its run."""
    plans = context.run.role == Role.PLAN
    call = await approved(context, check.run_check.name, command["cmd"], None, asks=False) if plans else None
    try:
        return (await verifier.execute(context, call, command, copy)).exit_code != 0
    except (Conflict, Forbidden, Invalid) as error:  # its folder may be one that the agents are to make
        if call:
            problem = f"The check could not be run. {error.message}"
            context.add(result_of(call, problem, is_error=True, started_at=clock.now()))
            await context.call(briefs.record_check, command, problem)
        return True


@contextlib.asynccontextmanager
async def _head(context: RunContext) -> AsyncIterator[Copy | None]:
    if context.run.workspace != WorkspaceMode.COPY:
        yield None
        return
    origin = await shared.origin_of(context)
    async with copied.throwaway(context, origin.workspace, origin.above[0].head, origin.scratch) as copy:
        yield copy
