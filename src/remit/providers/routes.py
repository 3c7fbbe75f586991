"""A route is an endpoint, a key and a model. Its troubles are shared by every call that takes it."""

import hashlib
import re
from typing import NamedTuple

from remit.providers.catalog import Model

_PRIVATE_PARTS = re.compile(r"(?<=//)[^/]*@|[?#].*")  # of a URL


class Route(NamedTuple):
    id: str
    provider: str
    model: str
    endpoint: str


def route_of(model: Model) -> Route:
    url = "" if model.provider.id == "local" else model.base_url.strip().rstrip("/")  # its port is new each time
    digest = hashlib.sha256(repr((model.provider.id, url, model.api_key, model.name)).encode()).hexdigest()
    return Route(digest[:12], model.provider.id, model.spec, _PRIVATE_PARTS.sub("", url))
