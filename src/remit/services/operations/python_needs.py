"""The Python functions that unfinished work needs, for the process that is about to take it on."""

from collections.abc import Collection, Container

import sqlalchemy as sa

from remit.domain import python_tools
from remit.domain.python_tools import Needs, PythonTools
from remit.domain.states import LIVE_GOAL, LIVE_RUN, RunStatus
from remit.services.core.leases import Scope
from remit.services.queue import claiming
from remit.services.team import authority, roster
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Tx

_R, _M = t.runs.c, t.goal_agents.c


def bind(
    tx: Tx, scope: Scope, offered: PythonTools, present: Container[str], forced: bool = False, chosen: bool = True
) -> set[str]:
    """Give the work the offered functions where its own aren't `present`, and return all that it then names.

    With `forced`, they stand in for its own as well, whatever they were made with.
    Unless they were `chosen` for this very work, they must have been made with just the same values.
    """
    named: set[str] = set()

    def bound(needs: Needs) -> Needs:
        found = {
            name: offered.bind(name, need, chosen=chosen, forced=forced)
            for name, need in needs.items()
            if forced or need.get("instance", "") not in present
        }
        found = needs | found
        named.update(need.get("instance", "") for need in found.values())
        return found

    tx.lock(t.goals, scope.goal_ids)
    for goal_id in scope.goal_ids:
        for member in roster.members(tx, goal_id):
            own = python_tools.needs_of(authority.spec_of(member), member.tool_scope_json)
            if (needs := bound(own)) != own:
                this = (_M.goal_id == goal_id, _M.agent_id == member.id)
                tx.execute(t.goal_agents.update().where(*this).values(python_tools_json=needs))
    live = sa.select(_R.id, _R.needs, _R.status, _R.reason).where(claiming.within(False, *LIVE_RUN), _R.needs != "")
    changes = []
    for run in tx.all(live.order_by(_R.id).with_for_update(key_share=True), scope.params()):
        needs = bound(python_tools.load(run.needs))
        absent = [(name, need) for name, need in needs.items() if need.get("instance", "") not in present]
        problems = [why for name, need in absent if (why := offered.objection(name, need, chosen=chosen))]
        stored = python_tools.dump(needs)
        reason = python_tools.describe(stored, problems) if run.status == RunStatus.PENDING else run.reason
        if (stored, reason) != (run.needs, run.reason):
            changes.append({"_id": run.id, "needs": stored, "reason": reason})
    tx.update_many(t.runs, changes)
    return named


def unfinished(tx: Tx, refs: Collection[str | int]) -> set[str | int]:
    """Those of some runs and goals that haven't ended."""
    scope = Scope.of(refs)
    runs = sa.select(_R.id).where(among(_R.id, "runs"), _R.status.in_(LIVE_RUN))
    goals = sa.select(t.goals.c.id).where(among(t.goals.c.id, "goals"), t.goals.c.status.in_(LIVE_GOAL))
    return {*tx.column(runs, scope.params()), *tx.column(goals, scope.params())}
