"""A goal as one HTML file, which loads nothing and runs nothing."""

import base64
import hashlib

import sqlalchemy as sa
from markupsafe import Markup

from remit.insight.pages import boards, inbox
from remit.interfaces.dashboard.rendering import STATIC, render
from remit.services.core import paging, views
from remit.services.core.actors import Actor
from remit.services.operations import runs, task_views
from remit.store import tables as t
from remit.store.transaction import Tx

TRACES = 200
DECISIONS = 100


class Report(views.View):
    name: str
    html: str


def of_goal(tx: Tx, actor: Actor, ref: int | str) -> Report:
    goal = boards.goal(tx, actor, ref, lines=paging.MAX_LIMIT, messages=paging.MAX_LIMIT)
    every_run = sa.select(t.runs.c.id).where(t.runs.c.goal_id == goal.id)
    first = [runs.summary(tx, actor, key) for key in tx.column(every_run.order_by(t.runs.c.id).limit(TRACES))]
    traces = [(run, runs.steps(tx, actor, run.id, limit=boards.STEPS).items) for run in boards.titled(tx, first)]
    asked = sa.select(t.approvals.c.id).where(t.approvals.c.goal_id == goal.id).order_by(t.approvals.c.id)
    style = (STATIC / "remit.css").read_text(encoding="utf-8")
    html = render(
        "report.html",
        report=True,
        goal=goal,
        verdicts={line.id: task_views.verdicts(tx, line.id) for line in goal.tree.items},
        traces=traces,
        run_count=tx.count(every_run.subquery()),
        cards=[inbox.card(tx, actor, key) for key in tx.column(asked.limit(DECISIONS))],
        card_count=tx.count(asked.subquery()),
        now=tx.now,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return Report(name=f"goal-{goal.id}-{goal.slug}.html", html=html)
