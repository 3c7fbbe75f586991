"""What waits for a person: approvals, spent budgets, providers, stuck goals and quarantined agents."""

import sqlalchemy as sa

from remit.domain.states import GoalStatus, RunStatus, Wait
from remit.services.core import access, paging, views
from remit.services.core.actors import Actor
from remit.services.money import limits
from remit.services.operations import approvals
from remit.store import tables as t
from remit.store.transaction import Tx

SHOWN = 20
_A, _R = t.approvals.c, t.runs.c


class Card(views.Approval):
    """An approval, with its goal and what the actor is to it."""

    goal: str | None
    role: str


class Holdup(views.View):
    """One run for each limit, provider or fault that holds work up. Resuming it frees the others too."""

    run_id: str
    goal_id: int | None
    title: str
    agent: str | None
    waiting_for: Wait
    waiting_on: str | None
    reason: str | None
    limit: views.Limit | None


class Trouble(views.View):
    id: int
    title: str
    reason: str | None


class Needs(views.View):
    cards: list[Card]
    holdups: list[Holdup]
    stuck: list[Trouble]
    quarantined: list[Trouble]


def _decidable(actor: Actor) -> sa.ColumnElement[bool]:
    actor.require_person("use the dashboard")
    shares = t.goal_shares.c
    trusted = sa.select(shares.goal_id).where(shares.user_id == actor.user_id, shares.role == "approver")
    return sa.and_(_A.status == "pending", sa.or_(_A.owner_user_id == actor.user_id, _A.goal_id.in_(trusted)))


def count(tx: Tx, actor: Actor) -> int:
    return tx.count(t.approvals, _decidable(actor))


def inbox(tx: Tx, actor: Actor, cursor: str | None = None) -> views.Page[Card]:
    """Oldest first, so that a new card never slides under a pointer that is about to approve another."""
    query = sa.select(_A.id).where(_decidable(actor))
    rows, after = paging.fetch(tx, query, _A.id, cursor, SHOWN, oldest_first=True)
    return views.Page(items=[card(tx, actor, row.id) for row in rows], next=after)


def card(tx: Tx, actor: Actor, ref: int | str) -> Card:
    approval = approvals.get(tx, actor, ref)
    goal = tx.find(t.goals, approval.goal_id)
    return Card.of(dict(approval), goal=goal and goal.title, role=access.role_in(tx, actor, goal) if goal else "owner")


def cards(tx: Tx, actor: Actor, *where: sa.ColumnElement[bool]) -> list[Card]:
    """The first that are pending. `where` names a goal, task or run that the actor may see."""
    query = sa.select(_A.id).where(_A.status == "pending", *where).order_by(_A.id).limit(SHOWN)
    return [card(tx, actor, key) for key in tx.column(query)]


def holdups(tx: Tx, *where: sa.ColumnElement[bool]) -> list[Holdup]:
    # The runs of a paused goal wait for the goal, which says so itself.
    stopped = sa.and_(_R.waiting_for == Wait.RESUME.value, t.goals.c.status != GoalStatus.PAUSED.value)
    waiting = sa.select(sa.func.min(sa.cast(_R.id, sa.Text))).outerjoin(t.goals, t.goals.c.id == _R.goal_id)
    lacking = _R.waiting_for.in_((Wait.BUDGET.value, Wait.PROVIDER.value))
    # A program waits for its provider with its call open, and so is still running.
    waiting = waiting.where(_R.status.in_((RunStatus.WAITING.value, RunStatus.RUNNING.value)), lacking | stopped)
    found = []
    for run_id in tx.column(waiting.where(*where).group_by(_R.waiting_on, _R.goal_id).limit(SHOWN)):
        run = tx.get(t.runs, run_id)
        title = tx.get(t.goals, run.goal_id).title if run.goal_id else run.follow_up or run.prompt
        limit = limits.view(tx, run.waiting_on.partition("@")[0]) if run.waiting_for == Wait.BUDGET else None
        found.append(Holdup.of(run, run_id=run.id, title=title, agent=run.config["agent"], limit=limit))
    return found


def needs(tx: Tx, actor: Actor) -> Needs:
    goals, agents = t.goals.c, t.agents.c
    stuck = sa.select(goals.id, goals.title, goals.reason).where(
        goals.owner_user_id == actor.user_id, goals.status == GoalStatus.STUCK.value
    )
    quarantined = sa.select(agents.id, agents.name.label("title"), agents.quarantine_reason.label("reason")).where(
        agents.owner_user_id == actor.user_id, agents.quarantined_at.is_not(None), agents.retired_at.is_(None)
    )
    # The cast keeps SQLite on the index of waiting runs, which are few, and off that of the user's, which may be all.
    own = sa.cast(_R.user_id, sa.Text) == actor.user_id
    return Needs(
        cards=inbox(tx, actor).items,
        holdups=holdups(tx, own),
        stuck=[Trouble.of(row) for row in tx.all(stuck.order_by(goals.id.desc()).limit(SHOWN))],
        quarantined=[Trouble.of(row) for row in tx.all(quarantined.order_by(agents.id).limit(SHOWN))],
    )
