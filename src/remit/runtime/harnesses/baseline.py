"""Trying a goal's checks before any money is spent, and a check that siblings share before they begin."""

import contextlib
import re
from collections.abc import AsyncIterator

from remit.domain import clock
from remit.domain.errors import Conflict, Forbidden, Invalid
from remit.domain.states import Role, WorkspaceMode
from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.files import copied, shared
from remit.runtime.harnesses import verifier
from remit.runtime.harnesses.command_approval import stored_call
from remit.runtime.sandbox import Finished
from remit.runtime.tools import check, consent
from remit.services.core.steps import result_of
from remit.services.execution import baselines, briefs, run_files
from remit.workspaces.copies import Copy

_NOT_FOUND = re.compile(r": (\w[\w.+-]*): (?:command )?not found$", re.MULTILINE)


async def run(context: RunContext) -> None:
    """It gives no verdict. A goal's other first runs wait here for the one that does it."""
    async with await shared.lock(context, "baseline"):
        if untried := await context.runtime.storage.read(baselines.untried, context.lease):
            await _try_all(context, untried)
        if context.run.role == Role.WORK:
            command = await context.call(baselines.shared_check)
            if command and not (command["model_written"] and consent.applies(context)):
                async with consent.running(context), _head(context) as copy:
                    done = None if await _needs_consent(context, command) else await _run(context, command, copy)
                await context.call(baselines.note_shared, _failed(done))


async def _try_all(context: RunContext, untried: baselines.Untried) -> None:
    programs = {(check.leading_part(each), each["cwd"]): each for each in untried.every}
    failed = None
    async with consent.running(context), _head(context) as copy:
        for command in programs.values():
            await _halt_if_missing(context, command, await check.missing_program(context, command, copy))
        if untried.own and not await _needs_consent(context, untried.own):
            done = await _run(context, untried.own, copy)
            await _halt_if_missing(context, untried.own, _not_found(untried.own["cmd"], done))
            failed = _failed(done)
    await context.call(baselines.tried, failed)


async def _needs_consent(context: RunContext, command: check.Check) -> bool:
    """If so it is left out. The work can do without it, and the question comes when a verdict needs it."""
    return await consent.request(context, command["cmd"], model_written=command["model_written"]) is not None


def _not_found(cmd: str, done: Finished | None) -> str | None:
    """A later program of the command, which the shell missed. On a PATH of its own, it may be yet to be written."""
    missed = _NOT_FOUND.findall(done.output) if done and done.exit_code == 127 and "PATH=" not in cmd else []
    return next((program for program in missed if program in re.split(r"[\s;&|()]+", cmd)), None)


async def _halt_if_missing(context: RunContext, command: check.Check, program: str | None) -> None:
    if program:
        reason = f"The check `{command['cmd']}` needs {program}, which isn't installed, so nothing was started."
        remedy = "Install it, or activate the environment that has it, and resume."
        await context.call(run_files.halt, context.masker.text(f"{reason} {remedy}"))
        raise RunReleased


def _failed(done: Finished | None) -> bool:
    return done is None or done.exit_code != 0


async def _run(context: RunContext, command: check.Check, copy: Copy | None) -> Finished | None:
    """None if it can't be run. A coordinator has the output as the first steps of its run."""
    plans = context.run.role == Role.PLAN
    call = await stored_call(context, check.run_check.name, command["cmd"]) if plans else None
    try:
        return await verifier.execute(context, call, command, copy)
    except (Conflict, Forbidden, Invalid) as error:  # its folder may be one that the agents are to make
        if call:
            problem = f"The check could not be run. {error.message}"
            context.add(result_of(call, problem, is_error=True, started_at=clock.now()))
            await context.call(briefs.record_check, command, problem)
        return None


@contextlib.asynccontextmanager
async def _head(context: RunContext) -> AsyncIterator[Copy | None]:
    if context.run.workspace != WorkspaceMode.COPY:
        yield None
        return
    origin = await shared.origin_of(context)
    async with copied.throwaway(context, origin, None, origin.above[0].head) as copy:
        yield copy
