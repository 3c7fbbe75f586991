import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from remit import Agent, Remit, RemitError
from remit.services.operations import runs
from tests.support.provider import Reply, call, say, turns
from tests.support.teams import plan, task

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
CLERK = Agent("clerk", system_prompt="PRIVATE rules", tools=["calculate"])
SCRIPT = turns(
    Reply("PRIVATE thought", calls=[("calculate", {"expression": "1+1"})]),
    call("calculate", expression="PRIVATE"),
    say("PRIVATE answer"),
)


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/v1/traces":
                server.spans += [s for r in request.resource_spans for scope in r.scope_spans for s in scope.spans]
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def tokens(spans):
    return sum(a.value.int_value for span in spans for a in span.attributes if a.key.startswith("gen_ai.usage."))


async def test_a_run_is_one_trace_with_its_tokens_and_without_its_words(remit, provider, collector):
    provider.script = SCRIPT
    run = await remit.run(CLERK, "PRIVATE prompt")

    printed = await remit.export(run, endpoint=collector.url)

    root, *children = collector.spans
    assert [span.name for span in collector.spans] == [
        "invoke_agent clerk",
        *["chat scripted", "execute_tool calculate"] * 2,
        "chat scripted",
    ]
    assert {span.trace_id.hex() for span in collector.spans} == {run.id.replace("-", "")}
    assert {span.parent_span_id for span in children} == {root.span_id}
    assert all(root.start_time_unix_nano <= s.start_time_unix_nano <= s.end_time_unix_nano for s in children)
    assert [span.status.code for span in children] == [0, 0, 0, 2, 0]
    assert tokens(collector.spans) == provider.tokens
    assert "PRIVATE" not in str(collector.spans) + json.dumps(printed)
    listed = printed["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert [span["spanId"] for span in listed] == [span.span_id.hex() for span in collector.spans]
    whole = json.dumps(await remit.export(run, content=True))
    assert all(f"PRIVATE {word}" in whole for word in ("rules", "prompt", "thought", "answer"))


@sqlite_only
async def test_a_forks_trace_holds_only_its_own_work(remit, provider, collector):
    provider.script = SCRIPT
    fork = await remit.fork(await remit.run(CLERK, "Add."), 5)

    await remit.export(fork, endpoint=collector.url)

    assert [span.name for span in collector.spans] == ["invoke_agent clerk", "chat scripted"]


async def test_a_goal_is_exported_live_as_one_trace(database_url, provider, collector, monkeypatch):
    monkeypatch.setenv("REMIT_OTLP_ENDPOINT", collector.url)

    goal = await Remit().delegate(plan(task("a"), task("b", after=["a"]), title="PRIVATE job"))

    spans = {span.span_id: span for span in collector.spans}
    assert sorted(span.name for span in spans.values()) == [
        *["chat scripted"] * 2,
        *["invoke_agent ann"] * 2,
        f"invoke_workflow goal-{goal.id}",
    ]
    assert len({span.trace_id for span in spans.values()}) == 1
    assert sum(span.parent_span_id not in spans for span in spans.values()) == 1
    assert tokens(collector.spans) == goal.spent_tokens
    assert "private" not in str(collector.spans).lower()


@sqlite_only
async def test_nothing_is_sent_unless_remit_itself_is_told_to(database_url, provider, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)

    await Remit().export(await Remit().run(CLERK, "Hello."))

    assert collector.spans == []


@sqlite_only
async def test_a_collector_that_refuses_costs_no_work(database_url, provider, collector, monkeypatch):
    monkeypatch.setenv("REMIT_OTLP_ENDPOINT", f"{collector.url}/wrong")

    run = await Remit().run(CLERK, "Hello.")

    assert (await Remit().read(runs.get, run.id)).status == "succeeded"
    with pytest.raises(RemitError, match="didn't take the trace"):
        await Remit().export(run, endpoint=f"{collector.url}/wrong")
