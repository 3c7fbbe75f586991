"""What a goal's runs share in their briefs: the project's instructions, and each check's latest output."""

import hashlib
from collections.abc import Mapping
from typing import Any

import orjson

from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.store import tables as t
from remit.store.transaction import Tx


def _key(lease: Lease, check: Mapping[str, Any]) -> str:
    command = orjson.dumps([check["cmd"], check["cwd"]])
    return f"{lease.goal_id}:check:{hashlib.sha256(command).hexdigest()}"


def record_check(tx: Tx, lease: Lease, check: Mapping[str, Any], output: str) -> None:
    values = {"run_id": leased(tx, lease).id, "text": output}
    if tx.insert_new(t.goal_facts, id=_key(lease, check), **values) is None:
        tx.update(t.goal_facts, _key(lease, check), **values)


def latest_check(tx: Tx, lease: Lease, check: Mapping[str, Any]) -> str | None:
    """What the command last printed in this goal, whoever ran it."""
    found = tx.find(t.goal_facts, _key(lease, check))
    return found.text if found else None


def pin_instructions(tx: Tx, lease: Lease, text: str) -> str:
    """The instructions as the goal's first run found them, so that no agent can rewrite its reviewer's orders."""
    key = f"{lease.goal_id}:instructions"
    tx.insert_new(t.goal_facts, id=key, run_id=leased(tx, lease).id, text=text)
    return str(tx.get(t.goal_facts, key).text)


def store(tx: Tx, lease: Lease, brief: Mapping[str, str]) -> None:
    tx.update(t.runs, leased(tx, lease).id, brief=brief)
