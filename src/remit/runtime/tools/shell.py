"""The shell tool."""

from dataclasses import replace

from remit.domain.specs import Spec, Words
from remit.domain.states import Role
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, builtin
from remit.runtime.tools import blame


class Script(Spec):
    command: Words


@builtin(requires_approval=True, warning=sandbox.warning)
async def shell(context: RunContext, script: Script) -> Output:
    """Run a bash command in the working folder. Only that folder lasts: background processes and /tmp end with it."""
    async with sandbox.slot(context.settings):  # first, so that a secret which is revoked meanwhile isn't passed on
        seconds, env = context.settings.shell_timeout_seconds, await sandbox.granted_secrets(context)
        access = {"network": sandbox.has_network(context), "writable": context.run.role != Role.REVIEW}
        done = await sandbox.run_shell(sandbox.Site.of(context), script.command, seconds, env=env, **access)
    if done.exceeded:
        return Output(f"(The command {done.exceeded})\n{done.output}".rstrip(), is_error=True)
    if done.exit_code == 0:
        return Output(
            f"{done.output}\n{blame.no_space(context.settings, done.output)}".rstrip() or "(exit 0, no output)"
        )
    ending = f"stopped after {seconds:g} s" if done.exit_code is None else f"exit {done.exit_code}"
    return Output("\n".join(filter(None, [f"({ending})", done.output, blame.for_agent(context, done)])), is_error=True)


for_review = replace(
    shell,
    description="Run a bash command in the working folder, which is read-only to you. "
    "If a check must write files, copy the folder to /tmp and run it there, in one command.",
)
