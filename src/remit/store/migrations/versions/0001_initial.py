"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

UUID = sa.Text().with_variant(sa.Uuid(), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON().with_variant(JSONB(), "postgresql")
TIME = sa.DateTime(timezone=True)

FINAL = "status <> OLD.status AND OLD.status IN"
# (trigger, event, table, condition, error). Evidence goes only when its owner does.
GUARDS = [
    (
        "runs_final",
        "UPDATE OF status",
        "runs",
        f"NEW.{FINAL} ('succeeded', 'failed', 'cancelled')",
        "a final state is final",
    ),
    (
        "tasks_final",
        "UPDATE OF status",
        "tasks",
        f"NEW.{FINAL} ('done', 'failed', 'cancelled')",
        "a final state is final",
    ),
    ("goals_final", "UPDATE OF status", "goals", f"NEW.{FINAL} ('completed', 'cancelled')", "a final state is final"),
    ("evidence_update", "UPDATE", "reputation_evidence", "1 = 1", "evidence is append-only"),
    (
        "evidence_delete",
        "DELETE",
        "reputation_evidence",
        "EXISTS (SELECT 1 FROM users WHERE id = OLD.owner_user_id)",
        "evidence is append-only",
    ),
]


def upgrade() -> None:
    create_tables()
    if op.get_bind().dialect.name == "postgresql":
        finish_postgres()
    else:
        finish_sqlite()


def finish_sqlite() -> None:
    for name, event, table, condition, error in GUARDS:
        op.execute(
            f"CREATE TRIGGER {name} BEFORE {event} ON {table} WHEN {condition} "
            f"BEGIN SELECT RAISE(ABORT, '{error}'); END"
        )


def finish_postgres() -> None:
    # Every turn rewrites these rows. With room on their own page, that touches no index.
    for table in ("runs", "tasks", "limits"):
        op.execute(f"ALTER TABLE {table} SET (fillfactor = 45)")
    op.create_foreign_key("fk_goals_root_task_id", "goals", "tasks", ["root_task_id"], ["id"], ondelete="SET NULL")
    op.execute(
        "CREATE INDEX ix_steps_tool_input ON steps USING gin (tool_input jsonb_path_ops) WHERE tool_input IS NOT NULL"
    )
    for name, event, table, condition, error in GUARDS:
        op.execute(
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            f"IF {condition} THEN RAISE check_violation USING MESSAGE = '{error}'; END IF; "
            "RETURN COALESCE(NEW, OLD); END $$"
        )
        op.execute(f"CREATE TRIGGER {name} BEFORE {event} ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()")


def create_tables() -> None:
    op.create_table(
        "cooldowns",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_cooldowns"),
    )
    op.create_table(
        "users",
        sa.Column("id", UUID, nullable=False),
        sa.Column("email", sa.Text(), nullable=False),
        sa.Column("display_name", sa.Text()),
        sa.Column("is_admin", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("disabled_at", TIME),
        sa.PrimaryKeyConstraint("id", name="pk_users"),
        sa.UniqueConstraint("email", name="uq_users_email"),
    )
    op.create_table(
        "agents",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("config_hash", sa.Text(), nullable=False),
        sa.Column("parent_agent_id", SERIAL),
        sa.Column("spawn_depth", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("is_coordinator", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("model_written", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("system_prompt", sa.Text(), nullable=False),
        sa.Column("autonomy_tier", sa.Text(), nullable=False),
        sa.Column("tool_scope_json", JSON, nullable=False),
        sa.Column("skills_json", JSON, nullable=False),
        sa.Column("mcp_servers_json", JSON, nullable=False),
        sa.Column("subagents_json", JSON, nullable=False),
        sa.Column("secrets_json", JSON, nullable=False),
        sa.Column("harness", sa.Text(), nullable=False),
        sa.Column("command_json", JSON, nullable=False),
        sa.Column("max_steps", sa.Integer()),
        sa.Column("quarantined_at", TIME),
        sa.Column("quarantine_reason", sa.Text()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("retired_at", TIME),
        sa.CheckConstraint(
            "autonomy_tier IN ('supervised', 'assisted', 'autonomous')", name=op.f("ck_agents_autonomy_tier")
        ),
        sa.ForeignKeyConstraint(["owner_user_id"], ["users.id"], name="fk_agents_owner_user_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["parent_agent_id"], ["agents.id"], name="fk_agents_parent_agent_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_agents"),
        sa.UniqueConstraint("owner_user_id", "name", name="uq_agents_owner_user_id_name"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_agents_config_hash", "agents", ["config_hash"])
    op.create_index("ix_agents_parent_agent_id", "agents", ["parent_agent_id"])
    op.create_table(
        "channels",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["owner_user_id"], ["users.id"], name="fk_channels_owner_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_channels"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_channels_owner_user_id", "channels", ["owner_user_id"])
    op.create_table(
        "evals",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("imported", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("agent", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("metrics", JSON),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("finished_at", TIME),
        sa.ForeignKeyConstraint(["owner_user_id"], ["users.id"], name="fk_evals_owner_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_evals"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_evals_owner_user_id_id", "evals", ["owner_user_id", "id"])
    op.create_table(
        "idempotency_keys",
        sa.Column("user_id", UUID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("response", JSON),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_idempotency_keys_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("user_id", "key", name="pk_idempotency_keys"),
    )
    op.create_table(
        "limits",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("parent_id", sa.Text()),
        sa.Column("cap_micros", sa.BigInteger()),
        sa.Column("spent_micros", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("held_micros", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("earmarked_micros", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("cap_tokens", sa.BigInteger()),
        sa.Column("spent_tokens", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("held_tokens", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("earmarked_tokens", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("is_default", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("alerted", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.CheckConstraint("held_micros >= 0 AND held_tokens >= 0", name=op.f("ck_limits_holds_balance")),
        sa.ForeignKeyConstraint(["owner_user_id"], ["users.id"], name="fk_limits_owner_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_limits"),
    )
    op.create_table(
        "notifications",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("payload", JSON, nullable=False),
        sa.Column("attempts", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("last_error", sa.Text()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("delivered_at", TIME),
        sa.ForeignKeyConstraint(
            ["owner_user_id"], ["users.id"], name="fk_notifications_owner_user_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_notifications"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_notifications_due_at",
        "notifications",
        ["due_at"],
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_table(
        "reputation_evidence",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("config_hash", sa.Text(), nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("task_domain", sa.Text(), server_default=sa.text("'default'"), nullable=False),
        sa.Column("score_delta", sa.Double(), nullable=False),
        sa.Column("evidence_ref", sa.Text(), nullable=False),
        sa.Column("weight", sa.Double(), server_default=sa.text("1"), nullable=False),
        sa.Column("running_sum", sa.Double()),
        sa.Column("half_life_days", sa.Double()),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["owner_user_id"], ["users.id"], name="fk_reputation_evidence_owner_user_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_reputation_evidence"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_reputation_evidence_subject", "reputation_evidence", ["owner_user_id", "config_hash", "task_domain", "id"]
    )
    op.create_table(
        "secrets",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scope_type", sa.Text(), nullable=False),
        sa.Column("scope_id", sa.Text(), nullable=False),
        sa.Column("value_blob", sa.LargeBinary(), nullable=False),
        sa.Column("created_by", UUID, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("revoked_at", TIME),
        sa.Column("last_used_at", TIME),
        sa.CheckConstraint("scope_type IN ('user', 'agent', 'task')", name=op.f("ck_secrets_scope_type")),
        sa.ForeignKeyConstraint(["created_by"], ["users.id"], name="fk_secrets_created_by", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_secrets"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_secrets_created_by", "secrets", ["created_by"])
    op.create_index(
        "ix_secrets_scope_type_scope_id_name",
        "secrets",
        ["scope_type", "scope_id", "name"],
        unique=True,
        sqlite_where=sa.text("revoked_at IS NULL"),
        postgresql_where=sa.text("revoked_at IS NULL"),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("user_id", UUID, nullable=False),
        sa.Column("agent_id", SERIAL),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("prefix", sa.Text(), nullable=False),
        sa.Column("token_hash", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("expires_at", TIME),
        sa.Column("last_used_at", TIME),
        sa.Column("revoked_at", TIME),
        sa.CheckConstraint("kind IN ('key', 'login', 'session')", name=op.f("ck_api_keys_kind")),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_api_keys_agent_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_api_keys_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_api_keys"),
        sa.UniqueConstraint("token_hash", name="uq_api_keys_token_hash"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_api_keys_user_id", "api_keys", ["user_id"])
    op.create_table(
        "goals",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("slug", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("channel_id", SERIAL, nullable=False),
        sa.Column("coordinator_agent_id", SERIAL),
        sa.Column("root_task_id", SERIAL),
        sa.Column("trace_id", UUID, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("summary", sa.Text()),
        sa.Column("verified", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("budget_tokens", sa.BigInteger()),
        sa.Column("budget_micros", sa.BigInteger()),
        sa.Column("max_spawn_depth", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("grant_json", JSON, nullable=False),
        sa.Column("workdir", sa.Text(), nullable=False),
        sa.Column("protected_json", JSON, nullable=False),
        sa.Column("max_steps", sa.Integer()),
        sa.Column("max_parallel", sa.Integer(), nullable=False),
        sa.Column("require_verified", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("auto_approve", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("deadline_at", sa.Double()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("completed_at", TIME),
        sa.CheckConstraint(
            "status IN ('draft', 'active', 'paused', 'stuck', 'completed', 'cancelled')", name=op.f("ck_goals_status")
        ),
        sa.ForeignKeyConstraint(["channel_id"], ["channels.id"], name="fk_goals_channel_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["coordinator_agent_id"], ["agents.id"], name="fk_goals_coordinator_agent_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(["owner_user_id"], ["users.id"], name="fk_goals_owner_user_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["root_task_id"], ["tasks.id"], name="fk_goals_root_task_id", ondelete="SET NULL", use_alter=True
        ),
        sa.PrimaryKeyConstraint("id", name="pk_goals"),
        sa.UniqueConstraint("owner_user_id", "slug", name="uq_goals_owner_user_id_slug"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_goals_channel_id", "goals", ["channel_id"])
    op.create_index(
        "ix_goals_deadline_at",
        "goals",
        ["deadline_at"],
        sqlite_where=sa.text("deadline_at IS NOT NULL"),
        postgresql_where=sa.text("deadline_at IS NOT NULL"),
    )
    op.create_index("ix_goals_owner_user_id_id", "goals", ["owner_user_id", "id"])
    op.create_index("ix_goals_root_task_id", "goals", ["root_task_id"])
    op.create_index("ix_goals_status", "goals", ["status"])
    op.create_table(
        "messages",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("channel_id", SERIAL),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("task_id", sa.BigInteger()),
        sa.Column("run_id", UUID),
        sa.Column("sender_user_id", UUID),
        sa.Column("sender_agent_id", SERIAL),
        sa.Column("recipient", sa.Text()),
        sa.Column("delivered_at", TIME),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["channel_id"], ["channels.id"], name="fk_messages_channel_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["owner_user_id"], ["users.id"], name="fk_messages_owner_user_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["sender_agent_id"], ["agents.id"], name="fk_messages_sender_agent_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(
            ["sender_user_id"], ["users.id"], name="fk_messages_sender_user_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_messages"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_messages_channel_id_id", "messages", ["channel_id", "id"])
    op.create_index("ix_messages_owner_user_id_id", "messages", ["owner_user_id", "id"])
    op.create_index(
        "ix_messages_recipient",
        "messages",
        ["recipient"],
        sqlite_where=sa.text("recipient IS NOT NULL"),
        postgresql_where=sa.text("recipient IS NOT NULL"),
    )
    op.create_table(
        "approvals",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("payload", JSON, nullable=False),
        sa.Column("needs_person", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("goal_id", SERIAL),
        sa.Column("task_id", sa.BigInteger()),
        sa.Column("run_id", UUID),
        sa.Column("step_id", UUID),
        sa.Column("agent_id", SERIAL),
        sa.Column("decided_by", UUID),
        sa.Column("standing", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("decided_at", TIME),
        sa.Column("used_at", TIME),
        sa.CheckConstraint("kind IN ('plan', 'agent', 'tool', 'resource', 'verdict')", name=op.f("ck_approvals_kind")),
        sa.CheckConstraint(
            "status IN ('pending', 'approved', 'rejected', 'cancelled')", name=op.f("ck_approvals_status")
        ),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_approvals_agent_id", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["decided_by"], ["users.id"], name="fk_approvals_decided_by", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["goal_id"], ["goals.id"], name="fk_approvals_goal_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["owner_user_id"], ["users.id"], name="fk_approvals_owner_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_approvals"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_approvals_goal_id",
        "approvals",
        ["goal_id"],
        sqlite_where=sa.text("goal_id IS NOT NULL"),
        postgresql_where=sa.text("goal_id IS NOT NULL"),
    )
    op.create_index("ix_approvals_owner_user_id_status_id", "approvals", ["owner_user_id", "status", "id"])
    op.create_index(
        "ix_approvals_run_id",
        "approvals",
        ["run_id"],
        sqlite_where=sa.text("run_id IS NOT NULL"),
        postgresql_where=sa.text("run_id IS NOT NULL"),
    )
    op.create_index(
        "ix_approvals_task_id",
        "approvals",
        ["task_id"],
        sqlite_where=sa.text("task_id IS NOT NULL"),
        postgresql_where=sa.text("task_id IS NOT NULL"),
    )
    op.create_table(
        "goal_agents",
        sa.Column("goal_id", SERIAL, nullable=False),
        sa.Column("agent_id", SERIAL, nullable=False),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_goal_agents_agent_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["goal_id"], ["goals.id"], name="fk_goal_agents_goal_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("goal_id", "agent_id", name="pk_goal_agents"),
    )
    op.create_index("ix_goal_agents_agent_id", "goal_agents", ["agent_id"])
    op.create_table(
        "goal_shares",
        sa.Column("user_id", UUID, nullable=False),
        sa.Column("goal_id", SERIAL, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.CheckConstraint("role IN ('viewer', 'approver')", name=op.f("ck_goal_shares_role")),
        sa.ForeignKeyConstraint(["goal_id"], ["goals.id"], name="fk_goal_shares_goal_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_goal_shares_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("user_id", "goal_id", name="pk_goal_shares"),
    )
    op.create_index("ix_goal_shares_goal_id", "goal_shares", ["goal_id"])
    op.create_table(
        "tasks",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("goal_id", SERIAL, nullable=False),
        sa.Column("parent_task_id", SERIAL),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("ancestry_json", JSON, nullable=False),
        sa.Column("depth", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("acceptance_criteria", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("created_by_agent_id", SERIAL),
        sa.Column("created_by_user_id", UUID),
        sa.Column("approval_id", SERIAL),
        sa.Column("required_agent_id", SERIAL),
        sa.Column("assignee_agent_id", SERIAL),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("is_group", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("blockers", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("attempts", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("failures", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("max_attempts", sa.Integer(), nullable=False),
        sa.Column("retry_of_task_id", SERIAL),
        sa.Column("superseded", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("billing_code", sa.Text()),
        sa.Column("budget_tokens", sa.BigInteger()),
        sa.Column("budget_micros", sa.BigInteger()),
        sa.Column("spent_tokens", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("spent_micros", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("limit_keys", JSON, nullable=False),
        sa.Column("heartbeat_config_json", JSON),
        sa.Column("verifier_config_json", JSON),
        sa.Column("origin_message_id", sa.BigInteger()),
        sa.Column("claim_message_id", sa.BigInteger()),
        sa.Column("completion_message_id", sa.BigInteger()),
        sa.Column("result", sa.Text()),
        sa.Column("verified", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("failure_reason", sa.Text()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("approved_at", TIME),
        sa.Column("claimed_at", TIME),
        sa.Column("started_at", TIME),
        sa.Column("completed_at", TIME),
        sa.CheckConstraint(
            "status IN ('proposed', 'approved', 'claimed', 'in_progress', 'awaiting_verification', "
            "'done', 'failed', 'cancelled')",
            name=op.f("ck_tasks_status"),
        ),
        sa.CheckConstraint(
            "(created_by_agent_id IS NULL) <> (created_by_user_id IS NULL)", name=op.f("ck_tasks_one_creator")
        ),
        sa.ForeignKeyConstraint(["approval_id"], ["approvals.id"], name="fk_tasks_approval_id", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(
            ["assignee_agent_id"], ["agents.id"], name="fk_tasks_assignee_agent_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(
            ["created_by_agent_id"], ["agents.id"], name="fk_tasks_created_by_agent_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["created_by_user_id"], ["users.id"], name="fk_tasks_created_by_user_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["goal_id"], ["goals.id"], name="fk_tasks_goal_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["parent_task_id"], ["tasks.id"], name="fk_tasks_parent_task_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["required_agent_id"], ["agents.id"], name="fk_tasks_required_agent_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(
            ["retry_of_task_id"], ["tasks.id"], name="fk_tasks_retry_of_task_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_tasks"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_tasks_approval_id",
        "tasks",
        ["approval_id"],
        sqlite_where=sa.text("approval_id IS NOT NULL"),
        postgresql_where=sa.text("approval_id IS NOT NULL"),
    )
    op.create_index(
        "ix_tasks_assignee_agent_id",
        "tasks",
        ["assignee_agent_id"],
        sqlite_where=sa.text("assignee_agent_id IS NOT NULL"),
        postgresql_where=sa.text("assignee_agent_id IS NOT NULL"),
    )
    op.create_index(
        "ix_tasks_billing_code",
        "tasks",
        ["billing_code"],
        sqlite_where=sa.text("billing_code IS NOT NULL"),
        postgresql_where=sa.text("billing_code IS NOT NULL"),
    )
    op.create_index("ix_tasks_goal_id_id", "tasks", ["goal_id", "id"])
    op.create_index("ix_tasks_goal_id_status_blockers_id", "tasks", ["goal_id", "status", "blockers", "id"])
    op.create_index("ix_tasks_parent_task_id", "tasks", ["parent_task_id"])
    op.create_index(
        "ix_tasks_retry_of_task_id",
        "tasks",
        ["retry_of_task_id"],
        sqlite_where=sa.text("retry_of_task_id IS NOT NULL"),
        postgresql_where=sa.text("retry_of_task_id IS NOT NULL"),
    )
    op.create_table(
        "agent_proposals",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("proposer_agent_id", SERIAL, nullable=False),
        sa.Column("goal_id", SERIAL, nullable=False),
        sa.Column("parent_task_id", SERIAL),
        sa.Column("approval_id", SERIAL, nullable=False),
        sa.Column("proposed_name", sa.Text(), nullable=False),
        sa.Column("proposed_model", sa.Text(), nullable=False),
        sa.Column("proposed_system_prompt", sa.Text(), nullable=False),
        sa.Column("proposed_tool_scope_json", JSON, nullable=False),
        sa.Column("proposed_skills_json", JSON, nullable=False),
        sa.Column("proposed_mcp_servers_json", JSON, nullable=False),
        sa.Column("proposed_subagents_json", JSON, nullable=False),
        sa.Column("proposed_autonomy_tier", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("approval_message_id", sa.BigInteger()),
        sa.Column("materialized_agent_id", SERIAL),
        sa.Column("rejection_reason", sa.Text()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("decided_at", TIME),
        sa.CheckConstraint(
            "proposed_autonomy_tier IN ('supervised', 'assisted', 'autonomous')",
            name=op.f("ck_agent_proposals_proposed_autonomy_tier"),
        ),
        sa.CheckConstraint(
            "status IN ('pending', 'approved', 'rejected', 'materialized', 'cancelled')",
            name=op.f("ck_agent_proposals_status"),
        ),
        sa.ForeignKeyConstraint(
            ["approval_id"], ["approvals.id"], name="fk_agent_proposals_approval_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["goal_id"], ["goals.id"], name="fk_agent_proposals_goal_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["materialized_agent_id"],
            ["agents.id"],
            name="fk_agent_proposals_materialized_agent_id",
            ondelete="SET NULL",
        ),
        sa.ForeignKeyConstraint(
            ["parent_task_id"], ["tasks.id"], name="fk_agent_proposals_parent_task_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(
            ["proposer_agent_id"], ["agents.id"], name="fk_agent_proposals_proposer_agent_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_agent_proposals"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_agent_proposals_approval_id", "agent_proposals", ["approval_id"])
    op.create_index("ix_agent_proposals_goal_id", "agent_proposals", ["goal_id"])
    op.create_index(
        "ix_agent_proposals_materialized_agent_id",
        "agent_proposals",
        ["materialized_agent_id"],
        sqlite_where=sa.text("materialized_agent_id IS NOT NULL"),
        postgresql_where=sa.text("materialized_agent_id IS NOT NULL"),
    )
    op.create_index("ix_agent_proposals_parent_task_id", "agent_proposals", ["parent_task_id"])
    op.create_table(
        "resource_requests",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("requester_agent_id", SERIAL, nullable=False),
        sa.Column("task_id", SERIAL, nullable=False),
        sa.Column("approval_id", SERIAL, nullable=False),
        sa.Column("resource_name", sa.Text(), nullable=False),
        sa.Column("resource_type", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("secret_id", SERIAL),
        sa.Column("request_message_id", sa.BigInteger()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("fulfilled_at", TIME),
        sa.CheckConstraint(
            "status IN ('pending', 'fulfilled', 'rejected', 'revoked')", name=op.f("ck_resource_requests_status")
        ),
        sa.ForeignKeyConstraint(
            ["approval_id"], ["approvals.id"], name="fk_resource_requests_approval_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["requester_agent_id"], ["agents.id"], name="fk_resource_requests_requester_agent_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["secret_id"], ["secrets.id"], name="fk_resource_requests_secret_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_resource_requests_task_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_resource_requests"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_resource_requests_approval_id", "resource_requests", ["approval_id"])
    op.create_index("ix_resource_requests_task_id", "resource_requests", ["task_id"])
    op.create_table(
        "runs",
        sa.Column("id", UUID, nullable=False),
        sa.Column("user_id", UUID, nullable=False),
        sa.Column("agent_id", SERIAL),
        sa.Column("goal_id", SERIAL),
        sa.Column("task_id", SERIAL),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("fence", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("attention", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("step_count", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("model_calls", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("cost_micros", sa.BigInteger(), server_default=sa.text("0")),
        sa.Column("started_step_id", UUID),
        sa.Column("worker", sa.Text()),
        sa.Column("lease_expires_at", sa.Double()),
        sa.Column("recoveries", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("token_hash", sa.Text()),
        sa.Column("waiting_for", sa.Text()),
        sa.Column("waiting_on", sa.Text()),
        sa.Column("wake_at", sa.Double()),
        sa.Column("deadline_at", sa.Double()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("started_at", TIME),
        sa.Column("finished_at", TIME),
        sa.Column("pruned_at", TIME),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("credential", sa.Text(), nullable=False),
        sa.Column("harness", sa.Text(), nullable=False),
        sa.Column("config_hash", sa.Text(), nullable=False),
        sa.Column("max_steps", sa.Integer()),
        sa.Column("needs", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("auto_approve", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("workdir", sa.Text(), nullable=False),
        sa.Column("limit_keys", JSON, nullable=False),
        sa.Column("forked_from_run_id", UUID),
        sa.Column("forked_at_step", sa.Integer()),
        sa.Column("config", JSON, nullable=False),
        sa.Column("tool_schemas", JSON),
        sa.Column("system_prompt", sa.Text(), nullable=False),
        sa.Column("prompt", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.Column("final_answer", sa.Text()),
        sa.CheckConstraint("role IN ('solo', 'work', 'plan', 'review', 'check')", name=op.f("ck_runs_role")),
        sa.CheckConstraint(
            "status IN ('pending', 'running', 'waiting', 'succeeded', 'failed', 'cancelled')",
            name=op.f("ck_runs_status"),
        ),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_runs_agent_id", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["goal_id"], ["goals.id"], name="fk_runs_goal_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_runs_task_id", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_runs_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index(
        "ix_runs_agent_id_id",
        "runs",
        ["agent_id", "id"],
        sqlite_where=sa.text("agent_id IS NOT NULL"),
        postgresql_where=sa.text("agent_id IS NOT NULL"),
    )
    op.create_index(
        "ix_runs_deadline_at",
        "runs",
        ["deadline_at"],
        sqlite_where=sa.text("deadline_at IS NOT NULL"),
        postgresql_where=sa.text("deadline_at IS NOT NULL"),
    )
    op.create_index(
        "ix_runs_goal_id_status",
        "runs",
        ["goal_id", "status"],
        sqlite_where=sa.text("goal_id IS NOT NULL"),
        postgresql_where=sa.text("goal_id IS NOT NULL"),
    )
    op.create_index("ix_runs_status_id", "runs", ["status", "id"])
    op.create_index(
        "ix_runs_task_id",
        "runs",
        ["task_id"],
        sqlite_where=sa.text("task_id IS NOT NULL"),
        postgresql_where=sa.text("task_id IS NOT NULL"),
    )
    op.create_index("ix_runs_user_id_id", "runs", ["user_id", "id"])
    op.create_index(
        "ix_runs_wake_at",
        "runs",
        ["wake_at"],
        sqlite_where=sa.text("wake_at IS NOT NULL"),
        postgresql_where=sa.text("wake_at IS NOT NULL"),
    )
    op.create_table(
        "task_deps",
        sa.Column("task_id", SERIAL, nullable=False),
        sa.Column("after_id", SERIAL, nullable=False),
        sa.ForeignKeyConstraint(["after_id"], ["tasks.id"], name="fk_task_deps_after_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_task_deps_task_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("task_id", "after_id", name="pk_task_deps"),
    )
    op.create_index("ix_task_deps_after_id", "task_deps", ["after_id"])
    op.create_table(
        "verdicts",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("task_id", SERIAL, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("passed", sa.Boolean()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("run_id", UUID),
        sa.Column("agent_id", SERIAL),
        sa.Column("user_id", UUID),
        sa.Column("created_at", TIME, nullable=False),
        sa.CheckConstraint("kind IN ('auto', 'command', 'peer', 'person')", name=op.f("ck_verdicts_kind")),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_verdicts_agent_id", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_verdicts_task_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_verdicts_user_id", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id", name="pk_verdicts"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_verdicts_task_id", "verdicts", ["task_id"])
    op.create_table(
        "eval_trials",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("eval_id", SERIAL, nullable=False),
        sa.Column("run_id", UUID, nullable=False),
        sa.Column("case_name", sa.Text(), nullable=False),
        sa.Column("trial", sa.Integer(), nullable=False),
        sa.Column("expected", JSON, nullable=False),
        sa.Column("passed", sa.Boolean()),
        sa.Column("score", JSON),
        sa.ForeignKeyConstraint(["eval_id"], ["evals.id"], name="fk_eval_trials_eval_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_eval_trials_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_eval_trials"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_eval_trials_eval_id_id", "eval_trials", ["eval_id", "id"])
    op.create_index("ix_eval_trials_run_id", "eval_trials", ["run_id"])
    op.create_table(
        "followers",
        sa.Column("id", UUID, nullable=False),
        sa.Column("run_id", UUID),
        sa.Column("goal_id", SERIAL),
        sa.Column("worker", sa.Text()),
        sa.Column("until", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["goal_id"], ["goals.id"], name="fk_followers_goal_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_followers_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_followers"),
    )
    op.create_index(
        "ix_followers_goal_id",
        "followers",
        ["goal_id"],
        sqlite_where=sa.text("goal_id IS NOT NULL"),
        postgresql_where=sa.text("goal_id IS NOT NULL"),
    )
    op.create_index(
        "ix_followers_run_id",
        "followers",
        ["run_id"],
        sqlite_where=sa.text("run_id IS NOT NULL"),
        postgresql_where=sa.text("run_id IS NOT NULL"),
    )
    op.create_table(
        "holds",
        sa.Column("id", UUID, nullable=False),
        sa.Column("run_id", UUID, nullable=False),
        sa.Column("limit_keys", JSON, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("micros", sa.BigInteger()),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("estimate_step_id", UUID),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_holds_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_holds"),
    )
    op.create_index("ix_holds_run_id", "holds", ["run_id"])
    op.create_table(
        "steps",
        sa.Column("id", UUID, nullable=False),
        sa.Column("run_id", UUID, nullable=False),
        sa.Column("step_index", sa.Integer(), nullable=False),
        sa.Column("step_type", sa.Text(), nullable=False),
        sa.Column("turn", sa.Integer()),
        sa.Column("tool_name", sa.Text()),
        sa.Column("call_step_id", UUID),
        sa.Column("is_error", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("input_tokens", sa.Integer()),
        sa.Column("output_tokens", sa.Integer()),
        sa.Column("cost_micros", sa.BigInteger()),
        sa.Column("metering", sa.Text()),
        sa.Column("first_tool", sa.Text()),
        sa.Column("latency_ms", sa.Integer()),
        sa.Column("started_at", TIME),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("usage", JSON),
        sa.Column("extra", JSON),
        sa.Column("tool_input", JSON),
        sa.Column("content", sa.Text()),
        sa.Column("tool_output", sa.Text()),
        sa.CheckConstraint("metering IN ('measured', 'estimated', 'self_reported')", name=op.f("ck_steps_metering")),
        sa.CheckConstraint(
            "step_type IN ('thought', 'tool_call', 'tool_result', 'final_answer', 'error', 'message')",
            name=op.f("ck_steps_step_type"),
        ),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_steps_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_steps"),
        sa.UniqueConstraint("run_id", "step_index", name="uq_steps_run_id_step_index"),
    )
    op.create_index(
        "ix_steps_model_calls",
        "steps",
        [
            "run_id",
            "started_at",
            "model",
            "first_tool",
            "metering",
            "is_error",
            "input_tokens",
            "output_tokens",
            "cost_micros",
            "latency_ms",
        ],
        sqlite_where=sa.text("metering IS NOT NULL"),
        postgresql_where=sa.text("metering IS NOT NULL"),
    )
    op.create_index(
        "ix_steps_tool_calls",
        "steps",
        ["tool_name", "id"],
        sqlite_where=sa.text("step_type = 'tool_call'"),
        postgresql_where=sa.text("step_type = 'tool_call'"),
    )
    op.create_index(
        "ix_steps_tool_results",
        "steps",
        ["run_id", "created_at", "step_index", "step_type", "tool_name", "is_error", "latency_ms"],
        sqlite_where=sa.text("step_type = 'tool_result'"),
        postgresql_where=sa.text("step_type = 'tool_result'"),
    )
