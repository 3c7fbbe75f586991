"""A command verifier on a change that Remit has snapshots of: in a copy, and again if the change touches the check."""

import contextlib
from functools import cache, partial
from typing import Any, NamedTuple

from remit.domain import check_files
from remit.domain.states import StepType, WorkspaceMode
from remit.domain.text import clip_middle
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import on_thread
from remit.runtime.files import copied, shared
from remit.runtime.harnesses import merge, verifier
from remit.runtime.tools.check import Check
from remit.services.core.steps import Step, new_step
from remit.services.execution import run_files, verdicts
from remit.services.execution.run_files import Origin
from remit.store.transaction import Row
from remit.workspaces import diffs, host
from remit.workspaces.store import Entry, Store

_DIFF_CHARS = 40_000


class _OwnFiles(NamedTuple):
    """What a change did to the check's own files."""

    restored: str  # the tree with them put back
    changed: dict[str, Any]  # the entries that the change gave them
    editable: dict[str, Any]  # and those that its owner lets it change


async def run(context: RunContext, call: Step) -> None:
    in_copy, check = context.run.workspace == WorkspaceMode.COPY, context.run.config["verifier"]
    read = context.runtime.storage.read
    origin = await (shared.origin_of(context) if in_copy else read(run_files.origin, context.lease))
    assert origin
    workspace = origin.workspace
    tree = await _subject(context, origin) if in_copy else workspace.head_tree
    place = copied.throwaway(context, workspace, tree, origin.scratch) if in_copy else contextlib.nullcontext()
    async with place as copy:
        done = await verifier.judged(context, call, copy)
    if done.exit_code or not tree:
        await verifier.give_verdict(context, done, _scratch_hint(origin))
        return
    store = shared.store_of(context)
    own = await on_thread(context, partial(_own_files, store, workspace, check, tree))
    if own.changed and (failure := await _without_changes(context, origin, own)):
        diff = (await on_thread(context, partial(diffs.patch, store, own.restored, tree))).decode(errors="replace")
        shown = {"diff": clip_middle(context.masker.text(diff), _DIFF_CHARS), "files": list(own.changed)}
        reason = f"The check passes only with its own files changed: {', '.join(list(own.changed)[:10])}. {failure}"
        await context.call(verdicts.ask_person, reason, shown | {"entries": own.changed | own.editable})
    else:
        await verifier.give_verdict(context, done, editable=own.editable)


async def _subject(context: RunContext, origin: Origin) -> str:
    """A task's own result. Tasks that share a check are merged first, and a group stands for the head."""
    tasks, head = await context.runtime.storage.read(verdicts.tasks_of, context.lease), origin.above[0].head
    together = tasks[0].failed_before and not tasks[0].is_group
    tree: str = (await merge.merged(context, head, tasks))[-1] if together else tasks[0].head_tree or head
    await context.call(verdicts.note_checked, tree)
    return tree


def _scratch_hint(origin: Origin) -> str:
    is_final, scratch = origin.task and origin.task.parent_task_id is None, origin.workspace.scratch_json
    if not (is_final and scratch):
        return ""
    return (
        f"The final check runs without what commands wrote to ignored paths: {', '.join(scratch[:10])}. "
        "If the result needs them, the goal's owner must list them under `keep`."
    )


def _own_files(store: Store, workspace: Row, check: Check, tree: str) -> _OwnFiles:
    accepted = {path: entry and Entry(*entry) for path, entry in workspace.accepted_json.items()}
    base = store.edited(workspace.base_tree, accepted)
    differences = store.differences(base, tree)
    has_tests = cache(lambda: any(map(check_files.is_test, store.paths(workspace.base_tree))))

    @cache
    def read(path: str) -> str:
        return store.read(entry.blob).decode(errors="replace") if (entry := store.entry(base, path)) else ""

    def own(editable: list[str]) -> list[str]:
        in_base = lambda path: store.entry(base, path) is not None  # noqa: E731
        return check_files.restorations(
            check["cmd"], check["cwd"] or "", editable, differences, in_base, has_tests, read
        )

    changed = own(check.get("editable", []))
    editable = set(own([])).difference(changed) if check.get("editable") else ()
    restored = store.edited(tree, {path: differences[path][0] for path in changed})
    entries = (
        {path: (entry := differences[path][1]) and list(entry) for path in paths} for paths in (changed, editable)
    )
    return _OwnFiles(restored, *entries)


async def _without_changes(context: RunContext, origin: Origin, own: _OwnFiles) -> str | None:
    """What goes wrong once the check's own files are put back, or None if it passes that way too."""
    check = context.run.config["verifier"]
    if context.run.workdir in check["cmd"] and host.sandbox_problem(context.settings):
        return "With no sandbox, a command that names the folder can't be run without them."
    given = {"command": context.masker.text(check["cmd"]), "put_back": list(own.changed)[:100]}
    context.add(call := new_step(StepType.TOOL_CALL, tool_name="verify", tool_input=given))
    async with copied.throwaway(context, origin.workspace, own.restored, origin.scratch) as copy:
        done = await verifier.execute(context, call, check, copy)
    return None if done.exit_code == 0 else f"With them put back, it fails:\n{verifier.ending(done)}".strip()
