"""Conversations recorded elsewhere, in OpenAI's chat format, as steps."""

import difflib
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from remit.domain.masking import Masker
from remit.domain.specs import Label, Spec
from remit.domain.states import StepType
from remit.domain.text import split_thought
from remit.evals.cases import MAX_RUNS, Expected
from remit.providers.types import ToolCall
from remit.services.core.steps import Step, new_step, result_of

STEP_COLUMNS = (
    *("id", "run_id", "step_index", "step_type", "turn", "created_at"),
    *("content", "tool_name", "tool_input", "tool_output", "call_step_id", "extra"),
)


def _text(content: Any) -> Any:
    """Content may be a list of parts. One that isn't text leaves its kind in brackets."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in content)
    return "" if content is None else content


class _Open(Spec):
    model_config = ConfigDict(extra="ignore")  # other programs record more than is read here


class RecordedFunction(_Open):
    name: Label
    arguments: JsonValue = None


class RecordedCall(_Open):
    id: str | None = None
    function: RecordedFunction


class RecordedMessage(_Open):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[str, BeforeValidator(_text)] = ""
    tool_calls: list[RecordedCall] | None = None
    function_call: RecordedFunction | None = None
    tool_call_id: str | None = None

    @property
    def calls(self) -> list[RecordedCall]:
        return self.tool_calls or ([RecordedCall(function=self.function_call)] if self.function_call else [])


class Recording(Expected, _Open):
    """One trial of `case`. `passed` is the verdict of whatever recorded it."""

    model_config = ConfigDict(extra="ignore")

    case: Label
    messages: Annotated[list[RecordedMessage], Field(min_length=1)]
    passed: bool | None = None
    model: Label | None = None

    @model_validator(mode="before")
    @classmethod
    def _no_misspelt_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields and (meant := _meant(str(key)[:100])) and meant not in given:
                raise ValueError(f"{key}: Unknown key. Did you mean {meant}?")
        return given

    @model_validator(mode="after")
    def _results_have_calls(self) -> Self:
        self.answered()
        return self

    def answered(self) -> dict[int, int]:
        """For each result's place among the messages, the place of its call among all the calls."""
        waiting: dict[int, str | None] = {}
        places, made = {}, 0
        for place, message in enumerate(self.messages):
            if message.role == "assistant":
                # Ids repeat from reply to reply, so a result belongs to the latest one.
                waiting = {made + offset: call.id for offset, call in enumerate(message.calls)}
                made += len(waiting)
            elif message.role in ("tool", "function"):
                wanted = message.tool_call_id
                found = next((at for at, key in waiting.items() if not (wanted and key) or key == wanted), None)
                if found is None:
                    raise ValueError(f"messages[{place}].tool_call_id: It answers no call of the reply before it.")
                places[place] = found
                del waiting[found]
        return places


@lru_cache(maxsize=256)
def _meant(key: str) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), Recording.model_fields, n=1, cutoff=0.85)), None)


class ImportSpec(Spec):
    recordings: Annotated[list[Recording], Field(min_length=1, max_length=MAX_RUNS)]
    name: Label = "import"


def as_run(recording: Recording, masker: Masker) -> tuple[dict[str, Any], list[Step]]:
    """The columns of its run that the conversation gives, and its steps. Nothing is billed: it was paid elsewhere."""
    system, calls, steps = [], [], []
    prompt = answer = None
    turn, answered = 0, recording.answered()
    for place, message in enumerate(recording.messages):
        text = masker.text(message.content)
        if message.role == "assistant":
            turn += 1
            made = [_call(each, turn, masker) for each in message.calls]
            thought, text = split_thought(text)
            if thought:
                steps.append(new_step(StepType.THOUGHT, content=thought, turn=turn, extra={"reasoning": True}))
            if text.strip() or not made:
                steps.append(new_step(StepType.THOUGHT if made else StepType.FINAL_ANSWER, content=text, turn=turn))
            answer = answer if made else text
            calls += made
            steps += made
        elif place in answered:
            steps.append(result_of(calls[answered[place]], text))
        elif message.role != "user" and not steps:
            system.append(text)
        elif prompt is None and not steps:
            prompt = text
        else:
            steps.append(new_step(StepType.MESSAGE, content=text, extra={"sender": message.role}))
    columns = {"system_prompt": "\n\n".join(system), "prompt": prompt or "", "final_answer": answer}
    return columns | {"model_calls": turn, "step_count": len(steps)}, steps


def _call(recorded: RecordedCall, turn: int, masker: Masker) -> Step:
    call = ToolCall.decode(recorded.id, recorded.function.name, recorded.function.arguments)
    return new_step(
        StepType.TOOL_CALL,
        turn=turn,
        tool_name=masker.text(call.name),
        tool_input=masker.value(call.arguments),
        content=masker.text(call.raw) or None,
    )
