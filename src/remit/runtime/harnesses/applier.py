"""Applying a change to the user's folder, or undoing it. It is a run, so any worker finishes it after a crash."""

import asyncio
import contextlib
import os
from collections.abc import Sequence

from remit.domain.states import WorkspaceMode
from remit.domain.text import file_name, storable
from remit.runtime.core.context import RunContext
from remit.services.core import workspaces
from remit.services.execution import apply_runs
from remit.store import tables as t
from remit.store.async_database import through_outages
from remit.store.transaction import Row, Tx
from remit.workspaces import applying, branches, diffs, snapshots
from remit.workspaces.manifests import Manifest
from remit.workspaces.store import Store

_NAMED = 20


async def run(context: RunContext) -> None:
    while True:
        with contextlib.suppress(applying.Busy):
            return await through_outages(lambda: asyncio.to_thread(_run, context))
        await asyncio.sleep(0.1)


def _run(context: RunContext) -> None:
    """The lease is proved while the folder is locked, so a worker that was replaced writes nothing."""
    db, lease = context.runtime.db, context.lease
    workspace = db.read(Tx.get, t.workspaces, context.run.config["workspace"])
    store = Store(context.settings, workspace.owner_user_id, workspace.folder)
    with applying.locked(store) as folder:
        if (begun := db.write(apply_runs.begin, lease)) is None:
            return
        run, workspace = begun
        undoing = run.config["action"] == "undo"
        folder.recover()
        if (result := folder.receipt(run.id)) is None:
            if not run.config["asked"] and (why := branches.reason_to_hold(store, workspace.manifest)):
                db.write(apply_runs.not_written, lease, f"It was not applied, since {why}.")
                return
            if workspace.open_runs_json:
                head = snapshots.again(store, workspace.manifest, workspace.head_tree)
                workspace = db.write(
                    apply_runs.record_head, lease, head, diffs.changes(store, workspace.base_tree, head)
                )
            source, target = workspaces.trees_of(workspace, reverse=undoing)
            if (ancestor := _ancestor(store, workspace)) == target:  # a repeat
                ancestor = applying.as_held(store, source, target)
            result = folder.apply(run.id, workspace.manifest, ancestor, target)
        if result.conflicts:
            named = _some([f"{path} ({why})" for path, why in result.conflicts.items()])
            why = (
                f"Nothing was written, since the {'undo' if undoing else 'change'} conflicts with the folder: {named}."
            )
            if result.built_on:
                why += f" These keep their part of it from a try that was cut short: {_some(result.built_on)}."
            db.write(apply_runs.not_written, lease, why, list(map(storable, result.conflicts)))
            return
        changes = diffs.changes(store, result.before, result.after)
        count = f"{len(changes):,} file{'s' * (len(changes) != 1)}"
        summary = storable(f"{'Reverted' if undoing else 'Applied the change to'} {count} in {store.folder}.")
        if not changes:
            holds = "holds none of" if undoing else "already holds"
            summary = storable(f"No file was written, since {store.folder} {holds} the change.")
        note = " ".join(_notes(store, workspace, result, undoing=undoing)) or None
        files = {"base_tree": result.before, "head_tree": result.after, "changes_json": changes}
        db.write(apply_runs.written, lease, result.target, summary, note, files)
        folder.forget(run.id)


def _ancestor(store: Store, workspace: Row) -> str:
    """What the folder was last known to hold. The base may have taken in ignored files since it was applied in part."""
    base: str = workspace.base_tree
    if workspace.applied_tree in (None, workspace.head_tree):
        return workspace.applied_tree or base
    manifest, lacking = Manifest.load(store, workspace.manifest), store.differences(base, workspace.applied_tree)
    there = {path: old for path, (old, new) in lacking.items() if not new and os.path.lexists(store.folder / path)}
    return store.edited(workspace.applied_tree, {path: old for path, old in there.items() if manifest.is_ignored(path)})


def _notes(store: Store, workspace: Row, result: applying.Result, *, undoing: bool) -> list[str]:
    notes = []
    if result.moved and not undoing:
        notes.append(f"The folder had moved on, and no check saw those edits: {_some(result.moved)}.")
    if result.unlinked:
        notes.append(f"These were hard links, whose other names keep the old content: {_some(result.unlinked)}.")
    if undoing and workspace.mode == WorkspaceMode.IN_PLACE:
        manifest = Manifest.load(store, workspace.manifest)
        lacked = {*manifest.ignored, *manifest.large, *manifest.private, *manifest.empty_folders}
        gone = sorted(path for path in lacked if not os.path.lexists(store.folder / path))
        notes.append("Undo can't restore ignored files, very large ones, empty folders, .env files or .git.")
        notes += [f"These are gone: {_some(gone)}."] if gone else []
    return notes


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return storable(file_name(", ".join(items[:_NAMED])) + more)
