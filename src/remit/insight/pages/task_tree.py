"""As much of a task tree as a page can show. The rest is paged or folded, so a huge goal reads like a small one."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

import sqlalchemy as sa

from remit.domain.states import Role, RunStatus
from remit.services.core import paging, views
from remit.services.operations import task_views
from remit.services.workflow import task_counts
from remit.store import tables as t
from remit.store.transaction import Row, Tx

LINES = 100
LEVELS = 6
_T, _R = t.tasks.c, t.runs.c
_NEEDS_SHOWN = 4
_TOTALS = {"total_micros": "spent_micros", "total_tokens": "spent_tokens", "total_estimated_micros": "estimated_micros"}


class Attempt(views.View):
    id: str
    role: Role
    attempt: int | None
    status: RunStatus
    started_at: datetime | None
    finished_at: datetime | None


class Line(views.Task):
    level: int
    folded: int  # children that aren't shown
    total_micros: int  # with everything below it
    total_tokens: int
    total_estimated_micros: int
    needs: dict[int, str]  # the keys of the first tasks in `after`
    runs: list[Attempt]
    verdict: views.Verdict | None  # the latest
    rejected: set[int]  # attempts


def below(tx: Tx, task_id: int, cursor: str | None = None, limit: int = LINES) -> views.Page[Line]:
    """A page of a task's children, each followed by its own while there is room. The caller has checked access."""
    top, after = paging.fetch(tx, _children([task_id]), _T.id, cursor, limit, oldest_first=True)
    shown: dict[int, list[Row]] = defaultdict(list)
    parents, room = top, limit - len(top)
    for _ in range(LEVELS - 1):
        opened = []
        for parent_id, count in _child_counts(tx, parents).items():
            if count <= room:
                opened.append(parent_id)
                room -= count
        if not opened:
            break
        parents = tx.all(_children(opened).order_by(_T.id))
        for row in parents:
            shown[row.parent_task_id].append(row)

    def walk(rows: Sequence[Row], level: int) -> Iterator[tuple[Row, int]]:
        for row in rows:
            yield row, level
            yield from walk(shown.get(row.id, ()), level + 1)

    return views.Page(items=_lines(tx, list(walk(top, 0)), shown.keys()), next=after)


def matching(tx: Tx, goal_id: int, among: sa.ColumnElement[bool], cursor: str | None) -> views.Page[Line]:
    """A flat list, from any depth."""
    query = task_views.select().where(_T.goal_id == goal_id, among, task_counts.COUNTED)
    rows, after = paging.fetch(tx, query, _T.id, cursor, LINES, oldest_first=True)
    return views.Page(items=_lines(tx, [(row, 0) for row in rows], ()), next=after)


def attempts(tx: Tx, task_ids: Collection[int]) -> dict[int, list[Attempt]]:
    found = defaultdict(list)
    query = sa.select(_R.task_id, *(_R[name] for name in Attempt.model_fields))
    for row in tx.all(query.where(_R.task_id.in_(task_ids)).order_by(_R.id)):
        found[row.task_id].append(Attempt.of(row))
    return found


def _children(parent_ids: Collection[int]) -> sa.Select[*tuple[object, ...]]:
    return task_views.select().where(_T.parent_task_id.in_(parent_ids), *task_counts.PLANNED)


def _child_counts(tx: Tx, parents: Sequence[Row]) -> dict[int, int]:
    query = sa.select(_T.parent_task_id, sa.func.count()).where(_T.parent_task_id.in_([row.id for row in parents]))
    return {row[0]: row[1] for row in tx.all(query.group_by(_T.parent_task_id).order_by(_T.parent_task_id))}


def _spent_below(tx: Tx, task_ids: Collection[int]) -> dict[int, dict[str, int]]:
    """The `_TOTALS` of everything below each task."""
    own = (_T.id, *(_T[name] for name in _TOTALS.values()))
    found = sa.select(_T.parent_task_id.label("top"), *own).where(_T.parent_task_id.in_(task_ids)).cte(recursive=True)
    found = found.union_all(sa.select(found.c.top, *own).join(found, _T.parent_task_id == found.c.id))
    query = sa.select(found.c.top, *(sa.func.sum(found.c[name]) for name in _TOTALS.values()))
    return {top: dict(zip(_TOTALS, map(int, sums), strict=True)) for top, *sums in tx.all(query.group_by(found.c.top))}


def _lines(tx: Tx, placed: Sequence[tuple[Row, int]], opened: Collection[int]) -> list[Line]:
    rows = [row for row, _ in placed]
    ids, derived, counts = [row.id for row in rows], task_views.derive(tx, rows), _child_counts(tx, rows)
    needed = {key for more in derived for key in more["after"][:_NEEDS_SHOWN]}
    keys = {row.id: row.key for row in tx.all(sa.select(_T.id, _T.key).where(_T.id.in_(needed)))}
    judged = sa.select(t.verdicts).where(t.verdicts.c.task_id.in_(ids)).order_by(t.verdicts.c.id)
    latest, rejected = {}, defaultdict(set)
    for verdict in tx.all(judged):
        latest[verdict.task_id] = views.Verdict.of(verdict)
        if verdict.passed is False:
            rejected[verdict.task_id].add(verdict.attempt)
    runs, spent = attempts(tx, ids), _spent_below(tx, counts.keys()) if counts else {}
    return [
        Line.of(
            row,
            **more,
            level=level,
            folded=0 if row.id in opened else counts.get(row.id, 0),
            **{total: getattr(row, own) + spent.get(row.id, {}).get(total, 0) for total, own in _TOTALS.items()},
            needs={key: keys[key] for key in more["after"][:_NEEDS_SHOWN]},
            runs=runs[row.id],
            verdict=latest.get(row.id),
            rejected=rejected[row.id],
        )
        for (row, level), more in zip(placed, derived, strict=True)
    ]
