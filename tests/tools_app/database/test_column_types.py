"""Each column type is compared, sorted and aggregated by its own rules, never as text."""

import io
import operator
import random
import struct
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import openpyxl
import pytest
from django.contrib.auth.models import User
from hypothesis import given
from hypothesis import strategies as st

from audit_app.models import AuditEntry
from tests.support.databases import create_user
from tests.tools_app.database.conftest import (
    call_directly,
    make_filter,
    on_engines,
    query_aggregates,
    query_ids,
    query_rows,
    run_sql_rows,
)
from tools_app.database.column_types import ColumnInfo
from tools_app.database.values import convert_value
from tools_app.exceptions import Invalid

KEY_A, KEY_B = "11f0a3c2d4e54b6a8c7d9e0f1a2b3c4d", "a2f0a3c2d4e54b6a8c7d9e0f1a2b3c4d"
PRIORITIES = ["low", "medium", "high", "it's urgent"]
PRIORITY_LITERALS = ["'low'", "'medium'", "'high'", "'it''s urgent'"]
PRIORITY_ENUM = f"ENUM({', '.join(PRIORITY_LITERALS)})"
OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt}
OPERATORS |= {">=": operator.ge, "!=": operator.ne}


class TypeCase(NamedTuple):
    declaration: str
    cells: list  # As the tools return them, in ascending order.
    literals: list = None  # The SQL that stores each cell, if it is not the quoted cell.
    total: object = None
    empty_literal: str = "NULL"
    has_extremes: bool = True


SINGLE_PRECISION = [-0.001, 4.5, 19.99, 20.1, 12345.67]
TYPE_CASES = {
    "postgres": [
        TypeCase("MONEY", ["85.50", "950.00", "1200.00", "10400.00"], total="12635.50"),
        TypeCase("price", ["9.00", "10.00"], total="19.00"),
        TypeCase(
            "INTERVAL", ["00:45:00", "9 days", "12 days", "1 year"], total="1 year 21 days 00:45:00"
        ),
        TypeCase("priority", PRIORITIES, PRIORITY_LITERALS),
        TypeCase("REAL", SINGLE_PRECISION, total=12390.259),
        TypeCase("BIT(1)", [0, 1], total=1),
        TypeCase("BIT(3)", ["001", "010", "110"], has_extremes=False),
        TypeCase("TIME", ["09:05:00", "10:00:00", "23:59:59"]),
        TypeCase("CHAR(6)", ["ab", "abc", "b"]),
        TypeCase("BYTEA", [KEY_A, KEY_B], [f"'\\x{KEY_A}'", f"'\\x{KEY_B}'"], has_extremes=False),
    ],
    "mysql": [
        TypeCase(PRIORITY_ENUM, PRIORITIES, PRIORITY_LITERALS),
        TypeCase("FLOAT", SINGLE_PRECISION, total=12390.259),
        TypeCase("BIT(1)", [0, 1], ["0", "1"], total=1),
        TypeCase("BIT(12)", [2, 10, 300], ["2", "10", "300"], total=312),
        TypeCase("YEAR", [1999, 2026, 2155], total=6180, empty_literal="0"),
        TypeCase("TIME", ["-01:00:00", "09:05:00", "26:30:00", "100:00:00"]),
        TypeCase("CHAR(6)", ["ab", "abc", "b"]),
        TypeCase("DATE NOT NULL", ["2026-03-01", "2030-01-01"], empty_literal="'0000-00-00'"),
        TypeCase("DATETIME", ["2026-03-02 10:00:00", "2026-03-02 11:00:00"], empty_literal="0"),
        TypeCase(
            "TIMESTAMP NULL", ["2026-03-02 10:00:00", "2027-01-01 00:00:00"], empty_literal="0"
        ),
        TypeCase("BINARY(16)", [KEY_A, KEY_B], [f"X'{KEY_A}'", f"X'{KEY_B}'"], has_extremes=False),
    ],
    "sqlite": [
        TypeCase("BLOB", [KEY_A, KEY_B], [f"X'{KEY_A}'", f"X'{KEY_B}'"], has_extremes=False)
    ],
}


