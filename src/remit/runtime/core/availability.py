"""Finding a model that answers. The loop and the gateway both use it, once a provider is in trouble."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import orjson

from remit.domain import clock
from remit.domain.attachments import listed_in
from remit.domain.errors import Invalid, LeaseLost
from remit.domain.masking import Masker
from remit.domain.states import Health, StepType
from remit.providers import catalog, replies, vision
from remit.providers.catalog import Model
from remit.providers.dialects import dialect_for
from remit.providers.dialects.base import Request
from remit.providers.routes import route_of
from remit.providers.types import ProviderError, Usage, UserMessage
from remit.runtime.core.context import RunContext, RunReleased, Runtime
from remit.runtime.core.input_bound import MARGIN_TOKENS
from remit.runtime.core.meter import Call, worst_case
from remit.services.core.actors import Lease
from remit.services.core.steps import Step, new_step
from remit.services.execution import provider_waits
from remit.services.execution.provider_waits import Trouble
from remit.services.execution.turns import Write
from remit.services.money.holds import Hold
from remit.services.queue import provider_health
from remit.store.async_database import through_outages
from remit.store.transaction import Row, Tx

P = ParamSpec("P")
R = TypeVar("R")
BLIP_SECONDS = 2  # sat out in memory, since a run that is parked must read its steps and open its files again
PASSED_OVER = "passed_over"  # on a step: the fallback model that can't take this run's request
_PROBE, _PROBE_TOKENS = "Say OK.", 16  # the lowest cap that every provider takes
_SHORT_PROBE_SECONDS = 10  # a run with a fallback has better things to do


class Payer(Protocol):
    """The run that is about to call a model. Probes are calls of its own, held and booked like any other."""

    run: Row
    lease: Lease
    masker: Masker
    troubled: frozenset[str]

    def write(self, steps: Sequence[Step], settle: Hold | None = None) -> Write: ...


def trouble_in(error: ProviderError, masker: Masker) -> Trouble | None:
    """None if the fault is in the request."""
    if error.kind in ("refused", "overflow"):
        return None
    return Trouble(Health(error.kind), masker.text(error.message)[:2000], error.retry_after)


def is_in_doubt(payer: Payer, model: Model) -> bool:
    return bool(payer.troubled) and route_of(model).id in payer.troubled


def failures_in(steps: Sequence[Step]) -> list[Step]:
    """The calls that met trouble since the last reply."""
    since = takewhile(lambda step: not step["turn"], reversed(steps))
    return [step for step in since if "retryable" in (step["extra"] or ())][::-1]


def given_up(message: str) -> str:
    return f"{message} This one request keeps failing while the provider answers others, so it was given up."


class Availability:
    def __init__(
        self,
        runtime: Runtime,
        payer: Payer,
        check_in: Callable[[], Awaitable[None]],
        is_gone: Callable[[], bool] = lambda: False,
    ) -> None:
        self._runtime, self._payer, self._check_in, self._is_gone = runtime, payer, check_in, is_gone

    @classmethod
    def of(cls, context: RunContext) -> "Availability":
        return cls(context.runtime, context, context.check_in)

    def gives_up(self) -> bool:
        return self._runtime.stopping or self._is_gone()

    async def call(self, operation: Callable[Concatenate[Tx, Lease, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await through_outages(lambda: self._runtime.storage.write(operation, self._payer.lease, *args, **kwargs))

    async def report(self, model: Model, trouble: Trouble, failures: Sequence[Step]) -> bool:
        """Whether the request is worth sending again."""
        route = route_of(model)
        verdict = await self.call(provider_waits.report, route, trouble, failures)
        self._payer.troubled |= {route.id}
        if verdict == "news":
            await through_outages(lambda: self._runtime.storage.write(provider_waits.warn_others, route))
        return verdict != "hopeless"

    async def back_off(self, model: Model, failures: Sequence[Step]) -> None:
        """A request that fails while its route works waits by itself, and holds up no other."""
        limited = provider_waits.failures_like(failures, model.spec, Health.RATE_LIMIT)
        if len(own := provider_waits.failures_like(failures, model.spec, Health.OUTAGE)) > 1:
            seconds = provider_waits.backoff(self._runtime.settings.retry_base_seconds, len(own))
            await self._sleep(seconds - (clock.now() - own[-1]["created_at"]).total_seconds())
        elif len(limited) >= provider_waits.MAX_LIMITED_ALONE - 1:  # or it would shut the route before they are awake
            await self._sleep(BLIP_SECONDS)

    async def first_ready(self, models: Sequence[Model]) -> Model | None:
        """None if their trouble is more than a blip."""
        models, too_dear = list(models), None
        while models and not self.gives_up():
            choice = await self.call(provider_waits.choose, [route_of(model) for model in models])
            self._payer.troubled = choice.troubled
            if choice.place is None:
                if choice.seconds_down + choice.seconds_left > BLIP_SECONDS:
                    break
                await self._sleep(min(choice.seconds_left or 0.1, 1))
                continue
            model = models[choice.place]
            if not choice.must_probe:
                return model
            hold, has_news = await self._hold_probe(model)
            if hold:
                await self._probe(Call(model, hold), hurried=model is not models[-1])
                continue
            await self.call(provider_waits.skip_probe, route_of(model))
            if has_news:
                await self._check_in()
            else:
                too_dear = too_dear or model
                models.remove(model)
        return too_dear  # its real call is refused for want of money too, and says so

    async def _hold_probe(self, model: Model) -> tuple[Hold | None, bool]:
        """The hold, and if there is none, whether that is for another reason than money."""
        ask = worst_case(_plain(model), MARGIN_TOKENS, _PROBE_TOKENS)
        outcome = await self._runtime.meter.hold(self._payer.write(()), self._payer.run.limit_keys, ask, self.gives_up)
        if outcome.lost:
            raise LeaseLost(self._payer.lease.run_id)
        return outcome.hold, outcome.refusal is None

    async def _probe(self, call: Call, *, hurried: bool) -> None:
        model, payer, trouble = call.model, self._payer, None
        try:
            usage = await self._ping(model, call.hold.output_tokens, hurried=hurried)
            step = new_step(StepType.THOUGHT, content=f"{model.spec} answers again.", **call.bill(usage))
        except ProviderError as error:
            # One that only dislikes the probe is up, as when it misses a header that a program sends itself.
            trouble = None if "anthropic-workspace-id" in error.message else trouble_in(error, payer.masker)
            step = call.failure(error, f"A probe failed. {payer.masker.text(error.message)[:2000]}")
        step["extra"] = {"probe": True}
        await self._runtime.meter.settle(payer.write([step], call.hold))
        await self.call(provider_waits.end_probe, route_of(model), trouble)
        if trouble is None:
            await through_outages(lambda: self._runtime.storage.write(provider_health.wake, [route_of(model).id]))

    async def _ping(self, model: Model, max_output: int, *, hurried: bool) -> Usage | None:
        clients, message = self._runtime.clients, UserMessage(_PROBE)
        dialect = dialect_for(model := await clients.prepare(_plain(model)))
        items = [orjson.Fragment(orjson.dumps(item)) for item in dialect.encode(message)]

        def body(stream: bool) -> bytes:
            return orjson.dumps(dialect.body(Request(model, "", (), items, [message], max_output, False, stream)))

        seconds = _SHORT_PROBE_SECONDS if hurried else provider_waits.PROBE_SECONDS
        try:
            async with asyncio.timeout(None if model.provider.local else seconds):  # a local one may have a queue
                return (await replies.ask(clients, model, dialect, body)).usage
        except TimeoutError:
            raise ProviderError("outage", f"{model.spec} was silent for {seconds} s.", billed="hold") from None

    async def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not self.gives_up():
            await asyncio.sleep(min(left, 0.25))


def _plain(model: Model) -> Model:
    """Options such as a budget for thinking would make a probe dear, or invalid."""
    return replace(model, options={}, service_tier=None, native_tools=None)


def fallbacks(context: RunContext) -> Iterator[Model]:
    """Those that the run is still granted, that this process is set up for, and that can take its requests."""
    unfit = {step["extra"].get(PASSED_OVER) for step in context.transcript.steps if step["is_error"] and step["extra"]}
    for spec in context.run.config.get("fallback_models", ()):
        with contextlib.suppress(Invalid):
            (model := catalog.resolve(spec, context.settings)).require_key()
            vision.require_taken(model, listed_in(context.run.config))
            if spec in context.grant.models and spec not in unfit:
                yield model


async def ready(context: RunContext, models: Sequence[Model]) -> Model:
    """The first of the models that answers. If none does, the run waits, and this raises `RunReleased`."""
    await context.flush()
    availability, failures = Availability.of(context), failures_in(context.transcript.steps)
    # One that passed its probe and then failed this request again gives way to the next.
    models = sorted(models, key=lambda model: sum(step["model"] == model.spec for step in failures) // 2)
    while not (model := await availability.first_ready(models)):
        await context.yield_if_stopping()
        if await context.call(provider_waits.wait, [route_of(model) for model in models]):
            raise RunReleased
        await context.check_in()
    await availability.back_off(model, failures)
    await context.yield_if_stopping()
    return model
