"""A run's text and steps, in order, for a reader.

Stored steps are the truth. Text that a listener heard early is completed from them, or withdrawn. So a reader gets
the same words from a run on another worker, only later.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from remit.runtime.core.context import Runtime
from remit.runtime.core.listener import Listener
from remit.runtime.core.transcript import is_spoken
from remit.services.core import views
from remit.services.core.steps import Step, read_steps
from remit.store.async_database import through_outages

R = TypeVar("R", covariant=True)
POLL_SECONDS = 0.5  # for steps that another process stores


@dataclass(frozen=True, slots=True)
class TextEvent:
    """More of what the model is saying."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class DiscardEvent:
    """The latest text is withdrawn: its call failed, or the model must say it again."""

    discarded: str  # all of that text
    type: Literal["discard"] = "discard"


@dataclass(frozen=True, slots=True)
class StepEvent:
    """A step has been stored."""

    step: views.Step
    type: Literal["step"] = "step"


@dataclass(frozen=True)
class EndEvent(Generic[R]):
    """The run has ended, or waits for a person or for money."""

    run: R
    type: Literal["end"] = "end"


Progress: TypeAlias = TextEvent | DiscardEvent | StepEvent


class Feed:
    def __init__(self, runtime: Runtime, known_steps: int | None = None) -> None:
        """The reader has the first `known_steps`. By default, those are all that the run has so far."""
        self._runtime, self._listener = runtime, Listener()
        self._run_id: str | None = None
        self._known_steps, self._next_step = known_steps, 0
        self._partial: list[str] = []  # the text that was given out, and has no step yet

    def follow(self, run_id: str, step_count: int, *, with_text: bool = True) -> None:
        """Call it before the run is executed. `with_text` makes this process stream the run's calls."""
        self._run_id = run_id
        self._next_step = step_count if self._known_steps is None else self._known_steps
        if with_text:
            self._runtime.listeners[run_id] = self._listener

    def close(self) -> None:
        if self._run_id and self._runtime.listeners.get(self._run_id) is self._listener:
            del self._runtime.listeners[self._run_id]

    async def until(self, work: "asyncio.Future[Any]") -> AsyncIterator[Progress]:
        """All events until `work` is done, and those that it left behind."""
        listener, next_poll = self._listener, 0.0
        work.add_done_callback(lambda _: listener.news.set())
        while True:
            is_last = work.done()
            listener.news.clear()
            if is_last or listener.has_new_steps or time.monotonic() >= next_poll:
                listener.has_new_steps, next_poll = False, time.monotonic() + POLL_SECONDS
                events = await through_outages(self.read)
            else:
                events = list(self._heard())
            for event in [*events, *(self._discard() if is_last else ())]:
                yield event
            if is_last:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await listener.news.wait()

    async def read(self) -> list[Progress]:
        """What is new since the last time."""
        steps = await self._runtime.storage.read(read_steps, self._run_id, self._next_step) if self._run_id else []
        events: list[Progress] = []
        for step, following in zip_longest(steps, steps[1:]):
            events += [*self._heard(), *self._reconciled(step, following), StepEvent(views.Step.of(step))]
            self._next_step += 1
        return [*events, *self._heard()]

    def _heard(self) -> Iterator[TextEvent]:
        """Text waits for all the steps before its call."""
        for text in self._listener.unread.pop(self._next_step, ()):
            self._partial.append(text)
            yield TextEvent(text)

    def _reconciled(self, step: Step, following: Step | None) -> Iterator[Progress]:
        """Make the text that was given out equal to what `step` keeps."""
        if _is_reasoning(step) and following and following["turn"] == step["turn"]:
            return  # the reply's words come next
        kept, given = _kept_text(step, following), "".join(self._partial)
        if not kept.startswith(given):
            yield from self._discard()
            given = ""
        if rest := kept[len(given) :]:
            yield TextEvent(rest)
        self._partial = []

    def _discard(self) -> Iterator[DiscardEvent]:
        if self._partial:
            yield DiscardEvent("".join(self._partial))
        self._partial = []


def _is_reasoning(step: Step) -> bool:
    return bool((step["extra"] or {}).get("reasoning"))


def _kept_text(step: Step, following: Step | None) -> str:
    """Words that Remit answers at once with a note were no use, as when they hit the length limit."""
    is_sent_back = following and (following["extra"] or {}).get("sender") == "remit"
    return step["content"] or "" if is_spoken(step) and not is_sent_back else ""
