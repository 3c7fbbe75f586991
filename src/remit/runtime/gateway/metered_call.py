"""A program's model call, metered as the loop's is: hold, forward, settle."""

import contextlib
import time
from dataclasses import replace
from typing import NoReturn

import orjson

from remit.domain.errors import Invalid, LeaseLost, RemitError
from remit.domain.ledger import FLOOR_TOKENS, Ask
from remit.domain.states import StepType
from remit.domain.text import one_line
from remit.providers.answers import Answer
from remit.providers.catalog import Model
from remit.providers.dialects.base import MALFORMED, Json, Wire, cannot_price
from remit.providers.dialects.options import require_known
from remit.providers.dialects.streams import Stream
from remit.providers.failures import QUICK_SECONDS
from remit.providers.types import ProviderError, Reply
from remit.runtime.core import input_bound
from remit.runtime.core.context import Runtime
from remit.runtime.core.meter import Call, worst_case
from remit.runtime.gateway import request_bounds
from remit.runtime.gateway.exchange import Exchange, for_client
from remit.runtime.gateway.session import Session
from remit.services.core.steps import Step, new_step
from remit.services.execution import program_runs
from remit.services.money.holds import Hold
from remit.store.async_database import through_outages


class Exhausted(RemitError):
    code = "budget_exhausted"


def _stop(session: Session, reason: str, code: str | None = None) -> NoReturn:
    session.stop(reason)
    raise Exhausted(reason, code=code)


async def check_in(runtime: Runtime, session: Session) -> None:
    snapshot = await through_outages(lambda: runtime.storage.write(program_runs.check_in, session.lease))
    if isinstance(snapshot, str):
        _stop(session, snapshot, "paused")
    session.take(snapshot)