def quote_cell(cell):
    return "'" + str(cell).replace("'", "''") + "'"


def test_each_type_matches_its_expected_order_in_tables_and_views(company_db):
    """Row `n` holds the nth smallest value, and row 99 is empty, so ids are an oracle."""
    cases = TYPE_CASES[company_db.engine]
    company_db.run(
        "SELECT 1",
        postgres=[f"CREATE TYPE priority AS {PRIORITY_ENUM}", "CREATE DOMAIN price AS MONEY"],
        mysql=["SET time_zone = '+00:00'"],
    )
    for number, case in enumerate(cases):
        literals = [
            *enumerate(case.literals or map(quote_cell, case.cells)),
            (99, case.empty_literal),
        ]
        company_db.run(
            f"CREATE TABLE t{number} (id INT PRIMARY KEY, cell {case.declaration})",
            f"CREATE VIEW v{number} AS SELECT * FROM t{number}",
            f"INSERT INTO t{number} VALUES "
            + ", ".join(f"({n}, {sql})" for n, sql in literals[::-1]),
        )
    company_db.register_source(allowed_role="reader")
    reader, limited_user = create_user("reader"), create_user("limited")
    for number, case in enumerate(cases):
        for table in (f"t{number}", f"v{number}"):
            check_comparisons(reader, table, case)
            check_order_and_aggregates(reader, table, case)
        for op in ("<", "!=", ">="):
            company_db.grant_table_access(
                "limited", table, f"cell {op} {quote_cell(case.cells[1])}"
            )
            expected = [[n] for n in get_matching_ids(case, op, 1)]
            sql = f"SELECT id FROM {table} ORDER BY id"
            assert call_directly(limited_user, "run_sql", sql=sql) == expected, (case, op)


def get_matching_ids(case, op, index):
    return [n for n in range(len(case.cells)) if OPERATORS[op](n, index)] + [99] * (op == "!=")


def check_comparisons(user, table, case):
    def find_ids(op, value):
        arguments = {"columns": "id", "order_by": "id", "filters": make_filter("cell", op, value)}
        rows = call_directly(user, "query_records", table=table, **arguments)
        return rows if isinstance(rows, Exception) else [n for (n,) in rows]

    for index, cell in enumerate(case.cells):
        for op in OPERATORS:
            assert find_ids(op, cell) == get_matching_ids(case, op, index), (case, op, cell)
    assert find_ids("=", None) == [99], case
    assert find_ids("!=", None) == list(range(len(case.cells))), case


def check_order_and_aggregates(user, table, case):
    def query_groups(**arguments):
        return call_directly(user, "aggregate_records", table=table, **arguments)

    for order, cells in [("cell", case.cells), ("cell desc", case.cells[::-1])]:
        rows = call_directly(user, "query_records", table=table, columns="cell", order_by=order)
        assert rows == [[cell] for cell in [*cells, None]], (case, order)
        groups = query_groups(group_by="cell", order_by=order)
        assert groups == [[cell, 1] for cell in [*cells, None]], (case, order)
    assert query_groups(measures=["count(cell)", "count_distinct(cell)"]) == [
        [len(case.cells)] * 2
    ], case
    if case.has_extremes:
        extremes = query_groups(measures=["min(cell)", "max(cell)"])
        assert extremes == [[case.cells[0], case.cells[-1]]], case
    if case.total:
        assert query_groups(measures="sum(cell)") == [[case.total]], case
    sql = f"SELECT cell FROM {table} WHERE cell IS NOT NULL ORDER BY id"
    assert call_directly(user, "run_sql", sql=sql) == [[cell] for cell in case.cells], case


