"""Dumps a consistent snapshot of the live site database to one file, and loads it back."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from django.core.management import CommandError
from django.db import connection
from django.utils.translation import gettext as _
from psycopg.conninfo import make_conninfo

from agentplatform.core.locks import get_libpq_params

# A marker table that exists from before a snapshot is loaded until `stop_unfinished_work` has run.
# If a restore is interrupted, the next process to start still detects it.
RESTORE_MARKER_TABLE = "just_restored"
CREATE_RESTORE_MARKER_SQL = f"CREATE TABLE IF NOT EXISTS {RESTORE_MARKER_TABLE} (unused integer)"


def create_snapshot(path: Path) -> None:
    if connection.vendor == "sqlite":
        connection.ensure_connection()
        with closing(sqlite3.connect(path)) as snapshot:
            connection.connection.backup(snapshot)
    else:
        # DBOS jobs carry no data, and the periodic tasks enqueue them again.
        run_postgresql_client(
            "pg_dump", "--format=custom", "--exclude-schema=dbos", f"--file={path}"
        )


def load_snapshot(path: Path) -> None:
    """Load the snapshot at `path` atomically."""
    if connection.vendor == "sqlite":
        with closing(sqlite3.connect(path)) as snapshot:
            snapshot.execute(CREATE_RESTORE_MARKER_SQL)
            snapshot.backup(connection.connection)
    else:
        with connection.cursor() as cursor:
            cursor.execute(CREATE_RESTORE_MARKER_SQL)
        run_postgresql_client(
            "pg_restore", "--single-transaction", "--no-owner", "--no-privileges", str(path)
        )


def run_postgresql_client(program: str, *arguments: str) -> None:
    if not shutil.which(program):
        raise CommandError(_("Install PostgreSQL's client programs: %s is missing.") % program)
    connection_params = get_libpq_params()
    # Pass the password in the environment: every user on the host can read a process's arguments.
    password_env = (
        {"PGPASSWORD": connection_params.pop("password")} if "password" in connection_params else {}
    )
    result = subprocess.run(
        [program, "--no-password", f"--dbname={make_conninfo(**connection_params)}", *arguments],
        env=os.environ | password_env,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise CommandError(result.stderr.strip())
