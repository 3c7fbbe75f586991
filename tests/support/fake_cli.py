"""A stand-in for someone's agent program: `python fake_cli.py CODE [ARGUMENT...]` runs CODE with these names."""

import json
import os
import sys
import time
from os import environ
from urllib.request import Request, urlopen


def post(url, body, token=None):
    headers = {
        "authorization": f"Bearer {token or environ['REMIT_RUN_TOKEN']}",
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
    }
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def ask(words, **options):
    body = {"model": environ["REMIT_RUN_MODEL"], "messages": [{"role": "user", "content": words}], **options}
    return post(f"{environ['OPENAI_BASE_URL']}/chat/completions", body)["choices"][0]["message"]["content"]


def mcp(method, token=None, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return post(environ["REMIT_MCP_URL"], message, token)["result"]


def use(tool, **arguments):
    return "\n".join(part["text"] for part in mcp("tools/call", name=tool, arguments=arguments)["content"])


def emit(kind, **event):
    print(json.dumps({"type": kind, **event}), flush=True)


def wait_for_file(name):
    while not os.access(name, os.F_OK):
        time.sleep(0.02)


if __name__ == "__main__":
    exec(sys.argv[1])
