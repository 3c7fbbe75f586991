"""Runs, and the steps that are both their trace and their checkpoint."""

import sqlalchemy as sa

from remit.domain.states import Role, RunStatus, StepType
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
    sparse_index,
    uuid_table,
)
from remit.store.types import Json, Text, Uuid

runs = uuid_table(
    "runs",
    ref("user_id", "users"),
    link("agent_id", "agents"),
    ref("goal_id", "goals", null=True),
    link("task_id", "tasks"),
    column("role"),
    column("attempt", sa.Integer, null=True),
    column("status"),
    # What every turn reads or changes. SQLite reaches early columns without reading the long ones.
    count("fence"),
    flag("attention"),  # something changed that the run must look at before it goes on
    count("step_count"),
    count("model_calls"),
    count("input_tokens"),
    count("output_tokens"),
    column("cost_micros", sa.BigInteger, null=True, default="0"),  # null once a call had no price
    column("started_step_id", Uuid, null=True),  # the last call that may have had an effect
    column("worker", null=True),
    column("lease_expires_at", sa.Double, null=True),
    count("recoveries"),  # crashes since its last step
    column("token_hash", null=True),
    column("waiting_for", null=True),
    column("waiting_on", null=True),  # a limit's key, or the id of the call that waits
    column("wake_at", sa.Double, null=True),
    column("deadline_at", sa.Double, null=True),
    created_at(),
    moment("started_at"),
    moment("finished_at"),
    moment("pruned_at"),
    # Frozen when the run is made.
    column("model"),
    column("credential"),
    column("harness"),
    column("config_hash"),
    column("max_steps", sa.Integer, null=True),
    column("needs", default="''"),  # the Python tools that a worker must have to take it
    flag("auto_approve"),
    column("workdir"),
    column("limit_keys", Json),
    column("forked_from_run_id", Uuid, null=True),
    column("forked_at_step", sa.Integer, null=True),
    column("config", Json),
    column("tool_schemas", Json, null=True),  # frozen by the first worker, which alone knows them
    column("system_prompt"),
    column("prompt"),
    column("reason", null=True),
    column("error", null=True),
    column("final_answer", null=True),
    column("brief", Json, null=True),  # what it was told of its folder, frozen by the first worker
    column("allow_json", Json, null=True),  # its owner's rules; in a goal, a copy of the goal's at its start
    column("continued_from_run_id", Uuid, null=True),
    column("follow_up", null=True),  # what a run that continues another was asked; `prompt` began the conversation
    column("workspace", null=True),  # copy or in_place; null if neither it nor its goal can change files
    column("folder_turn", null=True),  # in place: write or check, while it has that turn
    column("base_tree", null=True),  # its files as it found them
    column("head_tree", null=True),  # and as it last left them
    column("changes_json", Json, null=True),
    column("thread", null=True),  # the name of the conversation that it is a message of, among its owner's
    column("thread_position", sa.Integer, null=True),  # its place in line there
    column("thread_offset", sa.BigInteger, null=True),  # a thread numbers its steps throughout: this is its first
    column("history_start", sa.BigInteger, null=True),  # the first of the thread's steps that it was shown
    column("context_json", Json, null=True),  # the application's data, for its Python tools; in a goal, the goal has it
    flag("paused"),  # the program that awaited it gave up, so it starts nothing until it is resumed
    count("estimated_micros"),  # the part of its cost that no provider has reported
    flag("is_trial"),  # of an eval; trials have a line of their own in the queue
    one_of("status", RunStatus),
    one_of("role", Role),
    index("user_id", "id"),
    index("status", "id"),
    # Without the status in front, SQLite prefers the index above, and sorts the whole queue.
    index("status", "user_id", "goal_id", "is_trial", "id", where="status = 'pending'", name="ix_runs_queue"),
    sparse_index("goal_id", "status"),
    sparse_index("task_id"),
    sparse_index("agent_id", "id"),
    sparse_index("wake_at"),
    sparse_index("deadline_at"),
    index("user_id", "thread", "thread_position", where="thread IS NOT NULL", name="ix_runs_thread", unique=True),
    index("user_id", "thread", "thread_offset", where="thread_offset IS NOT NULL", name="ix_runs_thread_history"),
    index(
        *("user_id", "thread", "finished_at", "thread_position"),
        where="thread IS NOT NULL AND finished_at IS NULL",
        name="ix_runs_thread_line",
    ),
)


def _covering(name: str, where: str, *columns: str) -> sa.Index:
    """Holds all that statistics read of those steps, so that they never touch the long texts."""
    return index("run_id", *columns, where=where, name=name)


steps = uuid_table(
    "steps",
    ref("run_id", "runs"),
    column("step_index", sa.Integer),
    column("step_type"),
    column("turn", sa.Integer, null=True),  # which reply of the run a thought, call or answer came from
    column("tool_name", null=True),
    column("call_step_id", Uuid, null=True),  # a result's call: providers repeat their own ids
    flag("is_error"),
    # Set on exactly one row per model call.
    column("model", null=True),
    column("input_tokens", sa.Integer, null=True),
    column("output_tokens", sa.Integer, null=True),
    column("cost_micros", sa.BigInteger, null=True),
    column("metering", null=True),
    column("first_tool", null=True),  # the first that the reply called
    column("latency_ms", sa.Integer, null=True),
    moment("started_at"),
    created_at(),
    column("usage", Json, null=True),
    column("extra", Json, null=True),  # the provider's call id and opaque blocks; the sender of a message
    column("tool_input", Json, null=True),
    column("content", null=True),
    column("tool_output", null=True),
    one_of("step_type", StepType),
    one_of("metering", ["measured", "estimated", "self_reported"]),
    sa.UniqueConstraint("run_id", "step_index"),
    _covering(
        "ix_steps_model_calls",
        "metering IS NOT NULL",
        *("started_at", "model", "first_tool", "metering", "is_error"),
        *("input_tokens", "output_tokens", "cost_micros", "latency_ms"),
    ),
    _covering(
        "ix_steps_tool_results",
        "step_type = 'tool_result'",
        *("created_at", "step_index", "step_type", "tool_name", "is_error", "latency_ms"),
    ),
    index("tool_name", "id", where="step_type = 'tool_call'", name="ix_steps_tool_calls"),
    sa.Index(
        "ix_steps_tool_input",
        "tool_input",
        postgresql_using="gin",
        postgresql_ops={"tool_input": "jsonb_path_ops"},
        postgresql_where=sa.text("tool_input IS NOT NULL"),
    ).ddl_if(dialect="postgresql"),
)

# A foreground process keeps its run or goal to itself, so that the work gets its keys and environment.
followers = uuid_table(
    "followers",
    ref("run_id", "runs", null=True),
    ref("goal_id", "goals", null=True),
    column("worker", null=True),  # null until the process has started its worker
    column("until", sa.Double),
    sparse_index("run_id"),
    sparse_index("goal_id"),
)

# What one of a goal's runs found, for the briefs of those after it: the project's instructions, or a check's output.
goal_facts = sa.Table(
    "goal_facts",
    metadata,
    sa.Column("id", Text, primary_key=True),  # the goal's id, and what it is about
    ref("run_id", "runs"),
    column("text"),
    index("run_id"),
)
