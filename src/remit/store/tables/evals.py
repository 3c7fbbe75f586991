"""Evals, and the score of each trial."""

import sqlalchemy as sa

from remit.store.tables.base import column, created_at, flag, index, moment, ref, serial_table
from remit.store.types import Json

evals = serial_table(
    "evals",
    ref("owner_user_id", "users"),
    column("name"),
    flag("imported"),
    column("agent", null=True),
    column("model", null=True),
    column("metrics", Json, null=True),  # kept when the last trial is scored, so that a list reads no trials
    created_at(),
    moment("finished_at"),
    index("owner_user_id", "id"),
)

# Scores are read off a run's steps once, when it has ended, so they outlive pruning.
eval_trials = serial_table(
    "eval_trials",
    ref("eval_id", "evals"),
    ref("run_id", "runs"),
    column("case_name"),
    column("trial", sa.Integer),
    column("expected", Json),
    column("passed", sa.Boolean, null=True),  # null: not scored yet, or a recording with nothing to judge it by
    column("score", Json, null=True),
    index("eval_id", "id"),
    index("run_id"),
)
