"""The child process that serves one model on loopback. It reads an order, says where it listens, and waits.

It exits when its standard input closes, so it never outlives its parent, however that ends.
"""

import json
import os
import sys
import urllib.request
from typing import Any

import xllamacpp

_PROMPT_CACHE_MIB = 2048


def serve(order: dict[str, Any]) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = order["path"]
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [order["key"]]
    params.n_ctx = order["window"] or order["at_most"]  # llama.cpp lowers it to what the model was trained for
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.ui = params.endpoint_slots = params.warmup = False
    params.default_template_kwargs = {"enable_thinking": "false"}  # on a CPU, a thought takes minutes
    params.verbosity = 1  # errors only
    return xllamacpp.Server(params)


def describe(url: str, key: str) -> dict[str, Any]:
    request = urllib.request.Request(f"{url}/props", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        props = json.load(response)
    # SmolLM3's template lists tools, but drops the calls that the model has already made.
    tools = all(props["chat_template_caps"][name] for name in ("supports_tools", "supports_tool_calls"))
    return {"url": url, "window": props["default_generation_settings"]["n_ctx"], "tools": tools}


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    answer = os.dup(1)
    os.dup2(2, 1)  # whatever llama.cpp prints goes to the log
    try:
        server = serve(order)
    except RuntimeError as error:
        sys.exit(f"{error}.")
    os.write(answer, json.dumps(describe(server.listening_address, order["key"])).encode() + b"\n")
    sys.stdin.buffer.read()
    os._exit(0)  # without waiting for a reply that no one will read


if __name__ == "__main__":
    main()
