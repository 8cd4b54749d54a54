"""The current migrations must preserve every value that format 1 stored."""

import re
import tarfile
import zipfile
from collections import Counter

import pytest
import sqlalchemy as sa
from django.apps import apps
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import get_audit_type
from tests.conftest import SYSTEM
from tests.support.databases import SourceDatabase
from tests.upgrade.conftest import ARCHIVES, FIXTURES_DIRECTORY
from tools_app.models import Tool

PROJECT_PACKAGES = ("agentplatform", "tools_app", "templates_app", "audit_app")
# These are hashed into sealed audit entries, so they must not change when a model is renamed.
RELEASED_AUDIT_TYPES = (FIXTURES_DIRECTORY / "audit_types.txt").read_text().split()
NEW_MODEL_NAMES = {
    "Access": "TableAccessRule",
    "Belonging": "DemoObject",
    "Call": "ToolCall",
    "Case": "EvaluationCase",
    "Entry": "AuditEntry",
    "Key": "ApiKey",
    "Letter": "OutboxMessage",
    "Mailing": "EmailBatch",
    "Notice": "Notification",
    "Outsider": "ExternalUser",
    "Provider": "ModelProvider",
    "Run": "WorkflowRun",
    "Seal": "ChainBlock",
    "Source": "DataSource",
}
NEW_MODEL_NAMES |= {old.lower(): new.lower() for old, new in NEW_MODEL_NAMES.items()}
# Where a table stores a model's name. Group 2 is the name.
MODEL_NAME_PATTERNS = {
    "django_content_type": r"(, ')(\w+)(?='\]$)",
    "auth_permission": r"('(?:add|change|delete|view)_)(\w+)(?=')",
    "demo_belonging": r"('\w+\.)(\w+)(?=')",
    "notices_notice": r"('/admin/\w+/)(\w+)(?=/)",
}
NEW_COLUMN_NAMES = {
    ("chat_turn", "alive_at"): "lease_expires_at",
    ("workflows_run", "alive_at"): "lease_expires_at",
    ("mail_mailing_files", "mailing_id"): "emailbatch_id",
    ("notices_notice_unmailed", "notice_id"): "notification_id",
    ("notices_notice_untold", "notice_id"): "notification_id",
}


def rename_models(table, rows):
    if not (pattern := MODEL_NAME_PATTERNS.get(table)):
        return rows
    return Counter(
        re.sub(pattern, lambda m: m[1] + NEW_MODEL_NAMES.get(m[2], m[2]), row) for row in rows
    )


def get_project_models():
    return [m for m in apps.get_models() if m.__module__.partition(".")[0] in PROJECT_PACKAGES]


def read_columns(database):
    columns = sa.inspect(database.connection).get_multi_columns()
    return {
        table: [column["name"] for column in table_columns]
        for (_schema, table), table_columns in columns.items()
    }


def read_rows(database, columns_by_table):
    rows = {}
    for table, columns in columns_by_table.items():
        names = ", ".join(f'"{name}"' for name in columns)
        rows[table] = Counter(map(repr, database.run(f'SELECT {names} FROM "{table}"')))
    return rows


def read_schema(database):
    inspector = sa.inspect(database.connection)
    return {
        table: {
            "columns": {
                item["name"]: (str(item["type"]), item["nullable"])
                for item in inspector.get_columns(table)
            },
            "indexes": sorted(
                (item["column_names"], bool(item["unique"]))
                for item in inspector.get_indexes(table)
            ),
            "unique": sorted(e["column_names"] for e in inspector.get_unique_constraints(table)),
        }
        for table in inspector.get_table_names()
    }


def test_upgrade_keeps_every_stored_value(released_site):
    installation, database = released_site.open_data()
    released_columns = read_columns(database)
    released_rows = read_rows(database, released_columns)
    for model in get_project_models():
        if get_audit_type(model) in RELEASED_AUDIT_TYPES:
            assert released_rows[model._meta.db_table], f"the fixture has no {model.__name__} row"

    verification = installation.run("verify_audit", "--head", released_site.expected["audit_head"])
    assert int(re.search(r"checked: (\d+)", verification.stderr)[1]) > 100

    upgraded_columns = {
        table: [NEW_COLUMN_NAMES.get((table, name), name) for name in names]
        for table, names in released_columns.items()
    }
    upgraded_rows = read_rows(database, upgraded_columns)
    assert upgraded_rows["django_migrations"] > released_rows["django_migrations"]
    # verify_audit sealed the backup's audit entry, which set that row's `seal` column.
    changed_rows = {
        table: rename_models(table, rows) - upgraded_rows[table]
        for table, rows in released_rows.items()
    }
    assert {table: len(rows) for table, rows in changed_rows.items() if rows} == {
        "audit_app_entry": 1,
        "database_access": 1,
    }
    # That rule's filter was a copy of the filter on customers, and is now a reference to it.
    (copied_rule,) = changed_rows["database_access"]
    live_rule = copied_rule.replace("customer.region.name = user.region", "visible(customer)")
    assert live_rule in upgraded_rows["database_access"]


@pytest.mark.parametrize("released_site", ["sqlite"], indirect=True)
@pytest.mark.slow
def test_released_migrations_are_frozen(released_site, transactional_db):
    """Editing a released migration changes a new site's schema, but not an upgraded site's."""
    installation, database = released_site.open_data()
    released_migrations = set(map(tuple, database.run("SELECT app, name FROM django_migrations")))
    assert released_migrations <= MigrationLoader(None).disk_migrations.keys()

    installation.run("migrate")
    with SourceDatabase("sqlite", f"sqlite:///{connection.settings_dict['NAME']}") as new_database:
        assert read_schema(database) == read_schema(new_database)


def test_every_model_declares_a_unique_audit_type():
    audit_types = Counter(vars(model).get("audit_type") for model in get_project_models())
    assert None not in audit_types and set(audit_types.values()) == {1}
    assert set(RELEASED_AUDIT_TYPES) <= audit_types.keys()


def test_entries_survive_a_changed_model_label(transactional_db, monkeypatch):
    tool = Tool.objects.create(name="renamed")
    old_entry = recording.record_entry(Action.RECORD_ADDED, SYSTEM, tool)
    monkeypatch.setattr(Tool._meta, "model_name", "capability")
    assert Tool._meta.label_lower == "tools_app.capability"
    new_entry = recording.record_entry(Action.RECORD_CHANGED, SYSTEM, tool)
    assert old_entry.target_type == new_entry.target_type == "tools_app.tool"
    assert list(recording.get_target_entries(tool, SYSTEM.trace_id)) == [old_entry, new_entry]


@pytest.mark.parametrize("archive_name", ARCHIVES.values())
def test_fixture_holds_no_absolute_path(archive_name, tmp_path):
    with tarfile.open(FIXTURES_DIRECTORY / archive_name) as archive:
        archive.extractall(tmp_path)
    with zipfile.ZipFile(tmp_path / "backup.zip") as backup:
        backup.extractall(tmp_path / "backup")
    content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"sqlite:///data/example_sales.sqlite3" in content
    assert re.findall(rb"sqlite:////|/(?:tmp|home|root|Users|var|opt)/\w+", content) == []
