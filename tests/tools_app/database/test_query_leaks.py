"""Queries that revealed hidden data through row order, errors or name resolution."""

import re

from tests.support.databases import create_user
from tests.tools_app.database.conftest import (
    call_directly,
    make_filter,
    on_engines,
    query_ids,
    query_rows,
    run_sql_rows,
)
from tools_app.database.dictionary import get_current_table_info


def test_row_order_does_not_follow_an_index_on_a_hidden_column(company_db, kim_client):
    company_db.run(
        "CREATE TABLE staff (id INT PRIMARY KEY, dept_id INT, salary INT, notes VARCHAR(200))",
        "CREATE INDEX by_pay ON staff (dept_id, salary, id)",
        "CREATE VIEW directory AS SELECT id, dept_id FROM staff",
    )
    company_db.insert_rows("staff", [(n, n % 100, -n, "x" * 200) for n in range(1000)])
    company_db.run("SELECT 1", postgres=["VACUUM ANALYZE staff"], mysql=["ANALYZE TABLE staff"])
    company_db.register_source()
    company_db.grant_table_access("kim", "staff", salary=None)
    company_db.grant_table_access("kim", "directory")
    ids = list(range(8, 1000, 100))
    assert company_db.run("SELECT id FROM staff WHERE dept_id = 8") == [[n] for n in ids[::-1]]

    concat = "STRING_AGG(id::text, ',')" if company_db.engine == "postgres" else "GROUP_CONCAT(id)"
    for table in ("staff", "directory"):
        rest = f"FROM {table} WHERE dept_id = 8"
        assert run_sql_rows(kim_client, f"SELECT id {rest}") == [[n] for n in ids]
        assert run_sql_rows(kim_client, f"SELECT {concat} {rest}") == [[",".join(map(str, ids))]]
        numbered_rows = run_sql_rows(kim_client, f"SELECT ROW_NUMBER() OVER (), id {rest}")
        assert [n for _number, n in sorted(numbered_rows)] == ids
        assert query_ids(kim_client, table, make_filter("dept_id", "=", 8)) == ids


def test_view_keeps_its_own_order_for_a_user_who_can_read_everything(company_db, kim_client):
    company_db.run(
        "CREATE TABLE t (n INT)",
        "INSERT INTO t VALUES (1), (3), (2)",
        "CREATE VIEW largest AS SELECT n FROM t ORDER BY n DESC LIMIT 2",
    )
    company_db.register_source(allowed_role="kim")
    assert query_rows(kim_client, "largest") == [[3], [2]]


def create_sales(database, *columns):
    database.run(
        "CREATE TABLE teams (id INT PRIMARY KEY, is_open INT)",
        f"CREATE TABLE sales (id INT PRIMARY KEY, team_id INT, amount BIGINT, "
        f"{', '.join(columns)}, FOREIGN KEY (team_id) REFERENCES teams (id))",
        "INSERT INTO teams VALUES (1, 1), (2, 0)",
    )


def test_view_expression_does_not_fail_on_a_hidden_row(company_db, kim_client):
    create_sales(company_db, "qty BIGINT")
    price = (
        "amount / qty"
        if company_db.engine == "postgres"
        else "ABS(-9223372036854775807 - (1 - qty))"
    )
    company_db.run(
        "INSERT INTO sales VALUES (1, 1, 10, 1), (2, 2, 7777, 0)",
        f"CREATE VIEW priced AS SELECT id, team_id, amount, {price} AS price FROM sales",
    )
    company_db.register_source()
    company_db.get_table("priced").relations.create(
        name="team",
        columns=["team_id"],
        target=company_db.get_table("teams"),
        target_columns=["id"],
    )
    company_db.grant_table_access("kim", "priced", "team.is_open = 1")
    for minimum, expected in [(0, [1]), (7776, []), (7777, [])]:
        sql = f"SELECT id FROM priced WHERE amount > {minimum} AND price > 0"
        assert [n for (n,) in run_sql_rows(kim_client, sql)] == expected
        filters = [make_filter("amount", ">", minimum), make_filter("price", ">", 0)]
        assert query_ids(kim_client, "priced", *filters) == expected


@on_engines("postgres")
def test_collation_conflict_is_not_raised_for_a_hidden_row(company_db, kim_client):
    create_sales(company_db, 'a TEXT COLLATE "C"', 'b TEXT COLLATE "POSIX"')
    company_db.run("INSERT INTO sales VALUES (1, 1, 10, 'x', 'y'), (2, 2, 7777, 'x', 'y')")
    company_db.register_source()
    company_db.grant_table_access("kim", "sales", "team.is_open = 1")
    for minimum in (7776, 7777):
        assert (
            run_sql_rows(kim_client, f"SELECT id FROM sales WHERE amount > {minimum} AND a < b")
            == []
        )


@on_engines("sqlite")
def test_invalid_text_in_a_hidden_row_raises_no_error(company_db, kim_client):
    create_sales(company_db, "note TEXT")
    company_db.run("INSERT INTO sales VALUES (2, 2, 7777, CAST(x'C3A9FF' AS TEXT))")
    company_db.register_source()
    company_db.grant_table_access("kim", "sales", "team.is_open = 1")
    assert query_ids(kim_client, "sales", make_filter("note", "contains", "é")) == []


