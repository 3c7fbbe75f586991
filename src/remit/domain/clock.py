"""Wall time, durations and calendar months. Leases use the database's clock instead."""

import re
from datetime import UTC, datetime, timedelta

from remit.domain.errors import Invalid

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d{1,9}(?:\.\d+)?) ?([smhdw]) ?"
_CENTURY = 100 * 365 * 86400


def now() -> datetime:
    return datetime.now(UTC)


def month_of(moment: datetime) -> str:
    return f"{moment.year}-{moment.month:02d}"


def month_bounds(month: str) -> tuple[datetime, datetime]:
    start = datetime.strptime(month, "%Y-%m").replace(tzinfo=UTC)
    return start, (start + timedelta(days=32)).replace(day=1)


def parse_duration(text: str | float) -> float:
    """Seconds in `90`, `30s`, `10m`, `1h30m` or `7d`."""
    spelled = str(text).strip().lower()
    spelled += "s" if spelled[-1:].isdigit() and not spelled.strip("0123456789.") else ""
    if re.fullmatch(f"(?:{_PART})+", spelled):
        seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, spelled))
        if seconds <= _CENTURY:
            return seconds
    raise Invalid(f"{str(text)[:40]!r} is not a duration. Write one such as 90s, 10m, 1h30m or 7d.")
