"""Images and PDFs, and the runs that refer to them."""

import sqlalchemy as sa

from remit.store.tables.base import column, index, metadata, ref
from remit.store.types import Text

attachments = sa.Table(
    "attachments",
    metadata,
    sa.Column("id", Text, primary_key=True),  # its owner's id, and its SHA-256
    ref("user_id", "users"),
    column("type"),
    column("data", sa.LargeBinary),
    index("user_id"),
    info={"rows_at_once": 4},  # for backups: a row can be 20 MB
)

run_attachments = sa.Table(
    "run_attachments",
    metadata,
    ref("run_id", "runs"),
    sa.Column("attachment_id", Text, sa.ForeignKey("attachments.id", ondelete="CASCADE"), nullable=False),
    sa.PrimaryKeyConstraint("run_id", "attachment_id"),
    index("attachment_id"),
)
