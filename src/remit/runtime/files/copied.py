"""A run that works in a private copy. Each write is followed by a snapshot, so the copy itself is only a cache."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

from remit.domain import drafts
from remit.domain.errors import Conflict, LeaseLost
from remit.domain.grants import FILE_TOOLS
from remit.domain.states import Role
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import on_thread, unbroken
from remit.runtime.files import shared
from remit.services.core import protected_files
from remit.services.core.workspaces import Advance, Line
from remit.services.execution import run_files
from remit.services.execution.run_files import Origin
from remit.workspaces import copies, diffs, merging, snapshots
from remit.workspaces.copies import Copy
from remit.workspaces.store import Store


class CopiedFiles:
    def __init__(self, context: RunContext) -> None:
        self._context, self._store = context, shared.store_of(context)
        self._works = context.run.role in (Role.WORK, Role.SOLO)  # a coordinator and a reviewer only look
        self._is_program = context.run.harness != "builtin"
        self._unsaved = False  # whether the copy may hold more than the latest snapshot
        self._named: list[str] | None = None  # by the file tool that is running
        self._held = contextlib.AsyncExitStack()
        self.briefing = ""

    async def open(self) -> None:
        context = self._context
        places = await shared.places(context)
        # Scratch can be handed on only once its run has put its copy away.
        await self._held.enter_async_context(places.lock(context.run.id))
        origin = await shared.origin_of(context)
        for line in origin.above[:-1]:
            async with places.lock(str(line.run_id)):
                origin = await shared.origin_of(context)
        self._line = Line(context.run.id, origin.run.base_tree, origin.run.head_tree)
        if not self._works:
            task, head = origin.task, origin.above[0].head
            reviews = task and task.head_tree and context.run.role == Role.REVIEW
            self._line = Line(None, task.base_tree, task.head_tree) if task and reviews else Line(None, head, head)
        elif not self._line.head:
            await self._record(*await on_thread(context, partial(self._starting_trees, origin)))
        if self._is_program or not FILE_TOOLS.isdisjoint(context.run.config["tools"]):
            await self._take_copy(origin)
        if origin.earlier and self._works and context.run.brief is None:
            self.briefing = await on_thread(context, self._carried_diff) + self.briefing

    def _starting_trees(self, origin: Origin) -> tuple[str, str]:
        """The head, with the last attempt's files brought up to it. A fork goes on from its workspace's change."""
        store, target, earlier = self._store, origin.above[0], origin.earlier
        if origin.task is None:
            if not store.has(target.head):
                raise Conflict("Its source's files at that step have been pruned. Fork it with --workdir instead.")
            return target.base, target.head
        start = target.head
        for sibling in origin.beside:
            start = merging.merge(store, sibling.base_tree, start, sibling.head_tree).tree
        if earlier is None:
            return start, start
        forbidden = protected_files.among(self._context.protected, earlier.changes_json or ())
        allowed = store.edited(earlier.head_tree, {path: store.entry(earlier.base_tree, path) for path in forbidden})
        carried = merging.merge(store, earlier.base_tree, start, allowed)
        if carried.conflicts:
            without = store.edited(allowed, {path: store.entry(earlier.base_tree, path) for path in carried.conflicts})
            left_out = diffs.patch(store, without, allowed).decode(errors="replace")
            self.briefing = f"These changes conflict with work that was merged since, and are left out:\n{left_out}"
        return start, carried.tree

    def _carried_diff(self) -> str:
        diff = diffs.patch(self._store, self._line.base, self._line.head).decode(errors="replace")
        return diff and f"Your files hold the last attempt's changes:\n{diff}\n"

    async def _take_copy(self, origin: Origin) -> None:
        context, manifest, line = self._context, origin.workspace.manifest, self._line
        await self._held.enter_async_context(await _room(context, self._store, manifest, "attempts"))

        def take() -> str:
            name, fence, base = context.run.id, context.lease.fence, base_known_to(self._store, origin, line.base)
            copy = Copy.take(self._store, manifest, line.head, name, fence, base=base, inherit=origin.scratch)
            tree = self._recover(copy, origin) if copy.taken_over else line.head
            context.copy, self._unsaved = copy, tree != line.head
            return tree

        await self._record(line.base, await unbroken(context, take))
        self._unsaved = self._is_program

    def _recover(self, copy: Copy, origin: Origin) -> str:
        """Its worker died, and the copy may hold edits that no snapshot has. The row may hold its subtasks' work."""
        store, line, tree = self._store, self._line, self._line.head
        found = copy.snapshot()
        if self._works:
            tree = store.edited(found, dict.fromkeys(filter(drafts.is_draft, store.differences(line.head, found))))
            tree = merging.merge(store, line.base, line.head, tree).tree if origin.has_subtasks else tree
        if tree != found:
            copy.move_to(tree)
        return tree

    async def before_write(self, tool: str, arguments: Any) -> None:
        context = self._context
        self._named = await on_thread(context, partial(shared.named_by, context, tool, arguments))
        self._unsaved |= tool == "shell" and self._works
        if self._named and context.copy:
            await self._adopt(context.copy, self._named)

    async def _adopt(self, copy: Copy, names: Sequence[str]) -> None:
        """Add the ignored files that a call is about to change to every base, so that undo can restore them."""
        context, store = self._context, self._store

        def find() -> dict[str, Any]:
            ignored = [name for name in names if copy.manifest.is_ignored(name)]
            found = snapshots.entries_at(store, ignored) if ignored else {}
            return {path: entry for path, entry in found.items() if not store.entry(self._line.base, path)}

        def amended(lines: Sequence[Line]) -> list[Advance]:
            # The workspace may have one already, from another task. All must agree on what the file was.
            originals = {path: store.entry(lines[-1].base, path) or entry for path, entry in found.items()}

            def including(tree: str, line: Line) -> str:
                lacking = (path for path in originals if not (store.entry(line.base, path) or store.entry(tree, path)))
                return store.edited(tree, {path: originals[path] for path in lacking})

            return [shared.advance(store, each, *(including(tree, each) for tree in each[1:])) for each in lines]

        def fill() -> None:
            present = [path for path in found if os.path.lexists(copy.path / path)]
            missing = {path: store.entry(self._line.head, path) for path in found if path not in present}
            copy.move_to(store.edited(copy.snapshot(present), missing))

        if found := await on_thread(context, find):
            while True:
                origin = await shared.origin_of(context)
                advances = await on_thread(context, partial(amended, [self._line, *origin.above]))
                if await context.call(run_files.record, advances):
                    break
                if (origin.run.base_tree, origin.run.head_tree) != self._line[1:]:
                    raise LeaseLost(context.run.id)
            self._line = advances[0].new
            await unbroken(context, fill)

    async def after_write(self, tool: str, *, failed: bool) -> str | None:
        copy, named, self._named = self._context.copy, self._named, None
        if copy and named and not failed:
            await self._record(self._line.base, await unbroken(self._context, partial(copy.snapshot, named)))
        return await self.save()

    async def save(self) -> str | None:
        if (copy := self._context.copy) and (self._unsaved or self._named) and self._works:
            await self._record(self._line.base, await unbroken(self._context, copy.snapshot))
            self._unsaved = self._is_program
        return self._line.head

    async def _record(self, base: str, head: str) -> None:
        context, line = self._context, self._line
        if (base, head) == line[1:]:
            return
        own = await on_thread(context, partial(shared.advance, self._store, line, base, head))
        advances = [own]
        if not context.run.goal_id:  # a fork's change is its workspace's
            whole = Line(None, line.base or base, line.head or head)
            advances.append(Advance(whole, own.new._replace(run_id=None), own.changes))
        if not await shared.write(context, run_files.record, advances):
            raise LeaseLost(context.run.id)
        self._line = own.new

    async def close(self) -> None:
        """If the snapshot fails, the copy stays under the run's name, for whoever takes the run up again."""
        context = self._context
        async with self._held:
            if not (copy := context.copy):
                return
            try:
                await self.save()
            finally:
                context.copy = None
            release = partial(copy.release, keep_scratch=self._works, scanned=True)
            if (scratch := [*await unbroken(context, release), *copy.too_large]) and self._works:
                await shared.write(context, run_files.note_scratch, scratch)

    @contextlib.asynccontextmanager
    async def for_check(self) -> AsyncIterator[Copy]:
        context = self._context
        async with await shared.lock(context, f"{context.run.id}:save"):  # a reply may call run_check twice
            await self.save()
        origin, line = await shared.origin_of(context), self._line
        async with throwaway(context, origin, line.base, line.head, context.copy) as copy:
            yield copy


