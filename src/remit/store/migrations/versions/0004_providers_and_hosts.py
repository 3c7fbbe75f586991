"""The health of providers, estimates in the books, and consent to run code on the host."""

from collections import Counter
from datetime import UTC

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0004"
down_revision = "0003"

UUID = sa.Text().with_variant(sa.Uuid(), "postgresql")
JSON = sa.JSON().with_variant(JSONB(), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    add_estimates()
    add_provider_health()
    narrow_default_token_limit()
    index_queue()
    add_served_tiers()


def add_served_tiers() -> None:
    op.create_table(
        "served_tiers",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("id", "tier")),
        sa.Column("seen_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_served_tiers"),
    )


def add_provider_health() -> None:
    op.drop_table("cooldowns")  # they name no key or model, and a provider that still wants a rest says so again
    op.create_table(
        "provider_routes",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("id", "provider", "model", "endpoint", "status")),
        *(sa.Column(name, TIME, nullable=False) for name in ("since", "retry_at")),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("error_user_id", UUID, nullable=True),
        sa.Column("failed_probes", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("probe_failed_at", TIME, nullable=True),
        sa.Column("prober_run_id", UUID, nullable=True),
        sa.Column("prober_fence", sa.BigInteger(), nullable=True),
        sa.Column("suspect_run_id", UUID, nullable=True),
        sa.Column("suspect_failures", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.CheckConstraint(
            "status IN ('up', 'outage', 'rate_limit', 'no_credit', 'denied')", name=op.f("ck_provider_routes_status")
        ),
        sa.PrimaryKeyConstraint("id", name="pk_provider_routes"),
    )
    for table in ("agents", "goal_agents", "goals"):
        op.add_column(table, sa.Column("fallback_models_json", JSON, nullable=True))


def add_estimates() -> None:
    totals = [(table, "estimated_micros") for table in ("runs", "tasks", "limits")]
    for table, name in (*totals, ("limits", "estimated_tokens")):
        op.add_column(table, sa.Column(name, sa.BigInteger(), server_default=sa.text("0"), nullable=False))
    op.create_table(
        "write_offs",
        sa.Column("id", UUID, nullable=False),
        sa.Column("run_id", UUID, nullable=False),
        sa.Column("decided_by", sa.Text(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("calls", "micros", "tokens")),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_write_offs_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_write_offs"),
    )
    op.create_index("ix_write_offs_run_id", "write_offs", ["run_id"])
    count_estimates()


def count_estimates() -> None:
    estimated = "FROM steps JOIN runs AS own ON own.id = run_id WHERE metering = 'estimated'"
    for table, key in (("runs", "run_id"), ("tasks", "task_id")):
        sums = f"SELECT {key} AS id, coalesce(sum(steps.cost_micros), 0) AS micros {estimated} GROUP BY {key}"
        op.execute(f"UPDATE {table} SET estimated_micros = micros FROM ({sums}) AS sums WHERE {table}.id = sums.id")
    connection, micros, tokens = op.get_bind(), Counter[str](), Counter[str]()
    columns = "limit_keys, steps.started_at, steps.cost_micros, steps.input_tokens + steps.output_tokens"
    calls = sa.text(f"SELECT {columns} {estimated}").columns(limit_keys=JSON, started_at=TIME)
    for keys, began, cost, used in connection.execute(calls):
        month = f"{began.astimezone(UTC) if began.tzinfo else began:%Y-%m}"
        for key in (f"{key}@{month}" if key.startswith(("agent:", "user:")) else key for key in keys):
            micros[key] += cost or 0
            tokens[key] += used
    fill = sa.text("UPDATE limits SET estimated_micros = :micros, estimated_tokens = :tokens WHERE id = :key")
    for key in tokens:
        connection.execute(fill, {"key": key, "micros": micros[key], "tokens": tokens[key]})


def narrow_default_token_limit() -> None:
    """From now on it counts only free and unpriced calls."""
    op.add_column("limits", sa.Column("cap_unpriced", sa.BigInteger(), nullable=True))
    for name in ("spent_unpriced", "held_unpriced"):
        op.add_column("limits", sa.Column(name, sa.BigInteger(), server_default=sa.text("0"), nullable=False))
    op.execute(
        "UPDATE limits SET cap_unpriced = cap_tokens, cap_tokens = NULL WHERE is_default AND cap_tokens = 2000000"
    )
    narrowed = "SELECT id FROM limits WHERE cap_unpriced IS NOT NULL"
    op.execute(f"UPDATE goals SET budget_tokens = NULL WHERE 'goal:' || id IN ({narrowed})")
    spent = (
        "SELECT limit_keys, steps.input_tokens + steps.output_tokens FROM runs JOIN steps ON runs.id = run_id "
        "WHERE metering IS NOT NULL AND coalesce(steps.cost_micros, 0) = 0"
    )
    held = (
        "SELECT limit_keys, input_tokens + output_tokens FROM holds "
        "WHERE coalesce(micros, 0) = 0 AND estimate_step_id IS NULL"
    )
    connection = op.get_bind()
    for name, query in (("spent_unpriced", spent), ("held_unpriced", held)):
        tokens = Counter[str]()
        for keys, used in connection.execute(sa.text(query).columns(limit_keys=JSON)):
            tokens.update(dict.fromkeys(keys, used))
        fill = sa.text(f"UPDATE limits SET {name} = :tokens WHERE id = :key AND cap_unpriced IS NOT NULL")
        for key in tokens:
            connection.execute(fill, {"key": key, "tokens": tokens[key]})


def index_queue() -> None:
    op.add_column("runs", sa.Column("is_trial", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.execute("UPDATE runs SET is_trial = true WHERE id IN (SELECT run_id FROM eval_trials)")
    pending, columns = sa.text("status = 'pending'"), ["status", "user_id", "goal_id", "is_trial", "id"]
    op.create_index("ix_runs_queue", "runs", columns, sqlite_where=pending, postgresql_where=pending)
