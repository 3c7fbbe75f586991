"""Placing spans of time on an axis, as percentages of its width."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from remit.domain import clock
from remit.domain.states import Role
from remit.insight.pages.task_tree import Attempt
from remit.services.core import views

Span = tuple[datetime, datetime]
_LONG_WAIT_SECONDS = 5
_FOLDED_SHARE = 0.06


class Axis:
    """Long waits are folded: an hour for an approval would otherwise squeeze a minute's work into a sliver."""

    def __init__(self, spans: Iterable[Span]) -> None:
        busy: list[list[float]] = []
        for start, end in sorted((start.timestamp(), end.timestamp()) for start, end in spans):
            if busy and start <= busy[-1][1]:
                busy[-1][1] = max(busy[-1][1], end)
            else:
                busy.append([start, max(start, end)])
        work = sum(end - start for start, end in busy) or 0.001
        self._times = [moment for span in busy for moment in span] or [0.0]
        self._places, folded = [0.0], []
        for index, (start, end) in enumerate(pairwise(self._times)):
            is_wait = index % 2 and end - start > max(_LONG_WAIT_SECONDS, work / 4)
            folded += [index] if is_wait else []
            self._places.append(self._places[-1] + (work * _FOLDED_SHARE if is_wait else end - start))
        whole = self._places[-1] or 1
        self._places = [100 * place / whole for place in self._places]
        self.waits = [(self._places[index], self._places[index + 1] - self._places[index]) for index in folded]
        self.seconds = self._times[-1] - self._times[0]

    def bar(self, span: Span) -> tuple[float, float]:
        """The left edge and the width. The shortest span still shows."""
        left, right = (_along(moment.timestamp(), self._times, self._places) for moment in span)
        width = max(right - left, 0.8)
        return round(min(left, 100 - width), 2), round(width, 2)

    def seconds_at(self, place: float) -> float:
        return _along(place, self._places, self._times) - self._times[0]


def _along(value: float, source: Sequence[float], target: Sequence[float]) -> float:
    index = bisect_right(source, value) - 1
    if index >= len(source) - 1:
        return target[-1]
    share = (value - source[index]) / (source[index + 1] - source[index])
    return target[index] + share * (target[index + 1] - target[index])


@dataclass(frozen=True)
class Bar:
    left: float
    width: float
    run: Attempt


def of_attempts(rows: Sequence[Sequence[Attempt]]) -> tuple[Axis, list[list[Bar]]]:
    """The bars of each row of a task tree. A coordinator lives as long as its goal, so it has none."""
    now = clock.now()
    spans = [
        [(run, (run.started_at, run.finished_at or now)) for run in runs if run.started_at and run.role != Role.PLAN]
        for runs in rows
    ]
    axis = Axis(span for row in spans for _, span in row)
    return axis, [[Bar(*axis.bar(span), run) for run, span in row] for row in spans]


@dataclass(frozen=True)
class Call:
    """A model call or a tool call. A tool's step is its result."""

    left: float
    width: float
    step: views.Step
    anchor: int  # the step of the transcript that shows it


def of_steps(steps: Sequence[views.Step]) -> tuple[Axis, list[Call]]:
    asked = {step.id: step.step_index for step in steps}
    spans = [(step, _span(step)) for step in steps if step.model or step.step_type == "tool_result"]
    axis = Axis(span for _, span in spans)
    return axis, [
        Call(*axis.bar(span), step, asked.get(step.call_step_id or "", step.step_index)) for step, span in spans
    ]


def _span(step: views.Step) -> Span:
    length = timedelta(milliseconds=step.latency_ms or 0)
    start = step.started_at or step.created_at - length
    return start, start + length


def paired(steps: Sequence[views.Step]) -> list[tuple[views.Step, views.Step | None]]:
    """Each step, and with a call its result. A result whose call is on the page before stands alone."""
    shown = {step.id for step in steps}
    results = {step.call_step_id: step for step in steps if step.call_step_id in shown}
    return [(step, results.get(step.id)) for step in steps if step.call_step_id not in shown]
