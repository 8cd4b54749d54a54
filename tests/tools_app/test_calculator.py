from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools_app.exceptions import Invalid
from tools_app.tools import calculate


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0.1 + 0.2", "0.3"),
        ("9007199254740993 * 1.0000000000000000001", "9007199254740993.0009007199254740993"),
        ("1 / 3 * 3", "1"),
        ("2 / 3", "≈0.6666666666666666666666666667"),
        ("2^10 - -1", "1025"),
        ("round(2.675, 2) + round(-0.5)", "1.68"),
        ("200 * 15% - 5", "25"),
        ("（１２＋３）×２÷４＝", "7.5"),
        ("sqrt(2.25) + mod(7, 4) + max(1, 500)", "504.5"),
        ("sqrt(2)", "≈1.414213562373095048801688724"),
        ("1e3", "1000"),
    ],
)
def test_valid_expression_is_evaluated(expression, expected):
    assert calculate(expression) == expected


@pytest.mark.parametrize(
    ("expression", "expected_error"),
    [
        ("1/0", "zero"),
        ("9^9^9", "digits"),
        ("1e999999999", "digits"),
        ("round(1, 999999999)", "digits"),
        ("max(1,500, 2,000)", "commas"),
        *((text, "Use only") for text in ["__import__('os')", "(1).real", "'a'*3", "True", "2²"]),
        *((text, "Use only") for text in ["", "sqrt(-1)", "(" * 240 + "1" + ")" * 240, "7 % 2"]),
    ],
)
def test_invalid_expression_is_rejected(expression, expected_error):
    with pytest.raises(Invalid, match=expected_error):
        calculate(expression)


amounts = st.decimals(-(10**9), 10**9, places=4)


@given(amounts, amounts, amounts)
def test_result_matches_decimal_arithmetic(a, b, c):
    assert Decimal(calculate(f"{a} * {b} - {c}")) == a * b - c


@given(
    st.lists(st.sampled_from([*"0129.e+-*/^%(), \0", "round(", "sqrt(", "min(", "j"]), max_size=14)
)
def test_arbitrary_input_returns_a_number_or_raises_invalid(tokens):
    with suppress(Invalid):
        assert Decimal(calculate("".join(tokens)).lstrip("≈")).is_finite()
