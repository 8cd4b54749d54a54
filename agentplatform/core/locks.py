"""Locks shared by all processes of a site, released automatically when their holder exits."""

import math
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from django.conf import settings
from django.contrib.auth import get_user_model
from django.db import connection
from django.db.models import Model
from filelock import FileLock

RETRY_INTERVAL_SECONDS = 0.1
# Without TCP keepalives, PostgreSQL holds a dead client's advisory locks for two hours.
TCP_KEEPALIVE_SQL = (
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
)


def get_libpq_params() -> dict[str, Any]:
    """Return the libpq connection parameters of the site's database."""
    params = connection.get_connection_params()
    return {key: value for key, value in params.items() if isinstance(value, str | int)}


@contextmanager
def hold_site_lock(
    name: str, timeout_seconds: float = math.inf, shared: bool = False
) -> Iterator[None]:
    """Hold the lock `name`. Raise TimeoutError if it is not acquired within `timeout_seconds`.

    `shared` applies only to PostgreSQL. On SQLite the lock is always exclusive.
    """
    if connection.vendor == "sqlite":
        with FileLock(settings.DATA_DIR / f"{name}.lock", timeout=timeout_seconds):
            yield
        return
    # Use a dedicated connection: a pooled one would return to the pool still holding the lock.
    params: dict[str, Any] = {"connect_timeout": 10} | get_libpq_params()
    with closing(psycopg.connect(autocommit=True, **params)) as session:
        session.execute(TCP_KEEPALIVE_SQL)
        try_lock_sql = f"SELECT pg_try_advisory_lock{'_shared' * shared}(%s)"
        key = zlib.crc32(f"agentplatform {name}".encode())
        deadline = time.monotonic() + timeout_seconds
        while session.execute(try_lock_sql, [key]).fetchone() != (True,):
            if time.monotonic() >= deadline:
                raise TimeoutError(name)
            time.sleep(RETRY_INTERVAL_SECONDS)
        yield


def lock_user_row(user: Model) -> None:
    """Lock `user`'s row until the transaction ends, to serialize their quota checks."""
    get_user_model().objects.select_for_update(no_key=True).get(pk=user.pk)
