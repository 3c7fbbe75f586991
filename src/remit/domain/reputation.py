"""Reputation: 0.5 plus evidence that fades.

A failure weighs a little more than a success, so an agent that passes half of its tasks drifts down.
"""

NEUTRAL = 0.5
SUCCESS = 0.05
FAILURE = -0.06
QUARANTINE_BELOW = 0.3
AUTONOMOUS_FROM = 0.7
DEFAULT_DOMAIN = "default"


def fade(age_seconds: float, half_life_days: float) -> float:
    return float(0.5 ** (max(age_seconds, 0) / (half_life_days * 86400)))


def score(evidence_sum: float) -> float:
    # Rounded so that seconds of decay, or float error, can't move a score across a threshold.
    return round(min(1.0, max(0.0, NEUTRAL + evidence_sum)), 4)


def delta(current: float, passed: bool) -> float:
    """The change for a verdict, cut so that nothing is banked past 0 or 1."""
    return min(SUCCESS, 1 - current) if passed else max(FAILURE, -current)
