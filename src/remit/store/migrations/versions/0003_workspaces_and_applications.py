"""Private copies with their snapshots, and what applications keep with a run."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0003"
down_revision = "0002"

UUID = sa.Text().with_variant(sa.Uuid(), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON().with_variant(JSONB(), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    add_roles()
    add_workspaces()
    add_threads_and_output()


def add_threads_and_output() -> None:
    op.add_column("agents", sa.Column("output_schema_json", JSON, nullable=True))
    op.add_column("runs", sa.Column("thread", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("thread_position", sa.Integer(), nullable=True))
    op.add_column("runs", sa.Column("thread_offset", sa.BigInteger(), nullable=True))
    op.add_column("runs", sa.Column("history_start", sa.BigInteger(), nullable=True))
    for name, columns, where in (
        ("ix_runs_thread", ["thread_position"], "thread IS NOT NULL"),
        ("ix_runs_thread_history", ["thread_offset"], "thread_offset IS NOT NULL"),
        ("ix_runs_thread_line", ["finished_at", "thread_position"], "thread IS NOT NULL AND finished_at IS NULL"),
    ):
        only, unique = sa.text(where), name == "ix_runs_thread"
        op.create_index(
            name, "runs", ["user_id", "thread", *columns], unique=unique, sqlite_where=only, postgresql_where=only
        )


def add_roles() -> None:
    old = "role IN ('solo', 'work', 'plan', 'review', 'check')"
    new = "role IN ('solo', 'work', 'plan', 'review', 'check', 'merge', 'apply')"
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        op.execute(f"ALTER TABLE runs DROP CONSTRAINT ck_runs_role, ADD CONSTRAINT ck_runs_role CHECK ({new})")
        return
    # SQLite can't alter a constraint. The table is remade from its own text, which keeps its triggers and indexes.
    found = "SELECT sql FROM sqlite_master WHERE tbl_name = 'runs' AND sql IS NOT NULL ORDER BY type != 'table'"
    table, *others = connection.exec_driver_sql(found).scalars()
    for statement in (
        f"CREATE TABLE new_runs {table[table.index('(') :].replace(old, new)}",
        "INSERT INTO new_runs SELECT * FROM runs",
        "DROP TABLE runs",
        "ALTER TABLE new_runs RENAME TO runs",
        *others,
    ):
        connection.exec_driver_sql(statement)


def add_workspaces() -> None:
    texts = {
        "goals": ("workspace",),
        "tasks": ("base_tree", "head_tree", "checked_tree", "dropped_by"),
        "runs": ("workspace", "folder_turn", "base_tree", "head_tree"),
    }
    for table, names in texts.items():
        for name in names:
            op.add_column(table, sa.Column(name, sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("changes_json", JSON, nullable=True))
    op.add_column("tasks", sa.Column("changes_json", JSON, nullable=True))
    op.add_column("tasks", sa.Column("conflicts", sa.BigInteger(), server_default=sa.text("0"), nullable=False))
    op.add_column("tasks", sa.Column("failed_before", sa.Boolean(), nullable=True))
    op.add_column("goals", sa.Column("awaits_baseline", sa.Boolean(), server_default=sa.false(), nullable=False))
    optional = ("reason", "manifest", "base_tree", "head_tree", "applied_tree", "no_undo", "note")
    lists = ("keep_json", "changes_json", "open_runs_json", "accepted_json", "scratch_json")
    op.create_table(
        "workspaces",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("id", "folder", "mode", "state")),
        sa.Column("owner_user_id", UUID, nullable=False),
        sa.Column("goal_id", SERIAL, nullable=True),
        sa.Column("run_id", UUID, nullable=True),
        sa.Column("auto_apply", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("pruned_at", TIME, nullable=True),
        *(sa.Column(name, sa.Text(), nullable=True) for name in optional),
        *(sa.Column(name, JSON, nullable=False) for name in lists),
        sa.CheckConstraint("mode IN ('copy', 'in_place')", name=op.f("ck_workspaces_mode")),
        sa.CheckConstraint(
            "state IN ('unapplied', 'applying', 'applied', 'undoing', 'undone')", name=op.f("ck_workspaces_state")
        ),
        *(
            sa.ForeignKeyConstraint([name], [f"{target}.id"], name=f"fk_workspaces_{name}", ondelete="CASCADE")
            for name, target in (("owner_user_id", "users"), ("goal_id", "goals"), ("run_id", "runs"))
        ),
        sa.PrimaryKeyConstraint("id", name="pk_workspaces"),
    )
    op.create_index("ix_workspaces_owner_user_id", "workspaces", ["owner_user_id"])
    for name in ("goal_id", "run_id"):
        present = sa.text(f"{name} IS NOT NULL")
        op.create_index(f"ix_workspaces_{name}", "workspaces", [name], sqlite_where=present, postgresql_where=present)
