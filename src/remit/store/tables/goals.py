"""Goals, their task trees, and what is said and decided about them."""

import sqlalchemy as sa

from remit.domain.states import ApprovalKind, GoalStatus, TaskStatus
from remit.store.tables.base import (
    column,
    count,
    created_at,
    flag,
    index,
    link,
    metadata,
    moment,
    one_of,
    ref,
    serial_table,
    sparse_index,
)
from remit.store.types import Json, Serial, Timestamp, Uuid

channels = serial_table("channels", ref("owner_user_id", "users"), column("name"), created_at(), index("owner_user_id"))

goals = serial_table(
    "goals",
    column("slug"),
    column("title"),
    column("description"),
    ref("owner_user_id", "users"),
    ref("channel_id", "channels"),
    link("coordinator_agent_id", "agents"),
    sa.Column("root_task_id", Serial, sa.ForeignKey("tasks.id", ondelete="SET NULL", use_alter=True)),
    column("trace_id", Uuid),
    column("status"),
    column("reason", null=True),
    column("summary", null=True),
    flag("verified"),
    column("budget_tokens", sa.BigInteger, null=True),
    column("budget_micros", sa.BigInteger, null=True),
    column("max_spawn_depth", sa.Integer),
    column("model"),
    column("grant_json", Json),
    column("workdir"),
    column("protected_json", Json),  # every path that its verifiers protect
    column("max_steps", sa.Integer, null=True),
    column("max_parallel", sa.Integer),
    flag("require_verified"),
    flag("auto_approve"),
    column("deadline_at", sa.Double, null=True),
    created_at(),
    column("updated_at", Timestamp),
    moment("completed_at"),
    column("allow_json", Json, null=True),  # its owner's rules for calls that need no question
    column("continued_from_goal_id", sa.BigInteger, null=True),
    column("workspace", null=True),  # the mode of its row in `workspaces`; null if nothing in it can change files
    flag("awaits_baseline"),  # its checks are yet to be tried, which comes before any spending
    column("context_json", Json, null=True),  # the application's data, for the Python tools of all its runs
    column("fallback_models_json", Json, null=True),  # for those of its agents that list none
    one_of("status", GoalStatus),
    sa.UniqueConstraint("owner_user_id", "slug"),
    index("owner_user_id", "id"),
    index("status"),
    index("channel_id"),
    index("root_task_id"),
    sparse_index("deadline_at"),
)

goal_agents = sa.Table(
    "goal_agents",
    metadata,
    ref("goal_id", "goals"),
    ref("agent_id", "agents"),
    # The agent's definition, as it was when it joined.
    *(column(name, null=True) for name in ("config_hash", "model", "system_prompt", "autonomy_tier", "harness")),
    *(
        column(f"{name}_json", Json, null=True)
        for name in ("tool_scope", "skills", "mcp_servers", "subagents", "secrets", "command", "python_tools")
    ),
    column("output_schema_json", Json, null=True),
    column("max_steps", sa.Integer, null=True),
    flag("model_written"),
    count("edit_count"),
    column("fallback_models_json", Json, null=True),
    sa.PrimaryKeyConstraint("goal_id", "agent_id"),
    index("agent_id"),
)

