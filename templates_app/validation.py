"""Parse a template's sample values, and validate the template against them before saving."""

import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import cycle
from typing import Any

from django.utils.translation import gettext as _

from templates_app.engine import MissingValueError, TemplateError, compile_part, format_line_error
from templates_app.tables import ROWS_VARIABLE, TABLE_VARIABLE, build_context

NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


def parse_samples(samples: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    columns: dict[str, list[Any]] = {}
    for line in filter(str.strip, samples.replace("＝", "=").splitlines()):
        name, _equals, sample = (part.strip() for part in line.partition("="))
        if name.startswith(f"{ROWS_VARIABLE}."):
            columns[name.partition(".")[2]] = [
                parse_sample_value(cell.strip()) for cell in sample.split("|")
            ]
        else:
            values[name] = parse_sample_value(sample or name)
    if columns:
        rows = zip(
            range(max(map(len, columns.values()))), *map(cycle, columns.values()), strict=False
        )
        values[ROWS_VARIABLE] = [dict(zip(columns, cells, strict=True)) for _number, *cells in rows]
    return values


def parse_sample_value(sample: str) -> Any:
    with suppress(ValueError):
        return Decimal(sample) if NUMBER.fullmatch(sample) else date.fromisoformat(sample)
    return sample


def find_template_errors(parts: dict[str, str], samples: str) -> dict[str, str]:
    """Return {part name: error}, reporting undeclared variables or else the part's first error."""
    values, errors = parse_samples(samples), {}
    for name, source in parts.items():
        try:
            part, context = compile_part(source), build_context(values, is_html=name == "html")
            declared = context.flatten()
            if undeclared := [variable for variable in part.variables if variable not in declared]:
                errors[name] = " ".join(
                    format_missing_sample_error(variable, source) for variable in undeclared
                )
                continue
            part.render(context)
        except MissingValueError as missing:
            errors[name] = format_missing_sample_error(missing.variable, source)
        except TemplateError as error:
            errors[name] = str(error)
    return errors


def format_missing_sample_error(variable: str, source: str) -> str:
    reference_pattern = re.compile(rf"(\{{[{{%]|\$\{{)[^}}]*\b{re.escape(variable)}\b")
    line_number = next(
        (n for n, text in enumerate(source.splitlines(), 1) if reference_pattern.search(text)), 1
    )
    if variable in (ROWS_VARIABLE, TABLE_VARIABLE):
        message = _("“%s” needs a sample of each column under Variables, as: rows.amount = 12.50")
    else:
        message = _("“%s” has no sample under Variables. Add it there, or correct its spelling.")
    return format_line_error(line_number, message % variable)
