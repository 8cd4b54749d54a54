"""Binds the `$name` parameters of raw SQL. A value becomes one literal node, never SQL text."""

import math
import re
from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.exceptions import Invalid

type ParameterValue = bool | int | float | str | None

MAX_PARAMETERS = 100
NAME_PATTERN = re.compile(r"\$([A-Za-z_][A-Za-z0-9_]*)")
# The first alternatives skip strings, quoted names and comments.
TOKEN_PATTERN = re.compile(
    rf"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?(?:\*/|\Z)|(?<![\w$]){NAME_PATTERN.pattern}(?![\w$])""",
    re.S,
)


def list_parameter_names(text: str) -> list[str]:
    """Return every `$name` in `text`, including those inside quotes."""
    return list(dict.fromkeys(NAME_PATTERN.findall(text)))


def quote_parameters(text: str, values: Mapping[str, ParameterValue]) -> str:
    """Write each bare `$name` as `'$name'`, which every dialect parses as one literal."""

    def quote_token(token: re.Match[str]) -> str:
        if token[1] and token[1] not in values:
            raise Invalid(_("The parameter $%s has no value.") % token[1][:40])
        return f"'{token[0]}'" if token[1] else token[0]

    return TOKEN_PATTERN.sub(quote_token, text) if "$" in text else text


def bind_parameters(tree: Any, values: Mapping[str, ParameterValue]) -> None:
    for literal in list(tree.find_all(exp.Literal)) if values else ():
        names = [name for name in list_parameter_names(literal.name) if name in values]
        if names and literal.name != f"${names[0]}":
            raise Invalid(
                _("$%s is inside a longer string. Join it to the rest with CONCAT.") % names[0]
            )
        if names:
            literal.replace(build_literal(values[names[0]]))


def build_literal(value: ParameterValue) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise Invalid(_("A parameter must be a finite number."))
    literal = exp.convert(value)
    return exp.paren(literal) if isinstance(literal, exp.Neg) else literal
