"""The delay that the gateway adds to a 50 KB call, beside LiteLLM's proxy, over calling the instant model directly.

Remit holds and settles each call, and stores its steps, with fsync. LiteLLM runs with no database, so with no budget.
"""

import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.kit import clean_home, empty_databases, instant_model, report
from tests.support.command import REMIT
from tests.support.postgres import free_port
from tests.support.waiting import wait_for

LITELLM = "litellm[proxy]==1.108.36"
LITELLM_VENV = Path(__file__).parents[1] / ".venv-litellm"
_FETCHED = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
OFFLINE = ("LITELLM_TELEMETRY_DISABLED", *(f"LITELLM_LOCAL_{name}" for name in _FETCHED))
WARM_UP, CALLS, ROUNDS = 20, 100, 5
PROXY_KEY = "sk-benchmark-only-0123456789abcdef"
TELL_AND_WAIT = 'echo "$OPENAI_BASE_URL $OPENAI_API_KEY"; cat'


def body(number):
    """An agent 25 turns in, with 2 KB in each tool result."""
    messages = [{"role": "user", "content": f"Question {number}, turns=0"}]
    for turn in range(25):
        function = {"name": "lookup", "arguments": json.dumps({"key": f"k{turn}"})}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": f"call_{turn}", "content": f"Line {turn} of what it found.\n" * 72},
        ]
    return json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()


def timed(base_url, key, numbers):
    """Milliseconds for each call, made back to back on one connection."""
    url, spans = urlsplit(base_url), []
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
        for request in [body(number) for number in numbers]:
            began = time.perf_counter()
            connection.request("POST", f"{url.path}/chat/completions", request, headers)
            answer = connection.getresponse().read()
            spans.append(1000 * (time.perf_counter() - began))
            assert json.loads(answer)["choices"][0]["message"]["content"] == "done", answer
    return spans


@contextlib.contextmanager
def remit(database_url):
    command, env = [REMIT, "exec", "--budget", "100", "--", "sh", "-c", TELL_AND_WAIT], dict(os.environ)
    env["REMIT_DATABASE_URL"] = database_url
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()


def install_litellm():
    if not (LITELLM_VENV / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", LITELLM_VENV], check=True)
        subprocess.run([LITELLM_VENV / "bin/pip", "install", "-q", LITELLM], check=True)
        (LITELLM_VENV / "installed").touch()


@contextlib.contextmanager
def litellm(folder, model_url):
    model = {"model": "openai/gpt-4o-mini", "api_base": model_url, "api_key": "unused"}
    config = {
        "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": model}],
        "general_settings": {"master_key": PROXY_KEY},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    port = free_port()
    command = [LITELLM_VENV / "bin/litellm", "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    env = {**os.environ, **dict.fromkeys(OFFLINE, "True"), "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)

    def listening():
        assert process.poll() is None, "LiteLLM's proxy did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening, timeout=300)
        yield f"http://127.0.0.1:{port}/v1", PROXY_KEY
    finally:
        process.kill()
        process.wait()


def measure():
    install_litellm()
    with (
        clean_home() as folder,
        empty_databases(folder) as database,
        instant_model() as model_url,
        litellm(folder, model_url) as peer,
        remit(database("sqlite")) as one,
        remit(database("postgres")) as two,
    ):
        routes = {"direct": (model_url, "unused"), "remit, sqlite": one, "remit, postgres": two, "litellm": peer}
        spans = {name: [] for name in routes}
        for first in range(0, ROUNDS * 1000, 1000):  # in turns, so that drift reaches all alike
            for name, route in routes.items():
                spans[name] += timed(*route, range(first, first + WARM_UP + CALLS))[WARM_UP:]
    direct = statistics.median(spans.pop("direct"))
    added = {f"{name}, added_p50_ms": round(statistics.median(each) - direct, 2) for name, each in spans.items()}
    return {"request_bytes": len(body(0)), "direct, p50_ms": round(direct, 2), **added}


if __name__ == "__main__":
    report(measure())
