"""Checks the arguments of a mail merge, accepting the slips that change nothing."""

from typing import Any

from django.utils.translation import gettext as _

from tools_app.exceptions import Invalid
from tools_app.execution.results import find_column
from tools_app.models import Result


def make_recipients_error() -> Invalid:
    return Invalid(_("Provide exactly one of result and to."))


def list_cells(result: Result, column: str) -> list[Any]:
    index = result.columns.index(column)
    return [row[index] for row in result.rows]


def get_address_column(result: Result, name: str) -> str:
    """Return the column `name`, or raise `Invalid` if only other columns have addresses."""
    candidates = [column for column, _addresses in result.recipients] + [
        column
        for index, column in enumerate(result.columns)
        if any("@" in str(row[index]) for row in result.rows)
    ]
    column = find_column(result.columns, name)
    if column and (column in candidates or not candidates):
        return column
    if candidates:
        raise Invalid(
            _("Set to_column to the column of email addresses: %s.") % ", ".join(candidates)
        )
    raise Invalid(
        _("The result has no column “%s”.") % name
        + " "
        + _("First run the query again, and select the email address too.")
    )


def check_redundant_addresses(to: list[str], shown_addresses: list[Any]) -> None:
    """Beside a result, `to` may only repeat all its recipients, by address or by name."""
    has_addresses = any("@" in text for text in to)
    is_same = (
        set(to) == set(map(str, shown_addresses))
        if has_addresses
        else len(to) == len(shown_addresses)
    )
    if to and not is_same:
        raise make_recipients_error()


def drop_copied_cells(variables: dict[str, str], result: Result) -> dict[str, str]:
    """Drop each variable that is mapped to a cell of its own column instead of to a column."""
    return {
        name: value
        for name, value in variables.items()
        if find_column(result.columns, value)
        or not (name in result.columns and value in map(str, list_cells(result, name)))
    }