@on_engines("postgres")
def test_qualified_name_cannot_call_a_function_on_the_row(company_db, kim_client):
    company_db.run(
        "CREATE TABLE emp (id INT, ssn TEXT)",
        "CREATE TABLE other (row_to_json INT, count INT)",
        "INSERT INTO emp VALUES (1, 'canary')",
    )
    company_db.register_source(allowed_role="kim")
    for sql, name in [
        ("SELECT e.to_json AS to_json FROM emp e", "e.to_json"),
        ("SELECT e.row_to_json FROM emp e LEFT JOIN other ON TRUE", "e.row_to_json"),
        ('SELECT e."to_jsonb" FROM emp e, (VALUES (1)) AS v ("to_jsonb")', "e.to_jsonb"),
        ("WITH e AS (SELECT * FROM emp) SELECT e.concat, CONCAT(1) FROM e", "e.concat"),
        ("SELECT e AS e FROM emp e", "e"),
    ]:
        call = kim_client.call_tool("run_sql", sql=sql)
        assert "canary" not in str(call), sql
        # With a column list, only the database can tell which names the alias has.
        sql = re.sub(r"(FROM emp e|FROM e)\b", r"\1 (id)", sql).replace("FROM e (", "FROM e e (")
        error = kim_client.call_tool("run_sql", sql=sql)["error"]
        assert f"column {name} does not exist" in error.replace('"', ""), sql
    result = kim_client.get_tool_result(
        "run_sql", sql="SELECT COUNT(*), MAX(v.column1) FROM other, (VALUES (1)) v ORDER BY count"
    )
    assert result["columns"] == ["count", "max"]
    company_db.grant_table_access("kim", "emp", ssn=None)
    assert run_sql_rows(kim_client, "SELECT e.renamed FROM emp AS e (renamed)") == [[1]]


def test_row_filter_on_a_renamed_column_does_not_bind_to_the_callers_alias(company_db, kim_client):
    company_db.run(
        "CREATE TABLE drift (v VARCHAR(9), region VARCHAR(9))",
        "INSERT INTO drift VALUES ('a', 'East'), ('canary', 'West')",
    )
    company_db.register_source()
    company_db.grant_table_access("kim", "drift", "region = 'East'")
    sql = "SELECT (SELECT MAX(v) FROM drift) FROM (SELECT 'East' AS region) t"
    assert run_sql_rows(kim_client, sql) == [["a"]]
    assert "#" not in str(
        kim_client.get_tool_result("run_sql", sql="SELECT MAX(t.v) FROM drift t")["columns"]
    )
    company_db.run("ALTER TABLE drift RENAME COLUMN region TO area")
    for call in (
        kim_client.call_tool("run_sql", sql=sql),
        kim_client.call_tool("run_sql", sql=sql.replace(") t", ") T")),
        kim_client.call_tool("query_records", table="drift"),
    ):
        assert "must read the schema again" in call["error"] and "region" not in call["error"]
    company_db.run("DROP TABLE drift")
    assert "read the schema again" in kim_client.call_tool("query_records", table="drift")["error"]


@on_engines("mysql")
def test_rollup_on_a_primary_key_adds_only_the_total_row(company_db):
    company_db.run(
        "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9), amount INT)",
        "INSERT INTO t VALUES (1, 'a', 10), (2, 'b', 20)",
    )
    company_db.register_source(allowed_role="reader")
    user = create_user("reader")
    sql = "SELECT id, {}MAX(amount) FROM t GROUP BY id WITH ROLLUP"
    assert call_directly(user, "run_sql", sql=sql.format("")) == [[1, 10], [2, 20], [None, 20]]
    assert call_directly(user, "run_sql", sql=sql.format("name, ")) == [
        [1, "a", 10],
        [2, "b", 20],
        [None, None, 20],
    ]


def test_only_a_view_that_can_fail_is_fenced(company_db):
    create_sales(company_db, "note VARCHAR(9)")
    views = {
        "joined": "SELECT s.id, UPPER(note) AS note FROM sales s JOIN teams t ON t.id = team_id "
        "WHERE note <> 'x'",
        "nested": "SELECT note, COUNT(*) AS n FROM joined GROUP BY note",
        "failing": "SELECT id, ABS(amount) AS size FROM sales",
        "on_failing": "SELECT id FROM failing",
        "failing_where": "SELECT id FROM sales WHERE ABS(amount) > 1",
        "scalar": "SELECT id, (SELECT s.id FROM sales s) AS n FROM teams",
    }
    company_db.run(*(f"CREATE VIEW {name} AS {sql}" for name, sql in views.items()))
    company_db.register_source()
    safe_views = [
        name
        for name in views
        if not get_current_table_info(company_db.get_table(name)).has_computed_columns
    ]
    assert safe_views == ["joined", "nested"] + ["scalar"] * (company_db.engine == "sqlite")
