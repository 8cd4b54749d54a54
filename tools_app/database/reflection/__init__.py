"""Reads tables, columns and keys from a data source's system catalog."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from django.utils.translation import gettext as _

from audit_app.models import AuditEntry
from tools_app.database.adapters import get_adapter
from tools_app.database.connections import get_engine
from tools_app.database.models import DataSource
from tools_app.database.reflection.base import format_driver_error, restart_timeout
from tools_app.database.reflection.inspector import InspectorReader
from tools_app.database.reflection.mysql import MySQLReader
from tools_app.database.reflection.tables import ReflectedSchema
from tools_app.database.reflection.views import mark_safe_views
from tools_app.exceptions import ToolError


def check_source(source: DataSource) -> None:
    """Raise `ToolError` if `source` is unreachable or is the platform's own database."""
    with open_inspector(source):
        pass


def reflect_source(source: DataSource) -> ReflectedSchema:
    adapter, result = get_adapter(source.url), ReflectedSchema()
    reader_class = MySQLReader if adapter.dialect == "mysql" else InspectorReader
    with open_inspector(source) as (connection, inspector):
        for schema in adapter.get_schema_names(inspector):
            reader_class(adapter, connection, inspector, schema, result).read_tables()
    mark_safe_views(result.tables, adapter.dialect)
    return result


@contextmanager
def open_inspector(source: DataSource) -> Iterator[tuple[sa.Connection, sa.Inspector]]:
    adapter = get_adapter(source.url)
    try:
        with connect_to_source(source) as connection, warnings.catch_warnings():
            warnings.simplefilter("ignore", sa.exc.SAWarning)  # Unknown types become "other".
            restart_timeout(adapter, connection)
            inspector = sa.inspect(connection)
            # Detect the platform's database by its audit table, because many different URLs can
            # refer to the same database.
            if any(
                AuditEntry._meta.db_table in inspector.get_table_names(s)
                for s in adapter.get_schema_names(inspector)
            ):
                raise ToolError(_("That is Agent Platform's own database, which holds secrets."))
            yield connection, inspector
    except sa.exc.SQLAlchemyError as error:
        raise ToolError(_("Cannot read the database: %s") % format_driver_error(error)) from None


def connect_to_source(source: DataSource) -> sa.Connection:
    try:
        return get_engine(source).connect()
    except (OSError, ValueError, TypeError, NotImplementedError) as error:
        # Drivers raise these for a URL option whose value they cannot use.
        raise ToolError(_("An option in the URL is invalid: %s") % error) from None
