"""Backing up, restoring, pruning and checking snapshots. Rows are read first, and stores outside any transaction."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from remit.domain.states import RunStatus
from remit.services.core.actors import Actor
from remit.services.operations import snapshot_rows
from remit.services.operations.snapshot_rows import Named
from remit.services.workflow import applies
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx
from remit.store.types import db_now
from remit.workspaces import applying, upkeep
from remit.workspaces.store import Store

_BATCH_BYTES = 4 << 20
# Only a backup has this table.
_OBJECTS = sa.Table(
    "snapshot_objects",
    sa.MetaData(),
    sa.Column("workspace", sa.Text, index=True),  # one of those that use the store
    sa.Column("kind", sa.Integer),
    sa.Column("data", sa.LargeBinary),
)


def _stores(db: Database) -> Iterator[tuple[Store, list[Named]]]:
    for (user_id, folder), named in db.read(snapshot_rows.by_store).items():
        yield Store(db.settings, user_id, folder), named


def _roots(named: Sequence[Named]) -> set[str]:
    return {root for each in named for root in each.roots}


def _damaged(store: Store, named: Sequence[Named]) -> list[Named]:
    if upkeep.is_whole(store, _roots(named)):
        return []
    return [each for each in named if not upkeep.is_whole(store, each.roots)]


def add_to_backup(backup: Database) -> list[str]:
    """Add what unfinished work and unapplied changes need. Returns the work whose snapshots are missing."""
    missing = []
    for store, named in _stores(backup):
        needed = [each for each in named if each.roots and (each.ended_at is None or each.is_unapplied)]
        damaged = [each.label for each in _damaged(store, needed)]
        missing += damaged
        objects = upkeep.export(store, _roots([each for each in needed if each.label not in damaged]))
        while batch := list(_one_batch(objects)):
            with backup.writing() as tx:
                _OBJECTS.create(tx.connection, checkfirst=True)
                rows = [{"workspace": named[0].workspace.id, "kind": kind, "data": data} for kind, data in batch]
                tx.connection.execute(_OBJECTS.insert(), rows)
    return missing


def _one_batch(objects: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    size = 0
    while size < _BATCH_BYTES and (each := next(objects, None)):
        size += len(each[1])
        yield each


def load_from_backup(backup: Database) -> None:
    """Fill the stores from a scratch copy of a backup. Finished work that they still lack is marked as pruned."""
    for store, named in _stores(backup):
        with backup.reading() as tx:
            if sa.inspect(tx.connection).has_table(_OBJECTS.name):
                own = _OBJECTS.c.workspace.in_([each.workspace.id for each in named])
                if tx.exists(own):
                    found = tx.execute(sa.select(_OBJECTS.c.kind, _OBJECTS.c.data).where(own))
                    upkeep.restore(store, ((kind, data) for kind, data in found))
        for each in _damaged(store, named):
            if each.ended_at and not each.is_unapplied:
                backup.write(_mark_pruned, each.workspace.id)


@dataclass
class Freed:
    workspaces: int = 0
    bytes: int = 0
    unapplied: int = 0  # old enough, but kept


def prune(db: Database, actor: Actor, before: datetime, *, unapplied: bool = False) -> Freed:
    """Free the snapshots and scratch of work that ended before a moment, and all copies that nothing holds."""
    actor.require_admin("prune snapshots")
    freed = Freed()
    for _, named in _stores(db):
        for each in named:
            if each.ended_at and each.ended_at < before:
                kept = each.is_unapplied and not unapplied
                freed.unapplied += kept
                freed.workspaces += not kept and db.write(_mark_pruned, each.workspace.id)
    read_at, left = time.time(), defaultdict[tuple[str, Path], list[Named]](list)
    for store, named in _stores(db):
        left[named[0].workspace.owner_user_id, store.folder] += named
    users = set(db.read(Tx.column, sa.select(t.users.c.id)))  # another database may keep its stores here too
    for user_id, store in upkeep.stores(db.settings):
        named = left[user_id, store.folder]
        if user_id not in users or applying.cut_short(store) or any(applies.has_begun(e.workspace) for e in named):
            continue
        # In a store that nothing was using, only what came after the rows were read can lack a row.
        busy = upkeep.GRACE_SECONDS * any(each.is_at_work for each in named)
        names = [name for each in named for run_id in each.run_ids for name in (run_id, f"{run_id}-check")]
        upkeep.drop_orphans(store, names, busy + time.time() - read_at + 1)
        freed.bytes += upkeep.collect(store, _roots(named), busy + time.time() - read_at + 1)
    return freed


def _mark_pruned(tx: Tx, key: str) -> bool:
    workspace = tx.find(t.workspaces, key, lock=True)
    if workspace is None or applies.live_run(tx, workspace):
        return False
    tx.update(t.workspaces, key, pruned_at=tx.now)
    return True


def problems(db: Database) -> Iterator[str]:
    for store, named in _stores(db):
        for each in _damaged(store, named):
            yield (
                f"{each.label} names snapshots that aren't in {store.root}. "
                "Check REMIT_WORKSPACES, or put that folder back. If the work is finished, `remit prune` forgets them."
            )
        journal = applying.cut_short(store)
        for each in named:
            is_its = journal is not None and journal.name in each.run_ids
            if (is_its or applies.has_begun(each.workspace)) and (command := db.read(_to_finish, each)):
                yield f"{each.label} was cut short while writing to {store.folder}. Finish it with:  {command}"


def _to_finish(tx: Tx, named: Named) -> str | None:
    """The command that ends its latest apply or undo, unless a worker is at it or has ended it meanwhile."""
    runs = t.runs.c
    latest = sa.select(runs.status, runs.config, (runs.lease_expires_at > db_now()).label("is_held"))
    run = tx.first(latest.where(applies.runs_of(named.workspace)).order_by(runs.id.desc()).limit(1))
    if run is None or run.is_held or run.status == RunStatus.SUCCEEDED:
        return None
    return applies.command(named.workspace, run.config["action"])
