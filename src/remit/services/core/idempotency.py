"""Doing an operation once, however often it is asked for. The record commits with the operation itself."""

import hashlib
import hmac
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, TypeVar

import pydantic_core
from pydantic import PlainSerializer, SerializationInfo

from remit.domain.errors import Invalid
from remit.services.core.actors import Actor
from remit.store import tables as t
from remit.store.transaction import Tx

R = TypeVar("R")
KEPT_FOR = timedelta(hours=24)
_I = t.idempotency_keys.c
_FOR_THE_RECORD = "for the record"


def _unless_recorded(value: str | None, info: SerializationInfo) -> str | None:
    return None if info.context == _FOR_THE_RECORD else value


# A credential in a result. The record leaves it out, since the database never holds one in the clear.
ShownOnce = Annotated[str | None, PlainSerializer(_unless_recorded)]


class Repeated(Exception):
    """The operation was done before. `result` is what it returned then, as JSON."""

    def __init__(self, result: Any) -> None:
        self.result = result


def once(tx: Tx, actor: Actor, key: str, request: bytes, operation: Callable[[], R]) -> R:
    """Run `operation`, or raise `Repeated`. One that fails leaves no record, and can be tried again."""
    scoped = f"{actor.agent_id}:{actor.run_id}:{key}".encode(errors="replace")
    # A request may hold a secret. Keyed by what isn't stored, its digest is no way to test guesses.
    stored, fingerprint = hashlib.sha256(scoped).hexdigest(), hmac.new(scoped, request, "sha256").hexdigest()
    mine = (_I.user_id == actor.user_id, _I.key == stored)
    tx.execute(t.idempotency_keys.delete().where(_I.user_id == actor.user_id, _I.created_at < tx.now - KEPT_FOR))
    # On PostgreSQL this waits for a twin that is still in its transaction.
    if tx.insert_new(t.idempotency_keys, user_id=actor.user_id, key=stored, fingerprint=fingerprint) is None:
        first = tx.execute(t.idempotency_keys.select().where(*mine)).one()
        if first.fingerprint != fingerprint:
            raise Invalid("That idempotency key came with another request. Use a new key.", code="idempotency_mismatch")
        raise Repeated(first.response)
    result = operation()
    response = pydantic_core.to_jsonable_python(result, context=_FOR_THE_RECORD)
    tx.execute(t.idempotency_keys.update().where(*mine).values(response=response))
    return result
