"""`run_sql` gives the answers that the structured tools give, on every engine."""

import random

import pytest

from tests.conftest import EXAMPLE_COUNT
from tests.support.databases import create_temporary_database
from tests.tools_app.database.conftest import make_filter, on_engines
from tests.tools_app.database.shop import (
    NOW,
    call_tool,
    create_shop,
    find_wrong_errors,
    find_wrong_rows,
    run_sql,
)

ORDERS_AND_PAYMENTS = "FROM orders o JOIN payments p ON p.order_id = o.id"
EXPECTED_ROWS = {
    # Arithmetic
    "SELECT SUM(paid) / (SELECT SUM(billed) FROM orders) FROM payments": [[0.25]],
    "SELECT 50 / billed FROM orders WHERE id IN (1, 4) ORDER BY id": [[0.5], [None]],
    "SELECT SUM(price) FROM orders": [[4214.56]],
    "SELECT price - 1404 FROM orders WHERE id = 1": [[0.85]],
    "SELECT ROUND(AVG(billed) / 7, 2) FROM orders": [[21.43]],
    "SELECT shipped_on - ordered_on FROM orders WHERE id = 1": [[3]],
    # NULLs
    "SELECT name FROM customers ORDER BY credit DESC LIMIT 1": [["Cy"]],
    "SELECT name FROM customers ORDER BY credit LIMIT 1": [["Ann"]],
    "SELECT customer_id, MAX(price) AS top FROM orders GROUP BY 1 ORDER BY top LIMIT 1": [
        [1, 1404.85]
    ],
    "SELECT RANK() OVER (ORDER BY credit DESC) FROM customers ORDER BY id": [[2], [3], [1]],
    "SELECT name FROM customers WHERE id NOT IN (SELECT customer_id FROM orders)": [["Cy"]],
    # An order with no payment is still owed.
    "SELECT SUM(billed - COALESCE((SELECT SUM(paid) FROM payments WHERE order_id = o.id), 0)) "
    "FROM orders o": [[450]],
    # The dictionary
    "SELECT COUNT(*) FROM customers WHERE province = 'east china'": [[2]],
    "SELECT name FROM customers WHERE province <> 'East China'": [["Cy"]],
    "SELECT COUNT(*) FROM (SELECT province AS p FROM customers) t "
    "WHERE p IN ('East China', 'GD')": [[3]],
    "SELECT 国家 FROM clients WHERE clients.id = 3": [["UK"]],
    "SELECT average_bill FROM orders": [[150]],
    "SELECT c.name, AVG(o.average_bill) FROM company.orders o JOIN customers c "
    "ON c.id = o.customer_id GROUP BY c.name HAVING average_bill > 0 ORDER BY 1": [
        ["Ann", 200],
        ["Bo", 200],
    ],
    "SELECT name FROM customers WHERE is_closed = true": [["Bo"]],
    "SELECT COUNT(*) FROM customers WHERE is_closed = false": [[2]],
    # Slips with one meaning, and other dialects' functions
    'SELECT id FROM customers WHERE name = "Bo"': [[2]],
    "SELECT o.name FROM orders o JOIN customers c ON c.id = o.customer_id WHERE o.id = 3": [["Bo"]],
    "SELECT customer_id FROM orders WHERE billed > 0 AND COUNT(*) > 1 GROUP BY 1": [[1]],
    "SELECT country, COUNT(*) AS n FROM customers GROUP BY country, n ORDER BY n": [
        ["UK", 1],
        ["USA", 2],
    ],
    "SELECT COUNT(billed > 100), COUNT(price) FROM orders": [[2, 3]],
    "SELECT YEAR(ordered_on), EXTRACT(MONTH FROM ordered_on) FROM orders WHERE id = 1": [[2026, 2]],
    "SELECT STRFTIME('%Y-%m', ordered_on), DATE_FORMAT(ordered_on, '%d'), "
    "TO_CHAR(ordered_on, 'YYYY') FROM orders WHERE id = 1": [["2026-02", "27", "2026"]],
    "SELECT COUNT(*) FROM orders WHERE DATE_TRUNC('month', ordered_on) = '2026-03-01'": [[1]],
}
EXPECTED_ERRORS = {
    f"SELECT AVG(o.billed) {ORDERS_AND_PAYMENTS}": "WHERE o.id IN (SELECT payments.order_id FROM",
    f"SELECT SUM(o.billed) - SUM(p.paid) {ORDERS_AND_PAYMENTS}": "COALESCE((SELECT SUM(",
    "SELECT country FROM payments p": "country is in the table customers. Add: JOIN orders ON "
    "p.order_id = orders.id JOIN customers ON orders.customer_id = customers.id.",
    f"SELECT id {ORDERS_AND_PAYMENTS}": "Use one of: o.id, p.id.",
    "SELECT paid FROM orders o JOIN payments p ON o.customer_id = p.order_id": "Replace it with: "
    "o.id = p.order_id",
    "SELECT name FROM customers c WHERE EXISTS (SELECT 1 FROM orders o WHERE o.id = c.id)": (
        "Replace it with: o.customer_id = c.id"
    ),
    f"SELECT x.id {ORDERS_AND_PAYMENTS}": "use one of: o.id, p.id.",
    "SELECT id FROM customers WHERE name = $code": "$code has no value",
    "SELECT id FROM customers WHERE name > 'last_month'": "name is not a date",
    "SELECT id FROM orders WHERE ordered_on > DATE('last_month')": "'last_month'",
    "SELECT REPEAT(name, 9) FROM customers": "REPEAT() is not allowed",
}
ORDER_IDS_BY_CONDITION = {  # In Shanghai, orders 1 and 2 were placed in March, and 3 on April 1.
    "placed_at = 'last_month'": [1, 2],
    "placed_at > 'last_month'": [3],
    "ordered_on > 'last_month'": [3],
    "'last_month' > ordered_on": [1],
    "ordered_on <> '2026-03'": [1, 3],
    "ordered_on IN ('2026-02', 'today')": [1, 3],
    "STRFTIME('%Y-%m', ordered_on) = '上个月'": [2],
    "placed_at >= '2026-03-01' AND placed_at < '2026-04-01'": [1, 2],
    "placed_at BETWEEN '2026-03-01' AND '2026-03-31'": [1, 2],
    "placed_at BETWEEN '2026-03-01' AND '2026-04-01'": [1, 2],
    "placed_at = '2026-04-01'": [3],
    "placed_at > '2026-03-31T16:00:00Z'": [3],
    "DATE(placed_at) = '2026-03-01'": [1],
    "ordered_on = CURRENT_DATE": [3],
    "ordered_on = CURRENT_DATE - INTERVAL '1' DAY": [2],
}


