"""Shows raw SQL its timestamp columns in the user's time zone."""

import re
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _
from sqlglot import exp

from agentplatform.core.error_messages import match_name
from agentplatform.core.timezones import get_timezone_names
from tools_app.database.adapters import Adapter
from tools_app.database.column_types import ColumnInfo
from tools_app.database.raw_sql.dialects import get_function_name
from tools_app.database.raw_sql.scopes import NameScopes
from tools_app.database.secured_relations import read_column
from tools_app.database.sql import Sql, bind_parameter, format_sql
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import Invalid

CONVERSION_FUNCTIONS = ("convert_tz", "timezone", "unix_timestamp", "unixepoch")
INDEX_MARGIN = timedelta(days=2)  # More than the difference between any two time zones.


def is_explicitly_converted(node: Any) -> bool:
    """Return whether `node` is, or is inside, a conversion to a named zone or to Unix time."""
    while node and not isinstance(node, exp.Query):
        name = get_function_name(node)
        is_unix_time = name == "strftime" and any(a.name == "%s" for a in node.expressions[:1])
        if isinstance(node, exp.AtTimeZone) or name in CONVERSION_FUNCTIONS or is_unix_time:
            return True
        node = node.parent
    return False


def find_local_columns(tree: Any, policy: TablePolicy, zone: ZoneInfo) -> frozenset[str]:
    """Return the columns to convert to `zone`. One that the query converts stays as stored."""
    names = [
        name
        for name, column in policy.columns.items()
        if column.kind == "datetime" and policy.table.adapter.needs_local_time(column, zone)
    ]
    columns = tree.find_all(exp.Column) if names else ()
    converted = {column.name.casefold() for column in columns if is_explicitly_converted(column)}
    return frozenset(name for name in names if name.casefold() not in converted)


def find_decoded_outputs(
    tree: Any, scopes: NameScopes, local_columns: dict[TablePolicy, frozenset[str]]
) -> dict[int, ColumnInfo]:
    """Return the outputs, by index, that are converted after they are fetched.

    That applies to a column that is only returned or sorted, so that a top N can use its index.
    Such columns are removed from `local_columns`.
    """
    if not isinstance(tree, exp.Select) or tree.is_star or len(list(tree.find_all(exp.Query))) > 1:
        return {}
    order = tree.args.get("order")
    operand_names = {
        column.name.casefold()
        for column in tree.find_all(exp.Column)
        if column.parent is not tree
        and not (column.parent and order and column.parent.parent is order)
    }
    if tree.args.get("group") or any(
        join.args.get("using") or join.method for join in tree.find_all(exp.Join)
    ):
        return {}
    outputs = {
        index: column.field
        for index, column in enumerate(map(scopes.resolve_column, tree.expressions))
        if column
        and column.field.name in local_columns[column.policy]
        and column.field.name.casefold() not in operand_names
    }
    for policy, names in local_columns.items():
        local_columns[policy] = frozenset(n for n in names if n.casefold() in operand_names)
    return outputs


def build_index_bounds(comparison: Any, policy: TablePolicy, name: str) -> list[Sql]:
    """Return conditions on the stored column `name` that the local-time `comparison` implies."""
    low = comparison.args.get("low") or comparison.expression
    high = comparison.args.get("high") or comparison.expression
    column, bounds = read_column(policy, name), []
    try:
        if isinstance(comparison, exp.GT | exp.GTE | exp.EQ | exp.Between):
            day = datetime.fromisoformat(low.name).date() - INDEX_MARGIN
            bounds.append(format_sql("{} >= {}", column, bind_parameter(day.isoformat())))
        if isinstance(comparison, exp.LT | exp.LTE | exp.EQ | exp.Between):
            day = datetime.fromisoformat(high.name).date() + 2 * INDEX_MARGIN
            bounds.append(format_sql("{} < {}", column, bind_parameter(day.isoformat())))
    except ValueError, OverflowError:
        return []
    return bounds


def has_named_zone(conversion: Any) -> bool:
    return any(re.match("[A-Za-z]", zone.name) for zone in conversion.expressions[1:])


def build_named_conversion(conversion: Any, column: Sql, adapter: Adapter) -> Sql:
    """Return SQL for MySQL's CONVERT_TZ of `column`, which needs no zone tables on the server."""
    value, *zones = conversion.expressions
    names = [match_name(z.name.replace("+00:00", "UTC"), get_timezone_names()) for z in zones]
    if not isinstance(value, exp.Column) or len(names) != 2 or None in names:
        raise Invalid(
            _("Give CONVERT_TZ a column and two zone names, or two offsets such as '+08:00'.")
        )
    origin, target = (ZoneInfo(str(name)) for name in names)
    return adapter.in_zone(column, ColumnInfo("", "datetime", zone=origin), target)
