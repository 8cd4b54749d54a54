"""Pooled, read-only connections to data sources, with database-enforced timeouts."""

import logging
import re
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from django.utils.translation import gettext as _

from agentplatform.core import metrics
from tools_app.database.adapters import Adapter, get_adapter
from tools_app.database.models import DataSource
from tools_app.database.sql import INNER_ALIAS_PATTERN, Sql
from tools_app.exceptions import Invalid, ToolError, ToolTimeoutError

logger = logging.getLogger(__name__)

UTC = ZoneInfo("UTC")
FETCH_SIZE = 2000
# Matches a column that a secured relation or its row filter reads. See `INNER_ALIAS_PATTERN`.
INNER_COLUMN_PATTERN = re.compile(rf"[ '](?:{INNER_ALIAS_PATTERN.pattern})\.")


def split_url(text: str) -> tuple[str, str]:
    """Split a database URL into the URL without its password, and the password."""
    text = text.strip()
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        raise ToolError(_("Enter a URL in the form engine://user@host/database.")) from None
    if "@" in (url.host or ""):
        raise ToolError(_("Encode an @ in the password as %40, or use the password field."))
    if get_adapter(text).dialect == "sqlite":
        url = url.set(database=str(Path(url.database or "").expanduser().resolve()))
    query_passwords = [url.normalized_query.get(key, ("",))[0] for key in ("password", "passwd")]
    password = url.password or max(query_passwords)
    url = url.difference_update_query(["password", "passwd"])._replace(password=None)
    return url.render_as_string(), password


def get_engine(source: DataSource) -> sa.Engine:
    return create_pooled_engine(source.url, source.encrypted_secret)


@lru_cache(maxsize=64)
def create_pooled_engine(source_url: str, encrypted_secret: str) -> sa.Engine:
    adapter = get_adapter(source_url)
    password = DataSource(name=source_url, encrypted_secret=encrypted_secret).secret
    url = sa.make_url(source_url).set(drivername=adapter.driver, password=password or None)
    options = {"pool_size": 8, "max_overflow": 8, "pool_timeout": 3, "pool_pre_ping": True}
    engine = sa.create_engine(adapter.normalize_url(url), **options | adapter.engine_options(url))

    @sa.event.listens_for(engine, "connect")
    def configure_connection(connection: Any, record: Any) -> None:
        connection.rollback()  # SQLAlchemy's dialect initialization leaves a transaction open.
        adapter.configure_connection(connection)

    return engine


@dataclass
class ReadOnlySession:
    """One read-only transaction. All its statements share one `deadline`."""

    adapter: Adapter
    connection: Any
    zone: ZoneInfo
    deadline: float
    column_names: tuple[str, ...] = ()  # Set by the last statement.

    def iter_rows(self, statement: Sql, *, streaming: bool = False) -> Generator[tuple[Any, ...]]:
        text, values = statement.render_for_driver(self.adapter.placeholder)
        self.adapter.begin(self.connection, self.deadline - time.monotonic(), self.zone)
        with closing(self.adapter.create_cursor(self.connection, streaming=streaming)) as cursor:
            cursor.execute(text, [self.adapter.adapt_parameter(value) for value in values])
            self.column_names = tuple(column[0] for column in cursor.description)
            while batch := cursor.fetchmany(FETCH_SIZE):
                yield from batch


@contextmanager
def open_session(
    source: DataSource, timeout_seconds: float = 0, zone: ZoneInfo = UTC
) -> Iterator[ReadOnlySession]:
    try:
        adapter, engine = get_adapter(source.url), get_engine(source)
    except OSError as error:  # For example, a certificate file that the URL names is missing.
        raise make_unreachable_error(source, error) from error
    driver_error = engine.dialect.loaded_dbapi.Error
    timeout_seconds = timeout_seconds or source.time_limit
    try:
        with metrics.measure_connection_wait(source.name):
            pooled_connection = engine.raw_connection()
    except (driver_error, sa.exc.SQLAlchemyError, ToolError) as error:
        raise make_unreachable_error(source, error) from error
    try:
        with metrics.measure_query(source.name):
            yield ReadOnlySession(
                adapter,
                pooled_connection.dbapi_connection,
                zone,
                time.monotonic() + timeout_seconds,
            )
    except driver_error as error:
        raise convert_driver_error(source, error, timeout_seconds) from None
    finally:
        pooled_connection.close()  # Rolls back, so the next session gets a new snapshot.


def make_unreachable_error(source: DataSource, reason: object) -> ToolError:
    logger.warning("Cannot reach source %s: %s", source.name, reason)
    return ToolError(_("The database “%s” cannot be reached now. Tell the user.") % source.name)


def convert_driver_error(source: DataSource, error: Exception, timeout_seconds: float) -> ToolError:
    category, detail = get_adapter(source.url).diagnose(error)
    if category == "outage":
        return make_unreachable_error(source, detail)
    if category == "timeout":
        return ToolTimeoutError(
            _("The database stopped the query after %g seconds. Add filters or a limit.")
            % timeout_seconds
        )
    if category == "privilege":
        logger.warning("The account of source %s lacks a privilege: %s", source.name, error)
        return ToolError(
            _(
                "The account that connects to “%s” may not read this table or column. A database "
                "administrator must grant it SELECT. Tell the user."
            )
            % source.name
        )
    if category == "schema" or (category == "statement" and INNER_COLUMN_PATTERN.search(detail)):
        # Omit `detail`: it can name a hidden column that a row filter uses.
        logger.warning("The schema of source %s has changed: %s", source.name, detail)
        return ToolError(
            _(
                "A table or column of “%s” has changed or been removed. An administrator must read "
                "the schema again. Tell the user."
            )
            % source.name
        )
    if category == "statement":
        return Invalid(_("The database rejected the query: %s. Correct it.") % detail[:300])
    # Omit the driver's message: it can contain a value from a row that the caller may not read.
    return ToolError(
        _("The query raised a data error (%s). Check its casts and divisions, or tell the user.")
        % detail
    )
