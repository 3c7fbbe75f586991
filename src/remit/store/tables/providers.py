"""The health of each endpoint, key and model that has had trouble, and the tiers that it was served in."""

import sqlalchemy as sa

from remit.domain.states import Health
from remit.store.tables.base import column, count, metadata, moment, one_of
from remit.store.types import Text, Timestamp, Uuid

provider_routes = sa.Table(
    "provider_routes",
    metadata,
    sa.Column("id", Text, primary_key=True),  # a digest of the three
    column("provider"),
    column("model"),
    column("endpoint"),
    column("status"),
    column("since", Timestamp),
    column("retry_at", Timestamp),  # the next probe; while one is in flight, when it counts as lost
    column("error"),
    column("error_user_id", Uuid, null=True),  # a provider may quote a request, so its words are that user's
    count("failed_probes"),
    moment("probe_failed_at"),
    column("prober_run_id", Uuid, null=True),  # the one waiting run that wakes for the next probe
    column("prober_fence", sa.BigInteger, null=True),  # set while it probes
    column("suspect_run_id", Uuid, null=True),  # the only run whose calls have been failing
    count("suspect_failures"),
    one_of("status", Health),
)

# A service tier that a provider served, though it is dearer than the one that was asked for.
served_tiers = sa.Table(
    "served_tiers",
    metadata,
    sa.Column("id", Text, primary_key=True),  # a digest of the endpoint, key, model and the tier that was asked for
    column("tier"),
    column("seen_at", Timestamp),
)
