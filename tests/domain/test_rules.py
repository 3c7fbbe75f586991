"""Grants, hashes, money, durations, state machines and scores, without a database."""

import random

import pytest

from remit.domain import clock, money, reputation, states
from remit.domain.errors import Conflict, Invalid
from remit.domain.grants import TIERS, Grant, config_hash

CONFIG = {
    "model": "m",
    "system_prompt": "p",
    "tools": ["b", "a"],
    "skills": [],
    "mcp_servers": [],
    "subagents": [],
    "harness": "command",
    "command": ["x", "y"],
}


def test_an_intersection_is_within_both_grants_and_beyond_finds_exactly_the_rest():
    pick = random.Random(1)

    def grant():
        names = {name: pick.sample("abc", pick.choice([2, 3, 3, 3])) for name in Grant().dump()}
        return Grant.load({**names, "tier": pick.choice(TIERS)})

    for first, second in ((grant(), grant()) for _ in range(300)):
        both = first & second
        assert both.beyond(first) == both.beyond(second) == first.beyond(first | second) == []
        assert bool(first.beyond(second)) == (both != first)


def test_the_config_hash_never_changes():
    # Stored reputations hang on it. This is `sha256sum` of the config as compact JSON, keys and lists sorted.
    assert config_hash(**CONFIG) == "1c2a2d25144851fb68e0deb2dc8fce611db895976e36d9108f7181b493a15a44"


def test_every_part_of_a_config_counts_and_so_does_the_order_of_a_command():
    changes = [{key: "z" if isinstance(value, str) else ["z"]} for key, value in CONFIG.items()]

    hashes = {config_hash(**CONFIG | change) for change in [{}, *changes, {"command": ["y", "x"]}]}

    assert len(hashes) == len(CONFIG) + 2


@pytest.mark.parametrize(
    ("written", "micros"),
    [("$2.50", 2_500_000), (0.1, 100_000), (1e-6, 1), ("0.0000019", 1), ("1,000.00", 10**9), (0, 0), ("None", None)],
)
def test_dollars_are_exact_and_never_round_up(written, micros):
    assert money.parse_dollars(written) == micros


@pytest.mark.parametrize("written", ["2,50", "1,000", "-1", "1e3", "nan", float("inf"), "€2", "", "٣", True, 10**10])
def test_an_ambiguous_amount_is_refused(written):
    with pytest.raises(Invalid, match="not a budget"):
        money.parse_dollars(written)


def test_durations():
    assert [clock.parse_duration(each) for each in (90, "1h30m", "1.5 d")] == [90, 5400, 129_600]
    with pytest.raises(Invalid, match="not a duration"):
        clock.parse_duration("soon")


@pytest.mark.parametrize(
    ("machine", "kinds", "finals"),
    [
        (states.RUN, states.RunStatus, {"succeeded", "failed", "cancelled"}),
        (states.TASK, states.TaskStatus, {"done", "failed", "cancelled"}),
        (states.GOAL, states.GoalStatus, {"completed", "cancelled"}),
    ],
)
def test_final_states_are_final_and_any_other_can_be_cancelled(machine, kinds, finals):
    for state in kinds:
        if state in finals:
            with pytest.raises(Conflict, match="final"):
                states.check_move(machine, "It", state, "cancelled")
        else:
            states.check_move(machine, "It", state, "cancelled")


def test_a_task_is_done_only_by_way_of_verification():
    assert [state for state, targets in states.TASK.items() if "done" in targets] == ["awaiting_verification"]


def test_quarantine_spares_good_agents_and_soon_catches_bad_ones():
    pick = random.Random(1)

    def tasks_until_quarantine(pass_rate):
        score = reputation.NEUTRAL
        for done in range(1, 201):
            score += reputation.delta(score, pick.random() < pass_rate)
            if reputation.score(score - reputation.NEUTRAL) < reputation.QUARANTINE_BELOW:
                return done
        return None

    assert sum(tasks_until_quarantine(0.8) is not None for _ in range(1000)) < 10
    assert sorted(tasks_until_quarantine(0.3) for _ in range(1001))[500] <= 8
