"""Validates the column names in raw SQL, normalizes their case and finds which are read."""

from collections.abc import Iterable
from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from agentplatform.core.error_messages import format_name_suggestions
from tools_app.database.raw_sql.dialects import get_function_name
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import Invalid


def get_scalar_alias(unnest: Any) -> str:
    return (unnest.parent if isinstance(unnest.parent, exp.Lateral) else unnest).alias or "unnest"


def alias_implicit_names(tree: Any) -> None:
    """Write out the column names that PostgreSQL would assign, if the query refers to them.

    An implicit name would lack the `column_prefix` that the reference gets.
    """
    referenced_names = {identifier.name.casefold() for identifier in tree.find_all(exp.Identifier)}
    for select in list(tree.find_all(exp.Select)):
        for output in list(select.expressions):
            function = output
            while isinstance(
                function, exp.Window | exp.Filter | exp.WithinGroup | exp.Cast | exp.Paren
            ):
                function = function.this
            if isinstance(function, exp.Func) and get_function_name(function) in referenced_names:
                alias = output.replace(
                    exp.Alias(alias=exp.to_identifier(get_function_name(function)))
                )
                alias.set("this", output)
    for unnest in list(tree.find_all(exp.Unnest)):
        item = unnest.parent if isinstance(unnest.parent, exp.Lateral) else unnest
        if isinstance(item.parent, exp.From | exp.Join) and not item.alias_column_names:
            name = exp.to_identifier(get_scalar_alias(unnest))
            item.set("alias", exp.TableAlias(this=name, columns=[name.copy()]))
    for values in tree.find_all(exp.Values):
        if alias := values.args.get("alias"):
            for index in range(len(alias.columns), len(values.expressions[0].expressions)):
                alias.append("columns", exp.to_identifier(f"column{index + 1}"))


class ColumnResolver:
    def __init__(self, tree: Any, policies: Iterable[TablePolicy]) -> None:
        self.tree = tree
        self.columns = [name for policy in policies for name in policy.columns]
        aliases = [alias.args["alias"] for alias in tree.find_all(exp.Alias)]
        aliases += (name for alias in tree.find_all(exp.TableAlias) for name in alias.columns)
        self.exact_names = {
            *self.columns,
            *(name.name for name in aliases if name.args.get("quoted")),
        }
        # PostgreSQL names a computed column after its function, or after its position in VALUES.
        implicit_names = list(map(get_function_name, tree.find_all(exp.Func)))
        implicit_names += (f"column{n}" for v in tree.find_all(exp.Values) for n in range(1, 21))
        implicit_names += (
            t.alias or "generate_series" for t in tree.find_all(exp.Table) if not t.name
        )
        implicit_names += map(get_scalar_alias, tree.find_all(exp.Unnest))
        known_names = [*self.columns, *(name.name for name in aliases), *implicit_names]
        self.names_by_folded_name = {name.casefold(): name for name in reversed(known_names)}

    def validate_columns(self) -> None:
        for column in self.tree.find_all(exp.Column):
            if not column.is_star and column.name.casefold() not in self.names_by_folded_name:
                message = _("There is no column “%s” that this user may read.") % column.name[:100]
                hint = _("Use single quotes for strings.") if column.this.args.get("quoted") else ""
                raise Invalid(
                    " ".join(
                        filter(
                            None,
                            [message, hint, format_name_suggestions(column.name, self.columns)],
                        )
                    )
                )

    def normalize_case(self, identifier: exp.Identifier) -> str:
        """Return the declared case of `identifier`. Quoting makes every name case-sensitive."""
        name = identifier.name if identifier.quoted else identifier.name.lower()
        return (
            name
            if name in self.exact_names
            else self.names_by_folded_name.get(name.casefold(), name.lower())
        )

    def get_read_columns(self, policy: TablePolicy) -> list[str]:
        """Return the columns of the policy's table that the query may read, or a superset."""
        tree = self.tree
        identifiers = {identifier.name.casefold() for identifier in tree.find_all(exp.Identifier)}
        reads_all = (
            any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star))
            or any(join.method for join in tree.find_all(exp.Join))
            or any(table.alias_column_names for table in tree.find_all(exp.Table))
        )
        return [name for name in policy.columns if reads_all or name.casefold() in identifiers]
