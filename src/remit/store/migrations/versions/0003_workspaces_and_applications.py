"""Private copies with their snapshots, and what applications keep with a run."""

import json
from typing import Any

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
    add_attachments()
    add_workspaces()
    add_threads_and_output()
    add_definitions()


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


def add_attachments() -> None:
    def belongs_to(table: str, name: str, target: str) -> sa.ForeignKeyConstraint:
        return sa.ForeignKeyConstraint([name], [f"{target}.id"], name=f"fk_{table}_{name}", ondelete="CASCADE")

    op.create_table(
        "attachments",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("user_id", UUID, nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        belongs_to("attachments", "user_id", "users"),
        sa.PrimaryKeyConstraint("id", name="pk_attachments"),
    )
    op.create_index("ix_attachments_user_id", "attachments", ["user_id"])
    op.create_table(
        "run_attachments",
        sa.Column("run_id", UUID, nullable=False),
        sa.Column("attachment_id", sa.Text(), nullable=False),
        belongs_to("run_attachments", "run_id", "runs"),
        belongs_to("run_attachments", "attachment_id", "attachments"),
        sa.PrimaryKeyConstraint("run_id", "attachment_id", name="pk_run_attachments"),
    )
    op.create_index("ix_run_attachments_attachment_id", "run_attachments", ["attachment_id"])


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


def add_definitions() -> None:
    op.add_column("runs", sa.Column("context_json", JSON, nullable=True))
    op.add_column("runs", sa.Column("paused", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("goals", sa.Column("context_json", JSON, nullable=True))
    op.add_column("agents", sa.Column("python_tools_json", JSON, nullable=True))
    op.add_column("agents", sa.Column("edit_count", sa.BigInteger(), server_default=sa.text("0"), nullable=False))
    op.add_column("agents", sa.Column("edits_json", JSON, nullable=True))
    texts = ("config_hash", "model", "system_prompt", "autonomy_tier", "harness")
    lists = ("tool_scope", "skills", "mcp_servers", "subagents", "secrets", "command", "python_tools", "output_schema")
    pinned: list[sa.Column[Any]] = [
        *(sa.Column(name, sa.Text(), nullable=True) for name in texts),
        *(sa.Column(f"{name}_json", JSON, nullable=True) for name in lists),
        sa.Column("max_steps", sa.Integer(), nullable=True),
        sa.Column("model_written", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("edit_count", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
    ]
    for each in pinned:
        op.add_column("goal_agents", each)
    keep_edits(name_owners_of_needs())
    names = ", ".join(each.name for each in pinned)
    op.execute(f"UPDATE goal_agents SET ({names}) = (SELECT {names} FROM agents WHERE id = goal_agents.agent_id)")


def name_owners_of_needs() -> set[tuple[str, str]]:
    """A run's Python tools were bare names. Returns each user's."""
    connection, seen = op.get_bind(), set()
    runs = sa.table("runs", sa.column("needs"), sa.column("agent_id"))
    found = "SELECT DISTINCT needs, user_id, agent_id, name FROM runs LEFT JOIN agents ON agents.id = agent_id"
    for needs, user_id, agent_id, agent in connection.exec_driver_sql(f"{found} WHERE needs != ''").all():
        named = json.dumps({name: {"agent": agent or ""} for name in needs.split(",")}, separators=(",", ":"))
        connection.execute(runs.update().where(runs.c.needs == needs, runs.c.agent_id == agent_id).values(needs=named))
        seen |= {(user_id, name) for name in needs.split(",")}
    return seen


def keep_edits(python_tools: set[tuple[str, str]]) -> None:
    """Every change to an agent narrowed its older runs, so what it holds now counts as a person's edit."""
    connection = op.get_bind()
    plain = ("id", "owner_user_id", "name", "edit_count", "model", "harness", "autonomy_tier")
    lists = ("tool_scope", "skills", "mcp_servers", "secrets", "python_tools", "edits")
    agents = sa.table("agents", *map(sa.column, plain), *(sa.column(f"{name}_json", JSON) for name in lists))
    for agent in connection.execute(sa.select(agents)).all():
        held = {name: getattr(agent, name) for name in ("model", "harness", "autonomy_tier")}
        held |= {name: getattr(agent, f"{name}_json") for name in ("skills", "mcp_servers", "secrets")}
        edits = {key: {"count": 1, "value": value} for key, value in (held | {"tools": agent.tool_scope_json}).items()}
        # Some of these names have since become those of built-in tools too.
        own = {n: {"agent": agent.name} for n in agent.tool_scope_json if (agent.owner_user_id, n) in python_tools}
        values = {"edit_count": 1, "edits_json": edits, "python_tools_json": own}
        connection.execute(agents.update().where(agents.c.id == agent.id).values(values))
