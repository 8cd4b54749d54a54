"""Temporary data source databases on real engines, dropped after the test."""

import os
import secrets
from contextlib import contextmanager

import sqlalchemy as sa
from django.contrib.auth.models import Group, User
from guardian.shortcuts import assign_perm

from audit_app.recording import Actor
from tests.support.prerequisites import require_dependency
from tools_app.access.grants import get_permission_codename
from tools_app.database.access_rules import grant_full_access, set_table_access
from tools_app.database.adapters import get_adapter
from tools_app.database.connections import get_engine, split_url
from tools_app.database.models import DataSource
from tools_app.database.schema_sync import sync_schema
from tools_app.models import Tool

ENGINES = ["sqlite", "postgres", "mysql"]
SYSTEM = Actor.for_system()


def connect(url):
    url = sa.make_url(url).set(drivername=get_adapter(url).driver)
    return sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect()


@contextmanager
def create_temporary_database(engine, directory):
    name = f"scratch_{secrets.token_hex(4)}"
    if engine == "sqlite":
        with SourceDatabase(engine, f"sqlite:///{directory}/{name}.db") as database:
            yield database
        return
    variable = f"TEST_{engine.upper()}_URL"
    server_url = require_dependency(os.environ.get(variable), f"a server in {variable}")
    with connect(server_url) as connection:
        connection.exec_driver_sql(
            f"CREATE DATABASE {name}" + " CHARSET utf8mb4" * (engine == "mysql")
        )
        try:
            url = sa.make_url(server_url).set(database=name).render_as_string(hide_password=False)
            with SourceDatabase(engine, url) as database:
                yield database
        finally:
            connection.exec_driver_sql(
                f"DROP DATABASE {name}" + " (FORCE)" * (engine == "postgres")
            )


class SourceDatabase:
    def __init__(self, engine, url):
        self.engine, self.url, self.source = engine, url, None

    def __enter__(self):
        self.connection = connect(self.url)
        if self.engine == "mysql":
            self.run("SET sql_mode = 'ANSI_QUOTES'")
        if self.engine == "sqlite":
            self.run("PRAGMA synchronous = OFF")  # Otherwise each inserted row waits for the disk.
        return self

    def __exit__(self, *exception):
        self.connection.close()
        if self.source:
            get_engine(self.source).dispose()

    def run(self, *statements, **statements_by_engine):
        """Execute statements as the database owner, and return the rows of the last one."""
        cursor = self.connection.connection.cursor()
        for statement in [*statements, *statements_by_engine.get(self.engine, ())]:
            cursor.execute(statement)
        return [list(row) for row in cursor.fetchall()] if cursor.description else None

    def insert_rows(self, table, rows):
        if rows:
            placeholders = ", ".join([get_adapter(self.url).placeholder] * len(rows[0]))
            cursor = self.connection.connection.cursor()
            cursor.executemany(f'INSERT INTO "{table}" VALUES ({placeholders})', rows)

    def register_source(self, name="company", allowed_role=None, **settings):
        if self.source is None:
            url, password = split_url(self.url)
            self.source = DataSource(name=name, url=url, **settings)
            self.source.secret = password
        changes = sync_schema(self.source, SYSTEM)
        if allowed_role:
            grant_full_access(get_or_create_role(allowed_role), self.source, SYSTEM)
        return changes

    def get_table(self, label):
        return self.source.tables.get(label=label)

    def grant_table_access(self, role, label, row_filter="", **masks):
        """Grant `role` access to table `label`, limited by `row_filter`.

        Columns are unmasked unless named in `masks`. A mask of None denies the column.
        """
        columns = {column.name: "clear" for column in self.get_table(label).columns.all()} | masks
        columns = {name: mask for name, mask in columns.items() if mask}
        set_table_access(
            get_or_create_role(role), self.get_table(label), columns, row_filter, SYSTEM
        )


def get_or_create_role(name):
    return Group.objects.get_or_create(name=name)[0]


def create_user(name, *roles, **attributes):
    """Create a user in `roles` and in a role of the same name, which is granted every tool."""
    user = User.objects.create_user(name)
    user.groups.set(map(get_or_create_role, [name, *roles]))
    assign_perm(get_permission_codename(Tool), get_or_create_role(name), Tool.objects.all())
    for key, values in attributes.items():
        for value in values if isinstance(values, list) else [values]:
            user.attributes.create(name=key, value=value)
    return user
