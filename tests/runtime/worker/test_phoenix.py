"""Export to a real OpenTelemetry back end, Arize Phoenix."""

import contextlib
import os
import subprocess
import sys

import httpx2
import pytest

from tests.support.postgres import free_port
from tests.support.provider import call, say, turns
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]
PHOENIX = ("arize-phoenix==20.26.1", "opentelemetry-sdk==1.45.3")  # it fails to import with 1.46
# Its gRPC listener takes every address, whatever the host is set to, and has no switch.
SERVE = """
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main
GrpcServer._disabled = property(lambda _: True, lambda *_: None)
main()
"""
TRACE = """query ($id: String!) { getTraceByOtelId(traceId: $id) {
    rootSpan { name spanKind cumulativeTokenCountPrompt cumulativeTokenCountCompletion }
    spans(first: 50) { edges { node { spanKind } } }
} }"""


@pytest.fixture
def python(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", venv := tmp_path / "venv"], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "--no-compile", *PHOENIX], check=True)
    return venv / "bin/python"


@pytest.fixture
def phoenix(python, tmp_path):
    port = free_port()
    settings = {"HOST": "127.0.0.1", "PORT": port, "WORKING_DIR": tmp_path / "phoenix"}
    settings |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **{f"PHOENIX_{k}": str(v) for k, v in settings.items()}}
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def ready():
        assert process.poll() is None
        with contextlib.suppress(httpx2.TransportError):
            return client.get("/healthz").is_success

    with subprocess.Popen([python, "-c", SERVE, "serve"], env=env) as process, client:
        try:
            wait_for(ready, "Phoenix", timeout=400)
            yield client
        finally:
            process.kill()


def test_phoenix_shows_a_run_with_its_token_totals_whether_sent_afterwards_or_live(phoenix, cli, provider):
    provider.script = turns(call("calculate", expression="6*7"), say("42", tokens=7))
    url = str(phoenix.base_url)

    later = cli.json("run", "What is 6 times 7?")
    cli("runs", "export", later["id"], "--endpoint", url, "--content")
    live = cli.json("run", "And once more?", env={"REMIT_OTLP_ENDPOINT": url})

    def shown(run):
        asked = {"query": TRACE, "variables": {"id": run["id"].replace("-", "")}}
        trace = phoenix.post("/graphql", json=asked).json()["data"]["getTraceByOtelId"]
        return trace and len(trace["spans"]["edges"]) == 4 and trace

    for run in (later, live):
        trace = wait_for(lambda run=run: shown(run), "the trace")
        root = trace["rootSpan"]
        assert root["cumulativeTokenCountPrompt"] == run["input_tokens"] > 0
        assert root["cumulativeTokenCountCompletion"] == run["output_tokens"] == 27
        assert sorted(edge["node"]["spanKind"] for edge in trace["spans"]["edges"]) == ["agent", "llm", "llm", "tool"]
