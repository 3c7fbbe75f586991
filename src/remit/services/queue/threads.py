"""The messages of a thread take turns. Each is a run, and all but the first of those still live are waiting."""

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa

from remit.domain.states import RunStatus, Wait
from remit.store import tables as t
from remit.store.transaction import Row, Tx, Values

_R = t.runs.c
_IN_THREAD = (_R.user_id == sa.bindparam("user"), _R.thread == sa.bindparam("name"))
_LAST_POSITION = sa.select(_R.thread_position).where(*_IN_THREAD).order_by(_R.thread_position.desc()).limit(1)
_LIVE = sa.select(t.runs).where(*_IN_THREAD, _R.finished_at.is_(None)).order_by(_R.thread_position)
_FIRST = _LIVE.limit(1)
# Locked, so that a message that is ending either is seen to have ended, or sees the one that joins behind it.
_LOCK_LIVE = _LIVE.with_only_columns(_R.id).with_for_update(key_share=True)
_LOCK_FRONT = _LIVE.limit(2).with_for_update(key_share=True)
_LOCK_NAME = sa.select(sa.func.pg_advisory_xact_lock(sa.bindparam("key", type_=sa.BigInteger)))
_WAITING = {
    "status": RunStatus.WAITING.value,
    "waiting_for": Wait.THREAD.value,
    "reason": "An earlier message of its thread has not ended.",
    **dict.fromkeys(("worker", "lease_expires_at", "started_at")),
}


def _digest(user_id: str, name: str) -> bytes:
    return hashlib.sha256(f"{user_id}:{name}".encode()).digest()


def folder_name(user_id: str, name: str) -> str:
    """A thread's messages share one of the server's own folders."""
    return f"thread-{_digest(user_id, name).hex()[:32]}"


def lined_up(tx: Tx, runs: Sequence[Values]) -> list[Values]:
    """New runs, with each message of a thread given its place, and made to wait if another is ahead."""
    last: dict[tuple[str, str], int] = {}
    busy = set()
    for key in sorted({(run["user_id"], run["thread"]) for run in runs if run.get("thread")}):
        params = {"user": key[0], "name": key[1]}
        if tx.postgres:  # a new thread has no row to lock
            tx.execute(_LOCK_NAME, {"key": int.from_bytes(_digest(*key)[:8], signed=True)})
        if tx.column(_LOCK_LIVE, params):
            busy.add(key)
        last[key] = tx.scalar(_LAST_POSITION, params) or 0
    placed = []
    for run in runs:
        if (key := (run["user_id"], run.get("thread", ""))) in last:
            last[key] += 1
            run = {**run, "thread_position": last[key], **(_WAITING if key in busy else {})}
            busy.add(key)
        placed.append(run)
    return placed


def front(tx: Tx, run: Row) -> Sequence[Row]:
    """The first two live messages of a run's thread, locked."""
    return tx.all(_LOCK_FRONT, {"user": run.user_id, "name": run.thread})


def first_live(tx: Tx, user_id: str, name: str) -> Row | None:
    return tx.first(_FIRST, {"user": user_id, "name": name})
