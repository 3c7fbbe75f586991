"""Having a scripted model run shell commands."""

import pytest

from remit import Agent
from tests.support.provider import call, say, turns

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def running(*commands):
    return turns(*(call("shell", command=command) for command in commands), say("Done."))


def results(run):
    return [step.tool_output for step in run.steps if step.step_type == "tool_result"]


async def shell(remit, provider, *commands, tools=("shell",), workdir=".", **agent):
    """What each command gave back."""
    provider.script = running(*commands)
    run = await remit.run(Agent("runner", tools=list(tools), **agent), "Run it.", workdir=workdir, auto_approve=True)
    assert run.status == "succeeded", run.error or run.reason
    return results(run)
