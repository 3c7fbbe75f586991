"""Health, Prometheus metrics, and the log of requests."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remit.insight import gauges
from remit.interfaces.http.caller import Who
from remit.store.transaction import Tx

log = logging.getLogger("remit.http")
router = APIRouter(include_in_schema=False)
_SECONDS = Histogram(
    "remit_http_request_seconds",
    "Time until a response's headers, in this process.",
    ["route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10),
)


class Observer:
    """Requests go by their route's name and not their path, which may hold a login token."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def observed(message: Message) -> None:
            if message["type"] == "http.response.start":
                _record(scope, message["status"], time.perf_counter() - started)
            await send(message)

        try:
            await self._app(scope, receive, observed)
        except Exception:
            _record(scope, 500, time.perf_counter() - started)
            raise


def _record(scope: Scope, status: int, seconds: float) -> None:
    route = getattr(scope.get("route"), "name", None) or "none"
    _SECONDS.labels(route, status).observe(seconds)
    level = logging.ERROR if status >= 500 else logging.DEBUG
    if log.isEnabledFor(level):
        about = {name: value for name, value in scope.get("path_params", {}).items() if name.endswith("_id")}
        if actor := scope.get("state", {}).get("actor"):
            about |= {"user_id": actor.user_id, "agent_id": actor.agent_id}
        about |= {"route": route, "status": status, "latency_ms": round(seconds * 1000, 1)}
        log.log(level, "%s %s: %s", scope["method"], route, status, extra=about)


@dataclass
class _Installation:
    figures: gauges.Gauges

    def collect(self) -> Iterator[GaugeMetricFamily]:
        figures = self.figures
        for noun, counts in (("runs", figures.runs), ("goals", figures.goals)):
            family = GaugeMetricFamily(f"remit_{noun}", f"The {noun} in each status.", labels=["status"])
            for status, count in counts.items():
                family.add_metric([status], count)
            yield family
        for name, meaning, value in (
            ("queue_age_seconds", "Age of the oldest run that waits for a worker.", figures.queue_age_seconds),
            ("pending_approvals", "Approvals that wait for a person.", figures.pending_approvals),
            ("quarantined_agents", "Agents that wait for their owner to release them.", figures.quarantined_agents),
            ("unsent_webhooks", "Notifications that are still to be delivered.", figures.unsent_webhooks),
            ("spent_dollars", "Cost of all runs that have a price.", figures.spent_micros / 1e6),
            ("estimated_dollars", "The part of the cost that is an estimate.", figures.estimated_micros / 1e6),
            ("spent_tokens", "Tokens of all runs.", figures.spent_tokens),
        ):
            yield GaugeMetricFamily(f"remit_{name}", meaning, value)


@router.get("/metrics")
async def metrics(who: Who) -> Response:
    installation = _Installation(await who.read(gauges.read))
    return Response(generate_latest(installation) + generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/healthz")
async def health(request: Request) -> dict[str, str]:
    """503 while the database can't be reached."""
    await request.state.storage.read(Tx.db_time)
    return {"status": "ok"}
