"""Holding for the tier or region that a provider serves, where that is dearer than the one that was asked for."""

import asyncio
import time
from dataclasses import replace

from remit.providers.catalog import Model
from remit.providers.routes import route_of
from remit.providers.types import Usage
from remit.services.money import served_tiers
from remit.store.async_database import Storage, through_outages

_REGION = ":region"  # ends the key of a route that is served in one region
_FRESH_SECONDS = 1  # how late this process may learn what another has seen


class ServedTiers:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._known: dict[str, str] = {}
        self._unsaved: dict[str, str] = {}
        self._stale_at = 0.0
        self._lock = asyncio.Lock()

    async def refresh(self) -> None:
        if time.monotonic() >= self._stale_at:
            async with self._lock:
                if time.monotonic() >= self._stale_at:
                    self._known = await through_outages(lambda: self._storage.read(served_tiers.recent)) | self._unsaved
                    self._stale_at = time.monotonic() + _FRESH_SECONDS

    def note(self, model: Model, usage: Usage | None) -> None:
        if usage is None or usage.charged_micros:
            return
        if usage.regional:
            self._known[_route(model) + _REGION] = self._unsaved[_route(model) + _REGION] = "regional"
        if (tier := usage.service_tier) and model.is_dearer(tier, model.service_tier):
            held = self.to_hold(model).service_tier
            self._known[_route(model)] = self._unsaved[_route(model)] = (
                held if held and model.is_dearer(held, tier) else tier[:100]
            )

    async def save(self) -> None:
        if self._unsaved:
            async with self._lock:
                if tiers := dict(self._unsaved):
                    await through_outages(lambda: self._storage.write(served_tiers.record, tiers))
                    self._unsaved = {route: tier for route, tier in self._unsaved.items() if tiers.get(route) != tier}

    def to_hold(self, model: Model) -> Model:
        """The model in the dearest tier and region that its calls have been served in."""
        if not self._known:
            return model
        served = self._known.get(route := _route(model))
        if served and model.is_dearer(served, model.service_tier):
            model = replace(model, service_tier=served)
        return replace(model, regional=True) if route + _REGION in self._known else model


def _route(model: Model) -> str:
    """The default tier belongs to the key's project, and applies to a request that names none."""
    return f"{route_of(model).id}:{model.service_tier or ''}"
