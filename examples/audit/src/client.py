"""A made-up library for the audit to read."""

TIMEOUT_SECONDS = 30
MAX_RETRIES = 5


def delays(retries: int = MAX_RETRIES) -> list[int]:
    return [2**attempt for attempt in range(retries)]
