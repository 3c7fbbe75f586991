"""The metered call: hold its worst case, make it, settle at what it cost. The loop and the gateway both use it."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from remit.domain.ids import new_id
from remit.domain.ledger import FLOOR_TOKENS, Ask
from remit.domain.states import StepType
from remit.providers.catalog import Model
from remit.providers.dialects.base import Terms
from remit.providers.types import ProviderError, Usage
from remit.runtime.core.served_tiers import ServedTiers
from remit.runtime.core.turn_writer import Writer
from remit.services.core.steps import Step, new_step
from remit.services.execution import out_of_budget
from remit.services.execution.turns import HoldRequest, Outcome, Write
from remit.services.money.holds import Hold
from remit.store.async_database import Storage, through_outages

_POLL_SECONDS = 0.05  # for holds that another process settles


def worst_case(
    model: Model,
    input_tokens: int,
    max_output: int,
    *,
    service_tier: str | None = None,
    long_cache: bool = False,
    choices: int = 1,
    min_output: int = FLOOR_TOKENS,
) -> Ask:
    """`input_tokens` is an upper bound, margin included."""
    price = model.worst_price(service_tier)
    input_rate, output_rate = price.worst_rates(input_tokens, long_cache=long_cache) if price else (None, None)
    fee = price.fee_micros if price else 0
    return Ask(model.spec, input_tokens, max_output, input_rate, output_rate, choices, min_output, fee)


@dataclass(slots=True)
class Call:
    """A model call that has its hold. It makes the billing columns for the first step of its outcome."""

    model: Model
    hold: Hold
    terms: Terms | None = None  # of a program's request. The loop's are in its model's options.
    began: float = field(default_factory=time.perf_counter)

    def bill(self, usage: Usage | None) -> dict[str, Any]:
        """Without usage, the call is booked at its hold."""
        columns = self.hold.estimate() | {"latency_ms": round((time.perf_counter() - self.began) * 1000)}
        if usage is None:
            return columns
        micros, is_estimate = self.model.cost(usage)
        return columns | {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "cost_micros": micros,
            "metering": "estimated" if is_estimate else "measured",
            "usage": usage.raw,
        }

    def failure(self, error: ProviderError, message: str) -> Step:
        """Booked at its reported usage, or else at the most that it can have cost."""
        columns = self.bill(error.usage)
        if error.usage is None and error.billed == "nothing":
            columns |= {"input_tokens": 0, "output_tokens": 0, "cost_micros": 0, "metering": "measured"}
        elif error.usage is None and error.billed == "input":
            columns |= {"output_tokens": 0, "cost_micros": self._input_micros()}
        return new_step(StepType.ERROR, content=message, is_error=True, **columns)

    def _input_micros(self) -> int | None:
        terms = self.terms or Terms(None, service_tier=self.model.service_tier)
        tier, long_cache = terms.service_tier, terms.long_cache
        micros, _ = worst_case(self.model, self.hold.input_tokens, 0, service_tier=tier, long_cache=long_cache).worst(0)
        return None if micros is None or self.hold.micros is None else min(micros, self.hold.micros)


class Meter:
    def __init__(self, storage: Storage, writer: Writer) -> None:
        self._storage, self._writer = storage, writer
        self.tiers = ServedTiers(storage)
        self._settled = asyncio.Event()
        # Calls that wait for other calls' holds queue here, by limit, so that the oldest goes first.
        self._lines: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._in_line: Counter[str] = Counter()

    async def hold(
        self, write: Write, limit_keys: Sequence[str], ask: Ask, give_up: Callable[[], bool] = lambda: False
    ) -> Outcome:
        """Commit `write` with a hold for `ask`, waiting while only other holds are in the way.

        The write's steps commit first, whatever happens. The outcome has a hold, a refusal, `attention` or `lost`,
        unless the caller chose to `give_up` waiting.
        """
        request = HoldRequest(new_id(), limit_keys, ask)
        key = next((key for key in limit_keys if key in self._lines), None) if self._lines else None
        write.hold = None if key else request
        outcome = await self._writer.submit(write)
        if outcome.refusal and outcome.refusal.why == "busy":
            key = outcome.refusal.key.partition("@")[0]
        if key is None or outcome.lost or outcome.attention:
            return outcome
        async with self._line(key):
            while not give_up():
                self._settled.clear()
                outcome = await self._writer.submit(Write(write.lease, hold=request))
                if not (outcome.refusal and outcome.refusal.why == "busy"):
                    return outcome
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._settled.wait(), _POLL_SECONDS)
        return Outcome()

    async def settle(self, write: Write) -> Outcome:
        """Commit a write that settles a hold at the bill on its first step."""
        outcome = await self._writer.submit(write)
        self._settled.set()
        await self.tiers.save()
        if outcome.alerts:
            await asyncio.shield(
                through_outages(lambda: self._storage.write(out_of_budget.alert, write.lease, outcome.alerts))
            )
        return outcome

    @contextlib.asynccontextmanager
    async def _line(self, key: str) -> AsyncIterator[None]:
        self._in_line[key] += 1
        try:
            async with self._lines[key]:
                yield
        finally:
            self._in_line[key] -= 1
            if not self._in_line[key]:
                del self._in_line[key], self._lines[key]
