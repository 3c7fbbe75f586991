"""The headers of a request to a provider: Remit's, the operator's, and those that a program may add."""

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from remit.domain.errors import Invalid
from remit.providers.catalog import Model, Provider

# The newer version refuses `temperature`, which users' options may set, and compatible servers know this one.
ANTHROPIC_VERSION = "2023-06-01"
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_NAME, _VALUE = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+"), re.compile(r"[^\x00-\x08\n-\x1f\x7f\ud800-\udfff]*")
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.I)
_SET_BY_HTTP = ("content-length", "transfer-encoding", "connection")
_PROXY_ENVS = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
_LISTS = ("anthropic-beta", "openai-beta")
# Masking a date or an app's name would garble the files that agents read.
_PUBLIC = (*_LISTS, "anthropic-version", "accept", "content-type", "user-agent", "http-referer", "x-title")


def for_model(model: Model) -> dict[str, str]:
    """Names are in lower case. Raises `Invalid` for one that can't be sent."""
    provider, key = model.provider, model.api_key
    headers = {"content-type": "application/json", "user-agent": "remit"}
    if provider.dialect == "anthropic":
        headers |= {"anthropic-version": ANTHROPIC_VERSION} | ({"x-api-key": key} if key else {})
    elif key:
        headers["authorization"] = f"Bearer {key}"
    if provider.id == "openai":
        headers |= {name: value for name, env in _OPENAI_ACCOUNT.items() if (value := os.environ.get(env, "").strip())}
    headers |= _added(provider)
    for name, value in headers.items():
        if not (_NAME.fullmatch(name) and _VALUE.fullmatch(value)) or name in _SET_BY_HTTP:
            which = f"The header {name}" if _NAME.fullmatch(name) else "A header"  # a bad name may hold its value
            sources = [*provider.key_envs[:1], provider.headers_env, f"the headers of [providers.{provider.id}]"]
            raise Invalid(
                f"{which} can't be sent to {model.spec}. A name has no spaces, a value is one line, and Remit sets "
                f"{', '.join(_SET_BY_HTTP)}. Check {' and '.join(filter(None, sources))}."
            )
    return headers


def merged(own: Mapping[str, str], forwarded: Mapping[str, str]) -> dict[str, str]:
    """A program chooses the format that it reads. The operator chooses the rest, such as the account."""
    headers = {**forwarded, **own}
    headers |= {name: forwarded[name] for name in ("anthropic-version", "user-agent") if name in forwarded}
    return headers | {name: f"{own[name]},{forwarded[name]}" for name in _LISTS if name in own and name in forwarded}


def secrets(provider: Provider) -> Iterator[tuple[str, str]]:
    """The values that the operator added, each with a name to show in its place."""
    for name, value in _added(provider).items():
        if name not in _PUBLIC:
            yield name.upper().replace("-", "_") if _NAME.fullmatch(name) else "HEADER", _SCHEME.sub("", value)


def proxy_passwords() -> Iterator[tuple[str, str]]:
    """They go to the proxy in a header."""
    for env in _PROXY_ENVS:
        if password := os.environ.get(env, "").split("://", 1)[-1].rpartition("@")[0].partition(":")[2]:
            yield from (("PROXY_PASSWORD", password), ("PROXY_PASSWORD", unquote(password)))


def _added(provider: Provider) -> dict[str, str]:
    """The variable has a `Name: value` on each line, as the official SDKs read it. The config wins."""
    given = os.environ.get(provider.headers_env, "") if provider.headers_env else ""
    if not (given or provider.headers):
        return {}
    lines = given.split("\n")
    pairs = [*(line.split(":", 1) for line in lines if ":" in line), *provider.headers]
    return {name.strip().lower(): value.strip() for name, value in pairs}
