"""How a run with typed output ends. It is all read from the steps, so a resumed run decides as a live one would."""

from collections.abc import Sequence

from remit.domain.output_schemas import TOOL
from remit.domain.states import StepType
from remit.runtime.core.context import RunContext
from remit.services.core.steps import Step, new_note, new_step

MAX_REFUSALS = 5
_PLAIN_TEXT = f"Plain text is not accepted as your answer. Call {TOOL} with it."
_TOO_SOON = f"Another call of that turn failed, so your output was not taken. Call {TOOL} again once it is true."


def without_answer(context: RunContext, reply: list[Step]) -> list[Step]:
    """A reply's steps. Where output is typed, plain text is only a thought, and the model is told so."""
    if "output_schema" not in context.run.config or reply[-1]["step_type"] != StepType.FINAL_ANSWER:
        return reply
    reply[-1]["step_type"] = StepType.THOUGHT.value
    return [*reply, new_note(_PLAIN_TEXT, output_refused=True)]


async def conclude(context: RunContext) -> bool:
    """Once every call has its result: make valid output the answer, or fail a run that can't give any."""
    if "output_schema" not in context.run.config:
        return False
    transcript = context.transcript
    turn = transcript.steps[transcript.last_reply :]
    outputs = [step for step in turn if step["tool_name"] == TOOL and step["call_step_id"]]
    # Whatever was said to the model since may change its answer.
    if outputs and not outputs[-1]["is_error"] and not any(step["step_type"] == StepType.MESSAGE for step in turn):
        if not any(step["is_error"] and step["call_step_id"] and step["tool_name"] != TOOL for step in turn):
            output = outputs[-1]["extra"]["output"]
            context.add(new_step(StepType.FINAL_ANSWER, content=output, turn=transcript.turns, extra={"typed": True}))
            return True
        context.add(new_note(_TOO_SOON, output_refused=True))
    refusals = _refusals(transcript.steps)
    if len(refusals) >= MAX_REFUSALS:
        await context.fail(f"It gave no valid output in {len(refusals)} tries. It was last told: {refusals[-1]}")
    if refusals and transcript.turns >= context.run.max_steps:
        reached = f"It reached max_steps ({context.run.max_steps}) without valid output. Raise --max-steps."
        await context.fail(f"{reached} It was last told: {refusals[-1]}")
    return False


def _refusals(steps: Sequence[Step]) -> list[str]:
    """What the model was told in each turn whose output was refused, since a person last wrote."""
    told: dict[int, str] = {}
    turn = 0
    for step in steps:
        extra, turn = step["extra"] or {}, step["turn"] or turn
        if extra.get("output_refused") or (step["tool_name"] == TOOL and step["is_error"]):
            told[turn] = step["tool_output"] or step["content"]
        elif step["step_type"] == StepType.MESSAGE and extra.get("sender") != "remit":
            told.clear()
    return list(told.values())
