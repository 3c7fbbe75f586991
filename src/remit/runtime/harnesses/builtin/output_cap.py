"""How much a model may write in its next reply. It follows from the steps alone, so a resumed run asks the same."""

import re
from collections.abc import Sequence
from dataclasses import replace

from remit.domain.ledger import FLOOR_TOKENS, Ask
from remit.providers.catalog import Model
from remit.providers.types import ProviderError
from remit.runtime.core.meter import worst_case
from remit.services.core.steps import Step

CUT_AT = "cut_at"  # on a reply that hit its length limit: the cap that was sent
LOWER_CAP = "lower_cap"  # on an error: the provider refused the cap, and this one is tried next
MAX_CUTS_AT_CEILING = 3
THINKING_OUTPUT, MOST_OUTPUT = 32_000, 128_000
_LEAST_NAMED = 1000  # a smaller number in an error is more likely its status than a limit
_GROWTH = 4  # a reply that is cut off is paid for in vain, so the cap rises in few, large steps
_THINKS = re.compile(
    r"\b(gpt-([5-9]|oss)|o[134]\b|codex|claude-(?!instant)[a-z]+-[4-9]|claude-3.7|gemini-(2\.5|[3-9])|grok-[4-9]"
    r"|deepseek-(r1|v[4-9]|flash)|qwen3|qwq|(?<!non-)reason(er|ing)|thinking)",
    re.I,
)
_NAMES_THE_CAP = re.compile(r"max.?(completion.?|output.?|new.?)?tokens|(completion|output) tokens", re.I)
_TOO_HIGH = re.compile(r"too (large|high|big)|at most|maximum|range|less than|exceed|limited|<=|≤| > ", re.I)
_NUMBER = re.compile(r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d+)(?![\w-])( \(exclusive)?")


class OutputCap:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._ceiling = model.max_output if model.output_is_fixed else max(MOST_OUTPUT, model.max_output)
        self._beside_input = self._ceiling  # what the provider takes until the history is next shortened
        self._wanted = max(model.max_output, THINKING_OUTPUT if _THINKS.search(model.name) else 0)
        self._usual = model.max_output
        self._too_little = 0  # what the last reply wrote, if it was cut off
        self._read = 0
        self._most = self._ceiling
        self._cuts_at_ceiling = 0  # in a row

    @property
    def problem(self) -> str | None:
        if self._cuts_at_ceiling < MAX_CUTS_AT_CEILING:
            return None
        return (
            f"{self._cuts_at_ceiling} replies in a row were cut off at the most that {self._model.spec} may write. "
            "Ask for less at a time or, if you have set max_output_tokens, raise it."
        )

    def catch_up(self, steps: Sequence[Step], window_left: int | None) -> None:
        """`window_left` is what the next request's input leaves of the context window."""
        for step in steps[self._read :]:
            if step["model"] == self._model.spec:
                self._learn(step)
            elif step["extra"] and "keep_from" in step["extra"]:
                self._beside_input = self._ceiling
        self._read = len(steps)
        self._most = min(self._ceiling, self._beside_input)
        if window_left is not None:
            self._most = min(self._most, max(window_left, self._model.max_output))

    def _learn(self, step: Step) -> None:
        extra = step["extra"] or {}
        if LOWER_CAP in extra:
            self._beside_input = extra[LOWER_CAP]
            self._ceiling = self._ceiling if extra.get("overflow") else extra[LOWER_CAP]
        elif CUT_AT in extra:
            cap = extra[CUT_AT]
            self._usual = max(self._usual, cap * _GROWTH)
            self._wanted = max(self._wanted, self._usual)
            self._too_little = 0 if extra.get("at_ceiling") else cap
            self._cuts_at_ceiling = self._cuts_at_ceiling + 1 if extra.get("at_ceiling") else 0
        elif step["turn"]:
            self._too_little = self._cuts_at_ceiling = 0
            if step["metering"] == "measured":  # a model that wrote this much may well do so again
                self._usual = max(self._usual, step["output_tokens"] * 3)

    def ask(self, input_tokens: int, held: Model) -> Ask:
        """After a cut-off, a cap that is no higher would only buy another, so the run waits for money instead."""
        model, most = self._model, min(self._wanted, self._most)
        least = self._too_little + FLOOR_TOKENS
        ask = worst_case(held, input_tokens, most, service_tier=held.service_tier, min_output=least)
        return ask if most <= self._usual == model.max_output else replace(ask, usual_output=self._usual)

    def mark_cut(self, reply: Step, cap: int) -> str:
        """Note on a reply's first step that it was cut off. Returns what to tell the model."""
        # One that stops well short of its cap has met a limit of the provider's own.
        can_rise = cap < self._most and reply["output_tokens"] * 2 > cap
        reply["extra"] = {**(reply["extra"] or {}), CUT_AT: cap, **({} if can_rise else {"at_ceiling": True})}
        remedy = "You now have more room: give it again, whole." if can_rise else "Give it again, whole and shorter."
        return f"Your reply hit its length limit. {remedy}"

    def mark_refused(self, step: Step, error: ProviderError, cap: int) -> bool:
        """If a lower cap may cure an error, note one on its step, and return True."""
        said = error.message.partition(": ")[2]
        if error.kind == "overflow" and cap > self._model.max_output:  # the cap counts towards windows and rate limits
            lower = {LOWER_CAP: max(cap // 2, self._model.max_output), "overflow": True}
        elif error.kind == "refused" and cap > FLOOR_TOKENS and _NAMES_THE_CAP.search(said) and _TOO_HIGH.search(said):
            named = (int(digits.replace(",", "")) - bool(exclusive) for digits, exclusive in _NUMBER.findall(said))
            half = max(cap // 2, FLOOR_TOKENS)
            lower = {LOWER_CAP: max((each for each in named if _LEAST_NAMED <= each < cap), default=half)}
        else:
            return False
        step["extra"] = {**(step["extra"] or {}), **lower}
        return True
