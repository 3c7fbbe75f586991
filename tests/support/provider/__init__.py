"""A scripted model provider. It speaks real HTTP, keeps its own bill, and refuses what real providers refuse."""

from tests.support.provider.script import Drop, Refuse, Reply, Seen, call, say, turns
from tests.support.provider.server import INPUT_RATE, KEY, MODEL, MODELS, OUTPUT_RATE, Provider

__all__ = [
    "INPUT_RATE",
    "KEY",
    "MODEL",
    "MODELS",
    "OUTPUT_RATE",
    "Drop",
    "Provider",
    "Refuse",
    "Reply",
    "Seen",
    "call",
    "say",
    "turns",
]
