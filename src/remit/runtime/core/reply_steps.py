"""A model's reply as step rows."""

import re
from collections.abc import Collection
from typing import Any

from remit.domain.ids import new_id
from remit.domain.masking import Masker
from remit.domain.states import StepType
from remit.domain.text import split_thought
from remit.providers.types import AssistantMessage, Reply, ToolCall
from remit.services.core.steps import Step, new_step

CUT_OFF = "The reply hit its length limit before this call was complete."
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MAX_DEPTH = 120  # room for the deepest plan, and within what orjson writes


def steps_of(reply: Reply, turn: int, bill: dict[str, Any], masker: Masker, used_ids: Collection[str]) -> list[Step]:
    """At least one step. The first carries the bill, and any blocks that must be replayed to the model."""
    # The calls in a reply that was stopped may be incomplete, and are never made.
    message, steps = AssistantMessage(reply.message.text) if reply.reason else reply.message, []
    thought, said = split_thought(message.text)
    if reasoning := "\n\n".join(filter(None, [reply.reasoning, thought])):
        steps.append(new_step(StepType.THOUGHT, content=masker.text(reasoning), extra={"reasoning": True}))
    is_answer = reply.stop == "end" and not message.calls and said.strip()
    if said.strip() or not (steps or message.calls):
        steps.append(new_step(StepType.FINAL_ANSWER if is_answer else StepType.THOUGHT, content=masker.text(said)))
    ids: set[str] = set()
    for call in message.calls:
        if reply.stop == "length" and call is message.calls[-1]:
            call = ToolCall(call.id, call.name, None, CUT_OFF)
        elif _deeper_than(_MAX_DEPTH, call.arguments):
            call = ToolCall(call.id, call.name, None, "The arguments were nested too deeply to store.")
        # Providers repeat ids, yet refuse a history in which they repeat.
        fresh = _PORTABLE_ID.fullmatch(call.id) and call.id not in used_ids and call.id not in ids
        ids.add(call_id := call.id if fresh else f"call_{new_id().replace('-', '')}")
        steps.append(
            new_step(
                StepType.TOOL_CALL,
                tool_name=masker.text(call.name)[:200] or "unnamed",
                tool_input=masker.value(call.arguments),
                content=masker.text(call.raw) or None,
                extra={"call_id": call_id},
            )
        )
    for step in steps:
        step["turn"] = turn
    steps[0].update(bill, first_tool=next((step["tool_name"] for step in steps if step["tool_name"]), None))
    if reply.reason:
        steps[0]["extra"] = {**(steps[0]["extra"] or {}), "stopped": masker.text(reply.reason)}
    # Masking would break a signature, so a block that holds a secret is dropped whole.
    if message.opaque is not None and masker.value(message.opaque) == message.opaque:
        steps[0]["extra"] = {**(steps[0]["extra"] or {}), "opaque": message.opaque, "issuer": bill["model"]}
    return steps


def _deeper_than(levels: int, value: Any) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not levels or any(_deeper_than(levels - 1, item) for item in items)