def base_known_to(store: Store, origin: Origin, start: str | None) -> str:
    """The goal's base, without the ignored files that other tasks have added to it since this work's start.

    The work's files lack those, which would otherwise look deleted.
    """
    base: str = origin.workspace.base_tree
    if start is None:
        return base
    *delegators, whole = origin.above
    differences = store.differences(base, delegators[-1].base if delegators else start)
    added = (path for path, (_, at_start) in differences.items() if not at_start and store.entry(whole.head, path))
    return store.edited(base, dict.fromkeys(added))


@contextlib.asynccontextmanager
async def throwaway(
    context: RunContext, origin: Origin, start: str | None, tree: str, beside: Copy | None = None
) -> AsyncIterator[Copy]:
    """A copy for one command, which also sees the scratch of the copy `beside` it. What it writes is discarded."""
    store, name, taken = shared.store_of(context), f"{context.run.id}-check", list[Copy]()
    manifest = origin.workspace.manifest
    inherit: list[str | Copy] = [*origin.scratch, *([beside] if beside else [])]

    def take() -> None:
        base = base_known_to(store, origin, start)
        while not taken or taken[0].taken_over:  # one that a crash left holds what an earlier command wrote
            release()
            taken.append(Copy.take(store, manifest, tree, name, context.lease.fence, base=base, inherit=inherit))

    def release() -> None:
        if taken:
            taken.pop().release(keep_scratch=False)

    async with await shared.lock(context, name), await _room(context, store, manifest, "checks"):
        try:
            await unbroken(context, take)
            yield taken[0]
        finally:
            await unbroken(context, release)


async def _room(context: RunContext, store: Store, manifest: str, kind: str) -> asyncio.Semaphore:
    size = await on_thread(context, partial(copies.size_of, store, manifest))
    return (await shared.places(context)).room(store, size, kind)
