import contextlib
import random
from fractions import Fraction

import pytest

from remit.domain.errors import Invalid
from remit.runtime.tools.calculate import evaluate


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", "0.3"),
        ("84.17 + 38.55 + 52.90", "175.62"),
        ("2^10", "1024"),
        ("-2 ** 2", "-4"),
        ("3 × 4 ÷ 8", "1.5"),
        ("-7 // 2", "-4"),
        ("-7 % 2", "1"),
        ("007 + 1.05", "8.05"),
        ("round(2.675, 2)", "2.68"),
        ("sum([1, 2]) + max(1, 2) + sqrt(16) + abs(-1)", "10"),
        ("10 ** 100", "1.0000000000000000000000000000000000000000000000000e+100"),
    ],
)
def test_arithmetic_is_exact(expression, result):
    assert evaluate(expression) == result


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 / 0", "divides by zero"),
        ("9 ** 9 ** 9", "within range"),
        ("0 ** -1", "within range"),
        ("sqrt(-1)", "within range"),
        ("10 ** 70 % 7", "within range"),
        ("$5 + 1", "without units or commas"),
        ("1,200 + 5", "without units or commas"),
        ("sum(1,200.50, 5)", "without units or commas"),
        ("5 # 3", "without units or commas"),
        ("open('x')", "not an expression"),
        ("True + 1", "not an expression"),
        ("(" * 900 + "1" + ")" * 900, "not an expression"),
        ("1+" * 2000, "at most 2000"),
    ],
)
def test_what_has_no_sure_answer_is_refused(expression, cause):
    with pytest.raises(Invalid, match=cause):
        evaluate(expression)


def expression_with_value(chance, depth):
    if depth == 0:
        text = f"{chance.randint(1, 9999)}.{chance.randint(0, 99):02}"
        return text, Fraction(text)
    (left, a), (right, b) = (expression_with_value(chance, chance.randrange(depth)) for _ in range(2))
    choices = {"+": a + b, "-": a - b, "*": a * b} | ({"//": Fraction(a // b), "%": a % b} if b else {})
    sign = chance.choice(list(choices))
    return f"({left} {sign} {right})", choices[sign]


def test_random_expressions_agree_with_fractions():
    chance = random.Random(1)
    for _ in range(1000):
        expression, value = expression_with_value(chance, 3)
        assert Fraction(evaluate(expression)) == value, expression


def test_random_text_gives_a_number_or_a_refusal(recwarn):
    chance, answered = random.Random(2), 0
    pieces = [*"0011299..+-*/%^()[],e_j'\\\0é ", "**", "//", "round(", "sqrt(", "sum(", "min(", "1e999", "0x1", "if"]
    for _ in range(10_000):
        with contextlib.suppress(Invalid):
            Fraction(evaluate("".join(chance.choices(pieces, k=chance.randint(0, 7)))))
            answered += 1
    assert answered > 200 and not recwarn
