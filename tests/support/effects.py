"""An `--app` whose tools leave traces in the current folder, so that tests can count what really happened."""

import time
from pathlib import Path

from remit import Agent, idempotency_key, tool


def _leave(name, line, wait_for):
    with Path(name).open("a") as file:
        file.write(f"{line}\n")
    time.sleep(0.02)
    while wait_for and not Path(wait_for).exists():
        time.sleep(0.02)


@tool
def append(line: str, wait_for: str = "") -> str:
    """Add a line to effects.txt. With `wait_for`, return only once that file exists."""
    _leave("effects.txt", line, wait_for)
    return f"added {line}"


@tool(idempotent=True)
def lookup(line: str, wait_for: str = "") -> str:
    """Like append, but safe to repeat. It notes its idempotency key in lookups.txt."""
    _leave("lookups.txt", idempotency_key(), wait_for)
    return f"found {line}"


@tool(requires_approval=True)
def publish(line: str) -> str:
    """Like append, with approval."""
    return append(line)


@tool
async def hog(wait_for: str) -> str:
    """Like append, but it blocks the event loop."""
    return append("hog", wait_for)


scribe = Agent("scribe", tools=[append, lookup, publish, hog])


def lines(name="effects.txt"):
    return Path(name).read_text().splitlines() if Path(name).exists() else []
