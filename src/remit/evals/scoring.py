"""Scoring a trial from its steps, and the arithmetic over trials. docs/evals.md defines each figure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean
from typing import Any, NamedTuple, TypedDict
from unicodedata import normalize

from remit.domain.states import StepType
from remit.domain.text import one_line
from remit.evals.cases import MAX_TRIALS, Expected, ExpectedCall
from remit.evals.views import Metrics
from remit.insight.distributions import Tally, percentiles, share
from remit.services.core.steps import Step, spend_of

_PAGING_TOOL = "read_output"  # every run has it, and using it is no choice of tool
_Z = NormalDist().inv_cdf(0.975)


class Score(TypedDict):
    reason: str | None
    tools: list[str]
    expected_tools: list[str] | None
    arguments_expected: int
    arguments_matched: int
    optimal_steps: int | None
    model_calls: int
    cost_micros: int | None
    latency_ms: int | None


class Scored(NamedTuple):
    case: str
    passed: bool | None
    score: Score | None


def score(expected: Expected, steps: Sequence[Step]) -> Score:
    wanted = expected.expect_tools
    names = None if wanted is None else sorted({call.name for call in wanted})
    calls = [step for step in steps if step["step_type"] == StepType.TOOL_CALL]
    called = dict.fromkeys(call["tool_name"] for call in calls)
    with_arguments = [call for call in wanted or () if call.arguments is not None]
    timed = [step["latency_ms"] for step in steps if step["latency_ms"] is not None]
    return Score(
        reason=None,
        tools=[name for name in called if name != _PAGING_TOOL or name in (names or ())],
        expected_tools=names,
        arguments_expected=len(with_arguments),
        arguments_matched=_matched(with_arguments, calls),
        optimal_steps=expected.optimal_steps,
        model_calls=max((step["turn"] or 0 for step in steps), default=0),
        cost_micros=spend_of(steps)[0] if any(step["metering"] for step in steps) else None,
        latency_ms=sum(timed) if timed else None,
    )


def _same(expected: Any, given: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, but not true."""
    if isinstance(expected, dict) and isinstance(given, dict):
        return expected.keys() == given.keys() and all(_same(value, given[key]) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(given, list):
        return len(expected) == len(given) and all(map(_same, expected, given))
    return bool(expected == given and isinstance(expected, bool) == isinstance(given, bool))


def _satisfies(call: Step, wanted: ExpectedCall) -> bool:
    given = call["tool_input"]
    if call["tool_name"] != wanted.name or given is None:
        return False
    return all(key in given and _same(value, given[key]) for key, value in (wanted.arguments or {}).items())


def _matched(wanted: Sequence[ExpectedCall], calls: Sequence[Step]) -> int:
    """The most expected calls that can each be given a call of their own."""
    fits = [[place for place, call in enumerate(calls) if _satisfies(call, each)] for each in wanted]
    taken: dict[int, int] = {}

    def place(index: int, tried: set[int]) -> bool:
        for call in fits[index]:
            if call not in tried:
                tried.add(call)
                if call not in taken or place(taken[call], tried):
                    taken[call] = index
                    return True
        return False

    return sum(place(index, set()) for index in range(len(wanted)))


def miss(expected: Expected, answer: str | None, scored: Score) -> str | None:
    """How a trial falls short of the answer that was expected or, if none was, of the tools."""
    if expected.expect_answer is not None:
        found = normalize("NFC", expected.expect_answer) in normalize("NFC", answer or "")
        return None if found else f"The answer lacks {expected.expect_answer[:200]!r}: {one_line(answer or '', 200)}"
    if scored["expected_tools"] is not None and not _chose_right(scored):
        called, wanted = (", ".join(names) or "no tool" for names in (scored["tools"], scored["expected_tools"]))
        return f"It called {called}, where {wanted} was expected."
    if missing := scored["arguments_expected"] - scored["arguments_matched"]:
        return f"{missing} of {scored['arguments_expected']} expected calls weren't made with their arguments."
    return None


def _chose_right(scored: Score) -> bool:
    return sorted(scored["tools"]) == scored["expected_tools"]


def tally(trials: Iterable[Scored]) -> dict[str, tuple[int, int]]:
    """Each case's passes, and its trials that have a verdict."""
    verdicts = defaultdict(list)
    for trial in trials:
        if trial.passed is not None:
            verdicts[trial.case].append(trial.passed)
    return {case: (sum(each), len(each)) for case, each in verdicts.items()}


def pass_hat_k(cases: Iterable[tuple[int, int]]) -> dict[str, float]:
    """C(c, k) / C(n, k) is unbiased for p^k, given c passes in n trials. Each k averages the cases with n >= k."""
    kinds = Counter(cases)
    found = {}
    for k in range(1, min(max((n for _, n in kinds), default=0), MAX_TRIALS) + 1):
        chances = [(math.comb(c, k) / math.comb(n, k), times) for (c, n), times in kinds.items() if n >= k]
        found[str(k)] = fmean(*zip(*chances, strict=True))
    return found


def summarise(trials: Sequence[Scored]) -> Metrics:
    scores = [trial.score for trial in trials if trial.score]
    cases = tally(trials)
    passed, judged = (sum(counts[at] for counts in cases.values()) for at in (0, 1))
    choices = [(set(s["tools"]), set(s["expected_tools"])) for s in scores if s["expected_tools"] is not None]
    hits = sum(len(called & wanted) for called, wanted in choices)
    efficiencies = [
        min(1, best / max(s["model_calls"], 1))
        for _, verdict, s in trials
        if s and verdict is not False and (best := s["optimal_steps"])
    ]
    costs = [s["cost_micros"] for s in scores]
    cost = sum(filter(None, costs)) if costs and None not in costs else None
    return Metrics(
        cases=len({trial.case for trial in trials}),
        runs=len(trials),
        scored=len(scores),
        passed=passed,
        pass_rate=share(passed, judged),
        pass_hat_k=pass_hat_k(cases.values()),
        tool_selection_accuracy=share(sum(called == wanted for called, wanted in choices), len(choices)),
        tool_precision=share(hits, sum(len(called) for called, _ in choices)),
        tool_recall=share(hits, sum(len(wanted) for _, wanted in choices)),
        argument_accuracy=share(
            sum(s["arguments_matched"] for s in scores), sum(s["arguments_expected"] for s in scores)
        ),
        step_efficiency=share(sum(efficiencies), len(efficiencies)),
        cost_micros=cost,
        cost_per_pass_micros=round(cost / passed) if passed and cost is not None else None,
        latency_ms=percentiles(Tally(s["latency_ms"] for s in scores if s["latency_ms"] is not None)),
    )


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of per-case differences, each from -1 to 1.

    With one trial a case this is Agresti and Min's interval for paired proportions. Its two imagined cases
    (half each of +1, -1, 0 and 0) keep a few cases that all moved alike from looking certain.
    """
    count = len(differences) + 2
    mean = sum(differences) / count
    spread = _Z * math.sqrt(((sum(each * each for each in differences) + 1) / count - mean * mean) / count)
    return max(mean - spread, -1), min(mean + spread, 1)
