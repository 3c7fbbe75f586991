"""Merging results that passed into the goal's head, or into the files of the attempt that handed them down."""

from collections.abc import Sequence
from functools import partial

from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.core.tool import on_thread
from remit.runtime.files import shared
from remit.services.core.workspaces import Advance, Line
from remit.services.execution import verdicts
from remit.store.transaction import Row
from remit.workspaces import diffs, merging


async def run(context: RunContext) -> None:
    store, tasks = shared.store_of(context), await context.runtime.storage.read(verdicts.tasks_of, context.lease)

    def describe(target: Line, trees: list[str]) -> tuple[Advance, list[Advance]]:
        steps = [Line(None, before, after) for before, after in zip([target.head, *trees], trees, strict=False)]
        described = [Advance(step, step, diffs.changes(store, step.base, step.head)) for step in steps]
        return shared.advance(store, target, target.base, trees[-1]), described

    async with await shared.lock(context, "head"):
        while True:
            target = (await shared.origin_of(context)).above[0]
            trees = await merged(context, target.head, tasks)
            if await context.call(verdicts.merged, *await on_thread(context, partial(describe, target, trees))):
                return


async def merged(context: RunContext, head: str, tasks: Sequence[Row]) -> list[str]:
    """The tree after each task in turn. A conflict ends the run, and sends that task back to its agent."""
    store, trees = shared.store_of(context), [head]
    for task in tasks:
        result = await on_thread(context, partial(merging.merge, store, task.base_tree, trees[-1], task.head_tree))
        if result.conflicts:
            await context.call(verdicts.conflicted, task.id, context.masker.value(result.conflicts))
            raise RunReleased
        trees.append(result.tree)
    return trees[1:]
