"""Running the command that judges a run's work."""

import contextlib
from collections.abc import Mapping
from typing import Any

from remit.domain.specs import Spec
from remit.domain.text import clip_middle
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, always, builtin
from remit.services.execution import briefs

Check = Mapping[str, Any]  # a command verifier, as it is stored

_KEPT_CHARS = 16_000
# Python trusts its bytecode while a file has the same size and second, which a quick one-character fix keeps.
_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1"}


def warning(context: RunContext, check: Check) -> str | None:
    """Why a person must approve it first. The owner's own command needs no approval."""
    return sandbox.warning(context) if check["model_written"] else None


async def execute(context: RunContext, check: Check, *, network: bool, copy: Any = None) -> sandbox.Finished:
    """It gets no secrets. A model's command gets no network either, since that might be more than its author has."""
    done = await sandbox.run_shell(
        sandbox.Site.of(context),
        check["cmd"],
        check["timeout_sec"],
        cwd=check["cwd"] or "",
        env=_ENVIRONMENT,
        network=network and not check["model_written"],
    )
    await context.call(briefs.record_check, check, clip_middle(report(context, check, done), _KEPT_CHARS))
    return done


def broken(context: RunContext, check: Check, done: sandbox.Finished) -> str | None:
    """Why this result is no verdict on the work."""
    if done.exit_code is None:
        return f"The verifier ran past its {check['timeout_sec']} s (timeout_sec)."
    if done.exit_code in sandbox.CANNOT_RUN:
        return f"The verifier could not be run (exit {done.exit_code}).{sandbox.hint(context)}"
    return "The verifier was killed." if done.exit_code == sandbox.KILLED else None


def suspicion(context: RunContext, done: sandbox.Finished) -> str:
    """A sentence to add to a rejection that the sandbox may have caused."""
    return ""


async def missing_program(context: RunContext, check: Check, copy: Any = None) -> str | None:
    """The command's leading program, if it isn't installed."""
    return None


def report(context: RunContext, check: Check, done: sandbox.Finished) -> str:
    """The outcome and the output, for a model."""
    if done.exit_code is None:
        outcome = f"The check was stopped after {check['timeout_sec']} s."
    elif done.exit_code in sandbox.CANNOT_RUN:
        outcome = f"The check could not be run (exit {done.exit_code}).{sandbox.hint(context)}"
    else:
        outcome = f"The check failed (exit {done.exit_code})." if done.exit_code else "The check passed."
    return f"{outcome}\n{done.output}".rstrip()


def _warning_with_command(context: RunContext) -> str | None:
    """The call has no arguments, so the person who is asked wouldn't otherwise see what it runs."""
    check = context.run.config["check"]
    why = warning(context, check)
    return why and context.masker.text(f"{why} The command is: {check['cmd']}")


@builtin(read_only=True, idempotent=True, granted=always, warning=_warning_with_command)
async def run_check(context: RunContext, _: Spec) -> Output:
    """Run the command that will judge this work."""
    check = context.run.config["check"]
    async with context.files.for_check() if context.files else contextlib.nullcontext() as copy:
        done = await execute(context, check, network=sandbox.has_network(context), copy=copy)
    return Output(report(context, check, done), is_error=done.exit_code != 0)