@pytest.fixture
def frozen_time(monkeypatch):
    monkeypatch.setattr("tools_app.database.tools.get_reference_time", lambda caller: NOW)


def select_order_ids(conditions):
    return {
        f"SELECT id FROM orders WHERE {condition} ORDER BY id": [[n] for n in ids]
        for condition, ids in conditions.items()
    }


def test_sql_follows_the_dictionary_and_the_rules_of_measures(company_db):
    user, customers = create_shop(company_db), company_db.get_table("customers")
    customers.columns.filter(name="province").update(meanings="East China = SH, JS")
    customers.columns.filter(name="country").update(synonyms="国家")
    customers.synonyms = "clients"
    customers.save()
    metrics = company_db.get_table("orders").metrics
    metrics.create(name="average bill", formula="sum(billed) / count(*)")

    assert find_wrong_rows(user, EXPECTED_ROWS) == {}
    assert find_wrong_errors(user, EXPECTED_ERRORS) == {}
    result, _log = call_tool(
        user, "run_sql", sql=f"SELECT AVG(billed) {ORDERS_AND_PAYMENTS} WHERE paid > 0"
    )
    assert "counts a row of orders once for each matching row of payments" in result.notes[0]

    company_db.grant_table_access("reader", "customers", credit="full")
    masked_sums = [
        "SELECT SUM(credit) FROM customers",
        "SELECT AVG(COALESCE(c, 0)) FROM (SELECT credit AS c FROM customers) t",
        "WITH t AS (SELECT * FROM customers) SELECT credit * 2 FROM t",
    ]
    assert find_wrong_errors(user, dict.fromkeys(masked_sums, "credit is masked")) == {}


