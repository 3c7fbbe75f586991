"""A run's steps as a model's request. Each message is encoded once, and old turns go when the window fills."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from remit.domain.attachments import Attachment, listed_in
from remit.domain.states import StepType
from remit.domain.text import one_line
from remit.providers import vision
from remit.providers.catalog import Model
from remit.providers.dialects.base import Dialect, Request
from remit.providers.types import AssistantMessage, Message, ToolCall, ToolResult, ToolResults, ToolSchema, UserMessage
from remit.runtime.core import input_bound, transcript
from remit.runtime.core.transcript import PAGE_CHARS, RESULT_CHARS
from remit.runtime.harnesses.brief import Brief
from remit.runtime.harnesses.builtin.shown_files import (
    WITHOUT_FILES,
    Given,
    ShownFiles,
    bears_on_files,
    given_in,
    is_for,
)
from remit.services.core.steps import Step, new_note
from remit.services.execution.thread_history import History

_MIN_PAGE_CHARS = 200
_MIN_RESULT_CHARS = 1000  # with less of each result, a call would buy nothing but requests for the rest
_BYTES_PER_TOKEN = 3  # a guess on the safe side, for the window only: holds use a true bound
_RECALLED_CALLS = 20
_PROMPT = -1  # a run's prompt comes just before its first step, and after its thread's history


@dataclass(slots=True)
class _Measured:
    """What the provider reported for the last request, which the next one extends."""

    request: input_bound.Measured  # in its size, files count as the most tokens that they can be
    size: int
    fills_window: bool  # whether its tokens are also what it took of the window


class RequestBuilder:
    def __init__(
        self,
        dialect: Dialect,
        model: Model,
        system: str,
        prompt: str,
        tools: Sequence[ToolSchema],
        prompt_files: Sequence[Attachment] = (),
    ) -> None:
        self._dialect, self._model, self._system, self._prompt, self._tools = dialect, model, system, prompt, tools
        self.page_chars = min(PAGE_CHARS, (model.context_window or PAGE_CHARS * 2) // 2)
        self._history = History(0, 0, 0, [])
        self._keep_from = 0
        self._marker = 0  # the latest note that shortened the history
        self._unchanged_from = 0  # earlier replies answered another request than the one that is built here
        self._tokens_per_byte = 1 / _BYTES_PER_TOKEN
        self._prompt_files = prompt_files
        self.files = ShownFiles(model, [Given(_PROMPT, prompt_files, is_prompt=True)] if prompt_files else ())
        self._restart()
        self._overhead = len(self.body(model.max_output, last_turn=False)) - self._size + _usual_size(self.files.files)

    @property
    def setup(self) -> str:
        """A digest of all that shapes a request, apart from its conversation."""
        parts = [self._model.spec, self._model.context_window, type(self._dialect).__name__, self._system, self._tools]
        return hashlib.blake2b(orjson.dumps(parts), digest_size=12).hexdigest()

    def follow(self, history: History) -> None:
        """Put a thread's earlier messages first, each as it was sent, so that a prompt cache goes on serving them."""
        self._history, self._keep_from, self._unchanged_from = history, history.keep_from, history.unchanged_from
        self._marker = max((step["step_index"] for step in self._earlier_steps() if _is_marker(step)), default=0)
        self._choose_files(())
        self._restart()

    def _choose_files(self, steps: Sequence[Step]) -> bool:
        """Returns whether messages that are already encoded must change."""
        given: list[Given] = []
        for earlier in self._history.messages:
            if earlier.end > self._keep_from:
                given.append(Given(earlier.start, earlier.files, is_prompt=True))
                given += given_in(earlier.steps, self._keep_from, self._model)
        given += [Given(_PROMPT, self._prompt_files, is_prompt=True), *given_in(steps, self._keep_from, self._model)]
        before, self.files = self.files, ShownFiles(self._model, given)
        if self.files.changed_at is not None:
            self._unchanged_from = max(self._unchanged_from, self.files.changed_at)
        return self.files.hidden != before.hidden

    def _earlier_steps(self) -> Iterator[Step]:
        return (step for earlier in self._history.messages for step in earlier.steps)

    def _restart(self) -> None:
        self._messages: list[Message] = []
        self._items: list[orjson.Fragment] = []
        self._starts: list[tuple[int, int]] = []  # each step index that can be cut at, and the size before it
        self._size = self._read = 0  # in the size, a file counts as the text that would usually fill as much
        self._file_margin = 0  # what the files can be in tokens, less that
        self._has_pdf = False
        self._measured: _Measured | None = None
        for earlier in self._history.messages:
            if earlier.end > self._keep_from:  # these go whole, or the thread would grow without end
                self._starts.append((max(earlier.start, self._keep_from), self._size))
                prompt = Brief(state=earlier.state).prompt(earlier.prompt)
                self._push(UserMessage(*self._with_files(prompt, earlier.start, earlier.files)))
                for turn in _turns(earlier.steps):
                    self._add_turn(turn)
        if self._starts:
            self._starts.append((_PROMPT, self._size))
        self._push(UserMessage(*self._with_files(self._prompt, _PROMPT, self._prompt_files)))

    def _with_files(self, text: str, index: int, files: Sequence[Attachment]) -> tuple[str, tuple[Attachment, ...]]:
        """What the model gets of a message or result that is about to be added. Its files are counted here."""
        if not files:
            return text, ()
        text, shown = self.files.split(text, index, files)
        self._has_pdf |= any(file.is_pdf for file in shown)
        self._size += _usual_size(shown)
        self._file_margin += sum(vision.most_tokens(self._model, file) for file in shown) - _usual_size(shown)
        return text, shown

    def _push(self, message: Message) -> None:
        if self._dialect.reads_history:
            self._messages.append(message)
        for item in self._dialect.encode(message):
            encoded = orjson.dumps(item, option=orjson.OPT_SORT_KEYS)
            self._items.append(orjson.Fragment(encoded))
            self._size += len(encoded) + 1

    def catch_up(self, steps: Sequence[Step]) -> None:
        """Take in new steps. Every call among them must have its result."""
        notable = [step for step in steps[self._read :] if step["extra"] and not step["turn"]]
        if markers := list(filter(_is_marker, notable)):
            self._marker, extra = markers[-1]["step_index"], markers[-1]["extra"]
            self._keep_from = extra["keep_from"]
            for marker in markers:  # what fits one model's window says nothing of another's
                if is_for(marker, self._model):
                    self.page_chars = marker["extra"]["page_chars"]
            self._unchanged_from = self._marker
        files_changed = (markers or any(map(bears_on_files, notable))) and self._choose_files(steps)
        if markers or files_changed or any(RESULT_CHARS in step["extra"] for step in notable):
            self._restart()
        for turn in _turns(steps[self._read :]):
            self._add_turn(turn)
        self._read = len(steps)

    def _add_turn(self, turn: list[Step]) -> None:
        first, kept = turn[0], turn[0]["step_index"] >= self._keep_from
        if first["turn"] and kept:
            if first["step_index"] > _PROMPT:
                self._starts.append((first["step_index"], self._size))
            self._measure(first)
            calls = {step["id"]: _call(step) for step in turn if step["step_type"] == StepType.TOOL_CALL}
            text = "".join(step["content"] or "" for step in turn if transcript.is_spoken(step))
            extra = first["extra"] or {}
            opaque = extra["opaque"] if extra.get("issuer") == self._model.spec else None
            if opaque and first["step_index"] < self._unchanged_from:
                opaque = self._dialect.unsigned(opaque)  # signed blocks are void once anything before them has changed
            answers = {step["call_step_id"]: step for step in turn if step["step_type"] == StepType.TOOL_RESULT}
            chars = self._chars_shown(turn)
            results = tuple(self._result(call, answers[key], chars) for key, call in calls.items())
            if calls and not self._tools and first["step_index"] < _PROMPT:
                # Another agent made these. Some providers refuse calls in a request that has no tools.
                told = (
                    f"[Called {c.name} {c.arguments_json}: {r.output}]"
                    for c, r in zip(calls.values(), results, strict=True)
                )
                text, calls = "\n".join([text, *told]).strip(), {}
            if text or calls or opaque:
                self._push(AssistantMessage(text, tuple(calls.values()), opaque))
            if calls:
                self._push(ToolResults(results))
            elif files := tuple(file for result in results for file in result.files):
                self._push(UserMessage("These files are from those calls.", files))
        # A message that arrived between a call and its result goes after the result. People's words are never dropped.
        for step in turn:
            if step["step_type"] == StepType.MESSAGE and self._still_matters(step):
                self._push(UserMessage(*self._with_files(_said(step), step["step_index"], listed_in(step["extra"]))))

    def _measure(self, reply: Step) -> None:
        """Learn from the usage of the request that ended here. It is on the row, so a resumed run holds no more."""
        if (
            reply["metering"] == "measured"
            and reply["model"] == self._model.spec
            and reply["step_index"] >= self._unchanged_from
        ):
            unseen = reply["output_tokens"] if "opaque" in (reply["extra"] or ()) else 0
            tokens, size = reply["input_tokens"], self._overhead + self._size
            # gpt-4o-mini bills a picture as many more tokens than it takes of the window.
            fills_window = tokens <= size or self._file_margin <= 0
            request = input_bound.Measured(size + self._file_margin, tokens + unseen)
            self._measured = _Measured(request, self._size, fills_window)
            if fills_window:
                self._tokens_per_byte = tokens / size

    def _still_matters(self, step: Step) -> bool:
        extra = step["extra"] or {}
        if RESULT_CHARS in extra:  # for the trace: each result says itself what is left out
            return False
        since = self._marker if "keep_from" in extra else self._keep_from
        return bool(step["step_index"] >= since or not (extra.get("sender") == "remit" or extra.get("from_agent")))

    def _chars_shown(self, turn: Sequence[Step]) -> int:
        last = next((step for step in reversed(turn) if step["extra"] and RESULT_CHARS in step["extra"]), None)
        return min(self.page_chars, last["extra"][RESULT_CHARS]) if last else self.page_chars

    def _excerpt(self, result: Step, chars: int) -> str:
        number = self._history.offset + result["step_index"]
        return transcript.excerpt(result["tool_output"] or "(no output)", number, chars)

    def _result(self, call: ToolCall, step: Step, chars: int) -> ToolResult:
        output, files = self._with_files(self._excerpt(step, chars), step["step_index"], listed_in(step["extra"]))
        return ToolResult(call.id, call.name, output, step["is_error"], files)

    def body(self, max_output: int, *, last_turn: bool, stream: bool = False) -> bytes:
        history = self._items, self._messages
        request = Request(
            self._model, self._system, self._tools, *history, max_output, last_turn, stream, self._has_pdf
        )
        return orjson.dumps(self._dialect.body(request))

    def input_bound(self) -> int:
        size = self._overhead + self._size + self._file_margin
        return input_bound.from_size(size, self._measured.request if self._measured else None)

    @property
    def unmeasured_bytes(self) -> int:
        """The part of the bound that is not a provider's own figure."""
        return self._overhead + self._size + self._file_margin - (self._measured.request.size if self._measured else 0)

    def window_left(self) -> int | None:
        """About how many tokens the input leaves for a reply."""
        if self._model.context_window is None:
            return None
        if (known := self._measured) and known.fills_window:
            tokens = known.request.tokens + (self._size - known.size) / _BYTES_PER_TOKEN
        else:
            tokens = (self._overhead + self._size) * self._tokens_per_byte
        return int(self._model.context_window - tokens)

    def is_near_window(self) -> bool:
        return (left := self.window_left()) is not None and left < self._model.max_output

    def is_past_window(self) -> bool:
        """Until a provider has counted, the guess is on the safe side by about a third, which is allowed for."""
        slack = 0 if self._measured else (self._model.context_window or 0) // 3
        return (left := self.window_left()) is not None and left < -slack

    def show_less(self, steps: Sequence[Step], saving: int) -> Step | None:
        """A note that cuts the newest results by `saving` bytes in all, or None if they don't have that to give."""
        turn = list(_turns(steps))[-1] if steps else []
        results = [step for step in turn if step["step_type"] == StepType.TOOL_RESULT]

        def size(chars: int) -> int:
            return sum(len(orjson.dumps(self._excerpt(step, chars))) for step in results)

        choices = range(_MIN_RESULT_CHARS, shown := self._chars_shown(turn))
        if not (fitting := bisect_right(choices, size(shown) - saving, key=size)):
            return None
        chars = choices[fitting - 1]
        text = f"Money is short, so the model is shown {chars:,} characters of each result above, and may read on."
        return new_note(text, **{RESULT_CHARS: chars})

    def shorten(self, steps: Sequence[Step]) -> Step | None:
        """A note that halves the history, or None if nothing more can go. It needs no model, and changes no row.

        Whole turns go, so a call is never parted from its result. With one turn left, its results are cut instead.
        """
        without: dict[str, bool] = {}
        if len(self._starts) > 1:
            half = (self._starts[0][1] + self._size) // 2
            keep_from = next((index for index, size in self._starts[1:] if size >= half), self._starts[-1][0])
            page_chars = self.page_chars
        elif self.files.spare and (
            self.page_chars <= _MIN_PAGE_CHARS or _usual_size(self.files.spare) > self._size // 2
        ):
            keep_from, page_chars, without = self._keep_from, self.page_chars, {WITHOUT_FILES: True}
        elif self._starts and self.page_chars > _MIN_PAGE_CHARS:
            keep_from, page_chars = self._starts[0][0], max(self.page_chars // 2, _MIN_PAGE_CHARS)
        else:
            return None
        dropped = [step for step in (*self._earlier_steps(), *steps) if step["step_index"] < keep_from]
        text = _recollection(dropped, self._history.offset)
        return new_note(text, keep_from=keep_from, page_chars=page_chars, for_model=self._model.spec, **without)


def _usual_size(files: Sequence[Attachment]) -> int:
    return sum(map(vision.usual_tokens, files)) * _BYTES_PER_TOKEN


def _turns(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Each reply with all that follows it, up to the next."""
    turn: list[Step] = []
    for step in steps:
        if turn and step["turn"] and step["turn"] != turn[0]["turn"]:
            yield turn
            turn = []
        turn.append(step)
    if turn:
        yield turn


def _is_marker(step: Step) -> bool:
    return "keep_from" in (step["extra"] or ())


def _call(step: Step) -> ToolCall:
    call_id = (step["extra"] or {}).get("call_id") or f"call_{step['step_index']}"
    return ToolCall(call_id, step["tool_name"], step["tool_input"])


def _said(step: Step) -> str:
    extra: dict[str, Any] = step["extra"] or {}
    # An agent's words must not pass for the owner's.
    return f"Agent {extra['sender']} writes: {step['content']}" if extra.get("from_agent") else str(step["content"])


def _recollection(dropped: Sequence[Step], offset: int) -> str:
    results = {step["call_step_id"]: offset + step["step_index"] for step in dropped if step["call_step_id"]}
    calls = [step for step in dropped if step["id"] in results][-_RECALLED_CALLS:]
    lines = [f"step {results[c['id']]}: {c['tool_name']} {one_line(_call(c).arguments_json, 60)}" for c in calls]
    heading = "The history was shortened to fit your context. read_output(step) shows any earlier result again."
    return "\n".join([heading, *lines])
