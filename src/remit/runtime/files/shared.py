"""What runs in copies and runs in place have in common: the base, the locks, and the files that a call names."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from remit.domain.errors import TooLarge
from remit.domain.grants import WRITE_TOOLS
from remit.domain.states import WorkspaceMode
from remit.runtime.core.context import RunContext, RunReleased, Runtime
from remit.runtime.core.tool import on_thread
from remit.runtime.sandbox.paths import Workspace
from remit.services.core import workspaces
from remit.services.core.actors import Lease
from remit.services.core.workspaces import Advance, Line
from remit.services.execution import run_files
from remit.services.execution.run_files import Origin
from remit.store.async_database import through_outages
from remit.store.transaction import Tx
from remit.workspaces import copies, diffs, snapshots
from remit.workspaces.store import Store

P = ParamSpec("P")
R = TypeVar("R")
_COPIES_BYTES, _FEWEST_COPIES = 4 << 30, 4  # that a process's attempts hold of one folder, and as many for its checks


class Places:
    """What the runs of one process share."""

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._rooms: defaultdict[object, dict[str, asyncio.Semaphore]] = defaultdict(dict)
        self.stores: dict[object, Store] = {}

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def room(self, store: Store, size: int, kind: str) -> asyncio.Semaphore:
        """Bounds the disk that copies of a large folder take."""
        self.stores[store.root] = store
        most = max(_FEWEST_COPIES, _COPIES_BYTES // max(size, 1))
        return self._rooms[store.root].setdefault(kind, asyncio.Semaphore(most))


@contextlib.asynccontextmanager
async def _places(_: Runtime) -> AsyncIterator[Places]:
    yield (shared := Places())
    for store in shared.stores.values():
        with contextlib.suppress(OSError):
            await asyncio.to_thread(copies.trim, store)


async def places(context: RunContext) -> Places:
    return await context.runtime.shared(_places)


async def lock(context: RunContext, purpose: str) -> asyncio.Lock:
    """Keeps this process's runs from doing the same work at once. Between processes, the database decides."""
    return (await places(context)).lock(f"{workspaces.key_of(context.run)}:{purpose}")


def store_of(context: RunContext) -> Store:
    return Store(context.settings, context.run.user_id, context.workdir())


async def write(
    context: RunContext, operation: Callable[Concatenate[Tx, Lease, P], R], /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Like `context.call`, but for a run that may already have stopped."""
    return await through_outages(lambda: context.runtime.storage.write(operation, context.lease, *args, **kwargs))


async def origin_of(context: RunContext) -> Origin:
    """The first run to ask takes the base. In place there may be none, and then the workspace's `no_undo` says why."""
    while True:
        found = await through_outages(lambda: context.runtime.storage.read(run_files.origin, context.lease))
        if found and (found.workspace.manifest or found.workspace.no_undo):
            return found
        async with await lock(context, "base"):
            await _take_base(context)


async def _take_base(context: RunContext) -> None:
    workspace = await context.call(run_files.workspace_of)
    if workspace.manifest or workspace.no_undo:
        return
    try:
        manifest, tree = await on_thread(context, partial(snapshots.first, store_of(context), workspace.keep_json))
    except TooLarge as error:
        if workspace.mode == WorkspaceMode.IN_PLACE:
            await context.call(run_files.set_base, no_undo=error.message)
            return
        way_out = "Work in a smaller folder, have git ignore what agents don't need, or start again with --in-place."
        await context.call(run_files.halt, f"{error.message} So it can't be copied. {way_out}")
        raise RunReleased from None
    await context.call(run_files.set_base, manifest=manifest, base_tree=tree, head_tree=tree)


def advance(store: Store, old: Line, base: str, head: str) -> Advance:
    return Advance(old, Line(old.run_id, base, head), diffs.changes(store, base, head))


def named_by(context: RunContext, tool: str, arguments: Any) -> list[str] | None:
    """The paths that a file tool's call changes. None for any other tool. It raises what the call itself would."""
    if tool not in WRITE_TOOLS or not hasattr(arguments, "path"):  # a Python tool may have one of these names
        return None
    workspace, follow = Workspace(context), tool in ("write_file", "edit_file")
    paths = [
        workspace.resolve(each, follow=follow) for each in (arguments.path, getattr(arguments, "to", None)) if each
    ]
    for path in paths:
        workspace.check_writable(path)
    if follow and paths:  # a write reaches the file under each of its names
        paths = workspace.hard_links(paths[0]) or paths
    return [workspace.name(path) for path in paths if path != workspace.root]
