"""Where a model's requests go, with which headers, and through which proxy."""

import ssl
import urllib.request
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from yarl import URL

from remit.domain.errors import Invalid
from remit.providers import headers
from remit.providers.catalog import Model


@dataclass(frozen=True, slots=True)
class Endpoint:
    base: URL
    headers: dict[str, str] = field(repr=False)
    options: dict[str, Any] = field(repr=False)  # for aiohttp
    _urls: dict[str, URL] = field(default_factory=dict)

    def url(self, path: str, *, remember: bool) -> URL:
        url = self._urls.get(path) or self.base.with_path(self.base.path.rstrip("/") + path, keep_query=True)
        if remember:
            self._urls[path] = url
        return url


def endpoint_of(model: Model) -> Endpoint:
    """Raises `Invalid` if no request could be sent."""
    base = _url(model.base_url)
    if base.scheme not in ("http", "https") or not base.host:
        source = model.provider.base_url_env or f"base_url of [providers.{model.provider.id}]"
        raise Invalid(f"The base URL of {model.spec} is not a URL. Make {source} start with https:// or http://.")
    own = headers.for_model(model)
    if (base.raw_user or base.raw_password) and "authorization" in own:
        raise Invalid(f"The base URL of {model.spec} has a user and password, which can't go with a key. Remove one.")
    options: dict[str, Any] = {"ssl": _system_trust()} if base.scheme == "https" else {}
    if model.provider.id == "local":  # it answers one call at a time, and closes the connection if it dies
        import aiohttp

        options["timeout"] = aiohttp.ClientTimeout(connect=30)
    if not (base.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(base.host)):
        options["proxy"] = _proxy(base.scheme)
    return Endpoint(base, own, options)


def _url(text: str) -> URL:
    try:
        return URL(text.strip())
    except ValueError:
        return URL()


def _proxy(scheme: str) -> URL | None:
    """Without a scheme it is an HTTP proxy, as curl and the official SDKs take it."""
    if not (given := urllib.request.getproxies().get(scheme, "").strip()):
        return None
    proxy = _url(given if "://" in given else f"http://{given}")
    if proxy.scheme not in ("http", "https") or not proxy.host or "@" in proxy.raw_path_qs + proxy.raw_fragment:
        raise Invalid(  # which doesn't quote it, since it may hold a password
            f"{scheme.upper()}_PROXY is not the address of an HTTP proxy. Write http://HOST:PORT or "
            "http://USER:PASSWORD@HOST:PORT, with any punctuation in the password percent-encoded."
        )
    return proxy


@cache
def _system_trust() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
