"""Limits, the holds against them, and providers that asked for a rest."""

import sqlalchemy as sa

from remit.store.tables.base import column, count, created_at, flag, index, metadata, ref, uuid_table
from remit.store.types import Json, Text, Uuid

# The id names what is limited: run:ID, task:ID, goal:ID, or agent:ID and user:ID for a monthly cap.
# A monthly cap counts in one more row per month, such as user:ID@2027-01, so nothing is ever reset.
limits = sa.Table(
    "limits",
    metadata,
    sa.Column("id", Text, primary_key=True),
    ref("owner_user_id", "users"),
    column("parent_id", null=True),
    column("cap_micros", sa.BigInteger, null=True),
    count("spent_micros"),
    count("held_micros"),
    count("earmarked_micros"),
    column("cap_tokens", sa.BigInteger, null=True),
    count("spent_tokens"),
    count("held_tokens"),
    count("earmarked_tokens"),
    flag("is_default"),
    flag("alerted"),
    count("estimated_micros"),  # the part of what is spent that no provider has reported
    count("estimated_tokens"),
    column("cap_unpriced", sa.BigInteger, null=True),  # the default token limit, on free and unpriced calls
    count("spent_unpriced"),
    count("held_unpriced"),
    sa.CheckConstraint("held_micros >= 0 AND held_tokens >= 0", name="holds_balance"),
)

# A hold is deleted when it is settled. One booked as an estimate stays, so that late usage can correct it.
holds = uuid_table(
    "holds",
    ref("run_id", "runs"),
    column("limit_keys", Json),
    column("model"),
    column("micros", sa.BigInteger, null=True),
    column("input_tokens", sa.BigInteger),
    column("output_tokens", sa.BigInteger),
    column("estimate_step_id", Uuid, null=True),
    created_at(),
    index("run_id"),
)

# Estimates of one run that a person released. Their steps now count as nothing, and this keeps what they were.
write_offs = uuid_table(
    "write_offs",
    ref("run_id", "runs"),
    column("decided_by"),  # an email, so that it outlives its user
    column("calls", sa.BigInteger),
    column("micros", sa.BigInteger),
    column("tokens", sa.BigInteger),
    created_at(),
    index("run_id"),
)
