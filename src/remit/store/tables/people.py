"""Users, and how they get in."""

import sqlalchemy as sa

from remit.store.tables.base import (
    column,
    created_at,
    flag,
    index,
    metadata,
    moment,
    one_of,
    ref,
    serial_table,
    uuid_table,
)
from remit.store.types import Json

users = uuid_table(
    "users",
    column("email"),
    column("display_name", null=True),
    flag("is_admin"),
    created_at(),
    moment("disabled_at"),
    sa.UniqueConstraint("email"),
)

api_keys = serial_table(
    "api_keys",
    ref("user_id", "users"),
    ref("agent_id", "agents", null=True),
    column("kind"),
    column("prefix"),
    column("token_hash"),
    created_at(),
    moment("expires_at"),
    moment("last_used_at"),
    moment("revoked_at"),
    one_of("kind", ["key", "login", "session"]),
    sa.UniqueConstraint("token_hash"),
    index("user_id"),
)

goal_shares = sa.Table(
    "goal_shares",
    metadata,
    ref("user_id", "users"),
    ref("goal_id", "goals"),
    column("role"),
    one_of("role", ["viewer", "approver"]),
    sa.PrimaryKeyConstraint("user_id", "goal_id"),
    index("goal_id"),
)

idempotency_keys = sa.Table(
    "idempotency_keys",
    metadata,
    ref("user_id", "users"),
    column("key"),
    column("fingerprint"),
    column("response", Json, null=True),
    created_at(),
    sa.PrimaryKeyConstraint("user_id", "key"),
)
