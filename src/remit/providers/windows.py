"""Asking a local server what window it runs a model with, which is often far less than the model could take."""

import asyncio
import contextlib
import re
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import orjson

from remit.providers import catalog
from remit.providers.catalog import Model
from remit.providers.clients import Clients
from remit.providers.types import ProviderError
from remit.settings import Settings

OLLAMA_DEFAULT = 4096  # the least that it picks for itself
_OLLAMA_PORT = re.compile(r":11434(/|$)")
_KEPT_SECONDS = 30  # a server can be started again with another window
_LOOK_SECONDS, _LOAD_SECONDS = 5, 300


def can_ask(model: Model) -> bool:
    """The embedded and the scripted models have no address, and know their windows."""
    return bool(model.provider.local and model.provider.base_url) or _is_ollama(model)


def _is_ollama(model: Model) -> bool:
    return model.provider.id == "ollama" or bool(_OLLAMA_PORT.search(model.base_url))


class Windows:
    def __init__(self, clients: Clients, settings: Settings) -> None:
        self._clients, self._settings = clients, settings
        self._known: dict[tuple[str, str], tuple[float, int | None, bool]] = {}
        self._asking: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def fit(self, model: Model) -> Model:
        """The model with its server's window, if that is smaller than the config says or the config is silent."""
        is_ollama = _is_ollama(model)
        async with self._asking[key := (model.base_url, model.name)]:
            until, window, truncates = self._known.get(key, (0, None, False))
            if time.monotonic() >= until:
                window, truncates = await self._ask(model, is_ollama)
                self._known[key] = (time.monotonic() + (_KEPT_SECONDS if window else 2), window, truncates)
        window = min(filter(None, [window, model.context_window]), default=None)
        if window is None and (is_ollama or truncates):
            window = OLLAMA_DEFAULT
        return replace(catalog.resolve(model.spec, self._settings, window), truncates=truncates) if window else model

    async def _ask(self, model: Model, is_ollama: bool) -> tuple[int | None, bool]:
        """The window, and whether the server drops what doesn't fit instead of refusing it."""
        root = replace(model, base_url=model.base_url.strip().rstrip("/").removesuffix("/v1"))
        if _dig(await self._json(root, "/api/ps"), "models") is not None:
            return await self._ask_ollama(root), True
        if is_ollama and (window := _configured(await self._json(root, "/api/show", {"model": model.name}))):
            return window, True
        if window := _count(_dig(await self._json(root, "/props"), "default_generation_settings", "n_ctx")):
            return window, False  # llama.cpp
        for path, field in (("/v1/models", "max_model_len"), ("/api/v0/models", "loaded_context_length")):
            listed = _dig(await self._json(root, path), "data")  # vLLM, then LM Studio
            if window := _count(_dig(_named(listed, "id", model.name), field)):
                return window, False
        return None, False

    async def _ask_ollama(self, root: Model) -> int | None:
        """Only a loaded model shows its window. Another client may have loaded it with a window that we won't get."""
        named = {"model": root.name}
        if root.name.endswith(("-cloud", ":cloud")):  # these run with all that they can take
            return _trained(await self._json(root, "/api/show", named))
        await self._json(root, "/api/generate", named | {"stream": False}, _LOAD_SECONDS)  # no prompt: it only loads
        loaded = _named(_dig(await self._json(root, "/api/ps"), "models"), "name", root.name)
        return _count(_dig(loaded, "context_length")) or _configured(await self._json(root, "/api/show", named))

    async def _json(self, root: Model, path: str, body: Any = None, seconds: float = _LOOK_SECONDS) -> Any:
        with contextlib.suppress(ProviderError, ValueError, TimeoutError):
            async with asyncio.timeout(seconds), self._clients.open(root, path, body and orjson.dumps(body)) as reply:
                return orjson.loads(await reply.read())
        return None


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _count(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None


def _named(listed: Any, key: str, name: str) -> Any:
    names = (name.lower(), f"{name.lower()}:latest")
    return (
        next((each for each in listed if str(_dig(each, key)).lower() in names), None) if type(listed) is list else None
    )


def _trained(shown: Any) -> int | None:
    return _count(_dig(shown, "model_info", f"{_dig(shown, 'model_info', 'general.architecture')}.context_length"))


def _configured(shown: Any) -> int | None:
    """The window in an Ollama model's own parameters."""
    found = re.search(r"^num_ctx\s+(\d{1,9})\b", str(_dig(shown, "parameters")), re.M)
    return min(int(found[1]), _trained(shown) or int(found[1])) if found else None
