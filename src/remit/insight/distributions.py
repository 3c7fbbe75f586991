"""Exact percentiles and histograms of whole numbers, from a tally of how often each occurs."""

from bisect import bisect_right
from collections import Counter
from itertools import accumulate, pairwise

from remit.insight.views import Bucket, Percentiles


def percentiles(tally: Counter[int]) -> Percentiles | None:
    if not tally:
        return None
    values = sorted(tally)
    reached = list(accumulate(map(tally.__getitem__, values)))

    def at(percent: int) -> float:
        rank, part = divmod((reached[-1] - 1) * percent, 100)
        low, high = (values[bisect_right(reached, each)] for each in (rank, rank + bool(part)))
        return (100 * low + (high - low) * part) / 100

    return Percentiles(p50=at(50), p95=at(95), p99=at(99))


def histogram(tally: Counter[int]) -> list[Bucket]:
    """Buckets that end at 1, 2, 5, 10, 20 and so on, since latencies and sizes have long tails."""
    if not tally:
        return []
    edges = [0, *(digit * 10**power for power in range(len(str(max(tally))) + 1) for digit in (1, 2, 5))]
    counts: Counter[int] = Counter()
    for value, times in tally.items():
        counts[bisect_right(edges, max(value, 0)) - 1] += times
    buckets = [Bucket(low=low, high=high, count=counts[at]) for at, (low, high) in enumerate(pairwise(edges))]
    return buckets[min(counts) : max(counts) + 1]


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
