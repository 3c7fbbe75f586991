"""Calling tools the way a model does."""

from remit import Agent
from tests.support.provider import call, say


async def use(remit, provider, *calls, **agent):
    """Have an agent make the calls, one a turn, and return the steps that hold their results.

    A call is `(name, arguments)`, or a function that does something between two turns and returns that.
    """

    def script(seen):
        if seen.turn >= len(calls):
            return say("Done.")
        name, arguments = each() if callable(each := calls[seen.turn]) else each
        return call(name, **arguments)

    provider.script = script
    run = await remit.run(Agent("user", **{"autonomy_tier": "autonomous", **agent}), "Go.", max_steps=200)
    assert run.status == "succeeded", run.error or run.reason
    return [step for step in run.steps if step.step_type == "tool_result"]


def outputs(steps):
    """Each output, with `!` before an error."""
    return [("!" if step.is_error else "") + step.tool_output for step in steps]
