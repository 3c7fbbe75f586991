"""Where a run stands, read from its steps alone. A resumed run and a live one see the same thing."""

import hashlib

import orjson

from remit.domain.states import StepType
from remit.services.core.steps import Step


def page(output: str, step_index: int, offset: int, chars: int) -> str:
    end = offset + chars
    if end >= len(output):
        return output[offset:]
    return (
        f"{output[offset:end]}\n[{len(output) - end:,} more characters: read_output(step={step_index}, offset={end})]"
    )


PAGE_CHARS = 16_000


class Transcript:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.pending: dict[str, Step] = {}  # calls without a result, in order
        self.answer: str | None = None  # set while the last word is a final answer
        self.turns = 0
        self.call_ids: set[str] = set()
        self.files: dict[str, str] = {}  # the SHA-256 of each file as the run last saw it
        self.failures_in_a_row = 0
        self.warned = False
        self.page_chars = PAGE_CHARS  # how much of a result the model is shown at a time
        self._seen: set[bytes] = set()
        self._last_useful_turn = 0

    @property
    def stale_turns(self) -> int:
        """Turns since the run last learned anything: each only repeated a call and its result, or was unusable."""
        return self.turns - self._last_useful_turn

    def add(self, step: Step) -> None:
        step["step_index"] = len(self.steps)
        self.steps.append(step)
        kind, extra = step["step_type"], step["extra"] or {}
        if step["turn"]:
            self.turns, self.failures_in_a_row = step["turn"], 0
        if kind == StepType.TOOL_CALL:
            self.pending[step["id"]] = step
            self.call_ids.add(extra.get("call_id", ""))
        elif kind == StepType.TOOL_RESULT:
            self._add_result(step, extra)
        elif kind == StepType.FINAL_ANSWER:
            self.answer = step["content"]
        elif kind == StepType.MESSAGE:
            self.answer = None
            self.warned |= bool(extra.get("loop_warning"))
            if extra.get("sender") != "remit":
                self._progress()
        elif extra.get("retryable"):
            self.failures_in_a_row += 1

    def _add_result(self, step: Step, extra: dict[str, str]) -> None:
        call = self.pending.pop(step["call_step_id"], None)
        if "file" in extra:
            self.files[extra["file"]] = extra["sha256"]
        if call and not extra.get("malformed"):
            what = orjson.dumps(
                [call["tool_name"], call["tool_input"], step["tool_output"]], option=orjson.OPT_SORT_KEYS
            )
            if (digest := hashlib.blake2b(what, digest_size=12).digest()) not in self._seen:
                self._seen.add(digest)
                self._progress()

    def _progress(self) -> None:
        self._last_useful_turn, self.warned = self.turns, False
