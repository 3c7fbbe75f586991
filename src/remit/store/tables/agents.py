"""Agents, their records and their secrets."""

import sqlalchemy as sa

from remit.domain.grants import TIERS
from remit.store.tables.base import (
    column,
    count,
    created_at,
    flag,
    index,
    link,
    moment,
    one_of,
    ref,
    serial_table,
    sparse_index,
)
from remit.store.types import Json

agents = serial_table(
    "agents",
    ref("owner_user_id", "users"),
    column("name"),
    column("config_hash"),
    link("parent_agent_id", "agents"),
    count("spawn_depth"),
    flag("is_coordinator"),
    flag("model_written"),  # a model chose its command, so it never runs unsandboxed without a person
    column("model"),
    column("system_prompt"),
    column("autonomy_tier"),
    column("tool_scope_json", Json),
    column("skills_json", Json),
    column("mcp_servers_json", Json),
    column("subagents_json", Json),
    column("secrets_json", Json),
    column("harness"),
    column("command_json", Json),
    column("max_steps", sa.Integer, null=True),
    moment("quarantined_at"),
    column("quarantine_reason", null=True),
    created_at(),
    moment("retired_at"),
    column("output_schema_json", Json, null=True),
    column("python_tools_json", Json, null=True),  # what is known of the functions that it brought
    count("edit_count"),  # a person's edits, which a program's definitions are not
    column("edits_json", Json, null=True),  # for each key of its grant: the last edit that set it, and to what
    column("fallback_models_json", Json, null=True),
    one_of("autonomy_tier", TIERS),
    sa.UniqueConstraint("owner_user_id", "name"),
    index("config_hash"),
    index("parent_agent_id"),
)

agent_proposals = serial_table(
    "agent_proposals",
    ref("proposer_agent_id", "agents"),
    ref("goal_id", "goals"),
    link("parent_task_id", "tasks"),
    ref("approval_id", "approvals"),
    column("proposed_name"),
    column("proposed_model"),
    column("proposed_system_prompt"),
    column("proposed_tool_scope_json", Json),
    column("proposed_skills_json", Json),
    column("proposed_mcp_servers_json", Json),
    column("proposed_subagents_json", Json),
    column("proposed_autonomy_tier"),
    column("reason", default="''"),
    column("status"),
    column("approval_message_id", sa.BigInteger, null=True),
    link("materialized_agent_id", "agents"),
    column("rejection_reason", null=True),
    created_at(),
    moment("decided_at"),
    one_of("proposed_autonomy_tier", TIERS),
    one_of("status", ["pending", "approved", "rejected", "materialized", "cancelled"]),
    index("goal_id"),
    index("parent_task_id"),
    index("approval_id"),
    sparse_index("materialized_agent_id"),
)

reputation_evidence = serial_table(
    "reputation_evidence",
    column("config_hash"),
    ref("owner_user_id", "users"),
    column("task_domain", default="'default'"),
    column("score_delta", sa.Double),
    column("evidence_ref"),
    column("weight", sa.Double, default="1"),
    # The faded sum up to and including this row, so that a score reads one row and not the ledger.
    column("running_sum", sa.Double, null=True),
    column("half_life_days", sa.Double, null=True),
    created_at(),
    index("owner_user_id", "config_hash", "task_domain", "id", name="ix_reputation_evidence_subject"),
)

secrets = serial_table(
    "secrets",
    column("name"),
    column("scope_type"),
    column("scope_id"),  # text, since a user's id is a UUID and the others are integers
    column("value_blob", sa.LargeBinary),
    ref("created_by", "users"),
    created_at(),
    moment("revoked_at"),
    moment("last_used_at"),
    one_of("scope_type", ["user", "agent", "task"]),
    index("scope_type", "scope_id", "name", where="revoked_at IS NULL", unique=True),
    index("created_by"),
)

resource_requests = serial_table(
    "resource_requests",
    ref("requester_agent_id", "agents"),
    ref("task_id", "tasks"),
    ref("approval_id", "approvals"),
    column("resource_name"),
    column("resource_type"),
    column("reason"),
    column("status"),
    link("secret_id", "secrets"),
    column("request_message_id", sa.BigInteger, null=True),
    created_at(),
    moment("fulfilled_at"),
    one_of("status", ["pending", "fulfilled", "rejected", "revoked"]),
    index("task_id"),
    index("approval_id"),
)
