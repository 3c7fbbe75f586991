"""The shell tool."""

from remit.domain.specs import Spec, Words
from remit.runtime import sandbox
from remit.runtime.context import RunContext
from remit.runtime.tools.base import Output, builtin


class Script(Spec):
    command: Words


@builtin(requires_approval=True, warning=sandbox.warning)
async def shell(context: RunContext, script: Script) -> Output:
    """Run a bash command in the working folder. Only that folder lasts: background processes and /tmp end with it."""
    seconds, env = context.settings.shell_timeout_seconds, await sandbox.granted_secrets(context)
    network = sandbox.has_network(context)
    done = await sandbox.run_shell(sandbox.Site.of(context), script.command, seconds, network=network, env=env)
    if done.exit_code == 0:
        return Output(done.output or "(exit 0, no output)")
    # First, since the model is shown only the start of a long result.
    ending = f"stopped after {seconds:g} s" if done.exit_code is None else f"exit {done.exit_code}"
    return Output(f"({ending})\n{done.output}".rstrip(), is_error=True)