@on_engines("postgres", "mysql")
def test_array_filters_match_whole_elements(company_db, kim_client):
    company_db.run(
        postgres=[
            "CREATE TABLE t (id INT PRIMARY KEY, features TEXT[], sizes REAL[])",
            "INSERT INTO t VALUES (1, '{sso,audit}', '{19.99}'), (2, '{audit}', '{1,2}'), "
            "(3, '{sso}', '{}'), (4, '{nosso}', NULL), (5, NULL, '{{19.99},{3}}')",
        ],
        mysql=[
            "CREATE TABLE t (id INT PRIMARY KEY, features SET('sso', 'audit', 'nosso'))",
            "INSERT INTO t VALUES (1, 'sso,audit'), (2, 'audit'), (3, 'sso'), (4, 'nosso')",
            "INSERT INTO t VALUES (5, NULL)",
        ],
    )
    company_db.register_source(allowed_role="kim")
    for op, value, expected in [
        ("=", "sso", [1, 3]),
        ("contains", "SSO", [1, 3]),
        ("starts_with", "no", [4]),
        ("in", ["audit", "nosso"], [1, 2, 4]),
        ("!=", "sso", [2, 4, 5]),
        ("=", None, [5]),
    ]:
        assert query_ids(kim_client, "t", make_filter("features", op, value)) == expected, op
    call = kim_client.call_tool(
        "query_records", table="t", filters=make_filter("features", ">", "a")
    )
    assert "does not apply" in call["error"]
    if company_db.engine == "postgres":
        assert query_ids(kim_client, "t", make_filter("sizes", "contains", 19.99)) == [1, 5]
    company_db.grant_table_access("kim", "t", "features != 'sso'")
    assert query_ids(kim_client, "t") == [2, 4, 5]


@on_engines("postgres", "mysql")
def test_single_precision_values_are_read_and_summed_as_written(company_db, kim_client):
    rng = random.Random(1)
    values = [float(f"{rng.uniform(-10, 10):.6g}e{rng.randint(-9, 6)}") for _ in range(300)]
    exact_float32 = [
        struct.unpack("f", struct.pack("f", rng.uniform(0, 9e4)))[0] for _ in range(99)
    ]
    kind = "REAL" if company_db.engine == "postgres" else "FLOAT"
    company_db.run(
        f"CREATE TABLE t (id INT PRIMARY KEY, x {kind})", f"CREATE TABLE takings (x {kind})"
    )
    company_db.insert_rows("t", list(enumerate([0, *values, *exact_float32])))
    company_db.run("INSERT INTO takings SELECT 19.99 FROM t a, t b WHERE a.id < 250 AND b.id < 200")
    company_db.register_source(allowed_role="kim")
    cells = [x for (x,) in query_rows(kim_client, "t", columns="x")]
    assert cells[:301] == [0, *values]
    assert [struct.pack("f", x) for x in cells[301:]] == [
        struct.pack("f", x) for x in exact_float32
    ]
    assert query_aggregates(kim_client, "takings", "sum(x)", "avg(x)") == [[999500, "19.99"]]
    assert run_sql_rows(kim_client, "SELECT COUNT(*) FROM takings WHERE x = 19.99") == [[50000]]


@on_engines("mysql")
def test_zero_dates_are_empty_and_date_indexes_are_still_used(company_db, kim_client):
    company_db.run(
        "CREATE TABLE bills (id INT PRIMARY KEY, due DATE NOT NULL, paid DATETIME)",
        "CREATE INDEX by_due ON bills (due)",
        "INSERT INTO bills VALUES (1, '2026-03-01', '2026-03-02 10:00'), (2, '0000-00-00', 0)",
    )
    company_db.register_source(allowed_role="kim")
    User.objects.get().attributes.create(name="timezone", value="Asia/Shanghai")
    assert query_aggregates(kim_client, "bills", group_by=["quarter(due)", "year(paid)"]) == [
        ["2026-Q1", "2026", 1],
        [None, None, 1],
    ]
    assert run_sql_rows(kim_client, "SELECT id FROM bills WHERE due < '2027-01-01'") == [[1]]
    assert run_sql_rows(kim_client, "SELECT COUNT(paid), MIN(due) FROM bills") == [
        [1, "2026-03-01"]
    ]

    company_db.insert_rows("bills", [(n, f"{1000 + n}-01-01", None) for n in range(3, 3000)])
    company_db.run("ANALYZE TABLE bills")
    kim_client.get_tool_result("query_records", table="bills", order_by="due desc", limit=1)
    kim_client.get_tool_result(
        "query_records", table="bills", filters=make_filter("due", "<", "1009")
    )
    run_sql_rows(kim_client, "SELECT * FROM bills ORDER BY due DESC LIMIT 1")
    run_sql_rows(kim_client, "SELECT * FROM bills WHERE due = '2026-03-01'")
    for entry in AuditEntry.objects.exclude(sql="").order_by("-id")[:4]:
        assert "by_due" in str(company_db.run(f"EXPLAIN {entry.sql}")), entry.sql


