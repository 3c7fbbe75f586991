"""Steps from a program's traffic. It resends its whole history each time, and may hold many conversations at once."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from remit.domain import clock
from remit.domain.masking import Masker
from remit.domain.states import StepType
from remit.domain.text import clip, clip_middle
from remit.providers.types import AssistantMessage, Message, Reply, ToolCall, ToolResult, ToolResults, UserMessage
from remit.runtime.core.reply_steps import steps_of
from remit.services.core.steps import Step, new_step, result_of

MAX_CHARS = 200_000  # of one message or result, in the trace
_OWN_TOOLS = "mcp__remit__"  # Remit stores these calls when it runs them


class Traffic:
    def __init__(self, prompt: str) -> None:
        self.turns = 0
        self.last_text: str | None = None
        self._prompt = prompt.strip()
        self._known: set[str] = set()
        self._said: set[str] = set()
        self._waiting: defaultdict[str, list[Step]] = defaultdict(list)  # calls without a result, by the provider's id
        self._issued: Counter[str] = Counter()
        self._id_of: dict[str, str] = {}

    def add(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Take in steps, new or stored. One that is known changes nothing."""
        for step in steps:
            if step["id"] in self._known:
                continue
            self._known.add(step["id"])
            self.turns, extra = max(self.turns, step["turn"] or 0), step["extra"] or {}
            if step["step_type"] == StepType.TOOL_CALL:
                self._id_of[step["id"]] = call_id = extra.get("call_id", "")
                self._waiting[call_id].append(step)
                self._issued[call_id] += 1
            elif step["call_step_id"] in self._id_of:
                calls = self._waiting[call_id := self._id_of.pop(step["call_step_id"])]
                calls[:] = [call for call in calls if call["id"] != step["call_step_id"]]
                if not calls:
                    del self._waiting[call_id]
            elif "said" in extra:
                self._said.add(extra["said"])
        return steps

    def of_request(self, backwards: Iterable[Message], position: int, masker: Masker) -> Sequence[Step]:
        """What is new in a history: results of calls that still wait for one, and what was said since the last reply.

        `position` is its length, which tells words that are said again from a request that is sent again.
        """
        results: defaultdict[str, list[ToolResult]] = defaultdict(list)
        answered: list[tuple[ToolCall, ToolResult]] = []
        said: list[str] = []
        replied = older = False
        for message in backwards:
            older |= replied and not isinstance(message, AssistantMessage)
            replied |= isinstance(message, AssistantMessage)
            if older and len(answered) >= len(self._id_of):
                break
            if isinstance(message, ToolResults):
                for result in message.results:
                    results[result.call_id].append(result)
            elif isinstance(message, AssistantMessage):
                for call in reversed(message.calls):
                    # Some providers repeat ids, and an older turn's may now belong to another call.
                    if results[call.id] and call.id in self._waiting and not (older and self._issued[call.id] > 1):
                        answered.append((call, results[call.id].pop(0)))
            elif isinstance(message, UserMessage) and not replied:
                said.append(message.text)
        if not replied:  # the provider keeps the history, so only results are sent
            answered = [(ToolCall(r.call_id, "", None), r) for same in results.values() for r in same]
        steps = [step for call, result in reversed(answered) for step in self._result(call, result, masker)]
        return [*steps, *(step for text in reversed(said) for step in self._message(text, position, masker))]

    def _result(self, call: ToolCall, result: ToolResult, masker: Masker) -> Sequence[Step]:
        waiting = self._waiting.get(call.id, [])
        same = [step for step in waiting if (step["tool_name"], step["tool_input"]) == (call.name, call.arguments)]
        # Clients may tidy a call's arguments, so they count only where the id alone can't tell.
        if not (candidates := same or (waiting if self._issued[call.id] == 1 or call.arguments is None else [])):
            return ()
        began = candidates[0]["created_at"]
        timing = {"started_at": began, "latency_ms": round((clock.now() - began).total_seconds() * 1000)}
        output = clip_middle(masker.text(result.output), MAX_CHARS)
        return self.add([result_of(candidates[0], output, is_error=result.is_error, **timing)])

    def _message(self, text: str, position: int, masker: Masker) -> Sequence[Step]:
        mark = f"{position}:{hashlib.blake2b(text.encode(), digest_size=8).hexdigest()}"
        if mark in self._said or text.strip() in ("", self._prompt):
            return ()
        extra = {"sender": "program", "said": mark}
        return self.add([new_step(StepType.MESSAGE, content=clip(masker.text(text), MAX_CHARS), extra=extra)])

    def of_reply(self, reply: Reply, bill: dict[str, Any], masker: Masker) -> Sequence[Step]:
        # The program keeps its own signed blocks, and answers calls under the ids that it was given.
        calls = tuple(call for call in reply.message.calls if not call.name.startswith(_OWN_TOOLS))
        stop = reply.stop if len(calls) == len(reply.message.calls) else "pause"
        plain = Reply(AssistantMessage(reply.message.text, calls), reply.reasoning, stop)
        steps = steps_of(plain, self.turns + 1, bill, masker, ())
        made = (step for step in steps if step["step_type"] == StepType.TOOL_CALL)
        for step, call in zip(made, calls, strict=True):
            step["extra"] = {"call_id": masker.text(call.id)}
        if steps[-1]["step_type"] == StepType.FINAL_ANSWER:
            self.last_text = steps[-1]["content"]
        return self.add(steps)
