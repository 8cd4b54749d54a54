"""Exact arithmetic on the AST of an expression. The expression is never passed to `eval`."""

import ast
import math
import operator
import re
import unicodedata
from collections.abc import Callable
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from typing import Any

from django.utils.translation import gettext as _

from tools_app.exceptions import Invalid

MAX_DIGITS = 1000
ROUNDED_DIGITS = 28
OPERATOR_TRANSLATIONS = str.maketrans({"×": "*", "÷": "/", "−": "-", "^": "**"})
PERCENTAGE_PATTERN = re.compile(r"(\d[\d.]*|\.\d+)\s*%(?!\s*[\d(.])")
THOUSANDS_SEPARATOR_PATTERN = re.compile(r"\d,\d{3}(?!\d)")


class Calculation:
    def __init__(self, expression: str) -> None:
        # Normalize only full-width characters, because NFKC would turn "2²" into "22".
        characters = (
            unicodedata.normalize("NFKC", c) if unicodedata.east_asian_width(c) == "F" else c
            for c in expression
        )
        text = " ".join("".join(characters).translate(OPERATOR_TRANSLATIONS).split()).removesuffix(
            "="
        )
        if THOUSANDS_SEPARATOR_PATTERN.search(text):
            raise Invalid(_("Write numbers without commas, and put a space between arguments."))
        self.text = PERCENTAGE_PATTERN.sub(r"(\1/100)", text)
        self.is_approximate = False

    def format_result(self) -> str:
        try:
            number = self.evaluate_node(ast.parse(self.text, mode="eval").body)
        except ZeroDivisionError:
            raise Invalid(_("Division by zero.")) from None
        except SyntaxError, KeyError, TypeError, ValueError, ArithmeticError, RecursionError:
            raise Invalid(
                _("Use only numbers, + - * / ^, percentages, brackets and these functions: %s.")
                % "round, abs, min, max, mod, sqrt"
            ) from None
        context = Context(prec=4 * MAX_DIGITS)
        quotient = context.divide(number.numerator, number.denominator)
        if self.is_approximate or context.flags[Inexact]:
            return f"≈{Context(prec=ROUNDED_DIGITS).normalize(quotient):f}"
        return f"{quotient:f}"

    def evaluate_node(self, node: ast.expr) -> Fraction:
        operations: dict[Any, Callable[..., Any]] = {
            ast.Add: operator.add,
            ast.Sub: operator.sub,
            ast.Mult: operator.mul,
            ast.Div: operator.truediv,
            ast.Pow: self.compute_power,
            ast.USub: operator.neg,
            ast.UAdd: operator.pos,
            "abs": abs,
            "min": min,
            "max": max,
            "mod": operator.mod,
            "round": round_half_up,
            "sqrt": lambda number: self.compute_power(number, Fraction(1, 2)),
        }
        match node:
            case ast.Constant(value=int() | float()):
                # Parse the source text, because the float in the AST has already lost precision.
                literal = Decimal(ast.get_source_segment(self.text, node) or "")
                check_digit_count(abs(literal.adjusted()))
                result = Fraction(literal)
            case ast.BinOp(left, op, right):
                result = operations[type(op)](self.evaluate_node(left), self.evaluate_node(right))
            case ast.UnaryOp(op, operand):
                result = operations[type(op)](self.evaluate_node(operand))
            case ast.Call(ast.Name(name), arguments, []):
                result = operations[name](*map(self.evaluate_node, arguments))
            case _:
                raise SyntaxError
        check_digit_count(estimate_digit_count(result))
        return result

    def compute_power(self, base: Fraction, exponent: Fraction) -> Fraction:
        check_digit_count(estimate_digit_count(base) * abs(exponent))
        if exponent.denominator == 1:
            return base**exponent.numerator
        context = Context(prec=2 * ROUNDED_DIGITS)
        result = Fraction(
            context.power(*(context.divide(*n.as_integer_ratio()) for n in (base, exponent)))
        )
        is_root = exponent.numerator == 1 and exponent.denominator < 10
        self.is_approximate |= not (is_root and result**exponent.denominator == base)
        return result


def round_half_up(number: Fraction, decimal_places: Fraction = Fraction(0)) -> Fraction:
    check_digit_count(abs(decimal_places))
    scale = Fraction(10) ** int(decimal_places)
    return (1 if number > 0 else -1) * math.floor(abs(number) * scale + Fraction(1, 2)) / scale


def estimate_digit_count(number: Fraction) -> Fraction:
    return Fraction(math.log10(max(abs(number.numerator), number.denominator)))


def check_digit_count(digit_count: Fraction | int) -> None:
    if digit_count > MAX_DIGITS:
        raise Invalid(_("The calculation exceeds %d digits.") % MAX_DIGITS)
