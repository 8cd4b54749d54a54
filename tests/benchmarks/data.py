"""Measure the overhead of the data policy on a million rows, compared with plain SQL.

    uv run python -m tests.benchmarks.data [sqlite] [postgres] [mysql]

A governed query goes through the executor: grant check, validation, a row filter on the user's
region, a mask, the stored result and the audit entry. The baseline is equivalent plain SQL on a
persistent connection. CPU time covers only this process; on PostgreSQL and MySQL, the database's
work, including the cost of an unused index, appears in the wall time.
"""

import asyncio
import os
import sys
import tempfile
import time

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()


from agentplatform.hosting.bootstrap import prepare_site  # noqa: E402
from tests.benchmarks.baselines import print_table  # noqa: E402
from tests.support.bulk_data import create_ledger_table, fill_ledger_table  # noqa: E402
from tests.support.databases import ENGINES, create_temporary_database, create_user  # noqa: E402
from tools_app.access.caller import Caller  # noqa: E402
from tools_app.execution.executor import execute_tool  # noqa: E402

RUN_COUNT = 200
EAST_ROWS_SQL = "FROM ledger WHERE region = 'east'"


def build_cases(n):
    """Return {name: (tool, arguments, SQL)}. Values vary with `n`, to defeat statement caches."""
    key, customer = 4000 * n, 200 * n
    customer_filters = [{"column": "customer", "op": "=", "value": customer}]
    join = "FROM ledger a JOIN ledger b ON b.id = a.customer WHERE a.id = "
    return {
        "One record": (
            "get_record",
            {"table": "ledger", "id": key},
            f"SELECT * {EAST_ROWS_SQL} AND id = {key}",
        ),
        "20 rows by index": (
            "query_records",
            {"table": "ledger", "filters": customer_filters},
            f"SELECT * {EAST_ROWS_SQL} AND customer = {customer} ORDER BY id",
        ),
        "A total by index": (
            "aggregate_records",
            {"table": "ledger", "filters": customer_filters, "measures": "sum(amount)"},
            f"SELECT SUM(amount) {EAST_ROWS_SQL} AND customer = {customer}",
        ),
        "A join in run_sql": (
            "run_sql",
            {"sql": f"SELECT b.amount {join}{key}"},
            f"SELECT b.amount {join}{key} AND a.region = 'east' AND b.region = 'east'",
        ),
    }


async def run_governed_query(user, tool, arguments):
    call = await execute_tool(Caller(user, "api"), tool, arguments)
    assert call.status == "ok", call.error
    return call


def measure_cpu_and_wall_ms(function, run_count):
    cpu, wall = time.process_time(), time.perf_counter()
    for n in range(1, run_count + 1):
        function(n)
    return (time.process_time() - cpu) * 1000 / run_count, (
        time.perf_counter() - wall
    ) * 1000 / run_count


def measure_queries(database, user, runner):
    for name in build_cases(0):

        def query_governed(n, name=name):
            return runner.run(run_governed_query(user, *build_cases(n)[name][:2])).result.rows

        def query_baseline(n, name=name):
            return database.run(build_cases(n)[name][2])

        assert len(query_governed(0)) == len(query_baseline(0)) > 0
        # Warm the page cache for both measurements.
        measure_cpu_and_wall_ms(query_baseline, RUN_COUNT)
        (cpu, wall) = measure_cpu_and_wall_ms(query_governed, RUN_COUNT)
        (baseline_cpu, baseline_wall) = measure_cpu_and_wall_ms(query_baseline, RUN_COUNT)
        yield {
            "Engine": database.engine,
            "Query": name,
            "CPU ms": cpu,
            "Bare CPU ms": baseline_cpu,
        } | {
            "Extra CPU ms": cpu - baseline_cpu,
            "Extra wall ms": wall - baseline_wall,
        }


def measure_engines(engines, measure, alter_ledger):
    user = create_user("kim", region="east")
    for engine in engines:
        with (
            tempfile.TemporaryDirectory() as directory,
            create_temporary_database(engine, directory) as database,
        ):
            create_ledger_table(database)
            fill_ledger_table(database, 1_000_000)
            alter_ledger(database)
            database.register_source()
            database.grant_table_access("kim", "ledger", "region = user.region", phone="partial")
            with asyncio.Runner() as runner:
                yield from measure(database, user, runner)
            database.source.delete()


def run_benchmark(measure, alter_ledger=lambda database: None):
    prepare_site()
    available_engines = [
        e for e in ENGINES if e == "sqlite" or f"TEST_{e.upper()}_URL" in os.environ
    ]
    print_table(measure_engines(sys.argv[1:] or available_engines, measure, alter_ledger))


def main():
    run_benchmark(measure_queries)


if __name__ == "__main__":
    main()