def test_dates_are_in_the_users_time_zone(company_db, frozen_time):
    user, conditions = create_shop(company_db, timezone="Asia/Shanghai"), ORDER_IDS_BY_CONDITION
    if company_db.engine == "postgres":  # Its own clock cannot be frozen.
        conditions = {sql: ids for sql, ids in conditions.items() if "CURRENT" not in sql}
    expected = select_order_ids(conditions) | {
        "SELECT placed_at FROM orders ORDER BY placed_at DESC LIMIT 1": [["2026-04-01 00:30:00"]],
        "SELECT MAX(placed_at) FROM orders": [["2026-04-01 00:30:00"]],
        "SELECT * FROM (SELECT placed_at FROM orders WHERE id = 3) t": [["2026-04-01 00:30:00"]],
        "SELECT EXTRACT(MONTH FROM placed_at), COUNT(*) FROM orders WHERE id < 4 GROUP BY 1 "
        "ORDER BY 1": [[3, 2], [4, 1]],
    }
    own_conversion = {
        "postgres": "placed_at AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo'",
        "mysql": "CONVERT_TZ(placed_at, 'UTC', 'Asia/Tokyo')",
        "sqlite": "DATETIME(UNIXEPOCH(placed_at), 'unixepoch', '+9 hours')",
    }[company_db.engine]
    expected[f"SELECT {own_conversion} FROM orders WHERE id = 3"] = [["2026-04-01 01:30:00"]]
    assert find_wrong_rows(user, expected) == {}
    company_db.grant_table_access("reader", "orders", "billed >= 0", price=None)
    assert find_wrong_rows(user, expected) == {}


@on_engines("mysql")
def test_row_filter_on_a_zoned_timestamp_ignores_the_users_time_zone(company_db):
    company_db.run("SET time_zone = '+00:00'", "CREATE TABLE logins (id INT, seen TIMESTAMP)")
    company_db.insert_rows("logins", [(1, "2026-02-28 20:00:00"), (2, "2026-03-01 01:00:00")])
    user = create_shop(company_db, timezone="Asia/Shanghai")
    company_db.grant_table_access("reader", "logins", "seen >= '2026-03-01'")
    assert run_sql(user, "SELECT * FROM logins") == [[2, "2026-03-01 09:00:00"]]


