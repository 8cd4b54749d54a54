"""A small shop, with the cases in which plain SQL gives a misleading answer."""

from datetime import UTC, datetime

from tests.support.databases import create_user
from tools_app.access.caller import Caller
from tools_app.definitions.registry import registry
from tools_app.exceptions import ToolError
from tools_app.json_values import to_json_value

NOW = datetime(2026, 3, 31, 17, tzinfo=UTC)  # Already April 1 in Shanghai.


def create_shop(database, **attributes):
    """Return a user who may read all of the shop. Its timestamps are stored in UTC."""
    timestamp = "TIMESTAMP" if database.engine == "postgres" else "DATETIME"
    database.run(
        "CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(20), country VARCHAR(20), "
        "province VARCHAR(2), email VARCHAR(30), credit INT, is_closed VARCHAR(5))",
        "CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, billed INT, "
        f"price DECIMAL(9, 2), placed_at {timestamp}, ordered_on DATE, shipped_on DATE, "
        "FOREIGN KEY (customer_id) REFERENCES customers (id))",
        "CREATE TABLE payments (id INT PRIMARY KEY, order_id INT, paid INT, "
        "FOREIGN KEY (order_id) REFERENCES orders (id))",
    )
    database.insert_rows(
        "customers",
        [
            (1, "Ann", "USA", "SH", "ann@example.com", 10, "False"),
            (2, "Bo", "USA", "JS", "bo@example.com", None, "True"),
            (3, "Cy", "UK", "GD", "cy@example.com", 30, "False"),
        ],
    )
    database.insert_rows(
        "orders",
        [
            (1, 1, 100, "1404.85", "2026-02-28 17:00:00", "2026-02-27", "2026-03-02"),
            (2, 1, 300, "1404.85", "2026-03-31 15:00:00", "2026-03-31", "2026-04-01"),
            (3, 2, 200, "1404.86", "2026-03-31 16:30:00", "2026-04-01", None),
            (4, None, 0, None, None, None, None),
        ],
    )
    database.insert_rows("payments", [(1, 1, 60), (2, 1, 40), (3, 2, 50)])
    database.register_source(allowed_role="reader", timezone="UTC")
    return create_user("reader", **attributes)


def call_tool(user, tool, **arguments):
    """Return the tool's `Rows` with JSON cells and the caller's read log, or the error's text."""
    caller, spec = Caller(user, "api"), registry[tool]
    try:
        result = spec.function(**spec.bind_arguments(caller, arguments))
    except ToolError as error:
        return str(error), caller.read_log
    result.rows = [
        [float(cell) if hasattr(cell, "quantize") else to_json_value(cell) for cell in row]
        for row in result.rows
    ]
    return result, caller.read_log


def run_sql(user, sql, **arguments):
    """Return the rows or the error's text, and check that the SQL shown gives the same rows."""
    result, read_log = call_tool(user, "run_sql", sql=sql, **arguments)
    if isinstance(result, str):
        return result
    shown_result, _read_log = call_tool(user, "run_sql", sql=read_log.display_sql)
    assert getattr(shown_result, "rows", shown_result) == result.rows, read_log.display_sql
    return result.rows


def find_wrong_rows(user, expected_by_sql):
    outcomes = {sql: run_sql(user, sql) for sql in expected_by_sql}
    return {sql: rows for sql, rows in outcomes.items() if rows != expected_by_sql[sql]}


def find_wrong_errors(user, expected_by_sql):
    outcomes = {sql: str(run_sql(user, sql)) for sql in expected_by_sql}
    return {sql: text for sql, text in outcomes.items() if expected_by_sql[sql] not in text}
