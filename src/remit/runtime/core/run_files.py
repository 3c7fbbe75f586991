"""What the loop and the tools ask of a run's files. `runtime.files` has the two kinds: in a copy, and in place."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from remit.workspaces.copies import Copy


class RunFiles(Protocol):
    briefing: str  # what a new attempt is told of the files that it inherits

    async def open(self) -> None: ...

    async def before_write(self, tool: str, arguments: Any) -> None:
        """Before each call that isn't read-only."""

    async def after_write(self, tool: str, *, failed: bool) -> str | None:
        """Returns the tree of the run's files after that call, if it is known."""

    async def save(self) -> str | None:
        """Record whatever has been written since the last snapshot."""

    async def close(self) -> None:
        """Save, and put the files away. They may be opened again."""

    def for_check(self) -> "AbstractAsyncContextManager[Copy | None]":
        """Where `run_check` runs: a copy whose writes are discarded, or with None the folder itself."""
