"""A refused query's error proposes a corrected one, which uses only what the user may read."""

import random

from tests.conftest import EXAMPLE_COUNT
from tests.tools_app.database.conftest import on_engines
from tests.tools_app.database.shop import call_tool, create_shop, run_sql

MARKER = "Corrected query: "
ROWS_AFTER_CORRECTION = {
    # A missing join, also when it would make `id` ambiguous
    "SELECT id FROM payments WHERE country = 'USA' AND billed > 100": [[3]],
    "SELECT c.name FROM orders o WHERE o.id = 3": [["Bo"]],
    "SELECT paid FROM customers c JOIN payments p ON p.customer_id = c.id WHERE paid < 50": [[40]],
    # A similar name
    "SELECT customer_name FROM customers WHERE id = 1": [["Ann"]],
    "SELECT customer FROM orders WHERE id = 3": [[2]],
    # Wrong keys
    "SELECT COUNT(*) FROM customers c JOIN orders o ON o.id = c.id WHERE name = 'Ann'": [[2]],
    "SELECT name FROM customers WHERE id NOT IN (SELECT id FROM orders)": [["Cy"]],
    "SELECT name FROM customers c WHERE c.id NOT IN (SELECT c.id FROM orders)": [["Cy"]],
    "SELECT name FROM customers WHERE customer_id NOT IN (SELECT customer_id FROM orders)": [
        ["Cy"]
    ],
    # Totals
    "SELECT customer_id FROM orders WHERE COUNT(*) > 1": [[1]],
    "SELECT country FROM customers ORDER BY COUNT(*) DESC LIMIT 1": [["USA"]],
    "SELECT SUM(billed) FROM orders o JOIN payments p ON p.order_id = o.id": [[400]],
}


def run_correction(user, sql):
    result, _log = call_tool(user, "run_sql", sql=sql)
    text = result if isinstance(result, str) else " ".join(result.notes)
    return run_sql(user, text.partition(MARKER)[2]) if MARKER in text else text


def test_corrected_query_gives_the_intended_rows(company_db):
    user = create_shop(company_db)
    assert {
        sql: run_correction(user, sql) for sql in ROWS_AFTER_CORRECTION
    } == ROWS_AFTER_CORRECTION
    both = "SELECT order_id FROM payments WHERE paid = 60 AND paid = 40"
    assert run_sql(user, both) == [] and run_correction(user, both) == [[1]]
    for sql in [
        "SELECT net_billed FROM orders",
        "SELECT id FROM orders WHERE price = MAX(price)",
        "SELECT id FROM orders WHERE id IN (SELECT FROM payments)",
    ]:
        assert MARKER not in run_sql(user, sql)


@on_engines("postgres")
def test_column_that_is_missing_from_group_by_is_added(company_db):
    user = create_shop(company_db)
    sql = "SELECT name, country, COUNT(*) FROM customers WHERE id = 3 GROUP BY name"
    assert run_correction(user, sql) == [["Cy", "UK", 1]]
    assert run_sql(user, sql.replace("BY name", "BY id")) == [["Cy", "UK", 1]]


@on_engines("sqlite")
def test_joins_are_found_through_bridges_shared_keys_and_column_names(company_db):
    company_db.run(
        "CREATE TABLE tags (id INT PRIMARY KEY, tag TEXT)",
        "CREATE TABLE tagged (tag_id INT REFERENCES tags, customer_id INT REFERENCES customers)",
        "CREATE TABLE visits (id INT, customer_id INT, city_name TEXT)",
        "CREATE TABLE geography (city_name TEXT, region TEXT, paid INT)",
        "INSERT INTO tags VALUES (1, 'key')",
        "INSERT INTO tagged VALUES (1, 2)",
        "INSERT INTO visits VALUES (7, 3, 'Leeds')",
        "INSERT INTO geography VALUES ('Leeds', 'North', 40)",
    )
    user = create_shop(company_db)
    expected = {
        "SELECT name FROM customers c JOIN tags t ON t.id = c.id": [["Bo"]],
        "SELECT billed FROM orders o JOIN tagged t ON o.id = t.customer_id": [[200]],
        "SELECT name, region FROM visits": [["Cy", "North"]],
    }
    assert {sql: run_correction(user, sql) for sql in expected} == expected
    assert MARKER not in run_sql(user, "SELECT region FROM payments")  # `paid` is not a key.
    # A guessed join is advice, so it refuses nothing.
    assert run_sql(user, "SELECT name FROM customers c JOIN visits v ON v.id = c.id") == []


@on_engines("sqlite")
def test_random_slips_get_a_valid_correction_or_none_and_reveal_nothing(company_db):
    user, rng = create_shop(company_db), random.Random(9)
    company_db.grant_table_access("reader", "customers", credit=None)
    company_db.grant_table_access("reader", "payments", order_id="full")
    names = ["id", "name", "credits", "paid", "customer_id", "order", "billed", "country"]
    shapes = [
        "SELECT {} FROM {} a WHERE {} NOT IN (SELECT {} FROM {} b)",
        "SELECT {}, COUNT(*) FROM {} a JOIN orders b ON {} = {} JOIN {} c ON a.id = c.id",
        "SELECT SUM({}) FROM {} a WHERE EXISTS (SELECT 1 FROM orders b WHERE {} = {}) -- {}",
    ]
    corrected_count = 0
    for _case in range(EXAMPLE_COUNT * 3):
        columns = [rng.choice(["", "a.", "b.", "x."]) + rng.choice(names) for _ in range(3)]
        tables = rng.choices(["customers", "orders", "payments"], k=2)
        sql = rng.choice(shapes).format(columns[0], tables[0], *columns[1:], tables[1])
        error, _log = call_tool(user, "run_sql", sql=sql)
        if isinstance(error, str) and (corrected := error.partition(MARKER)[2]):
            corrected_count += 1
            assert "credit" not in corrected and "JOIN payments ON" not in corrected, sql
            assert isinstance(run_sql(user, corrected), list), (sql, corrected)
    assert corrected_count
