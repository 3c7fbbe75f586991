"""Exact percentiles and histograms of whole numbers.

Both only ask how many values lie below some number, so they cover several tallies without merging them.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, pairwise

from remit.insight.views import Bucket, Percentiles


class Tally:
    def __init__(self, values: Iterable[int]) -> None:
        times = Counter(values)
        self.distinct = sorted(times)
        self._before = list(accumulate(map(times.__getitem__, self.distinct), initial=0))

    def below(self, number: int) -> int:
        return self._before[bisect_left(self.distinct, number)]


def _below(tallies: Iterable[Tally], number: int) -> int:
    return sum(tally.below(number) for tally in tallies)


def _span(tallies: Iterable[Tally]) -> range:
    ends = [end for tally in tallies for end in tally.distinct[:1] + tally.distinct[-1:]]
    return range(min(ends), max(ends) + 1) if ends else range(0)


def percentiles(*tallies: Tally) -> Percentiles | None:
    if not (span := _span(tallies)):
        return None
    last = _below(tallies, span.stop) - 1

    def ranked(rank: int) -> int:
        return span[bisect_right(span, rank, key=lambda number: _below(tallies, number + 1))]

    def at(percent: int) -> float:
        rank, part = divmod(last * percent, 100)
        low, high = ranked(rank), ranked(rank + bool(part))
        return (100 * low + (high - low) * part) / 100

    return Percentiles(p50=at(50), p95=at(95), p99=at(99))


def histogram(*tallies: Tally) -> list[Bucket]:
    """Buckets that end at 1, 2, 5, 10, 20 and so on, since latencies and sizes have long tails."""
    span = _span(tallies)
    edges = [min(span.start, 0), *(digit * 10**power for power in range(20) for digit in (1, 2, 5))]
    return [
        Bucket(low=low, high=high, count=_below(tallies, high) - _below(tallies, low))
        for low, high in pairwise(edges)
        if high > span.start and low < span.stop
    ]


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