tasks = serial_table(
    "tasks",
    ref("goal_id", "goals"),
    ref("parent_task_id", "tasks", null=True),
    column("key"),
    column("ancestry_json", Json),
    count("depth"),
    column("title"),
    column("description"),
    column("acceptance_criteria", default="''"),
    ref("created_by_agent_id", "agents", null=True),
    ref("created_by_user_id", "users", null=True),
    link("approval_id", "approvals"),
    link("required_agent_id", "agents"),  # the plan's `agent`: only it may claim
    link("assignee_agent_id", "agents"),
    column("status"),
    flag("is_group"),
    count("blockers"),  # its rows in task_deps that aren't done, counted here so that dispatch is one index read
    count("attempts"),  # only rises: it tells a current claimer from a stale one
    count("failures"),
    column("max_attempts", sa.Integer),
    link("retry_of_task_id", "tasks"),
    flag("superseded"),  # it ended badly, and has been retried, planned around or reported to its parent
    column("billing_code", null=True),
    column("budget_tokens", sa.BigInteger, null=True),
    column("budget_micros", sa.BigInteger, null=True),
    count("spent_tokens"),
    count("spent_micros"),
    column("limit_keys", Json),  # the limits above it, nearest first
    column("heartbeat_config_json", Json, null=True),
    column("verifier_config_json", Json, null=True),
    column("origin_message_id", sa.BigInteger, null=True),
    column("claim_message_id", sa.BigInteger, null=True),
    column("completion_message_id", sa.BigInteger, null=True),
    column("result", null=True),
    flag("verified"),
    column("failure_reason", null=True),
    created_at(),
    moment("approved_at"),
    moment("claimed_at"),
    moment("started_at"),
    moment("completed_at"),
    # Its latest attempt's files, before and after. Once it is merged: those of what it joined, before and after.
    column("base_tree", null=True),
    column("head_tree", null=True),
    column("changes_json", Json, null=True),
    column("checked_tree", null=True),  # what its command passed on, without the help of scratch
    count("conflicts"),  # attempts that passed but could not be merged
    column("failed_before", sa.Boolean, null=True),  # its check, before work began: the goal's, or one it shares
    column("dropped_by", null=True),  # person or agent: who chose to go on without it
    count("estimated_micros"),  # the part of its spend that no provider has reported
    one_of("status", TaskStatus),
    sa.CheckConstraint("(created_by_agent_id IS NULL) <> (created_by_user_id IS NULL)", name="one_creator"),
    index("goal_id", "status", "blockers", "id"),
    index("goal_id", "id"),
    index("parent_task_id"),
    sparse_index("assignee_agent_id"),
    sparse_index("billing_code"),
    sparse_index("retry_of_task_id"),
    sparse_index("approval_id"),
)

# A task waits for the tasks in its `after`, and a group for its children.
task_deps = sa.Table(
    "task_deps",
    metadata,
    ref("task_id", "tasks"),
    ref("after_id", "tasks"),
    sa.PrimaryKeyConstraint("task_id", "after_id"),
    index("after_id"),
)

verdicts = serial_table(
    "verdicts",
    ref("task_id", "tasks"),
    column("attempt", sa.Integer),
    column("kind"),
    column("passed", sa.Boolean, null=True),  # null: nothing checked it, or the verifier broke
    column("reason"),
    column("run_id", Uuid, null=True),
    link("agent_id", "agents"),
    link("user_id", "users"),
    created_at(),
    one_of("kind", ["auto", "command", "peer", "person"]),
    index("task_id"),
)

# A goal's channel is also its event log. Mail has a recipient, and waits until a run has read it.
messages = serial_table(
    "messages",
    ref("owner_user_id", "users"),
    ref("channel_id", "channels", null=True),
    column("kind"),
    column("body"),
    column("task_id", sa.BigInteger, null=True),
    column("run_id", Uuid, null=True),
    link("sender_user_id", "users"),
    link("sender_agent_id", "agents"),
    column("recipient", null=True),  # run:ID or task:ID
    moment("delivered_at"),
    created_at(),
    index("channel_id", "id"),
    index("owner_user_id", "id"),
    sparse_index("recipient"),
)

approvals = serial_table(
    "approvals",
    ref("owner_user_id", "users"),
    column("kind"),
    column("status"),
    column("title"),
    column("payload", Json),
    flag("needs_person"),  # a standing approval doesn't cover it
    ref("goal_id", "goals", null=True),
    column("task_id", sa.BigInteger, null=True),
    column("run_id", Uuid, null=True),
    column("step_id", Uuid, null=True),  # the call that asked
    link("agent_id", "agents"),
    link("decided_by", "users"),
    flag("standing"),
    column("reason", null=True),
    created_at(),
    moment("decided_at"),
    moment("used_at"),
    column("rule", null=True),  # the rule that allowed it, or that was made with it
    one_of("kind", ApprovalKind),
    one_of("status", ["pending", "approved", "rejected", "cancelled"]),
    index("owner_user_id", "status", "id"),
    sparse_index("goal_id"),
    sparse_index("run_id"),
    sparse_index("task_id"),
)

# The webhook's outbox: a row commits with its event, and is sent afterwards.
notifications = serial_table(
    "notifications",
    ref("owner_user_id", "users"),
    column("event"),
    column("payload", Json),
    count("attempts"),
    column("due_at", sa.Double, null=True),  # null once it is delivered or given up
    column("last_error", null=True),
    created_at(),
    moment("delivered_at"),
    sparse_index("due_at"),
)
