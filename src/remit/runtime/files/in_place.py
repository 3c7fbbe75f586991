"""A run that works in the user's own folder. Snapshots around its writes make `diff` and `undo` work.

What changed in the folder while the run wasn't writing is its owner's. That goes into the base too, so undo keeps it.
"""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from remit.domain.errors import TooLarge
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import on_thread
from remit.runtime.files import shared
from remit.services.core.workspaces import Advance, Line
from remit.services.execution import run_files
from remit.services.execution.run_files import Origin
from remit.workspaces import merging, snapshots


class InPlaceFiles:
    def __init__(self, context: RunContext) -> None:
        self._context, self._store = context, shared.store_of(context)
        self._is_program = context.run.harness != "builtin"
        self._is_open = False  # whether the workspace's row says that this run may be writing
        self._unsaved = False  # whether it may have written more than the latest snapshot holds
        self._named: list[str] | None = None  # by the file tool that is running
        self.briefing = ""

    async def open(self) -> None:
        # A run that has begun may have died in the middle of a write.
        if self._is_program or self._context.run.base_tree:
            await self._begin()

    async def _begin(self) -> None:
        if self._is_open or (await shared.origin_of(self._context)).workspace.no_undo:
            return
        crashed = await shared.write(self._context, run_files.set_open, True)
        self._is_open = True
        await self._record(None, own=crashed)
        self._unsaved = self._is_program

    async def before_write(self, tool: str, arguments: Any) -> None:
        named = await on_thread(self._context, partial(shared.named_by, self._context, tool, arguments))
        was_open = self._is_open
        await self._begin()
        if named is not None or (tool == "shell" and was_open):
            await self.save()
            await self._record(named, own=False)  # which also keeps an ignored file that is about to go
        self._named = named
        self._unsaved |= named is None

    async def after_write(self, tool: str, *, failed: bool) -> str | None:
        named, self._named = self._named, None
        if named is not None:
            return await self._record(named, own=True)
        return await self.save() if tool == "shell" else None

    async def save(self) -> str | None:
        if not (self._unsaved or self._named):
            return None
        head = await self._record(None if self._unsaved else self._named, own=True)
        self._unsaved = self._is_program
        return head

    async def close(self) -> None:
        if self._is_open:
            with contextlib.suppress(TooLarge):  # then it stays open, which tells `undo` that its record is short
                await self.save()
                await shared.write(self._context, run_files.set_open, False)
            self._is_open = False

    @contextlib.asynccontextmanager
    async def for_check(self) -> AsyncIterator[None]:
        yield None

    async def _record(self, paths: list[str] | None, *, own: bool) -> str | None:
        """Bring the run's line and the workspace's up to the folder, and return the run's head."""
        context = self._context
        async with await shared.lock(context, "head"):
            while self._is_open:
                origin = await shared.origin_of(context)
                advances = await on_thread(context, partial(self._advances, origin, paths, own=own))
                needed = [each for each in advances if each.old != each.new]
                if not needed or await shared.write(context, run_files.record, needed, origin.workspace.open_runs_json):
                    return advances[0].new.head
        return None

    def _advances(self, origin: Origin, paths: list[str] | None, *, own: bool) -> list[Advance]:
        store, run, workspace = self._store, origin.run, origin.workspace
        whole, mine = origin.above[-1], Line(run.id, run.base_tree, run.head_tree)
        now = snapshots.again(store, workspace.manifest, whole.head, paths)
        now_mine = snapshots.again(store, workspace.manifest, mine.head, paths) if paths and mine.head else now

        def moved(line: Line, head: str, *, is_change: bool) -> Advance:
            if line.head == head:
                return Advance(line, line, [])
            if not line.head:
                return Advance(line, Line(line.run_id, head, head), [])
            base = line.base if is_change else merging.merge(store, line.head, line.base, head).tree
            return shared.advance(store, line, base, head)

        # While another run is at work, a difference may be its doing, and must stay something that undo reverts.
        others = any(each != run.id for each in workspace.open_runs_json)
        unknown = paths is not None and not any(store.entry(whole.head, path) for path in paths)
        return [moved(mine, now_mine, is_change=own), moved(whole, now, is_change=own or (others and not unknown))]
