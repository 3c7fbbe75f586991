"""Seeing a harness's call through its provider's trouble. Other programs get the provider's errors as they come."""

import asyncio
from collections.abc import Callable
from functools import partial

from remit.domain.grants import CODING_CLIS
from remit.providers.catalog import Model
from remit.providers.routes import route_of
from remit.providers.types import ProviderError
from remit.runtime.core import availability
from remit.runtime.core.availability import Availability
from remit.runtime.core.context import Runtime
from remit.runtime.gateway.exchange import Exchange
from remit.runtime.gateway.metered_call import MeteredCall, check_in
from remit.runtime.gateway.session import Session
from remit.services.execution import provider_waits

HARNESSES = ("command", *CODING_CLIS)
_RESUMABLE_SECONDS = 30  # then it is stopped, which frees its memory and its turn with the folder


async def call_patiently(
    runtime: Runtime, session: Session, exchange: Exchange, model: Model, new_call: Callable[[], MeteredCall]
) -> None:
    """The program's request stays open, and is sent again once a probe has passed."""
    provider = Availability(runtime, session, partial(check_in, runtime, session), exchange.is_gone)
    failures = list(session.broken_streams)
    while True:
        if availability.is_in_doubt(session, model):
            session.stalled_on = model
            await _until_ready(runtime, session, provider, model)
            await provider.back_off(model, failures)
        session.stalled_on, call = None, new_call()
        try:
            await call.run()
        except ProviderError as error:
            if not (call.failure and (trouble := availability.trouble_in(error, session.masker))):
                raise
            failures.append({**call.failure, "extra": {"retryable": trouble.status.value}})
            if not await provider.report(model, trouble, failures):
                raise
            session.stalled_on = model
            if exchange.begun or exchange.is_gone():  # only the program can ask again
                session.broken_streams = failures
                raise
        else:
            session.broken_streams = []
            return


async def _until_ready(runtime: Runtime, session: Session, provider: Availability, model: Model) -> None:
    resumable, route, noted = session.run.harness in CODING_CLIS, route_of(model), False
    patience = runtime.settings.outage_patience_seconds
    try:
        while not await provider.first_ready([model]):
            reason, seconds = await provider.call(provider_waits.note_wait, route)
            noted = True
            if provider.gives_up() or seconds > (min(_RESUMABLE_SECONDS, patience) if resumable else patience):
                if resumable:
                    session.stop(reason)
                raise ProviderError("outage", reason)
            await asyncio.sleep(0.5)
    finally:
        if noted:
            await provider.call(provider_waits.end_wait)
