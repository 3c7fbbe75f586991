"""A run that works in the user's own folder. Snapshots around its writes make `diff` and `undo` work.

For the time of a write, the workspace's row lists the run as open. What changes in the folder while no run is open is
its owner's. That goes into the base too, so undo keeps it.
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
        self._is_program = context.run.harness != "builtin"  # which may write at any time
        self._is_open = False
        self._has_scanned = False
        self._outgrown = False  # whether the folder was past the size limit at the latest scan
        self._named: list[str] | None = None  # by the file tool that is running
        self.briefing = ""

    async def open(self) -> None:
        # A run that has begun may have died in the middle of a write.
        if self._is_program or self._context.run.base_tree:
            await self._record(None, stay_open=self._is_program)

    async def before_write(self, tool: str, arguments: Any) -> None:
        named = await on_thread(self._context, partial(shared.named_by, self._context, tool, arguments))
        if named is not None:
            if self._is_open or not self._has_scanned:
                await self._record(None, stay_open=False)
            # This also keeps an ignored file that is about to go.
            await self._record(named, stay_open=True, is_owners=True)
        elif not self._is_open:
            await self._record(None, stay_open=True)
        self._named = named

    async def after_write(self, tool: str, *, failed: bool) -> str | None:
        """A Python or MCP tool isn't worth a scan, so its run stays open until the next."""
        return await self.save() if tool == "shell" or self._named is not None else None

    async def save(self) -> str | None:
        return await self._end_write(stay_open=self._is_program)

    async def close(self) -> None:
        await self._end_write(stay_open=False)

    @contextlib.asynccontextmanager
    async def for_check(self) -> AsyncIterator[None]:
        yield None

    async def _end_write(self, *, stay_open: bool) -> str | None:
        named, self._named = self._named, None
        return await self._record(named, stay_open=stay_open) if self._is_open else None

    async def _record(self, paths: list[str] | None, *, stay_open: bool, is_owners: bool = False) -> str | None:
        """Bring the run's line and the workspace's up to the folder, or to those paths, and return the run's head."""
        context = self._context
        async with await shared.lock(context, "head"):
            while not (origin := await shared.origin_of(context)).workspace.no_undo:
                open_runs = origin.workspace.open_runs_json
                own = context.run.id in open_runs and not is_owners
                try:
                    advances = await on_thread(context, partial(self._advances, origin, paths, own=own))
                    self._outgrown &= paths is not None
                except TooLarge:  # work goes on, and an open run tells `undo` that the record is short
                    advances, self._outgrown = [], True
                needed, is_open = [each for each in advances if each.old != each.new], stay_open or self._outgrown
                if await shared.write(context, run_files.record_in_place, needed, open_runs, is_open):
                    self._is_open, self._has_scanned = is_open, True
                    return advances[0].new.head if advances else None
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

        # While another run is open, a difference may be its doing, and must stay something that undo reverts.
        others = any(each != run.id for each in workspace.open_runs_json)
        unknown = paths is not None and not any(store.entry(whole.head, path) for path in paths)
        return [moved(mine, now_mine, is_change=own), moved(whole, now, is_change=own or (others and not unknown))]
