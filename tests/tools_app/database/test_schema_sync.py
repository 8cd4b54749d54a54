import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.support.databases import create_temporary_database
from tests.tools_app.database.conftest import make_filter, on_engines, query_ids, query_rows
from tools_app.database.dictionary import get_current_table_info, get_table_info
from tools_app.database.models import Column, DataSource
from tools_app.database.row_filters import compile_row_filter
from tools_app.database.tasks import refresh_outdated_types


def test_identifiers_with_backticks_are_reflected_and_queried(company_db, kim_client):
    company_db.run(
        'CREATE TABLE town (id INT PRIMARY KEY, "a``b" INT)',
        'CREATE TABLE "sh`op" ("k`ey" INT PRIMARY KEY, "to`wn_id" INT, '
        'FOREIGN KEY ("to`wn_id") REFERENCES town (id))',
        'CREATE VIEW towns AS SELECT "a``b" FROM town',
        "INSERT INTO town VALUES (5, 7)",
        'INSERT INTO "sh`op" VALUES (3, 5)',
    )
    company_db.register_source(allowed_role="kim")
    result = kim_client.get_tool_result("get_record", table="sh`op", id=3)
    assert (result["columns"], result["rows"]) == (["k`ey", "to`wn_id"], [[3, 5]])
    assert (
        query_rows(kim_client, "sh`op", columns=["to`wn.a``b"])
        == query_rows(kim_client, "towns")
        == [[7]]
    )


def test_many_tables_are_loaded_in_few_queries(company_db):
    company_db.run(*(f"CREATE TABLE t{n} (c{n} INT)" for n in range(60)))
    company_db.register_source()
    tables = list(company_db.source.tables.all())
    with CaptureQueriesContext(connection) as queries:
        loaded = [get_table_info(table.pk, company_db.source.revision) for table in tables]
    assert {(info.label, *info.columns) for info in loaded} == {
        (f"t{n}", f"c{n}") for n in range(60)
    }
    assert len(queries) <= 15


@pytest.mark.parametrize("use_index", [False, True])
def test_foreign_key_to_unique_column_creates_relation(company_db, kim_client, use_index):
    company_db.run(
        f"CREATE TABLE town (id INT PRIMARY KEY, code VARCHAR(9){'' if use_index else ' UNIQUE'})",
        *["CREATE UNIQUE INDEX one_code ON town (code)"] * use_index,
        "CREATE TABLE shop (town_code VARCHAR(9), FOREIGN KEY (town_code) REFERENCES town (code))",
        "INSERT INTO town VALUES (5, 'SH')",
        "INSERT INTO shop VALUES ('SH')",
    )
    company_db.register_source(allowed_role="kim")
    assert query_rows(kim_client, "shop", columns=["town.id"]) == [[5]]


def test_foreign_key_to_non_unique_column_creates_no_relation(site, tmp_path):
    with create_temporary_database("sqlite", tmp_path) as company_db:
        company_db.run(
            "CREATE TABLE town (code TEXT, open INT)",
            "CREATE INDEX any_code ON town (code)",
            "CREATE UNIQUE INDEX one_open_code ON town (code) WHERE open",
            "CREATE TABLE shop (town_code TEXT REFERENCES town (code))",
        )
        company_db.register_source()
        assert not company_db.get_table("shop").relations.exists()


@on_engines("sqlite")
def test_broken_view_is_skipped_and_reported(company_db, kim_client):
    company_db.run(
        "CREATE TABLE t (a TEXT)",
        "INSERT INTO t VALUES ('x')",
        "CREATE VIEW bad_aggregate AS SELECT group_concat(DISTINCT a, ', ') AS list FROM t",
        "CREATE VIEW bad_table AS SELECT * FROM gone",
        "CREATE VIEW good AS SELECT a FROM t",
        "PRAGMA writable_schema = ON",
        "INSERT INTO sqlite_master VALUES "
        "('table', 'map', 'map', 0, 'CREATE VIRTUAL TABLE map USING unloaded(a)')",
    )
    report = str(company_db.register_source(allowed_role="kim"))
    assert "cannot be read: map (no such module: unloaded), bad_aggregate (DISTINCT" in report
    assert "bad_table (no such table" in report
    assert query_rows(kim_client, "good") == [["x"]]


@on_engines("postgres")
def test_types_recorded_by_format_1_are_refreshed_without_other_changes(company_db, kim_client):
    company_db.run(
        "CREATE TABLE t (id INT, amount MONEY)", "INSERT INTO t VALUES (1, 950), (2, 1200)"
    )
    company_db.register_source()
    company_db.grant_table_access("kim", "t", "amount < 1000")
    Column.objects.filter(name="amount").update(kind="other", details={})
    company_db.source.has_outdated_types = True
    company_db.source.save()
    DataSource.objects.create(
        name="a_missing_file", url="sqlite:///missing", has_outdated_types=True
    )
    assert "allows no rows" in kim_client.call_tool("query_records", table="t")["error"]

    company_db.run("CREATE TABLE later (n INT)")
    refresh_outdated_types()
    assert query_ids(kim_client, "t", make_filter("amount", ">", 1)) == [1]
    assert company_db.source.tables.count() == 1
    assert DataSource.objects.get(has_outdated_types=True).name == "a_missing_file"


def test_row_filter_fingerprints_are_those_of_format_1(company_db):
    """Stored results record these, and would be withheld if they changed."""
    level = {"sqlite": "TEXT", "postgres": "level", "mysql": "ENUM('low')"}[company_db.engine]
    company_db.run("SELECT 1", postgres=["CREATE TYPE level AS ENUM ('low')"])
    company_db.run(
        "CREATE TABLE teams (id INT PRIMARY KEY, code CHAR(4))",
        f"CREATE TABLE t (team_id INT, name VARCHAR(9), day DATE, level {level}, "
        "FOREIGN KEY (team_id) REFERENCES teams (id))",
    )
    company_db.register_source()
    company_db.source.tables.update(schema="s")  # On MySQL it is the database's random name.
    company_db.source.save()
    text = (
        "(team.code = 'a' AND team.id > 2) AND (name != user.name OR day < '2026-01' "
        "OR day IS NULL) AND level = 'low'"
    )
    row_filter = compile_row_filter(get_current_table_info(company_db.get_table("t")), text, None)
    assert (
        row_filter.fingerprint
        == {
            "sqlite": "d5ff890627d09efd81b358e8",
            "postgres": "ebed5ec96ef95f154c74180e",
            "mysql": "0ebe279cc2fd35c60bfd5aa2",
        }[company_db.engine]
    )


@on_engines("postgres")
def test_foreign_and_partitioned_tables_are_reflected(company_db):
    company_db.run(
        "CREATE FOREIGN DATA WRAPPER wrapper",
        "CREATE SERVER elsewhere FOREIGN DATA WRAPPER wrapper",
        "CREATE FOREIGN TABLE remote (id INT) SERVER elsewhere",
        "CREATE TABLE split (id INT) PARTITION BY RANGE (id)",
    )
    assert sorted(company_db.register_source().added) == ["remote", "split"]