def test_binary_keys_can_be_looked_up_and_followed(company_db, kim_client):
    kind = {"sqlite": "BLOB", "postgres": "BYTEA", "mysql": "BINARY(16)"}[company_db.engine]
    company_db.run(
        f"CREATE TABLE devices (id {kind} PRIMARY KEY, name VARCHAR(9))",
        f"CREATE TABLE faults (device_id {kind}, FOREIGN KEY (device_id) REFERENCES devices (id))",
    )
    company_db.insert_rows(
        "devices", [(bytes.fromhex(KEY_A), "pump"), (bytes.fromhex(KEY_B), "valve")]
    )
    company_db.insert_rows("faults", [(bytes.fromhex(KEY_B),)])
    company_db.register_source(allowed_role="kim")
    for key in (KEY_A, f"0x{KEY_A.upper()}", "11f0a3c2-d4e5-4b6a-8c7d-9e0f1a2b3c4d"):
        assert kim_client.get_tool_result("get_record", table="devices", id=key)["rows"] == [
            [KEY_A, "pump"]
        ]
    assert query_rows(kim_client, "faults", columns="device.name") == [["valve"]]
    assert run_sql_rows(kim_client, f"SELECT name FROM devices WHERE id = '{KEY_A}'") == [["pump"]]
    assert "binary" in kim_client.call_tool("get_record", table="devices", id="pump")["error"]


def test_case_insensitive_columns_are_filtered_and_grouped_exactly(company_db, kim_client):
    company_db.run(
        sqlite=["CREATE TABLE t (id INT PRIMARY KEY, a TEXT COLLATE NOCASE, b TEXT COLLATE RTRIM)"],
        mysql=["CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), b CHAR(9) CHARSET latin1)"],
        postgres=[
            "CREATE EXTENSION citext",
            "CREATE COLLATION blind "
            "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
            "CREATE TABLE t (id INT PRIMARY KEY, a CITEXT, b TEXT COLLATE blind)",
        ],
    )
    company_db.insert_rows("t", [(n, name, name) for n, name in enumerate(["Kim", "kim", "lee"])])
    company_db.register_source(allowed_role="kim")
    for column in "ab":
        groups = query_aggregates(kim_client, "t", group_by=column)
        assert sorted(groups) == [["Kim", 1], ["kim", 1], ["lee", 1]]
        assert query_aggregates(kim_client, "t", f"count_distinct({column})") == [[3]]
        assert query_ids(kim_client, "t", make_filter(column, "=", "Kim")) == [0]
        assert query_ids(kim_client, "t", make_filter(column, "contains", "KI")) == [0, 1]


@on_engines("postgres", "mysql")
def test_padding_is_ignored_and_invalid_values_are_refused(company_db, kim_client):
    is_postgres = company_db.engine == "postgres"
    company_db.run("SELECT 1", postgres=[f"CREATE TYPE priority AS {PRIORITY_ENUM}"])
    company_db.run(
        f"CREATE TABLE t (id INT PRIMARY KEY, code CHAR(6), flags BIT(3), "
        f"level {'priority' if is_postgres else PRIORITY_ENUM})",
        "INSERT INTO t VALUES (1, 'ab', B'001', 'low')",
    )
    company_db.register_source(allowed_role="kim")
    for op in ("=", "iequals"):
        assert query_ids(kim_client, "t", make_filter("code", op, "ab    ")) == [1]
    level = kim_client.get_tool_result("describe_table", table="t")["columns"][-1]
    assert (level["kind"], level["notes"]) == ("enum", ["'low', 'medium', 'high', 'it''s urgent'"])
    with pytest.raises(Invalid, match="Available: low"):
        company_db.grant_table_access("kim", "t", "level != 'lwo'")
    with pytest.raises(Invalid, match="not a valid value for flags"):
        company_db.grant_table_access("kim", "t", "flags != 1" if is_postgres else "flags != 'on'")


