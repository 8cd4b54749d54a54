"""Compare `run_sql` with the structured tools on a million rows, under a row filter and a mask.

    uv run python -m tests.benchmarks.raw_sql [sqlite] [postgres] [mysql]

Values vary between runs, so `run_sql` parses and rewrites a new statement each time.
"""

from datetime import date, timedelta

from tests.benchmarks import data
from tests.benchmarks.site import format_ratio

RUN_COUNT = 100
DAY_EXPRESSIONS = {
    "sqlite": "DATE('now', -(id / 200) || ' days')",
    "postgres": "CURRENT_DATE - id / 200",
    "mysql": "CURRENT_DATE - INTERVAL (id DIV 200) DAY",
}


def build_cases(n):
    """Return {name: (SQL, the structured tool, its arguments)}."""
    day = date.today() - timedelta(days=n + 2)
    return {
        "Lookup, with ROUND": (
            f"SELECT id, ROUND(amount) FROM ledger WHERE customer = {200 * n}",
            "query_records",
            {"filters": [{"column": "customer", "op": "=", "value": 200 * n}]},
        ),
        "Top N, with ROUND": (
            f"SELECT id, ROUND(amount) FROM ledger ORDER BY id DESC LIMIT {n + 1}",
            "query_records",
            {"columns": ["id", "amount"], "order_by": "id desc", "limit": n + 1},
        ),
        "Total since a computed date": (
            "SELECT ROUND(SUM(amount), 2) FROM ledger "
            f"WHERE day >= CURRENT_DATE - INTERVAL '{n + 2}' DAY",
            "aggregate_records",
            {
                "measures": "sum(amount)",
                "filters": [{"column": "day", "op": ">=", "value": str(day)}],
            },
        ),
    }


def add_day_column(database):
    database.run(
        "ALTER TABLE ledger ADD day DATE",
        f"UPDATE ledger SET day = {DAY_EXPRESSIONS[database.engine]}",
        "CREATE INDEX by_day ON ledger (day)",
        postgres=["VACUUM ANALYZE"],
    )


def measure_queries(database, user, runner):
    for name in build_cases(0):

        def query_sql(n, name=name):
            arguments = {"sql": build_cases(n)[name][0]}
            return runner.run(data.run_governed_query(user, "run_sql", arguments)).result.rows

        def query_structured(n, name=name):
            _sql, tool, arguments = build_cases(n)[name]
            arguments = arguments | {"table": "ledger"}
            return runner.run(data.run_governed_query(user, tool, arguments)).result.rows

        assert len(query_sql(0)) == len(query_structured(0)) > 0
        data.measure_cpu_and_wall_ms(query_structured, RUN_COUNT)  # Warms the page cache.
        sql_ms, structured_ms = (
            data.measure_cpu_and_wall_ms(query, RUN_COUNT)[1]
            for query in (query_sql, query_structured)
        )
        yield {
            "Engine": database.engine,
            "Query": name,
            "run_sql ms": sql_ms,
            "Structured ms": structured_ms,
            "Ratio": format_ratio(sql_ms, structured_ms),
        }


def main():
    data.run_benchmark(measure_queries, add_day_column)


if __name__ == "__main__":
    main()
