"""Remit runs teams of LLM agents on a budget that holds."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from remit.domain.errors import RemitError
    from remit.interfaces.sdk import Remit
    from remit.runtime.definitions import Agent, tool
    from remit.runtime.tools.base import idempotency_key
    from remit.services.views import Goal, Run

__all__ = ["Agent", "Goal", "Remit", "RemitError", "Run", "idempotency_key", "tool"]
__version__ = "0.1.0"

# Loaded on first use, so that `remit --help` doesn't pay for the runtime.
_HOMES = {
    "Agent": "remit.runtime.definitions",
    "Goal": "remit.services.views",
    "Remit": "remit.interfaces.sdk",
    "RemitError": "remit.domain.errors",
    "Run": "remit.services.views",
    "idempotency_key": "remit.runtime.tools.base",
    "tool": "remit.runtime.definitions",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'remit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
