"""The health of providers, estimates in the books, and consent to run code on the host."""

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    pass
