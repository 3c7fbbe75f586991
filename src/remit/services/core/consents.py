"""Finding the approvals that are a person's consent to run a command without a sandbox.

The `consent` in such an approval's payload names the state of the folder that the person saw, and the work that asked.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain.consent import NOTICE, RULE, Request
from remit.domain.states import ApprovalKind
from remit.services.core import workspaces
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_A = t.approvals.c
_ASKED = (_A.kind == ApprovalKind.TOOL.value, _A.needs_person)
_GIVEN = (*_ASKED, _A.status == "approved")
_FOLDER, _WORK = (_A.payload[("consent", name)].as_string() for name in ("folder", "work"))


def work_of(run: Row) -> str:
    """What lasting consent is given for: goal:ID, eval:ID or run:ID."""
    return next((key for key in run.limit_keys if key.startswith("eval:")), None) or workspaces.key_of(run)


def terms(run: Row, request: Request) -> dict[str, Any]:
    change = request.change
    state = {"folder": change.folder, "seen_at": change.seen_at, "trees": dict(change.trees)}
    command = {"command": request.command, "model_written": request.model_written, "asks_anyway": request.asks_anyway}
    return {"work": work_of(run), **state, **command}


def latest_state(tx: Tx, folder: str) -> dict[str, Any]:
    """The state of the folder in which a command last ran with consent. Empty if none has."""
    used = sa.select(_A.payload["consent"]).where(*_GIVEN, _A.used_at.is_not(None), folder == _FOLDER)
    return dict(tx.scalar(used.order_by(_A.id.desc()).limit(1)) or {})


def lasting(tx: Tx, run: Row, command: str | None = None) -> Row | None:
    """Consent for the rest of the run's work. A `command` that a model wrote must be the one that the person saw."""
    given = tx.all(sa.select(t.approvals).where(*_GIVEN, _A.rule == RULE, ~_A.standing, work_of(run) == _WORK))
    return next((each for each in given if command in (None, each.payload["consent"]["command"])), None)


def given_once(tx: Tx, run: Row, step_id: str | None, request: Request) -> Row | None:
    """Consent for these very files. A command that is itself an agent's code needs consent for this very call too."""
    where = [request.change.folder == _FOLDER]
    if request.change:
        where.append(_A.payload["change_sha256"].as_string() == request.change.sha256)
    if request.asks_anyway:
        where += [_A.run_id == run.id, _A.step_id.is_not_distinct_from(step_id)]
    return tx.first(sa.select(t.approvals).where(*_GIVEN, *where).order_by(_A.id.desc()))


def also_answered(tx: Tx, given: Row, *, lasts: bool) -> Sequence[Row]:
    """The other waiting questions of the same work that a consent settles."""
    own = given.payload["consent"]

    def is_covered(payload: Mapping[str, Any]) -> bool:
        asked = payload["consent"]
        if lasts:
            return not asked["model_written"] or asked["command"] == own["command"]
        return not asked["asks_anyway"] and payload["change_sha256"] == given.payload["change_sha256"]

    waiting = sa.select(t.approvals).where(*_ASKED, _A.status == "pending", _A.id != given.id, own["work"] == _WORK)
    return [each for each in tx.all(waiting.order_by(_A.id)) if is_covered(each.payload)]


def given_for(tx: Tx, run: Row) -> list[int]:
    """The consents that people gave in the run's goal or eval, on which its commands may rest."""
    own = (_A.goal_id == run.goal_id) if run.goal_id else (_A.owner_user_id == run.user_id) & (_A.rule == RULE)
    return tx.column(sa.select(_A.id).where(*_GIVEN, ~_A.standing, own, work_of(run) == _WORK))


def notice(tx: Tx, goal_id: int) -> str | None:
    """What the goal's owner was told at its start of the questions to come, unless those are settled."""
    messages, goal = t.messages.c, tx.get(t.goals, goal_id)
    if tx.settings.host_is_sandbox or tx.exists(*_GIVEN, _A.goal_id == goal_id, _A.rule == RULE):
        return None
    first = sa.select(messages.kind, messages.body).where(messages.channel_id == goal.channel_id).order_by(messages.id)
    return next((each.body for each in tx.all(first.limit(5)) if each.kind == NOTICE), None)
