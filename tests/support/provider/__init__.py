"""A scripted model provider. It speaks real HTTP, keeps its own bill, and refuses what real providers refuse."""

from tests.support.provider.script import Drop, Hang, NoCredit, Page, Refuse, Reply, Reset, Seen, call, say, turns
from tests.support.provider.server import INPUT_RATE, KEY, MODEL, MODELS, OUTPUT_RATE, Provider

__all__ = [
    "INPUT_RATE",
    "KEY",
    "MODEL",
    "MODELS",
    "OUTPUT_RATE",
    "Drop",
    "Hang",
    "NoCredit",
    "Page",
    "Provider",
    "Refuse",
    "Reply",
    "Reset",
    "Seen",
    "call",
    "say",
    "turns",
]
