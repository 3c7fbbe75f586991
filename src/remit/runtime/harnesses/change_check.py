"""A command verifier on a change that Remit has snapshots of: in a copy, and again if the change touches the check."""

import contextlib
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from remit.domain import check_files, path_patterns
from remit.domain.states import StepType, WorkspaceMode
from remit.domain.text import clip_middle
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import on_thread
from remit.runtime.files import copied, shared
from remit.runtime.harnesses import merge, verifier
from remit.runtime.tools import consent
from remit.runtime.tools.check import Check
from remit.services.core.steps import Step, new_step
from remit.services.execution import run_files, verdicts
from remit.services.execution.run_files import Origin
from remit.workspaces import diffs, host, snapshots
from remit.workspaces.store import LINK, Entry, Store

_DIFF_CHARS = 40_000


class _OwnFiles(NamedTuple):
    """What a change did to the check's own files."""

    restored: str  # the tree with them put back
    changed: dict[str, Any]  # the entries that the change gave them
    editable: dict[str, Any]  # and those that its owner lets it change


class _Base(NamedTuple):
    """A tree, as `check_files` reads it."""

    store: Store
    tree: str

    def paths(self) -> Iterable[str]:
        return self.store.paths(self.tree)

    def has(self, path: str) -> bool:
        return self.store.entry(self.tree, path) is not None

    def is_link(self, path: str) -> bool:
        return (entry := self.store.entry(self.tree, path)) is not None and entry.mode == LINK

    def text(self, path: str) -> str:
        entry = self.store.entry(self.tree, path)
        return self.store.read(entry.blob).decode(errors="replace") if entry else ""


async def run(context: RunContext, call: Step) -> None:
    in_copy, check = context.run.workspace == WorkspaceMode.COPY, context.run.config["verifier"]
    read = context.runtime.storage.read
    origin = await (shared.origin_of(context) if in_copy else read(run_files.origin, context.lease))
    assert origin
    start, tree = await _subject(context, origin) if in_copy else (None, origin.workspace.head_tree)
    place = copied.throwaway(context, origin, start, tree) if in_copy else contextlib.nullcontext()
    async with place as copy:
        done = await verifier.judged(context, call, copy)
    if done.exit_code or not tree:
        await verifier.give_verdict(context, done, _scratch_hint(origin))
        return
    store = shared.store_of(context)
    now = tree
    if consent.applies(context):  # the person was shown the folder, from which they may have taken something out
        now = await on_thread(context, partial(snapshots.again, store, origin.workspace.manifest, tree))
    own = await on_thread(context, partial(_own_files, store, origin, check, start, tree, now))
    if own.changed and (failure := await _without_changes(context, origin, start, own)):
        diff = (await on_thread(context, partial(diffs.patch, store, own.restored, now))).decode(errors="replace")
        shown = {"diff": clip_middle(context.masker.text(diff), _DIFF_CHARS), "files": list(own.changed)}
        reason = f"The check passes only with its own files changed: {', '.join(list(own.changed)[:10])}. {failure}"
        await context.call(verdicts.ask_person, reason, shown | {"entries": own.changed | own.editable})
    else:
        await verifier.give_verdict(context, done, editable=own.editable)


async def _subject(context: RunContext, origin: Origin) -> tuple[str | None, str]:
    """The tree that the work began from, and its result. A group answers for the whole head, and so has no start."""
    tasks, head = await context.runtime.storage.read(verdicts.tasks_of, context.lease), origin.above[0].head
    start: str | None
    if verdicts.is_held(task := tasks[0]):
        start, tree = head, (await merge.merged(context, head, tasks))[-1]
    else:
        start, tree = None if task.is_group else task.base_tree, task.head_tree or head
    await context.call(verdicts.note_checked, tree)
    return start, tree


def _scratch_hint(origin: Origin) -> str:
    is_final, scratch = origin.task and origin.task.parent_task_id is None, origin.workspace.scratch_json
    if not (is_final and scratch):
        return ""
    return (
        f"The final check runs without what commands wrote to ignored paths: {', '.join(scratch[:10])}. "
        "If the result needs them, the goal's owner must list them under `keep`."
    )


def _own_files(store: Store, origin: Origin, check: Check, start: str | None, tree: str, now: str) -> _OwnFiles:
    """`tree` is the work's result, and `now` the files that were checked."""
    # A file that was allowed to change is held to that version, or to the one that this work found.
    allowed = {
        path: store.entry(start, path) if start else entry and Entry(*entry)
        for path, entry in origin.workspace.accepted_json.items()
    }
    base = store.edited(copied.base_known_to(store, origin, start), allowed)
    differences = store.differences(base, tree)
    if now != tree:
        differences = {path: sides for path, sides in store.differences(base, now).items() if path in differences}
    touched = check_files.own_files(check["cmd"], check["cwd"] or "", differences, _Base(store, base))
    changed: dict[str, Any] = {}
    editable: dict[str, Any] = {}
    for path in touched:
        entry = differences[path][1]
        (editable if path_patterns.covers(check.get("editable", []), path) else changed)[path] = entry and list(entry)
    return _OwnFiles(store.edited(now, {path: differences[path][0] for path in changed}), changed, editable)


async def _without_changes(context: RunContext, origin: Origin, start: str | None, own: _OwnFiles) -> str | None:
    """What goes wrong once the check's own files are put back, or None if it passes that way too."""
    check = context.run.config["verifier"]
    if context.run.workdir in check["cmd"] and host.copy_problem(context.settings):
        return "Where no copy can be mounted, a command that names the folder can't be run without them."
    given = {"command": context.masker.text(check["cmd"]), "put_back": list(own.changed)[:100]}
    context.add(call := new_step(StepType.TOOL_CALL, tool_name="verify", tool_input=given))
    async with copied.throwaway(context, origin, start, own.restored) as copy:
        done = await verifier.execute(context, call, check, copy)
    return None if done.exit_code == 0 else f"With them put back, it fails:\n{verifier.ending(done)}".strip()
