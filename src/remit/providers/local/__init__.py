"""Embedded models. Each is served by a child process, which lives as long as this one."""

import atexit
import contextlib
import importlib.util
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import orjson

from remit.domain.errors import Invalid
from remit.domain.text import one_line
from remit.providers.catalog import Model
from remit.settings import Settings

DEFAULT_WINDOW = 8192  # memory grows with the window, so a model gets its full one only when asked
# OpenMP's default is to spin for milliseconds while it waits, which starves the threads that it waits for
# as soon as the machine has other work.
_THREADING = {"GOMP_SPINCOUNT": "10000"}


class _Server:
    def __init__(self, model: Model, path: Path) -> None:
        self.key = secrets.token_urlsafe(32)
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(
                # -P, since agents can write to the current folder and nothing may be imported from it.
                [sys.executable, "-P", "-m", "remit.providers.local.server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_THREADING | dict(os.environ),
                start_new_session=True,  # Ctrl-C must leave it to finish the calls in flight
            )
            atexit.register(self.stop)
            order = {"path": str(path), "key": self.key, "window": model.context_window, "at_most": DEFAULT_WINDOW}
            assert self.process.stdin and self.process.stdout
            with self.process.stdout, contextlib.suppress(BrokenPipeError):
                os.write(self.process.stdin.fileno(), orjson.dumps(order) + b"\n")
                if ready := self.process.stdout.readline():
                    self.facts = orjson.loads(ready)
                    return
            self.stop()
            log.seek(0)
            raise Invalid(
                f"{model.spec} could not be loaded: {one_line(log.read().decode(errors='replace'), 400)} "
                f"Check that {path} is a whole GGUF chat model, and that it fits in memory.",
                code="local_model",
            )

    def stop(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


_servers: dict[tuple[str, int | None], _Server] = {}
_starting = threading.Lock()


def fetch(model: Model) -> Path:
    """The model's GGUF file, downloaded and converted if this is its first use."""
    if importlib.util.find_spec("xllamacpp") is None:
        raise Invalid(f"{model.spec} needs Remit's `local` extra. Install it, or name another model.", code="no_model")
    from remit.providers.local import weights

    return weights.find(model.name)


def start(model: Model, settings: Settings) -> Model:
    """The model with the address, key and limits of its server, which is started unless it is running."""
    with _starting:
        server = _servers.get(key := (model.name, model.context_window))
        if server is None or server.process.poll() is not None:
            server = _servers[key] = _Server(model, fetch(model))
    window, config = server.facts["window"], settings.models.get(model.spec)
    return replace(
        model,
        base_url=f"{server.facts['url']}/v1",
        api_key=server.key,
        context_window=window,
        max_output=(config and config.max_output_tokens) or min(model.max_output, window // 8),
        native_tools=server.facts["tools"] if model.native_tools is None else model.native_tools,
    )
