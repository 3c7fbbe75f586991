"""Remit runs teams of LLM agents on a budget that holds."""

from importlib import import_module
from typing import TYPE_CHECKING

from remit import _requirements

if TYPE_CHECKING:
    from remit.domain.attachments import File
    from remit.domain.errors import RemitError
    from remit.interfaces.python_agents import Agent
    from remit.interfaces.sdk import Remit
    from remit.runtime.core.tool import idempotency_key
    from remit.runtime.tools.python import tool
    from remit.runtime.tools.signatures import Context
    from remit.services.core.views import Goal, Run

__all__ = ["Agent", "Context", "File", "Goal", "Remit", "RemitError", "Run", "idempotency_key", "tool"]
__version__ = "0.1.0"

_requirements.check()

# Loaded on first use, so that `remit --help` doesn't pay for the runtime.
_HOMES = {
    "Agent": "remit.interfaces.python_agents",
    "Context": "remit.runtime.tools.signatures",
    "File": "remit.domain.attachments",
    "Goal": "remit.services.core.views",
    "Remit": "remit.interfaces.sdk",
    "RemitError": "remit.domain.errors",
    "Run": "remit.services.core.views",
    "idempotency_key": "remit.runtime.core.tool",
    "tool": "remit.runtime.tools.python",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'remit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
