"""Sending spans over OTLP/HTTP: on request, or live as runs end."""

import contextlib
import importlib.util
import logging
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from remit.domain.errors import Invalid, RemitError
from remit.insight import spans
from remit.insight.spans import Span
from remit.store.database import Database

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

log = logging.getLogger("remit.otlp")
_SPANS_PER_REQUEST = 500
_RUNS_PER_BATCH = 100
_MAX_WAITING = 100_000
_FLUSH_SECONDS = 15


class Exporter:
    """The official exporter, so OTEL_EXPORTER_OTLP_HEADERS and its other variables apply."""

    def __init__(self, endpoint: str) -> None:
        if importlib.util.find_spec("opentelemetry") is None or importlib.util.find_spec("opentelemetry.sdk") is None:
            raise Invalid("Sending traces needs OpenTelemetry. Install Remit with its `otel` extra.")
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        if not endpoint.startswith(("http://", "https://")):
            raise Invalid("The OTLP endpoint is not a URL. Write one such as http://127.0.0.1:4318.")
        url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self.host = urlsplit(url).netloc.rpartition("@")[2]
        self._exporter = OTLPSpanExporter(url)

    def send(self, given: Sequence[Span]) -> None:
        from opentelemetry.sdk.trace.export import SpanExportResult

        for start in range(0, len(given), _SPANS_PER_REQUEST):
            batch = [_readable(span) for span in given[start : start + _SPANS_PER_REQUEST]]
            if self._exporter.export(batch) != SpanExportResult.SUCCESS:
                raise RemitError(
                    f"{self.host} didn't take the trace. Check that it serves OTLP over HTTP, "
                    "then send the trace again with `remit runs export`.",
                    code="export_failed",
                )


def _readable(span: Span) -> "ReadableSpan":
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

    def context(span_id: str) -> SpanContext:
        return SpanContext(int(span.trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))

    return ReadableSpan(
        span.name,
        context(span.span_id),
        context(span.parent_id) if span.parent_id else None,
        Resource(spans.resource()),
        span.attributes,
        kind=SpanKind.CLIENT if span.is_client else SpanKind.INTERNAL,
        status=Status() if span.error is None else Status(StatusCode.ERROR, span.error),
        start_time=span.start,
        end_time=span.end,
        instrumentation_scope=InstrumentationScope("remit", spans.resource()["service.version"]),
    )


@contextlib.contextmanager
def exporting(db: Database) -> Iterator[Callable[[str], None]]:
    """A function to call with each run that a worker puts down. Nothing is sent unless an endpoint is set."""
    if not db.settings.otlp_endpoint:
        yield lambda _: None
        return
    with contextlib.closing(_Live(db, db.settings.otlp_endpoint)) as live:
        yield live.add


class _Live:
    """Exports runs that have ended, on a thread of its own: a slow collector never holds up the work.

    The steps are the record. What can't be sent is logged and dropped, and can be exported later.
    """

    def __init__(self, db: Database, endpoint: str) -> None:
        self._db, self._exporter = db, Exporter(endpoint)
        self._waiting: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="remit-otlp", daemon=True)
        self._thread.start()

    def add(self, run_id: str) -> None:
        """This process is done with the run. It is exported if it has ended."""
        if self._waiting.qsize() < _MAX_WAITING:
            self._waiting.put(run_id)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(_FLUSH_SECONDS)

    def _work(self) -> None:
        batch: list[str | None] = []
        while None not in batch:
            batch = [self._waiting.get()]
            while len(batch) < _RUNS_PER_BATCH and not self._waiting.empty():
                batch.append(self._waiting.get())
            try:
                content = self._db.settings.otlp_content
                self._exporter.send(self._db.read(spans.of_ended, set(filter(None, batch)), content))
            except RemitError as error:
                log.warning(error.message)
            except Exception:
                log.exception("Exporting traces failed.")
