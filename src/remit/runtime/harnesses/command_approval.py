"""A command that is a whole run, such as a verifier's, is approved the way a tool call is."""

from remit.domain.states import StepType
from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.tools import consent
from remit.services.core.steps import Step, new_step
from remit.services.execution import consent_gate, decisions


def refusal(context: RunContext, name: str) -> str | None:
    """What the person said, if they turned down the run's latest call of that name."""
    steps = [each for each in context.transcript.steps if each["tool_name"] == name]
    refused = steps and steps[-1]["call_step_id"] and steps[-1]["is_error"] and steps[-1]["started_at"] is None
    return steps[-1]["tool_output"] if refused else None


def pending(context: RunContext, name: str) -> Step | None:
    return next((each for each in context.transcript.pending.values() if each["tool_name"] == name), None)


async def stored_call(context: RunContext, name: str, command: str) -> Step:
    """The call that has no result yet, or else a new one."""
    if (call := pending(context, name)) is None:
        call = new_step(StepType.TOOL_CALL, tool_name=name, tool_input={"command": context.masker.text(command)})
        context.add(call)
    await context.flush()
    return call


async def allowed(context: RunContext, name: str, command: str, *, model_written: bool, asks: bool) -> Step | None:
    """Returns once the command may run, with its call if that had to be approved. Until then the run waits."""
    request = await consent.request(context, command, model_written=model_written)
    if not (request or asks):
        return pending(context, name)
    call = await stored_call(context, name, command)
    asks = asks and not (request and request.model_written)  # one question is enough
    if asks and not await context.call(decisions.gate, call, None, {"starts_run": True}):
        raise RunReleased
    if request and not await context.call(consent_gate.gate, call, request):
        raise RunReleased
    return call
