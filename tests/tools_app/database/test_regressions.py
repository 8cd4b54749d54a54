"""Regression tests for bugs reported in similar products, run on all three engines."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from django.contrib.auth.models import User

from agentplatform.chat.conversations import get_or_create_main_assistant
from audit_app.models import AuditEntry
from tests.support.databases import SYSTEM, get_or_create_role
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.tools_app.database.conftest import make_filter, query_aggregates, query_ids, query_rows
from tools_app.access.grants import grant_permissions
from tools_app.database.connections import get_engine, open_session
from tools_app.database.models import DataSource
from tools_app.database.reflection import check_source
from tools_app.database.sql import make_raw_sql
from tools_app.exceptions import ToolError

UUID = "12345678-1234-5678-1234-567812345678"


def test_edge_case_values_are_serialized_and_filterable(company_db, kim_client):
    company_db.run(
        sqlite=[
            "CREATE TABLE t (id BIGINT PRIMARY KEY, price DECIMAL(10, 2), tag TEXT, data BLOB, "
            "span TEXT, ratio REAL, words TEXT, valid_to DATE)",
            f"INSERT INTO t VALUES (9007199254740993, 1234.50, '{UUID}', x'FF00', '26:30:00', "
            "9e999, CAST(x'6100EDA080' AS TEXT), 'infinity')",
        ],
        postgres=[
            "CREATE TABLE t (id BIGINT PRIMARY KEY, price DECIMAL(10, 2), tag UUID, data BYTEA, "
            "span INTERVAL, ratio FLOAT, words JSON, valid_to DATE)",
            f"INSERT INTO t VALUES (9007199254740993, 1234.50, '{UUID}', '\\xff00', '26:30:00', "
            """'NaN', '"a\\u0000\\ud800"', 'infinity')""",
        ],
        mysql=[
            "CREATE TABLE t (id BIGINT PRIMARY KEY, price DECIMAL(10, 2), tag CHAR(36), data BLOB, "
            "span TIME, ratio DOUBLE, words TEXT, valid_to DATE)",
            f"INSERT INTO t VALUES (9007199254740993, 1234.50, '{UUID}', x'FF00', '26:30:00', "
            "1.5, 'a\\0', '0000-00-00')",
        ],
    )
    company_db.run("INSERT INTO t (id, valid_to) VALUES (9007199254740992, '2026-03-01')")
    company_db.register_source(allowed_role="kim")

    assert query_rows(kim_client, "t")[0][-1] == "2026-03-01"
    (row,) = query_rows(
        kim_client, "t", make_filter("id", "=", "9007199254740993"), make_filter("tag", "=", UUID)
    )
    assert row[:5] == ["9007199254740993", "1234.50", UUID, "[2 bytes]", "26:30:00"]
    assert row[5] == {"sqlite": "Infinity", "postgres": "NaN", "mysql": 1.5}[company_db.engine]
    assert row[6].startswith("a\ufffd")
    assert row[7] == (None if company_db.engine == "mysql" else "infinity")
    assert kim_client.get_tool_result("get_record", table="t", id=9007199254740993)["rows"] == [row]
    assert AuditEntry.objects.filter(target="get_record", row_count=1).exists()


def test_special_and_unicode_identifiers_work_and_reach_model_unescaped(
    company_db, kim_client, model
):
    company_db.run(
        'CREATE TABLE "客户" ("group" INT, "销售额" INT, "地区" VARCHAR(9), "a""b %s ?{}" INT)',
        'CREATE TABLE "Orders" ("Total Due" INT)',
        """INSERT INTO "客户" VALUES (1, 50, '华东', 7)""",
        'INSERT INTO "Orders" VALUES (3)',
    )
    company_db.register_source(allowed_role="kim")
    assert query_rows(kim_client, "客户", make_filter('a"b %s ?{}', "=", 7), order_by="group") == [
        [1, 50, "华东", 7]
    ]
    assert query_aggregates(kim_client, "客户", "sum(销售额)", group_by=["group", "地区"]) == [
        [1, "华东", 50]
    ]
    assert query_aggregates(kim_client, "orders", "max(Total Due)") == [[3]]
    assert kim_client.get_tool_result("run_sql", sql="SELECT 销售额 FROM 客户, Orders")["rows"] == [
        [50]
    ]

    grant_permissions(get_or_create_role("kim"), [get_or_create_main_assistant()], SYSTEM)
    model.set_script(make_tool_call_reply("query_records", table="客户"), make_text_reply("好。"))
    kim_client.send_message()
    assert "地区 TEXT" in model.last_messages[0]["content"] and "华东" in model.tool_replies[0]


def test_same_table_name_in_another_schema_is_not_read(company_db, kim_client):
    company_db.run("CREATE TABLE orders (id INT)", "INSERT INTO orders VALUES (1)")
    other_schema = f"staging_{os.getpid()}"
    create_statements = [
        f"CREATE TABLE {other_schema}.orders (id INT, secret INT)",
        f"INSERT INTO {other_schema}.orders VALUES (2, 2)",
    ]
    database_name = company_db.url.rpartition("/")[2]
    company_db.run(
        sqlite=[f"ATTACH ':memory:' AS {other_schema}", *create_statements],
        postgres=[f"CREATE SCHEMA {other_schema}", *create_statements],
        mysql=[f"CREATE DATABASE {other_schema}", *create_statements],
    )
    try:
        company_db.register_source()
        company_db.grant_table_access("kim", "orders")
        company_db.run(
            "SELECT 1",
            postgres=[f"ALTER DATABASE {database_name} SET search_path = {other_schema}"],
        )
        get_engine(company_db.source).dispose()
        assert (
            query_rows(kim_client, "orders")
            == kim_client.get_tool_result("run_sql", sql="SELECT * FROM orders")["rows"]
            == [[1]]
        )
        assert (
            kim_client.call_tool("query_records", table=f"{other_schema}.orders")["status"]
            == "denied"
        )
        assert (
            kim_client.call_tool("run_sql", sql=f"SELECT * FROM {other_schema}.orders")["status"]
            == "denied"
        )
    finally:
        company_db.run("SELECT 1", mysql=[f"DROP DATABASE {other_schema}"])


def test_views_are_queryable_but_have_no_primary_key(company_db, kim_client):
    company_db.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (4)")
    company_db.run("CREATE VIEW plain AS SELECT n * 2 AS twice FROM t")
    kind = "MATERIALIZED VIEW" if company_db.engine == "postgres" else "VIEW"
    company_db.run(f"CREATE {kind} kept AS SELECT n * 2 AS twice FROM t")
    company_db.register_source(allowed_role="kim")
    for view in ("plain", "kept"):
        assert (
            kim_client.get_tool_result("describe_table", table=view)["columns"][0]["name"]
            == "twice"
        )
        assert int(query_rows(kim_client, view, make_filter("twice", ">", "7"))[0][0]) == 8
        assert "no key" in kim_client.call_tool("get_record", table=view, id=1)["error"]


@pytest.fixture
def shop_tables(company_db):
    company_db.run(
        "CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(9))",
        "CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(9))",
        "CREATE TABLE orders (id INT PRIMARY KEY, amount DECIMAL(9, 2), customer_id INT, "
        "FOREIGN KEY (customer_id) REFERENCES customers (id))",
        "CREATE TABLE items (id INT PRIMARY KEY, order_id INT, product_id INT, "
        "FOREIGN KEY (order_id) REFERENCES orders (id), "
        "FOREIGN KEY (product_id) REFERENCES products (id))",
        "INSERT INTO customers VALUES (1, 'Acme')",
        "INSERT INTO products VALUES (1, 'Pump')",
        "INSERT INTO orders VALUES (1, 50, 1)",
        "INSERT INTO items VALUES (1, 1, 1), (2, 1, 1), (3, 1, 1)",
    )
    company_db.register_source(allowed_role="kim")


def test_duplicate_column_names_get_distinct_labels(shop_tables, kim_client):
    names = ["order.customer.name", "product.name"]
    result = kim_client.get_tool_result("query_records", table="items", columns=names, limit=1)
    assert (result["columns"], result["rows"]) == (names, [["Acme", "Pump"]])
    result = kim_client.get_tool_result(
        "run_sql", sql="SELECT c.name, p.name FROM customers c, products p"
    )
    assert (result["columns"], result["rows"]) == (["name", "name_2"], [["Acme", "Pump"]])


def test_aggregate_records_rejects_fan_out(shop_tables, kim_client):
    for measure in ("sum(order.amount)", "avg(order.amount * 2)", "count(order.id)"):
        assert (
            "many times"
            in kim_client.call_tool("aggregate_records", table="items", measures=measure)["error"]
        )
    assert query_aggregates(
        kim_client, "items", "count_distinct(order.id)", "max(order.amount)"
    ) == [[1, "50.00"]]
    assert query_aggregates(kim_client, "orders", "sum(amount)", group_by="customer.name") == [
        ["Acme", "50.00"]
    ]


@pytest.mark.parametrize(
    "join",
    [
        "orders o JOIN items i ON i.order_id = o.id",
        "items i, orders o, products p WHERE o.id = i.order_id AND p.id = i.product_id",
    ],
)
def test_run_sql_rejects_fan_out(shop_tables, kim_client, join):
    assert (
        "many times"
        in kim_client.call_tool("run_sql", sql=f"SELECT SUM(o.amount) FROM {join}")["error"]
    )
    per_line = kim_client.get_tool_result(
        "run_sql", sql=f"SELECT SUM(o.amount * i.id), MAX(o.amount) FROM {join}"
    )
    assert [Decimal(cell) for cell in per_line["rows"][0]] == [300, 50]


def test_case_sensitivity_is_consistent_across_engines(company_db, kim_client):
    company_db.run("CREATE TABLE t (id INT PRIMARY KEY, status VARCHAR(9))")
    company_db.insert_rows(
        "t", list(enumerate(["Paid", "PAID", "paid", "páid", "ÉTÉ", "5%_!", "paid "]))
    )
    company_db.register_source(allowed_role="kim")
    assert query_ids(kim_client, "t", make_filter("status", "=", "paid")) == [2]
    assert query_ids(kim_client, "t", make_filter("status", "iequals", "paid")) == [0, 1, 2]
    assert query_ids(kim_client, "t", make_filter("status", "starts_with", "été")) == [4]
    for wildcard in "%_!":
        assert query_ids(kim_client, "t", make_filter("status", "contains", wildcard)) == [5]
    assert (
        len(query_aggregates(kim_client, "t", group_by="status"))
        == query_aggregates(kim_client, "t", "count_distinct(status)")[0][0]
        == 7
    )
    empty_result = kim_client.get_tool_result(
        "query_records", table="t", filters=[make_filter("status", "=", "pAid")]
    )
    assert "nearest stored values: 'PAID', 'Paid'" in empty_result["notes"][0]


def create_timestamp_table(company, *values, **settings):
    kind = "TIMESTAMP" if company.engine == "postgres" else "DATETIME"
    company.run(f"CREATE TABLE t (id INT PRIMARY KEY, seen {kind}, day DATE)")
    company.insert_rows("t", [(n, value, value[:10]) for n, value in enumerate(values)])
    company.register_source(allowed_role="kim", **settings)


def test_date_filter_covers_the_whole_date_range(company_db, kim_client):
    create_timestamp_table(
        company_db, "2026-03-30 23:59:59", "2026-03-31 15:00:00", "2026-04-01 00:00:00"
    )
    for column in ("seen", "day"):
        for op, value, expected in [
            ("<=", "2026-03-31", [0, 1]),
            ("=", "2026-03-31", [1]),
            (">", "2026-03-31", [2]),
            ("!=", "2026年3月31日", [0, 2]),
            ("between", ["2026/3/31", "2026-04"], [1, 2]),
            ("=", "2026-Q1", [0, 1]),
            ("<", "9999-12-31", [0, 1, 2]),
        ]:
            assert query_ids(kim_client, "t", make_filter(column, op, value)) == expected, (
                column,
                op,
            )
    assert (
        "Accepted formats"
        in kim_client.call_tool(
            "query_records", table="t", filters=make_filter("day", "=", "01/02/2026")
        )["error"]
    )


def test_timestamp_formats_compare_and_sort_consistently(company_db, kim_client):
    create_timestamp_table(company_db, "2026-03-01 10:00:00", "2026-03-01T08:00:00")
    for timestamp in ("2026-03-01 09:00", "2026-03-01T09:00:00", "2026-03-01T17:00+08:00"):
        assert query_ids(kim_client, "t", make_filter("seen", ">=", timestamp)) == [0]
    assert query_ids(kim_client, "t", order_by="seen") == [1, 0]
    assert query_aggregates(kim_client, "t", "max(seen)") == [["2026-03-01 10:00:00"]]


@pytest.mark.parametrize(
    ("zone", "expected_time"),
    [("Asia/Shanghai", "2026-04-01 01:00:00"), ("Australia/Sydney", "2026-04-01 04:00:00")],
)
def test_filters_buckets_and_values_use_the_user_timezone(
    company_db, kim_client, zone, expected_time
):
    aware_types = {"sqlite": "DATETIME", "postgres": "TIMESTAMPTZ", "mysql": "TIMESTAMP NULL"}
    timestamp = "2026-03-31 17:00:00" + "+00:00" * (company_db.engine != "mysql")
    company_db.run(
        f"CREATE TABLE z (id INT, seen {aware_types[company_db.engine]})",
        mysql=["SET time_zone = '+00:00'"],
    )
    company_db.insert_rows("z", [(0, timestamp)])
    create_timestamp_table(company_db, "2026-03-31 17:00:00", timezone="UTC")
    User.objects.get().attributes.create(name="timezone", value=zone)
    for table in ("t", "z"):
        groups = [f"{unit}(seen)" for unit in ("day", "week", "month", "quarter", "year")]
        result = kim_client.get_tool_result("aggregate_records", table=table, group_by=groups)
        assert result["rows"] == [["2026-04-01", "2026-03-30", "2026-04", "2026-Q2", "2026", 1]]
        assert result["notes"] == [f"Times are in {zone}."]
        assert query_rows(
            kim_client, table, make_filter("seen", "=", "2026-04"), columns="seen"
        ) == [[expected_time]]
        assert query_rows(kim_client, table, make_filter("seen", "=", "2026-03")) == []


def test_nulls_match_negated_filters_and_sort_last(company_db, kim_client):
    company_db.run("CREATE TABLE t (id INT PRIMARY KEY, region VARCHAR(9), rate INT)")
    company_db.insert_rows("t", [(1, "east", 90), (2, "west", 95), (3, None, None)])
    company_db.register_source(allowed_role="kim")
    assert query_ids(kim_client, "t", make_filter("region", "!=", "east")) == [2, 3]
    assert query_ids(kim_client, "t", make_filter("region", "=", None)) == [3]
    assert query_ids(kim_client, "t", make_filter("region", "not_in", ["east", None])) == [2]
    assert query_ids(kim_client, "t", order_by="rate desc", limit=2) == [2, 1]
    assert query_ids(kim_client, "t", order_by="rate", limit=2) == [1, 2]
    for order, expected_first_row in [("top desc", ["west", 95]), ("top", ["east", 90])]:
        assert (
            query_aggregates(
                kim_client, "t", "max(rate) as top", group_by="region", order_by=order
            )[0]
            == expected_first_row
        )


def test_row_cap_truncates_rows_but_not_totals(company_db, kim_client):
    company_db.run("CREATE TABLE t (id INT PRIMARY KEY)")
    company_db.insert_rows("t", [(n,) for n in range(250)])
    company_db.register_source(allowed_role="kim", row_cap=200)

    def get_result_counts(tool, **arguments):
        result = kim_client.get_tool_result(tool, **arguments)
        return len(result["rows"]), result["total"], result["truncated"]

    assert get_result_counts("query_records", table="t") == (200, 250, True)
    assert get_result_counts("query_records", table="t", filters=[make_filter("id", "<", 200)]) == (
        200,
        200,
        False,
    )
    assert get_result_counts("query_records", table="t", limit=20) == (20, 250, False)
    assert get_result_counts("query_records", table="t", limit=220) == (200, 250, True)
    assert get_result_counts("query_records", table="t", limit=100, page=3) == (50, 250, False)
    assert get_result_counts("query_records", table="t", limit=100, page=9) == (0, 250, False)
    assert get_result_counts("aggregate_records", table="t", group_by="id") == (200, 250, True)
    assert get_result_counts("run_sql", sql="SELECT id, id FROM t ORDER BY 1") == (200, 250, True)
    assert get_result_counts("run_sql", sql="SELECT id FROM t LIMIT 220 OFFSET 10") == (
        200,
        220,
        True,
    )
    assert kim_client.get_tool_result("run_sql", sql="SELECT id FROM t LIMIT 20")["notes"] == [
        "More rows exist beyond the LIMIT."
    ]
    assert query_aggregates(kim_client, "t", "count", "sum(id)") == [[250, 31125]]


def test_pool_returns_fresh_rows_and_recovers_from_disconnect(company_db, kim_client):
    company_db.run("CREATE TABLE t (id INT PRIMARY KEY)")
    company_db.register_source(allowed_role="kim")
    assert query_ids(kim_client, "t") == []
    company_db.run("INSERT INTO t VALUES (1)")
    assert query_ids(kim_client, "t") == [1]

    if company_db.engine == "postgres":
        company_db.run(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    elif company_db.engine == "mysql":
        other_connections = (
            "information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
        )
        company_db.run(
            *(
                f"KILL {connection_id}"
                for (connection_id,) in company_db.run(f"SELECT id FROM {other_connections}")
            )
        )
    else:
        get_engine(company_db.source).dispose()
    assert query_ids(kim_client, "t") == [1]
    assert_cannot_write(company_db, "INSERT INTO t VALUES (2)")


def assert_cannot_write(company, *statements):
    """Assert that the connection rejects `statements` even without SQL validation."""
    for statement in statements:
        with pytest.raises(ToolError), open_session(company.source) as database:
            list(database.iter_rows(make_raw_sql(statement)))


def test_database_enforces_query_timeout(company_db, kim_client):
    company_db.run("CREATE TABLE t (n INT)")
    company_db.insert_rows("t", [(n,) for n in range(300)])
    company_db.run(
        "CREATE VIEW slow AS SELECT a.n FROM t a, t b, t c, t d, t e "
        "WHERE a.n + b.n + c.n + d.n + e.n >= 0"
    )
    company_db.register_source(allowed_role="kim", time_limit=0.3)
    for call in (
        kim_client.call_tool("aggregate_records", table="slow"),
        kim_client.call_tool("run_sql", sql="SELECT SUM(n) FROM slow"),
    ):
        assert call["error"].startswith("The database stopped the query after 0.3 seconds")
    first_page = kim_client.get_tool_result("query_records", table="slow", limit=3)
    assert (len(first_page["rows"]), first_page["total"]) == (3, None)
    assert query_aggregates(kim_client, "t") == [[300]]


def test_session_is_read_only_even_with_writable_account(company_db, kim_client, tmp_path):
    company_db.run("CREATE TABLE t (id INT)")
    company_db.run(
        "SELECT 1",
        postgres=[
            "CREATE FUNCTION f() RETURNS INT AS 'INSERT INTO t VALUES (1) RETURNING 1' LANGUAGE SQL"
        ],
        mysql=[
            "CREATE FUNCTION f() RETURNS INT DETERMINISTIC "
            "BEGIN INSERT INTO t VALUES (1); RETURN 1; END"
        ],
    )
    if company_db.engine != "sqlite":
        company_db.run("CREATE VIEW sly AS SELECT f() AS n")
    company_db.register_source(allowed_role="kim")
    assert kim_client.call_tool("query_records", table="sly")["status"] != "ok"
    assert_cannot_write(company_db, "INSERT INTO t VALUES (1)", "DROP TABLE t")
    if company_db.engine == "sqlite":
        assert_cannot_write(
            company_db, f"VACUUM INTO '{tmp_path}/copy'", f"ATTACH '{tmp_path}/copy' AS c"
        )
    assert company_db.run("SELECT COUNT(*) FROM t") == [[0]] and not (tmp_path / "copy").exists()


def test_missing_or_invalid_sqlite_file_is_rejected(tmp_path):
    with pytest.raises(ToolError, match="no database file"):
        check_source(DataSource(url=f"sqlite:///{tmp_path}/missing.db"))
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    with pytest.raises(ToolError, match="not a database"):
        check_source(DataSource(url=f"sqlite:///{tmp_path}/notes.txt"))


UNPRIVILEGED_CONNECT_SCRIPT = """
import os, sys, django
django.setup()
from tools_app.database.models import DataSource
from tools_app.database.connections import get_engine
engine = get_engine(DataSource(url="sqlite:///" + sys.argv[1]))
if os.geteuid() == 0:
    os.seteuid(65534)  # Root bypasses file permissions.
try:
    engine.raw_connection()
except Exception as error:
    print(error)
os.seteuid(os.getuid())
"""


def test_wal_database_in_read_only_directory_reports_the_cause():
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/wal.db"
        with closing(sqlite3.connect(path)) as database:
            database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (id)")
        Path(directory).chmod(0o555)
        output = subprocess.check_output(
            [sys.executable, "-c", UNPRIVILEGED_CONNECT_SCRIPT, path], text=True
        )
        assert "its directory writable" in output
        assert list(Path(directory).iterdir()) == [Path(path)]
