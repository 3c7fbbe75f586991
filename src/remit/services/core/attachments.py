"""Keeping images and PDFs: once for each owner, by digest, for as long as a run refers to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from remit.domain.attachments import Attachment, File
from remit.domain.errors import Conflict, NotFound
from remit.services.core import access, file_contents
from remit.services.core.actors import Actor, Lease
from remit.services.core.file_contents import Content
from remit.services.core.leases import leased
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_A, _USES = t.attachments.c, t.run_attachments.c


def _key(owner_id: str, sha256: str) -> str:
    """Owners share no row, so that nothing tells one of them what another has stored."""
    return f"{owner_id}:{sha256}"


def inspected(tx: Tx, files: Sequence[File]) -> list[Content]:
    """A caller that has a thread to spare has done this already, and keeps others in its transaction from waiting."""
    done = [file for file in files if isinstance(file, Content)]
    return done if len(done) == len(files) else tx.outside(file_contents.inspect_all, tuple(files))


def of(contents: Iterable[Content]) -> list[Attachment]:
    return [content.attachment for content in contents if content.attachment]


def store(tx: Tx, run: Row, contents: Iterable[Content], reused: Iterable[Attachment] = ()) -> None:
    """Keep new files for a run, and those that it shares with the run that it came from."""
    new = {_key(run.user_id, each.attachment.sha256): each for each in contents if each.attachment}
    if not (keys := {*new, *(_key(run.user_id, file.sha256) for file in reused)}):
        return
    tx.lock(t.users, [run.user_id])  # `release` could otherwise free a file that this finds already there
    present = set(tx.column(sa.select(_A.id).where(_A.id.in_(keys))))
    for key in new.keys() - present:
        tx.execute(
            t.attachments.insert(), {"id": key, "user_id": run.user_id, "type": new[key].type, "data": new[key].data}
        )
    for key in present | new.keys():
        tx.insert_new(t.run_attachments, run_id=run.id, attachment_id=key)


def store_leased(tx: Tx, lease: Lease, contents: Sequence[Content]) -> None:
    store(tx, leased(tx, lease), contents)


def load(tx: Tx, owner_id: str, file: Attachment) -> bytes:
    if row := tx.find(t.attachments, _key(owner_id, file.sha256)):
        return bytes(row.data)
    raise Conflict(f"{file.name} has been pruned. Start a new run, and attach it again.", code="pruned")


@dataclass(frozen=True, slots=True)
class Stored:
    type: str
    data: bytes


def get(tx: Tx, actor: Actor, run_id: str, sha256: str) -> Stored:
    """One file of a run, for whoever may see that run."""
    run = access.run(tx, actor, run_id)
    used = sa.select(_A.type, _A.data).join(t.run_attachments).where(_USES.run_id == run.id)
    if found := tx.first(used.where(_A.id == _key(run.user_id, sha256))):
        return Stored(*found)
    raise NotFound("file", sha256[:64])


def release(tx: Tx, run_ids: list[str]) -> None:
    """These runs need their files no longer. Those that no other run refers to are deleted."""
    dropped = t.run_attachments.delete().where(among(_USES.run_id, "ids")).returning(_USES.attachment_id)
    if keys := set(tx.column(dropped, {"ids": run_ids})):
        tx.lock(t.users, {key.partition(":")[0] for key in keys})
        unused = ~sa.exists().where(_USES.attachment_id == _A.id)
        tx.execute(t.attachments.delete().where(among(_A.id, "keys"), unused), {"keys": list(keys)})
