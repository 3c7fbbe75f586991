"""Where a run stands, read from its steps alone. A resumed run and a live one see the same thing."""

import hashlib

import orjson

from remit.domain.states import StepType
from remit.services.core.steps import Step

PAGE_CHARS = 16_000
RESULT_CHARS = "result_chars"  # on a note: money was short, so each result of its turn is shown only this far
_NOTE_CHARS = 200  # a page's own note about what is left comes on top


def fits(output: str, chars: int) -> bool:
    return len(output) <= chars + _NOTE_CHARS


def shown_ends(output: str, chars: int) -> tuple[int, int]:
    """Where the start that a model is shown of a result stops, and where the end begins."""
    return (len(output), len(output)) if fits(output, chars) else (chars // 2, len(output) - chars // 2)


def excerpt(output: str, step_index: int, chars: int) -> str:
    """A result as a model is shown it. A long one keeps its start and its end."""
    head, tail = shown_ends(output, chars)
    return output if head == tail else f"{output[:head]}\n{_more(tail - head, step_index, head)}\n{output[tail:]}"


def page(output: str, step_index: int, offset: int, chars: int) -> str:
    end = offset + chars
    if end >= len(output):
        return output[offset:]
    return f"{output[offset:end]}\n{_more(len(output) - end, step_index, end)}"


def _more(count: int, step_index: int, offset: int) -> str:
    return f"[{count:,} more characters: read_output(step={step_index}, offset={offset})]"


def is_spoken(step: Step) -> bool:
    """Whether its content is what the model said in the conversation. Typed output came as a call."""
    is_text, extra = step["step_type"] in (StepType.THOUGHT, StepType.FINAL_ANSWER), step["extra"] or {}
    return is_text and not (extra.get("reasoning") or extra.get("typed") or extra.get("probe"))


class Transcript:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.pending: dict[str, Step] = {}  # calls without a result, in order
        self.answer: str | None = None  # set while the last word is a final answer
        self.turns = 0
        self.call_ids: set[str] = set()
        self.files: dict[str, str] = {}  # the SHA-256 of each file that earlier attempts wrote
        self.last_reply = 0  # the index of its first step
        self.keep_from = 0  # turns before this step are no longer sent to the model
        self.warned = False
        self.page_chars = PAGE_CHARS  # how much of a result the model is shown at a time
        self._shown_less: dict[int, int] = {}  # characters, by the index of a result
        self._seen: set[bytes] = set()
        self._last_useful_turn = 0

    @property
    def stale_turns(self) -> int:
        """Turns since the run last learned anything: each only repeated a call and its result, or was unusable."""
        return self.turns - self._last_useful_turn

    def chars_shown(self, result: Step) -> int:
        return min(self.page_chars, self._shown_less.get(result["step_index"], self.page_chars))

    def add(self, step: Step) -> None:
        step["step_index"] = len(self.steps)
        self.steps.append(step)
        kind, extra = step["step_type"], step["extra"] or {}
        if "keep_from" in extra:
            self.keep_from, self.page_chars = extra["keep_from"], extra["page_chars"]
        if RESULT_CHARS in extra:
            self._shown_less |= dict.fromkeys(range(self.last_reply, step["step_index"]), extra[RESULT_CHARS])
        if step["turn"]:
            if step["turn"] != self.turns:
                self.last_reply = step["step_index"]
            self.turns = step["turn"]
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

    def _add_result(self, step: Step, extra: dict[str, str]) -> None:
        call = self.pending.pop(step["call_step_id"], None)
        if call and not extra.get("malformed"):
            what = orjson.dumps(
                [call["tool_name"], call["tool_input"], step["tool_output"]], option=orjson.OPT_SORT_KEYS
            )
            if (digest := hashlib.blake2b(what, digest_size=12).digest()) not in self._seen:
                self._seen.add(digest)
                self._progress()

    def _progress(self) -> None:
        self._last_useful_turn, self.warned = self.turns, False
