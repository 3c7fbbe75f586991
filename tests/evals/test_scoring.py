"""The worked examples of docs/evals.md, and the statistics behind them."""

import itertools
import json
import math
import random

import pytest

from remit.evals import scoring
from remit.evals.scoring import Scored


def conversation(case, passed, *replies, **expected):
    """Each reply but the answer is a list of (tool, arguments)."""
    messages = [{"role": "user", "content": case}]
    for reply in replies:
        calls = [
            {"id": str(n), "function": {"name": name, "arguments": json.dumps(given)}}
            for n, (name, given) in enumerate(reply)
        ]
        messages.append({"role": "assistant", "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
    return {
        "case": case,
        "passed": passed,
        "messages": [*messages, {"role": "assistant", "content": "Done."}],
        **expected,
    }


async def test_the_worked_example(remit):
    a = {"expect_tools": [{"name": "read", "arguments": {"path": "a"}}], "optimal_steps": 2}
    b = {"expect_tools": ["read", "add"], "optimal_steps": 3}
    read_a, read_b, add, search = (
        [(name, {"path": path})] for name, path in (("read", "a"), ("read", "b"), ("add", ""), ("search", ""))
    )

    found = await remit.import_recordings(
        [
            conversation("A", True, read_a, **a),
            conversation("A", True, search, read_b, read_a, **a),
            conversation("A", False, read_b, **a),
            conversation("B", True, read_a, add, **b),
            conversation("B", False, read_a, **b),
            conversation("B", False, **b),
        ]
    )

    assert (found.cases, found.runs, found.passed, found.pass_rate) == (2, 6, 3, 1 / 2)
    assert found.pass_hat_k == pytest.approx({"1": 1 / 2, "2": (1 / 3 + 0) / 2, "3": 0})
    assert found.tool_selection_accuracy == 3 / 6
    assert (found.tool_precision, found.tool_recall) == (6 / 7, 6 / 9)
    assert found.argument_accuracy == 2 / 3
    assert found.step_efficiency == pytest.approx((1 + 2 / 4 + 1) / 3)
    assert (found.cost_micros, found.cost_per_pass_micros, found.latency_ms) == (None, None, None)
    assert await remit.get_eval(found.id) == found


def scored(passed, cost, latency):
    return Scored("case", passed, {**scoring.score(scoring.Expected(), []), "cost_micros": cost, "latency_ms": latency})


def test_failures_count_toward_the_cost_of_a_pass_and_an_unknown_cost_is_not_zero():
    trials = [scored(True, 100, 1000), scored(False, 500, 2000), scored(True, 300, 6000)]

    found = scoring.summarise(trials)

    assert (found.cost_micros, found.cost_per_pass_micros) == (900, 450)
    assert dict(found.latency_ms) == {"p50": 2000, "p95": 5600, "p99": 5920}
    assert (found.tool_selection_accuracy, found.argument_accuracy, found.step_efficiency) == (None, None, None)
    assert scoring.summarise([*trials, scored(True, None, 1)]).cost_micros is None
    assert scoring.summarise(trials[1:2]).cost_per_pass_micros is None


@pytest.mark.parametrize("p", [0.2, 0.9])
def test_pass_hat_k_is_unbiased(p):
    n = 6
    for k in range(1, n + 1):
        chances = [math.comb(n, c) * p**c * (1 - p) ** (n - c) for c in range(n + 1)]
        mean = sum(chance * scoring.pass_hat_k([(c, n)])[str(k)] for c, chance in enumerate(chances))
        assert mean == pytest.approx(p**k)


def test_pass_hat_k_leaves_out_cases_with_too_few_trials():
    assert scoring.pass_hat_k([(0, 1), (2, 2)]) == {"1": 0.5, "2": 1}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_each_expected_call_needs_a_call_of_its_own(remit):
    wanted = [{"name": "f", "arguments": {"x": 1}}, {"name": "f", "arguments": {"x": 1, "y": 2}}]
    for made, accuracy in (
        ([{"x": 1, "y": 2}, {"x": 1.0}], 1),  # though the first would do for both
        ([{"x": 1, "y": 2}], 0.5),
        ([{"x": True}, {"x": "1"}], 0),
    ):
        recorded = conversation("c", None, [("f", given) for given in made], expect_tools=wanted)
        found = await remit.import_recordings([recorded])
        assert (found.argument_accuracy, found.pass_rate) == (accuracy, accuracy == 1)


def test_the_paired_interval_of_a_worked_example():
    # 100 cases: 15 improved and 5 regressed. By Agresti and Min, 10/102 ± 1.96 √(21 - 100/102) / 102.
    assert scoring.paired_interval([1] * 15 + [-1] * 5 + [0] * 80) == pytest.approx((0.01206, 0.18402), abs=1e-5)
    assert scoring.paired_interval([-1, -1])[1] > 0


@pytest.mark.parametrize(("cases", "trials"), list(itertools.product([10, 50], [1, 4])))
def test_the_paired_interval_holds_the_truth_95_times_in_100(cases, trials):
    chance, held = random.Random(7), 0

    def rate(p):
        return sum(chance.random() < p for _ in range(trials)) / trials

    for _ in range(1000):
        low, high = scoring.paired_interval(
            [rate(p + 0.2) - rate(p) for p in (chance.uniform(0, 0.8) for _ in range(cases))]
        )
        held += low <= 0.2 <= high

    assert held >= 930
