"""Whose runs go next when more are pending than a worker has room for.

Users take turns. In a user's turn their lines take turns: lone runs, evals' trials, and each goal.
Each step is a seek in `ix_runs_queue`, so the cost depends on the room, and not on the length of the queue.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sqlalchemy as sa

from remit.domain.grants import CODING_CLIS
from remit.services.core.leases import Scope
from remit.services.queue import claiming
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_R = t.runs.c
_START, _LONE, _TRIALS = -2, -1, 0  # a goal's line has its id, and these come before
_NO_USER = "00000000-0000-0000-0000-000000000000"
_AFTER, _UNTIL, _GOAL = (sa.bindparam(name, type_=sa.BigInteger) for name in ("after", "until", "goal"))
_NEWEST_GOAL = sa.select(sa.func.coalesce(sa.func.max(t.goals.c.id), 0))

_IN_ORDER = claiming.takeable(True).order_by(_R.user_id, _R.goal_id, _R.is_trial, _R.id).limit(sa.bindparam("limit"))
_OWN = _IN_ORDER.where(_R.user_id == sa.bindparam("user"))
_NEXT_USER = _IN_ORDER.where(_R.user_id > sa.bindparam("user"))
_NEXT_GOAL = _OWN.where(_R.goal_id > _AFTER, _R.goal_id <= _UNTIL)
_OF_KIND = _OWN.where(_R.is_trial == sa.bindparam("trial"))
_FIRST_GOALLESS = _OF_KIND.where(_R.goal_id.is_(None))
_MORE_GOALLESS = _FIRST_GOALLESS.where(_R.id > sa.bindparam("run"))
_MORE_OF_GOAL = _OF_KIND.where(_R.goal_id == _GOAL, _R.id > sa.bindparam("run"))


@dataclass
class Rotation:
    """One worker's place in the rounds."""

    user: str = _NO_USER
    # By user: the line that was served last, and the last of this round. Newer goals can't keep a round from ending.
    rounds: dict[str, tuple[int, int]] = field(default_factory=dict)

    def choose(self, tx: Tx, scope: Scope, skipping: Collection[str], limit: int, clis: int) -> claiming.Choice:
        """Up to `limit` runs, of which at most `clis` are coding CLIs'. A read: an idle worker takes no write lock."""
        params = {**scope.params(), "skipping": list(skipping), "without": [] if clis > 0 else list(CODING_CLIS)}
        oldest = tx.all(claiming.oldest(scope.everything), {**params, "limit": limit + 1})
        if len(oldest) <= limit and len(own := [run for run in oldest if run.harness in CODING_CLIS]) <= max(clis, 0):
            return claiming.Choice({run.needs for run in oldest}, own)  # there is room for all
        newest, chosen = tx.scalar(_NEWEST_GOAL), []
        line: Iterable[Row]
        if scope.everything:
            line = _Walk(tx, self, {**params, "limit": 1}, newest).runs()
        elif len(scope.goal_ids) + bool(scope.run_ids) > 1:
            after, until = self.rounds.get(self.user, (_START, _START))
            line = tx.all(_by_turns(), {**params, "limit": limit, "after": after, "until": until})
        else:
            line = oldest
        for run in line:
            if run.harness in CODING_CLIS and (clis := clis - 1) < 0:
                break  # the next choice leaves them out
            chosen.append(run)
            self._serve(run, newest)
            if len(chosen) == limit:
                break
        return claiming.Choice({run.needs for run in chosen}, chosen)

    def _serve(self, run: Row, newest: int) -> None:
        line = run.goal_id or (_TRIALS if run.is_trial else _LONE)
        after, until = self.rounds.get(run.user_id, (_START, _START))
        self.user, self.rounds[run.user_id] = run.user_id, (line, until if after < line <= until else newest)


@cache
def _by_turns() -> sa.Executable:
    """For a foreground process, which reads all of its own few runs anyway."""
    line = sa.func.coalesce(_R.goal_id, sa.case((_R.is_trial, _TRIALS), else_=_LONE))
    place = sa.func.row_number().over(partition_by=(_R.goal_id, _R.is_trial), order_by=_R.id)
    this_round_first = sa.case(((line > _AFTER) & (line <= _UNTIL), 0), else_=1)
    return claiming.takeable(False).order_by(place, this_round_first, line).limit(sa.bindparam("limit"))


class _Walk:
    """The whole queue in turns. It reads only as far as it is asked."""

    def __init__(self, tx: Tx, rotation: Rotation, params: dict[str, Any], newest: int) -> None:
        self._tx, self._rotation, self._params, self._newest = tx, rotation, params, newest

    def runs(self) -> Iterator[Row]:
        return _in_turns(_in_turns(map(self._from, self._first_runs(user))) for user in self._users())

    def _find(self, query: sa.Executable, **params: Any) -> list[Row]:
        return list(self._tx.all(query, self._params | params))

    def _users(self) -> Iterator[str]:
        seen = set[str]()
        for user in (self._rotation.user, _NO_USER):
            while (found := self._find(_NEXT_USER, user=user)) and (user := found[0].user_id) not in seen:
                seen.add(user)
                yield user

    def _first_runs(self, user: str) -> Iterator[Row]:
        """One of each of a user's lines: the rest of this round, and then the next."""
        after, until = self._rotation.rounds.get(user, (_START, _START))
        yield from self._lines(user, after, until)
        yield from self._lines(user, _START, after)
        yield from self._lines(user, max(after, until), self._newest)

    def _lines(self, user: str, after: int, until: int) -> Iterator[Row]:
        for line in (_LONE, _TRIALS):
            if after < line <= until:
                yield from self._find(_FIRST_GOALLESS, user=user, trial=line == _TRIALS)
        after = max(after, _TRIALS)
        while after < until and (found := self._find(_NEXT_GOAL, user=user, after=after, until=until)):
            after = found[0].goal_id
            yield found[0]

    def _from(self, run: Row) -> Iterator[Row]:
        """A run and those behind it in its line, in pages that grow."""
        query, page, size = _MORE_OF_GOAL if run.goal_id else _MORE_GOALLESS, [run], 1
        yield run
        while len(page) == size:
            size *= 4
            page = self._find(
                query, user=run.user_id, goal=run.goal_id, trial=run.is_trial, run=page[-1].id, limit=size
            )
            yield from page


def _in_turns(lines: Iterator[Iterator[Row]]) -> Iterator[Row]:
    """One from each line, again and again. A line isn't opened before its first turn."""
    waiting = deque[Iterator[Row]]()
    while (line := next(lines, None) or (waiting.popleft() if waiting else None)) is not None:
        if (run := next(line, None)) is not None:
            waiting.append(line)
            yield run
