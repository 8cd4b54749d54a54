from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from tools_app.database.adapters import Adapter
from tools_app.database.connections import UTC
from tools_app.database.reflection.tables import ReflectedSchema

REFLECTION_TIMEOUT_SECONDS = 120
MAX_ERROR_LENGTH = 400


def format_driver_error(error: Exception) -> str:
    return " ".join(str(getattr(error, "orig", error)).split())[:MAX_ERROR_LENGTH]


def restart_timeout(adapter: Adapter, connection: sa.Connection) -> None:
    adapter.begin(connection.connection.dbapi_connection, REFLECTION_TIMEOUT_SECONDS, UTC)


@dataclass
class SchemaReader(ABC):
    """Adds the tables of one database schema to `result`."""

    adapter: Adapter
    connection: sa.Connection
    inspector: sa.Inspector
    schema: str
    result: ReflectedSchema

    @abstractmethod
    def read_tables(self) -> None: ...

    def get_label(self, name: str) -> str:
        is_default = self.schema == self.inspector.default_schema_name
        return name if is_default or self.adapter.dialect == "sqlite" else f"{self.schema}.{name}"

    @contextmanager
    def skip_if_unreadable(self, name: str) -> Iterator[None]:
        """Record a database error for table `name`, so that the other tables are still read."""
        try:
            yield
        except sa.exc.DBAPIError as error:
            # After an outage every table would be skipped, and then reported as removed.
            if self.adapter.diagnose(error.orig)[0] in ("outage", "timeout"):  # type: ignore[arg-type]
                raise
            self.result.errors[self.get_label(name)] = format_driver_error(error)
            self.connection.rollback()
            self.connection.begin()
        finally:
            if not self.connection.invalidated:
                restart_timeout(self.adapter, self.connection)
