"""Snapshots of the test site. Restoring one is 40 times faster than reloading the demo data."""

import shutil
import sqlite3
from contextlib import closing
from uuid import uuid4

from django.conf import settings
from django.db import connection, transaction

from agentplatform.demo.seed import sales_data
from tools_app.database.models import DataSource
from tools_app.knowledge.models import Manual


def copy_sqlite_database(source_path, target_path):
    """Copy with the backup API, so that open connections to target_path stay valid."""
    with (
        closing(sqlite3.connect(source_path)) as source,
        closing(sqlite3.connect(target_path, timeout=30)) as target,
    ):
        target.execute("PRAGMA synchronous=OFF")
        source.backup(target)


def get_table_names():
    return connection.introspection.django_table_names(only_existing=True)


class Snapshot:
    """A copy of the site's database, its stored files and the demo sales database."""

    def __init__(self, directory):
        self.directory, self.schema = directory, f"snapshot_{directory.name}"
        self.files, self.sales_path = directory / "files", directory / "sales.sqlite3"
        self.database_path = directory / "site.sqlite3"
        if connection.vendor == "sqlite":
            copy_sqlite_database(connection.settings_dict["NAME"], self.database_path)
        else:
            self.tables = get_table_names()
            self.execute(
                f'CREATE SCHEMA "{self.schema}"',
                *(f'CREATE TABLE "{self.schema}".{name} AS TABLE {name}' for name in self.tables),
            )
        if settings.MEDIA_ROOT.exists():
            shutil.copytree(settings.MEDIA_ROOT, self.files)
        if sales_data.get_database_path().exists():
            copy_sqlite_database(sales_data.get_database_path(), self.sales_path)

    def restore(self):
        if connection.vendor == "sqlite":
            copy_sqlite_database(self.database_path, connection.settings_dict["NAME"])
        else:
            self.execute(
                *(f"DELETE FROM {name}" for name in self.tables),
                *(f'INSERT INTO {name} TABLE "{self.schema}".{name}' for name in self.tables),
            )
        if self.files.exists():
            shutil.copytree(self.files, settings.MEDIA_ROOT, dirs_exist_ok=True)
        if self.sales_path.exists():
            copy_sqlite_database(self.sales_path, sales_data.get_database_path())
            # Caches are keyed by revision, and an earlier test may have edited rows directly.
            for model in (DataSource, Manual):
                model.objects.update(revision=uuid4())

    @transaction.atomic
    def execute(self, *statements):
        with connection.cursor() as cursor:
            cursor.execute(";".join(statements))
