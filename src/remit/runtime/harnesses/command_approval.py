"""A command that is a whole run, such as a verifier's, is approved the way a tool call is."""

from remit.domain.states import StepType
from remit.runtime.core.context import RunContext, RunReleased
from remit.services.core.steps import Step, new_step
from remit.services.execution import decisions


async def approved(context: RunContext, name: str, command: str, warning: str | None, *, asks: bool) -> Step:
    """The call's stored step, once it may run. Until then the run waits, and if a person says no it fails."""
    transcript = context.transcript
    call = next((each for each in transcript.pending.values() if each["tool_name"] == name), None)
    if call is None:
        answers = [each for each in transcript.steps if each["tool_name"] == name and each["call_step_id"]]
        if answers and answers[-1]["is_error"] and answers[-1]["started_at"] is None:
            await context.fail(f"Its command was not run. {answers[-1]['tool_output']}", for_good=True)
        call = new_step(StepType.TOOL_CALL, tool_name=name, tool_input={"command": context.masker.text(command)})
        context.add(call)
    await context.flush()
    if (asks or warning) and not await context.call(decisions.gate, call, warning, {"starts_run": True}):
        raise RunReleased
    return call