class MeteredCall:
    def __init__(
        self, runtime: Runtime, session: Session, exchange: Exchange, wire: Wire, model: Model, body: Json
    ) -> None:
        self.runtime, self.session, self.exchange = runtime, session, exchange
        self.wire, self.model, self.body = wire, model, body
        self.settled = False
        self.failure: Step | None = None
        request_bounds.mask(body, session.masker)
        try:
            self.terms = wire.terms(body)
            model.require_tier(self.terms.service_tier)
            self.model = replace(
                model, service_tier=self.terms.service_tier, regional=body.get("inference_geo") == "us"
            )
            self.stream: Stream = wire.stream(body)
            self.size = len(orjson.dumps(body)) + self.terms.hidden_tokens
            require_known(body, model)
            self.is_turn = self.terms.max_output != 0  # embedding, or warming a cache, is no step of an agent
            history = body.get(wire.history)
            position = len(history) if isinstance(history, list) else 0
            self.steps = session.traffic.of_request(wire.backwards(body), position, session.masker)
        except MALFORMED as error:
            raise Invalid(f"This is not a request for {wire.path} ({error!r}). Check it against the API.") from None

    async def run(self) -> None:
        session, limit = self.session, self.session.run.max_steps
        if self.is_turn and limit is not None and session.traffic.turns + session.unanswered >= limit:
            await self.runtime.writer.submit(session.write(self.steps))
            session.out_of_steps = True
            _stop(session, f"It reached max_steps ({limit}) without an answer. Raise --max-steps.", "max_steps")
        session.unanswered += self.is_turn
        try:
            if hold := await self._hold():
                await self._forward(Call(self.model, hold, self.terms))
        finally:
            session.unanswered -= self.is_turn and not self.settled

    def _ask(self, input_tokens: int) -> Ask:
        terms, held = self.terms, self.runtime.meter.tiers.to_hold(self.model)
        return worst_case(
            held,
            input_tokens,
            self.model.max_output if terms.max_output is None else terms.max_output,
            service_tier=held.service_tier,
            long_cache=terms.long_cache,
            choices=terms.choices,
            min_output=terms.min_output,
        )

    async def _hold(self) -> Hold | None:
        """None if the client gave up waiting."""
        session, storage, counted = self.session, self.runtime.storage, False
        if not self.terms.unbounded:
            size = input_bound.from_size(
                self.size, request_bounds.extended(self.body, self.wire.history, session.answered)
            )
        elif self.model.context_window:
            size = input_bound.from_size(max(self.size, self.model.context_window))
        else:
            await self.runtime.writer.submit(session.write(self.steps))
            self.steps, counted = (), True
            if not (size := await self._count()):
                raise cannot_price(f"content from elsewhere, with no context_window set for {self.model.spec}")
        while True:
            ask, write, self.steps = self._ask(size), session.write(self.steps), ()
            outcome = await self.runtime.meter.hold(write, session.run.limit_keys, ask, self.exchange.is_gone)
            if outcome.lost:
                session.stop("Its run was cancelled or taken over.")
                raise LeaseLost(session.lease.run_id)
            if outcome.attention:
                await check_in(self.runtime, session)
                request_bounds.mask(self.body, session.masker)
            elif outcome.refusal is None:
                return outcome.hold
            elif not counted and outcome.refusal.why != "unpriced" and 0 < (exact := await self._count()) < size:
                size, counted = exact, True
            else:
                tell, session.tells, session.ask = session.tells, False, ask
                reason = await storage.write(program_runs.refuse_call, session.lease, outcome.refusal, ask, tell=tell)
                _stop(session, reason, "unpriced_model" if outcome.refusal.why == "unpriced" else None)

    async def _count(self) -> int:
        """The bound by the provider's own count, or 0."""
        clients, headers = self.runtime.clients, self.exchange.forwarded
        return await input_bound.from_provider(clients, self.model, self.wire, self.body, headers) or 0

    async def _forward(self, call: Call) -> None:
        exchange = self.exchange
        try:
            if exchange.is_gone():
                raise ProviderError("refused", "The program hung up before its call was sent.")
            self.wire.cap(self.body, self.model, call.hold.output_tokens // self.terms.choices)
            async with self.runtime.clients.open(
                self.model, self.wire.path, orjson.dumps(self.body), headers=exchange.forwarded, query=exchange.query
            ) as answer:
                if await answer.is_stream():
                    await self._pass_stream(call, answer)
                else:
                    body = answer.json(content := await answer.read(), self.wire)
                    await exchange.answer(answer.response.status, content, for_client(answer.headers))
                    await self._record(call, body)
        except ProviderError as error:
            await self._fail(call, error)
            raise
        except Invalid as error:
            await self._fail(call, ProviderError("refused", error.message))
            raise
        except BaseException:
            message = f"A call to {self.model.spec} was abandoned in flight."
            await self._fail(call, ProviderError("outage", message, billed="hold"))
            raise

    async def _pass_stream(self, call: Call, answer: Answer) -> None:
        """It is read to its end even if the program hangs up, since its usage is less than its hold."""
        exchange, stream, waiting = self.exchange, self.stream, b""
        while (events := await answer.events(stream)) is not None:
            waiting += events
            if stream.ended:
                break
            # Until there is data, an error can still get its own status. But a long wait needs its signs of life.
            if waiting and (stream.opened or time.perf_counter() - call.began > QUICK_SECONDS):
                await self._pass_events(answer, waiting)
                waiting = b""
        if stream.error is None and not stream.complete:
            answer.check(stream, self.wire)  # the program gets an error, and not an end that looks clean
        if stream.error is None or stream.started or exchange.begun:
            await self._pass_events(answer, waiting, last=True)
        if stream.error is not None:
            answer.check(stream, self.wire)
        await self._record(call, stream.body())
        await answer.drain()

    async def _pass_events(self, answer: Answer, events: bytes, *, last: bool = False) -> None:
        if not self.exchange.begun:
            headers = for_client(answer.headers) | {"content-type": "text/event-stream; charset=utf-8"}
            await self.exchange.begin(answer.response.status, headers)
        await self.exchange.write(events, last=last)

    async def _record(self, call: Call, body: Json) -> None:
        """The program already has the reply. This is queued before its next call can be, with no wait between."""
        session = self.session
        try:
            reply = self.wire.parse(body)
        except MALFORMED:
            text = one_line(session.masker.text(str(body)), 1000)
            reply = Reply(reasoning=f"Remit could not read this reply. {text}", usage=self.wire.usage(body))
        if reply.usage and not self.terms.unbounded:
            unseen = reply.usage.output if reply.message.opaque else 0
            measured = input_bound.Measured(self.size, reply.usage.input + unseen)
            session.answered.append(request_bounds.Answered(self.body, measured))
        self.runtime.meter.tiers.note(self.model, reply.usage)
        bill = call.bill(reply.usage)
        session.retry_ask = self._retry_ask(call.hold) if reply.stop == "length" else None
        if self.is_turn:
            await self._settle(call, *session.traffic.of_reply(reply, bill, session.masker))
        else:
            await self._settle(call, new_step(StepType.THOUGHT, content=session.masker.text(reply.reasoning), **bill))

    def _retry_ask(self, hold: Hold) -> Ask | None:
        ask, cap = self._ask(hold.input_tokens), hold.output_tokens // self.terms.choices
        return replace(ask, min_output=cap + FLOOR_TOKENS) if cap < ask.max_output else None

    async def _fail(self, call: Call, error: ProviderError) -> None:
        """Book a call that gave no whole reply, with as much of it as came."""
        if self.settled:
            return
        masker, body = self.session.masker, self.stream.body()
        step = self.failure = call.failure(error, masker.text(error.message)[:2000])
        step["extra"] = {"status": error.status}
        if usage := self.wire.usage(body):
            is_final = self.stream.has_final_usage and error.billed != "nothing"
            step |= call.bill(usage) if is_final else {"usage": usage.raw}
        with contextlib.suppress(*MALFORMED):
            if said := self.wire.parse(body).message.text:
                step["content"] += f" It had said: {masker.text(said)}"
        await self._settle(call, step)

    async def _settle(self, call: Call, *steps: Step) -> None:
        self.settled = True
        self.session.unanswered -= self.is_turn
        await self.runtime.meter.settle(self.session.write(steps, call.hold))
