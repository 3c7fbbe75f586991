from hypothesis import given, settings
from hypothesis import strategies as st

from remit.domain.ledger import FLOOR_TOKENS, Account, Ask, Ledger, Limit

ASK = Ask("m", input_tokens=1000, max_output=8000, input_rate=2, output_rate=10)  # at worst 82,000


def limit(key, micros=None, tokens=None, is_default=False, **amounts):
    return Limit(key, None, Account(micros, **amounts), Account(tokens), is_default)


def ledger(*limits):
    return Ledger({each.key: each for each in limits})


def test_a_call_is_held_against_every_limit_above_it():
    books = ledger(limit("run", 100_000), limit("goal", 1_000_000, 50_000))

    assert books.admit(["run", "goal", "no such row"], ASK) == 8000
    assert [(each.micros.held, each.tokens.held) for each in books.limits.values()] == [(82_000, 9000)] * 2


def test_the_output_cap_is_lowered_to_the_tightest_limit_but_not_below_the_floor():
    assert ledger(limit("a", 50_000), limit("b", tokens=4000)).admit(["a", "b"], ASK) == 3000
    assert ledger(limit("a", 2000 + 10 * FLOOR_TOKENS)).admit(["a"], ASK) == FLOOR_TOKENS
    assert ledger(limit("a", 1999 + 10 * FLOOR_TOKENS)).admit(["a"], ASK).why == "spent"
    assert ledger(limit("a", 0)).admit(["a"], ASK).why == "spent"


def test_a_refusal_holds_nothing_and_tells_holds_from_spend():
    books = ledger(limit("run", 10**6), limit("goal", 100_000, held=90_000))

    assert (refusal := books.admit(["run", "goal"], ASK)).why == "busy"
    assert refusal.key == "goal"
    assert not books.changed
    assert ledger(limit("goal", 100_000, spent=99_000)).admit(["goal"], ASK).why == "spent"


def test_an_earmark_is_its_task_s_alone_until_it_returns():
    books = ledger(limit("goal", 100_000), task := limit("task", 99_000))
    books.attach(task, "goal")

    assert books.admit(["goal"], ASK).why == "earmarked"
    assert books.admit(["task", "goal"], ASK) == 8000
    books.detach(task)
    assert books.free("goal", 0) == 18_000  # the hold in flight still counts
    books.book(["task", "goal"], spent=(500, 100), held=(-82_000, -9000))
    assert books.free("goal", 0) == 99_500


def test_an_unpriced_model_passes_only_a_dollar_limit_that_nobody_chose():
    unpriced = Ask("m", 1000, 8000, None, None)

    assert ledger(limit("a", 5, 3000, is_default=True)).admit(["a"], unpriced) == 2000
    assert ledger(limit("a", 10**9)).admit(["a"], unpriced).why == "unpriced"


rates = st.integers(0, 15_000).map(lambda cents: cents / 100)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.integers(0, 10**6), st.integers(1, 10**5), rates, rates, st.integers(1, 3))
def test_no_hold_passes_the_cap(cap, input_tokens, input_rate, output_rate, choices):
    books = ledger(goal := limit("goal", cap))
    for _ in range(3):
        books.admit(["goal"], Ask("m", input_tokens, 8192, input_rate, output_rate, choices))
    assert goal.micros.held <= cap


def test_float_rounding_never_adds_a_micro_dollar():
    books = ledger(goal := limit("goal", 21))
    books.admit(["goal"], Ask("m", 0, 8192, 0.07, 0.07, min_output=1))
    assert goal.micros.held <= 21


def test_an_earmark_is_kept_from_a_sibling_when_their_group_caps_only_the_other_unit():
    books = ledger(limit("goal", 100_000), group := limit("group", tokens=10**6), task := limit("task", 99_000))
    books.attach(group, "goal")
    books.attach(task, "group")

    assert books.admit(["group", "goal"], ASK).why == "earmarked"
    assert books.admit(["task", "group", "goal"], ASK) == 8000