def test_parameters_stay_values(company_db):
    user, rng = create_shop(company_db), random.Random(5)
    sql = "SELECT name FROM customers WHERE id > $low AND (name = '$name' OR name = $name)"
    assert run_sql(user, sql, parameters={"low": -1, "name": "Bo"}) == [["Bo"]]
    assert "inside a longer string" in run_sql(user, "SELECT '%$a%'", parameters={"a": "x"})
    pieces = ["'", "\\", '"', "`", " OR 1 = 1", "--", "/*", "%s", "?", "$", "\n", "华", ";", ")"]
    for _case in range(EXAMPLE_COUNT // 2):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        sql = "SELECT $text, COUNT(*) FROM customers WHERE name = $text"
        assert run_sql(user, sql, parameters={"text": text}) == [[text, 0]]


def test_shown_sql_of_structured_queries_runs_on_the_database(company_db):
    company_db.run(
        'CREATE TABLE "Order" ("OrderID" INT PRIMARY KEY, "Group" VARCHAR(9), "Day" DATE)'
    )
    company_db.run(
        'CREATE TABLE "Order Details" ("OrderID" INT, "Unit Price" INT, '
        'FOREIGN KEY ("OrderID") REFERENCES "Order" ("OrderID"))'
    )
    company_db.insert_rows("Order", [(1, "A_b", "2026-03-01"), (2, "Axb", "2026-04-01")])
    company_db.insert_rows("Order Details", [(1, 5), (1, 2), (2, 9)])
    user = create_shop(company_db)
    filters = [make_filter("Order.Group", "contains", "a_"), make_filter("OrderID", "!=", 7)]
    details = {"table": "Order Details", "source": "Order Details", "limit": 0}
    for tool, arguments, expected_rows in [
        (
            "query_records",
            {
                "columns": ["OrderID", "Unit Price as price"],
                "filters": filters,
                "order_by": "price",
            },
            [[1, 2], [1, 5]],
        ),
        (
            "aggregate_records",
            {
                "group_by": "month(Order.Day)",
                "measures": "sum(Unit Price) as sum",
                "order_by": "-sum",
            },
            [["2026-04", 9], ["2026-03", 7]],
        ),
    ]:
        result, read_log = call_tool(user, tool, **details | arguments)
        assert result.rows == company_db.run(read_log.display_sql) == expected_rows
        assert run_sql(user, read_log.display_sql) == expected_rows


def test_common_expressions_need_no_fence_under_a_row_filter(company_db):
    user = create_shop(company_db)
    company_db.grant_table_access("reader", "orders", "billed > 0")
    fence = {"sqlite": "LIMIT -1", "postgres": "OFFSET 0", "mysql": "LIMIT 1844"}[company_db.engine]
    expected_fences = {
        "SELECT ROUND(price / billed, 1) FROM orders ORDER BY id DESC LIMIT 5": False,
        "SELECT id FROM orders WHERE ordered_on > CURRENT_DATE - INTERVAL '7' DAY": False,
        "SELECT id FROM orders WHERE ROUND(price) > 5 AND DATE(placed_at) = 'today'": False,
        "SELECT c.id, ROUND(SUM(o.price * o.billed), 2) AS total FROM orders o JOIN customers c "
        "ON c.id = o.customer_id GROUP BY c.id HAVING SUM(o.price) > 1 ORDER BY total": False,
        "SELECT id FROM orders WHERE ABS(billed) > 0": True,
        "SELECT ABS(billed) AS id FROM orders ORDER BY id": True,
        "SELECT ABS(billed) AS price FROM orders ORDER BY ROUND(price)": True,
        "SELECT COUNT(DISTINCT ABS(billed)) FROM orders": True,
        "SELECT billed FROM orders GROUP BY billed HAVING ABS(billed) > 0": True,
    }
    statements = {sql: call_tool(user, "run_sql", sql=sql)[1].sql[0] for sql in expected_fences}
    assert {sql: fence in text for sql, text in statements.items()} == expected_fences


def test_recipient_only_column_is_mailable_and_unreachable(company_db):
    user = create_shop(company_db)
    company_db.grant_table_access("reader", "customers", email="recipient")
    ann, bo = ["Ann", "****", "ann@example.com"], ["Bo", "****", "bo@example.com"]
    mailable = {
        "SELECT name, email FROM customers WHERE id < 3 ORDER BY 1": [ann, bo],
        "SELECT DISTINCT name, email FROM customers c JOIN orders o ON o.customer_id = c.id "
        "ORDER BY 1": [ann, bo],
        "SELECT country, email FROM customers GROUP BY country, email ORDER BY 1": [
            ["UK", "****", "cy@example.com"],
            ["USA", "****", None],
        ],
        "WITH t AS (SELECT *, RANK() OVER (ORDER BY credit) AS n FROM customers) "
        "SELECT * FROM (SELECT name, email FROM t WHERE n = 1) u": [ann],
    }
    assert find_wrong_rows(user, mailable) == {}
    result, _log = call_tool(user, "run_sql", sql="SELECT name, email AS mail FROM customers")
    assert (result.columns, result.recipient_columns) == (["name", "mail"], ["mail"])

    quote = "`" if company_db.engine == "mysql" else '"'
    for sql in [
        "SELECT email, name FROM customers ORDER BY 3 DESC",
        "SELECT email, name FROM customers ORDER BY (3) DESC",
        'SELECT email, c."address@4", 1 AS "address@4" FROM customers c',
        'SELECT email, t."@1", 1 AS "@1" FROM (SELECT email FROM customers) t',
        "WITH t AS (SELECT email FROM customers) SELECT t.email, b FROM t, t AS u (a, b)",
        "WITH t AS (SELECT email FROM customers) SELECT * FROM t NATURAL JOIN t u",
        "WITH t AS (SELECT email FROM customers) SELECT email, (SELECT * FROM t LIMIT 1) FROM t",
        "SELECT email, JSON_AGG(c.*) FROM customers c GROUP BY email",
    ]:
        result, _log = call_tool(user, "run_sql", sql=sql.replace('"', quote))
        visible = [row[: len(result.columns)] for row in getattr(result, "rows", ())]
        assert "example.com" not in str(visible or result), sql
        assert "ORDER BY" not in sql or not getattr(result, "recipient_columns", None), sql


def test_empty_result_names_the_nearest_values_that_the_user_may_read(company_db):
    user = create_shop(company_db)
    sql = "SELECT COUNT(*) FROM customers WHERE country = 'United States'"
    hint = "No customers.country matches 'United States'. The nearest stored values: 'USA'"
    assert call_tool(user, "run_sql", sql=sql)[0].notes == [f"{hint}, 'UK'."]
    company_db.grant_table_access("reader", "customers", "id < 3")
    filters = make_filter("country", "=", "United States")
    assert call_tool(user, "query_records", table="customers", filters=filters)[0].notes == [
        f"{hint}."
    ]
    sql = "SELECT id FROM customers WHERE country = 'USA' AND id = 9"
    assert call_tool(user, "run_sql", sql=sql)[0].notes == []


@on_engines("sqlite")
def test_table_names_decide_the_source(company_db, tmp_path):
    user = create_shop(company_db)
    with create_temporary_database("sqlite", tmp_path) as other_db:
        other_db.run("CREATE TABLE customers (id INT)", "CREATE TABLE staff (id INT)")
        other_db.register_source("hr", allowed_role="reader")
        expected = {f"SELECT COUNT(*) FROM {name}": [[0]] for name in ("staff", "hr.customers")}
        assert find_wrong_rows(user, {"SELECT COUNT(*) FROM orders": [[4]]}) == {}
        assert {sql: call_tool(user, "run_sql", sql=sql)[0].rows for sql in expected} == expected
        assert "Several sources" in run_sql(user, "SELECT id FROM customers")
        assert "no source “payroll”" in run_sql(user, "SELECT id FROM staff", source="payroll")
    assert "Add GROUP BY name" in run_sql(user, "SELECT name, COUNT(*) FROM company.customers")


@on_engines("sqlite")
def test_result_says_what_was_counted_and_filtered(company_db, frozen_time):
    user = create_shop(company_db)
    sql = (
        "SELECT c.name, SUM(o.billed) AS total FROM orders o JOIN customers c ON c.id = "
        "o.customer_id AND c.country <> 'UK' WHERE ordered_on = 'last_month' GROUP BY 1 "
        "HAVING COUNT(*) > 1 ORDER BY total DESC LIMIT 3"
    )
    assert call_tool(user, "run_sql", sql=sql)[1].description == (
        "Name, total billed from orders, customers, where ordered on is on or after 2026-02-01 and "
        "ordered on is before 2026-03-01 and country is not “UK”, for each name, keeping those "
        "where number of rows is over 1, highest total first, at most 3."
    )
    filters = [make_filter("billed", ">", 5), make_filter("customer.name", "contains", "an")]
    assert call_tool(user, "aggregate_records", table="orders", filters=filters)[1].description == (
        "Number of rows from orders, customers, where billed is over 5 and name contains “an”."
    )
