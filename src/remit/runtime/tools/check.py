"""Running the command that judges a run's work."""

import asyncio
import contextlib
import re
import signal
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from remit.domain.errors import Conflict, Forbidden, Invalid
from remit.domain.specs import Spec
from remit.domain.text import clip_middle
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, always, builtin
from remit.runtime.tools import blame, pipelines
from remit.services.execution import briefs

if TYPE_CHECKING:
    from remit.workspaces.copies import Copy

Check = Mapping[str, Any]  # a command verifier, as it is stored

_KEPT_CHARS = 16_000
# Python trusts its bytecode while a file has the same size and second, which a quick one-character fix keeps.
_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1"}
# Signals from outside. A crash, a failed assert's SIGABRT or a test's own SIGALRM is the code's own failure.
_KILLS = [signal.Signals[f"SIG{name}"] for name in ("KILL", "TERM", "INT", "HUP", "QUIT", "PIPE", "XCPU", "XFSZ")]
# How make and cargo end when what they ran was killed. They exit as they do for any failure.
_KILLED_BELOW = re.compile(r"(?:^make\S*: \*\*\* .* (?:Killed|Error 137)|\(signal: 9, SIGKILL: kill\))\Z", re.MULTILINE)
# Not where the command sets PATH, defines the program as a function, or has another way to go if it is missing.
_LEADING = re.compile(
    r"(?!.*\|\|)\s*(?P<cd>cd [\w./-]+ *&&)?\s*"
    r"(?:(?!PATH=)\w+=[\w./:,-]* +)*(?P<program>\w[\w.+-]*)(?=[\s;&|<>]|$)(?!\s*\()",
    re.DOTALL,
)

suspicion = blame.suspicion


async def execute(context: RunContext, check: Check, *, network: bool, copy: "Copy | None" = None) -> sandbox.Finished:
    """It gets no secrets. A model's command gets no network either, since that might be more than its author has.

    `copy` is one of the check's own, whose writes will be discarded.
    """
    site = sandbox.Site.of(context, copy)
    run = partial(
        sandbox.run_shell,
        site,
        pipelines.strict(check["cmd"]),
        check["timeout_sec"],
        cwd=check["cwd"] or "",
        env=_ENVIRONMENT,
        network=network and not check["model_written"],
        disposable=copy is not None,
    )
    done = await run()
    if done.exit_code == 0 and site.copy and await asyncio.to_thread(sandbox.has_newer_build, site):
        done = await run()  # it may have passed on that build
    await context.call(briefs.record_check, check, clip_middle(report(context, check, done), _KEPT_CHARS))
    return done


def broken(context: RunContext, check: Check, done: sandbox.Finished) -> str | None:
    """Why this result is no verdict on the work."""
    if done.exceeded:
        return f"The verifier {done.exceeded}"
    if done.exit_code is None:
        return f"The verifier ran past its {check['timeout_sec']} s (timeout_sec)."
    if done.exit_code in sandbox.CANNOT_RUN:
        return f"The verifier could not be run (exit {done.exit_code}).{sandbox.hint(context)}"
    if name := _killer(done):
        return f"The verifier was killed ({name}){', perhaps for want of memory' * (name == 'SIGKILL')}."
    lack = blame.evidence(context, check["cmd"], check["cwd"] or "", done) if done.exit_code else None
    return lack and f"The verifier failed (exit {done.exit_code}), but that says nothing of the work. {lack}"


def _killer(done: sandbox.Finished) -> str | None:
    """A shell reports a signal as 128 more than its number, and a process that it ended as the negative."""
    if done.exit_code and _KILLED_BELOW.search(done.output[-1000:]):
        return signal.SIGKILL.name
    return next((each.name for each in _KILLS if done.exit_code in (128 + each, -each)), None)


def leading_part(check: Check) -> str | None:
    """The command up to its leading program. Commands that have the same need only one `missing_program`."""
    return found[0] if (found := _LEADING.match(check["cmd"])) else None


async def missing_program(context: RunContext, check: Check, copy: "Copy | None" = None) -> str | None:
    """The command's leading program, if it isn't installed. A path may be a script that agents are to write."""
    found = _LEADING.match(check["cmd"])
    if found is None:
        return None
    # The `cd` is the only part of the command that is run, and it is a plain word.
    script = f"{found['cd'] or ''} {{ command -v {found['program']} || exit 127; }}"
    try:
        done = await sandbox.run_shell(sandbox.Site.of(context, copy), script, 60, cwd=check["cwd"] or "")
    except (Conflict, Forbidden, Invalid):  # running the check will say what is wrong
        return None
    return found["program"] if done.exit_code == 127 else None


def report(context: RunContext, check: Check, done: sandbox.Finished) -> str:
    """The outcome and the output, for a model."""
    if done.exceeded:
        outcome = f"The check {done.exceeded}"
    elif done.exit_code is None:
        outcome = f"The check was stopped after {check['timeout_sec']} s."
    elif done.exit_code in sandbox.CANNOT_RUN:
        outcome = f"The check could not be run (exit {done.exit_code}).{sandbox.hint(context)}"
    elif name := _killer(done):
        outcome = f"The check was killed ({name})."
    elif done.exit_code:
        outcome = f"The check failed (exit {done.exit_code}). {suspicion(context, done)}".strip()
    else:
        outcome = "The check passed."
    return f"{outcome}\n{done.output}".rstrip()


@builtin(read_only=True, idempotent=True, granted=always, runs_check=True)
async def run_check(context: RunContext, _: Spec) -> Output:
    """Run the command that will judge this work."""
    check = context.run.config["check"]
    async with context.files.for_check() if context.files else contextlib.nullcontext() as copy:
        done = await execute(context, check, network=sandbox.has_network(context), copy=copy)
    return Output(report(context, check, done), is_error=done.exit_code != 0)
