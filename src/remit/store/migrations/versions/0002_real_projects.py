"""What agents need on a real project: a brief, each check's latest output, rules for approvals, and follow-ups."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"

UUID = sa.Text().with_variant(sa.Uuid(), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON().with_variant(JSONB(), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("runs", sa.Column("brief", JSON, nullable=True))
    op.add_column("runs", sa.Column("allow_json", JSON, nullable=True))
    op.add_column("runs", sa.Column("continued_from_run_id", UUID, nullable=True))
    op.add_column("runs", sa.Column("follow_up", sa.Text(), nullable=True))
    op.add_column("goals", sa.Column("allow_json", JSON, nullable=True))
    op.add_column("goals", sa.Column("continued_from_goal_id", sa.BigInteger(), nullable=True))
    op.add_column("approvals", sa.Column("rule", sa.Text(), nullable=True))
    op.create_table(
        "goal_facts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_id", UUID, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_goal_facts_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_goal_facts"),
    )
    op.create_index("ix_goal_facts_run_id", "goal_facts", ["run_id"])
