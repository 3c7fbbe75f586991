"""Seeing a person's apply or undo to its end in this process, so that it needs no other worker."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from remit.runtime.core.context import Runtime
from remit.runtime.worker.worker import Worker
from remit.services.core.actors import Actor
from remit.services.core.idempotency import Repeated
from remit.services.core.leases import Scope
from remit.services.operations import applies
from remit.services.operations.applies import Action, Applied, Kind
from remit.store.async_database import Storage


async def carry_out(
    storage: Storage,
    actor: Actor,
    kind: Kind,
    ref: int | str,
    action: Action,
    branch: str | None = None,
    write: Callable[..., Awaitable[Any]] | None = None,
) -> Applied:
    """`write` runs an operation for the actor, where that takes more than `storage.write` does."""
    write = write or (lambda operation, *args: storage.write(operation, actor, *args))
    if branch is not None:
        return Applied.model_validate(await write(applies.to_branch, kind, ref, branch))
    if earlier := await storage.read(applies.under_way, actor, kind, ref):
        ended = await _finish(storage, actor, earlier)
        if ended.action == action and ended.status == "done":
            return ended
    try:
        asked: Applied = await write(applies.ask, kind, ref, action)
    except Repeated as repeat:
        asked = Applied.model_validate(repeat.result)
    return await _finish(storage, actor, asked.run_id) if asked.run_id else asked


async def _finish(storage: Storage, actor: Actor, run_id: str) -> Applied:
    async with contextlib.aclosing(Runtime(storage.db)) as runtime, Worker(runtime) as worker:
        await worker.follow(Scope(run_ids={run_id}))
    return await storage.read(applies.outcome, actor, run_id)
