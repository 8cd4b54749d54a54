"""The gold queries of public text-to-SQL data sets return the same rows through `run_sql`."""

import json
from collections import Counter
from datetime import datetime
from decimal import Decimal
from itertools import groupby

import pytest

from tests.support.databases import SourceDatabase, create_temporary_database, create_user
from tests.support.prerequisites import get_dataset_path
from tools_app.access.caller import Caller
from tools_app.database.adapters import get_adapter
from tools_app.database.tools import run_sql
from tools_app.exceptions import ToolError

pytestmark = pytest.mark.full


def load_questions_by_database(name):
    lines = get_dataset_path(f"{name}/questions.jsonl").read_text(encoding="utf-8").splitlines()
    return groupby(sorted(map(json.loads, lines), key=lambda q: q["db"]), lambda q: q["db"])


def normalize_cell(cell):
    if isinstance(cell, datetime):
        return str(cell.replace(tzinfo=None))  # Both the session and the user are in UTC.
    if isinstance(cell, Decimal):
        return cell  # Equal whatever its trailing zeros.
    # The database's own sums and averages of a `real` column have only single precision.
    return float(f"{cell:.6g}") if isinstance(cell, float) else str(cell)


def normalize_rows(rows):
    return Counter(tuple(map(normalize_cell, row)) for row in rows)


def grant_all_tables(database, name, fenced):
    """Grant every table. With `fenced`, add an always-true row filter so that fences apply."""
    database.register_source(name, allowed_role="reader", row_cap=100_000, time_limit=30)
    for table in database.source.tables.all() if fenced else ():
        column = table.columns.first().name
        database.grant_table_access(
            "reader", table.label, f'"{column}" IS NULL OR "{column}" IS NOT NULL'
        )


def find_mismatches(database, name, user, queries):
    if database.engine == "postgres":  # Decode intervals and padded text as `run_sql` does.
        get_adapter(database.url).configure_connection(
            database.connection.connection.dbapi_connection
        )
    for sql in queries:
        try:
            actual_rows = run_sql(Caller(user, "api"), sql, name).rows
            mismatch = (
                normalize_rows(actual_rows) != normalize_rows(database.run(sql)) and "rows differ"
            )
        except ToolError as error:
            mismatch = str(error)
        if mismatch:
            yield f"{mismatch}: {sql}"


@pytest.mark.parametrize("fenced", [False, True])
def test_spider_gold_queries_return_expected_rows(site, fenced):
    user, mismatches, query_count = create_user("reader"), [], 0
    for name, group in load_questions_by_database("spider"):
        queries = [question["sql_standard"] for question in group]
        with SourceDatabase(
            "sqlite", f"sqlite:///{get_dataset_path(f'spider/{name}.sqlite')}"
        ) as database:
            grant_all_tables(database, name, fenced)
            mismatches += find_mismatches(database, name, user, queries)
        query_count += len(queries)
    assert (mismatches, query_count) == ([], 486)


@pytest.mark.parametrize("fenced", [False, True])
def test_sql_eval_gold_queries_return_expected_rows(site, tmp_path, fenced):
    user, mismatches, query_count = create_user("reader"), [], 0
    for name, group in load_questions_by_database("sql-eval"):
        # `/` keeps the fraction in `run_sql`, and one gold query truncates minutes with it.
        queries = [question["sql"].replace("_time) / 60", "_time) / 60.0") for question in group]
        with create_temporary_database("postgres", tmp_path) as database:
            database.run(get_dataset_path(f"sql-eval/{name}.sql").read_text(encoding="utf-8"))
            database.run("SET timezone = 'UTC'", "SET intervalstyle = 'postgres'")
            grant_all_tables(database, name, fenced)
            mismatches += find_mismatches(database, name, user, queries)
        query_count += len(queries)
    assert (mismatches, query_count) == ([], 167)
