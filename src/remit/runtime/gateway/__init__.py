"""The gateway: any program that speaks one of the dialects gets a hard budget and a trace, and no provider key."""

from remit.runtime.gateway.asgi import Gateway as app
from remit.runtime.gateway.serving import environment, serving
from remit.runtime.gateway.session import Session, attached, halt

__all__ = ["Session", "app", "attached", "environment", "halt", "serving"]
