"""The columns of the dashboard's charts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from remit.domain import clock
from remit.insight.views import Bucket, Stats
from remit.interfaces.dashboard import formats

_MOST_COLUMNS = 120


@dataclass(frozen=True)
class Column:
    label: str
    value: int
    hint: str


def by_day(stats: Stats, *, tokens: bool) -> list[Column]:
    """Every day of the period, the idle ones too. A long period has several days to a column."""
    days = {date.fromisoformat(group.key): group for group in stats.groups if group.key}
    today = clock.now().date()
    first = stats.since.date() if stats.since else min([*days, today - timedelta(days=6)])
    count = (today - first).days + 1
    width = -(-count // _MOST_COLUMNS)
    micros, estimated, used = ([0] * -(-count // width) for _ in range(3))
    for day, group in days.items():
        index = min((day - first).days // width, len(used) - 1)
        micros[index] += group.cost_micros
        estimated[index] += group.estimated_micros
        used[index] += group.input_tokens + group.output_tokens
    columns = []
    for index, (spent, read) in enumerate(zip(micros, used, strict=True)):
        day = first + timedelta(days=index * width)
        label = f"{day.day} {day:%b}"
        period = f"{width} days from {label}" if width > 1 else label
        hint = f"{period}: {formats.total(spent, estimated[index])}, {formats.plural(read, 'token')}"
        columns.append(Column(label, read if tokens else spent, hint))
    return columns


def of_buckets(buckets: Sequence[Bucket], unit: Callable[[float], str]) -> list[Column]:
    return [
        Column(unit(each.low), each.count, f"{unit(each.low)} to {unit(each.high)}: {each.count:,}") for each in buckets
    ]
