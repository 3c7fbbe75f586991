"""Reading what a goal, a task or a run changed."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid
from remit.domain.grants import Grant
from remit.domain.masking import Masker
from remit.domain.states import Role
from remit.services.core import access, vault, views, workspaces
from remit.services.core.actors import Actor
from remit.settings import Settings
from remit.store import tables as t
from remit.store.transaction import Row, Tx

if TYPE_CHECKING:
    from remit.workspaces.store import Store

MASKED = "Secrets in this patch are masked, so it differs from the change. Applying with Remit uses the real bytes."


class Diff(views.View):
    changes: list[views.Change] = []
    patch: str = ""
    patch_base64: str | None = None  # the exact bytes, if they aren't UTF-8
    masked: bool = False  # a secret was taken out of it

    @property
    def data(self) -> bytes:
        """The patch as `git apply` takes it."""
        return base64.b64decode(self.patch_base64) if self.patch_base64 else self.patch.encode()


@dataclass(frozen=True)
class Snapshots:
    """Names a workspace's store for work that is done outside the transaction."""

    user_id: str
    folder: str
    manifest: str
    settings: Settings = field(compare=False)

    @classmethod
    def of(cls, tx: Tx, workspace: Row) -> "Snapshots":
        if workspace.pruned_at:
            raise Conflict(
                f"Its snapshots were pruned on {workspace.pruned_at:%Y-%m-%d}, so its change can't be read, applied "
                "or undone any more. The list of changed files is kept.",
                code="pruned",
            )
        if workspace.no_undo:
            raise Conflict(
                f"It has no snapshot, so it has no diff and no undo. {workspace.no_undo}", code="no_snapshot"
            )
        return cls(workspace.owner_user_id, workspace.folder, workspace.manifest, tx.settings)

    def open(self, *trees: str) -> "Store":
        from remit.workspaces.store import Store

        store = Store(self.settings, self.user_id, self.folder)
        if not all(map(store.has, trees)):
            raise Conflict(
                f"Its snapshots aren't in {self.settings.workspaces_dir}. Check REMIT_WORKSPACES. "
                "A backup holds only those of unfinished goals and unapplied changes.",
                code="no_snapshot",
            )
        return store


def of_goal(tx: Tx, actor: Actor, ref: int | str, with_patch: bool = True) -> Diff:
    """All that has passed so far."""
    actor.require_person("read a diff")
    return _whole(tx, _of_goal(tx, access.goal(tx, actor, ref)), with_patch)


def of_task(tx: Tx, actor: Actor, ref: int | str, attempt: int | None = None, with_patch: bool = True) -> Diff:
    """Its latest attempt, or as it was merged once it is done. Work that was rejected can be read too."""
    actor.require_person("read a diff")
    goal, task = access.task(tx, actor, ref)
    workspace = _of_goal(tx, goal)
    if attempt is None:
        return (
            _whole(tx, workspace, with_patch)
            if task.id == goal.root_task_id
            else _part(tx, workspace, task, with_patch)
        )
    runs = t.runs.c
    attempts = sa.select(runs.attempt, runs.id).where(runs.task_id == task.id, runs.role == Role.WORK.value)
    made = {row.attempt: row.id for row in tx.all(attempts.order_by(runs.id))}
    if attempt not in made:
        had = f"Its attempts are {min(made)} to {max(made)}." if made else "No agent has worked on it."
        had = f"It has only attempt {min(made)}." if len(made) == 1 else had
        raise Invalid(f"Task {task.id} has no attempt {attempt}. {had}")
    return _part(tx, workspace, tx.get(t.runs, made[attempt]), with_patch)


def of_run(tx: Tx, actor: Actor, run_id: str, with_patch: bool = True) -> Diff:
    actor.require_person("read a diff")
    run = access.run(tx, actor, run_id)
    workspace = behind(tx, run)
    if not run.workspace and run.role in (Role.SOLO, Role.WORK):
        _refuse_if_it_could_write(run.config["grant"])
    return _whole(tx, workspace, with_patch) if run.role == Role.SOLO else _part(tx, workspace, run, with_patch)


