"""What a goal or a lone run has changed in its folder. Trees are named here, and kept in `remit.workspaces`."""

import sqlalchemy as sa

from remit.domain.states import ChangeState, WorkspaceMode
from remit.store.tables.base import column, created_at, flag, index, metadata, moment, one_of, ref, sparse_index
from remit.store.types import Json, Text

workspaces = sa.Table(
    "workspaces",
    metadata,
    sa.Column("id", Text, primary_key=True),  # goal:ID or run:ID
    ref("owner_user_id", "users"),
    ref("goal_id", "goals", null=True),
    ref("run_id", "runs", null=True),
    column("folder"),
    column("mode"),
    column("reason", null=True),  # why it works in place
    flag("auto_apply"),
    column("keep_json", Json),  # ignored paths that are part of the result
    column("manifest", null=True),  # the ignore rules and git state of the base; null until the first snapshot
    column("base_tree", null=True),
    column("head_tree", null=True),
    column("applied_tree", null=True),  # the head that the folder holds; null if it holds none of the change
    column("changes_json", Json),  # from the base to the head
    column("open_runs_json", Json),  # in place: runs that may have written since the head was recorded
    column("accepted_json", Json),  # a check's own files that a person has let agents change
    column("scratch_json", Json),  # ignored paths that commands wrote, which are no part of the change
    column("no_undo", null=True),  # why the folder has no snapshot
    column("state"),
    column("note", null=True),  # what the latest apply or undo has to tell its owner
    created_at(),
    moment("pruned_at"),
    one_of("mode", WorkspaceMode),
    one_of("state", ChangeState),
    index("owner_user_id"),
    sparse_index("goal_id"),
    sparse_index("run_id"),
)
