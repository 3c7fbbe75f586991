"""Run tokens: what a run's process shows to the gateway and to MCP. A token dies with its run's lease."""

import hashlib
import hmac
import secrets

from remit.domain.errors import Forbidden, Unauthenticated
from remit.domain.ids import is_uuid
from remit.domain.states import RunStatus
from remit.services.core.actors import Actor, Lease
from remit.services.core.leases import actor_of, leased
from remit.store import tables as t
from remit.store.transaction import Row, Tx

PREFIX = "remit_run_"


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def issue(tx: Tx, lease: Lease) -> str:
    """A new token, which replaces any earlier one. Only its hash is stored."""
    token = f"{PREFIX}{lease.run_id}_{secrets.token_hex(24)}"
    tx.update(t.runs, leased(tx, lease).id, token_hash=_digest(token))
    return token


def find(tx: Tx, token: str) -> Row:
    """The running run that a token belongs to."""
    run_id = token.removeprefix(PREFIX).partition("_")[0]
    run = tx.find(t.runs, run_id) if is_uuid(run_id) else None
    if run is None or run.status != RunStatus.RUNNING or not hmac.compare_digest(run.token_hash or "", _digest(token)):
        raise Unauthenticated(
            "This is not the token of a running run. A program gets one from `remit exec` or as an agent's harness, "
            "and an external agent from POST /api/v1/tasks/ID/token."
        )
    return run


def actor_for(tx: Tx, token: str) -> Actor:
    """Who a token is outside the gateway."""
    run = find(tx, token)
    if run.harness == "external":  # or it could renew its claim after its agent's key had gone
        raise Forbidden("A claim's token opens only the gateway. Use the agent's key.", code="gateway_only")
    return actor_of(run)


def void_claims(tx: Tx, agent_id: int) -> None:
    runs = t.runs.c
    claims = (runs.agent_id == agent_id, runs.status == RunStatus.RUNNING.value, runs.harness == "external")
    tx.execute(t.runs.update().where(*claims).values(token_hash=None))