def _of_goal(tx: Tx, goal: Row) -> Row | None:
    if not goal.workspace:
        _refuse_if_it_could_write(goal.grant_json)
    return workspaces.of_goal(tx, goal.id)


def _refuse_if_it_could_write(grant: dict[str, Any]) -> None:
    """For work with no workspace, such as that of release 0.1.0. An empty diff would say that it changed nothing."""
    if Grant.load(grant).can_write:
        raise Conflict("No snapshot of its folder was taken, so it has no diff and no undo.", code="no_snapshot")


def behind(tx: Tx, run: Row) -> Row | None:
    """The workspace that a run works in, or applies."""
    return tx.find(t.workspaces, run.config["workspace"]) if run.role == Role.APPLY else workspaces.of_run(tx, run)


def head_of(tx: Tx, workspace: Row) -> str:
    """In place, a run that is at work or has died may have written since the head was recorded."""
    if workspace.open_runs_json:
        return tx.outside(_snapshot, Snapshots.of(tx, workspace), workspace.head_tree)
    return str(workspace.head_tree)


def _snapshot(kept: Snapshots, like: str) -> str:
    from remit.workspaces import snapshots

    return snapshots.again(kept.open(like), kept.manifest, like)


def _whole(tx: Tx, workspace: Row | None, with_patch: bool) -> Diff:
    if workspace is None or not (workspace.base_tree or workspace.no_undo or workspace.pruned_at):
        return Diff()
    return _between(tx, workspace, workspace, head_of(tx, workspace), with_patch)


def _part(tx: Tx, workspace: Row | None, row: Row, with_patch: bool) -> Diff:
    if workspace is None or not (row.base_tree or workspace.no_undo or workspace.pruned_at):
        return Diff()
    head = head_of(tx, workspace) if row.id in workspace.open_runs_json else row.head_tree or row.base_tree
    return _between(tx, workspace, row, head, with_patch)


def _between(tx: Tx, workspace: Row, row: Row, head: str, with_patch: bool) -> Diff:
    masker = vault.masker(tx, workspace.owner_user_id)
    if workspace.pruned_at and not with_patch:
        return Diff(changes=masker.value(row.changes_json or []))
    return tx.outside(_read, Snapshots.of(tx, workspace), row.base_tree, head, masker, with_patch)


def _read(kept: Snapshots, before: str, after: str, masker: Masker, with_patch: bool) -> Diff:
    from remit.workspaces import diffs

    store = kept.open(before, after)
    changes = masker.value(diffs.changes(store, before, after))
    if not with_patch:
        return Diff(changes=changes)
    before, after = _from_the_top(store, kept.manifest, before, after)
    shown = exact = diffs.patch(store, before, after)
    if b"\nGIT binary patch\n" in exact and (hidden := set(_binaries_with_secrets(store, before, after, masker))):
        shown = diffs.patch(store, before, store.edited(after, {path: store.entry(before, path) for path in hidden}))
    shown = masker.data(shown)
    text = shown.decode(errors="replace")
    encoded = None if text.encode() == shown else base64.b64encode(shown).decode()
    return Diff(changes=changes, patch=text, patch_base64=encoded, masked=shown != exact)


def _from_the_top(store: "Store", manifest_id: str, *trees: str) -> tuple[str, ...]:
    """In a subfolder, `git apply` reads paths from the top of the repository, and skips others in silence."""
    from remit.workspaces.manifests import Manifest
    from remit.workspaces.store import EMPTY_TREE, FOLDER, Entry

    repository = Manifest.load(store, manifest_id).repository
    if repository is None or repository.top == store.folder or not store.folder.is_relative_to(repository.top):
        return trees
    inner = store.folder.relative_to(repository.top).as_posix()
    return tuple(store.edited(EMPTY_TREE, {inner: Entry(FOLDER, tree)}) for tree in trees)


def _binaries_with_secrets(store: "Store", before: str, after: str, masker: Masker) -> Iterator[str]:
    """A patch holds binary files compressed, where masking can't reach. So these are left out of it."""
    from remit.workspaces.diffs import is_binary

    for path, entries in store.differences(before, after).items():
        sides = [store.read(entry.blob) for entry in entries if entry]
        if any(map(is_binary, sides)) and any(masker.data(data) != data for data in sides):
            yield path