def test_unknown_type_can_be_read_but_not_compared(company_db, kim_client):
    company_db.run(
        sqlite=["CREATE TABLE t (id INT, odd)", "INSERT INTO t VALUES (1, 'a'), (2, NULL), (3, 5)"],
        postgres=[
            "CREATE TABLE t (id INT, odd INET)",
            "INSERT INTO t VALUES (1, '10.0.0.9'), (2, NULL), (3, '10.0.0.10')",
        ],
        mysql=[
            "CREATE TABLE t (id INT, odd POINT)",
            "INSERT INTO t VALUES (1, POINT(1, 1)), (2, NULL), (3, POINT(2, 2))",
        ],
    )
    company_db.register_source(allowed_role="kim")
    assert query_ids(kim_client, "t", make_filter("odd", "=", None)) == [2]
    assert query_aggregates(kim_client, "t", "count(odd)") == [[2]]
    for tool, arguments in [
        *(
            ("query_records", {"filters": make_filter("odd", op, "1")})
            for op in ("!=", "<", "contains")
        ),
        ("query_records", {"order_by": "odd"}),
        ("aggregate_records", {"group_by": "odd"}),
        ("aggregate_records", {"measures": "max(odd)"}),
    ]:
        assert "is not supported" in kim_client.call_tool(tool, table="t", **arguments)["error"]
    for row_filter in ("odd != 'a'", "odd != user.region"):
        with pytest.raises(Invalid, match="is not supported"):
            company_db.grant_table_access("kim", "t", row_filter)
    company_db.grant_table_access("kim", "t", "odd IS NOT NULL", id=None)
    assert len(query_rows(kim_client, "t")) == 2


@on_engines("postgres")
def test_zoned_timestamps_from_run_sql_export_as_local_dates(company_db, kim_client):
    company_db.run(
        "CREATE TABLE visits (id INT PRIMARY KEY, at TIMESTAMPTZ)",
        "INSERT INTO visits VALUES (1, '2026-03-08 23:30-04')",
    )
    company_db.register_source(allowed_role="kim")
    User.objects.get().attributes.create(name="timezone", value="America/New_York")
    result = kim_client.get_tool_result(
        "run_sql", sql="SELECT at, DATE_TRUNC('day', at) FROM visits"
    )
    assert result["notes"] == ["Times are in America/New_York."]
    export = kim_client.call_tool("export_result", result=result["id"], format="xlsx")
    content = kim_client.get(f"calls/{export['id']}/files/{export['result']['id']}/").content
    _headings, row = openpyxl.load_workbook(io.BytesIO(content)).active.values
    assert row == (datetime(2026, 3, 8, 23, 30), datetime(2026, 3, 8))


@on_engines("postgres")
def test_every_accepted_interval_and_time_is_valid_in_the_database(company_db):
    tokens = [*"019:.-+ ,PTYMDH", "day", "days", "mons", "hour", "years", "59", "sec", " 3 ", ":30"]
    rng, accepted = random.Random(0), set()
    for _case in range(20_000):
        text = "".join(rng.choices(tokens, k=rng.randint(1, 5)))
        for kind in ("interval", "time"):
            with suppress(Invalid):
                accepted.add(convert_value(ColumnInfo("c", kind), text))
    assert len(accepted) > 100
    for text in accepted:
        company_db.run(f"SELECT CAST('{text}' AS INTERVAL)")


@given(
    st.sampled_from(
        ["integer", "float", "boolean", "uuid", "enum", "bits", "binary", "time", "interval"]
    ),
    st.one_of(st.text(max_size=12), st.floats(), st.integers(), st.booleans(), st.lists(st.none())),
)
def test_any_value_converts_or_raises_invalid(kind, value):
    column = ColumnInfo("c", kind, labels=("a",))
    try:
        converted = convert_value(column, value)
    except Invalid as error:
        assert kind in str(error)
    else:
        assert (
            convert_value(column, converted.hex() if kind == "binary" else converted) == converted
        )
