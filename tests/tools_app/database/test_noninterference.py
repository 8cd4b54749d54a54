"""Two databases that differ only in hidden data must give a user identical outcomes.

An outcome includes the order of rows, the spelling of each cell and any error. The hidden column
`salary` is indexed, hidden rows make the view fail, and the two copies are stored in different
physical orders.
"""

import random

import pytest

from tests.support.databases import create_temporary_database, create_user
from tests.tools_app.database.conftest import call_directly, make_filter
from tests.tools_app.database.test_differential import SOAK_SEEDS

NAMES = ["ann", "Ann", "ANN", "bo", "Bo", None]
TABLES = ["staff", "keyless", "directory", "prices"]
OVERFLOW_SQL = "ABS(-9223372036854775807 - (dept_id - 1) * (dept_id - 2))"  # In department 3.
SQL_TEMPLATES = [
    "SELECT id FROM {table}",
    "SELECT * FROM {table} LIMIT 3",
    "SELECT id FROM {table} WHERE dept_id = {n}",
    "SELECT id, name FROM {table} ORDER BY dept_id DESC LIMIT 4",
    "SELECT name FROM {table} ORDER BY name",
    "SELECT DISTINCT name FROM {table}",
    "SELECT DISTINCT dept_id FROM {table}",
    "SELECT name, COUNT(*) FROM {table} GROUP BY name",
    "SELECT dept_id, COUNT(*), MAX(name) FROM {table} GROUP BY dept_id",
    "SELECT dept_id, SUM(id) FROM {table} GROUP BY 1",
    "SELECT dept_id, id FROM {table} GROUP BY dept_id",
    "SELECT {concat} FROM {table}",
    "SELECT {concat} FROM {table} WHERE dept_id = {n}",
    "SELECT id, ROW_NUMBER() OVER () FROM {table}",
    "SELECT id, LAG(id) OVER (ORDER BY dept_id) FROM {table} ORDER BY id",
    "SELECT (SELECT id FROM {table} WHERE dept_id = {n} LIMIT 1)",
    "SELECT id FROM {table} UNION ALL SELECT dept_id FROM {table}",
    "SELECT a.id, b.id FROM {table} a JOIN staff b ON a.dept_id = b.dept_id LIMIT 9",
    "SELECT d.id, a.id FROM depts d LEFT JOIN {table} a ON a.dept_id = d.id",
    "SELECT EXISTS (SELECT 1 FROM {table} WHERE id = {n} "
    "OR ABS(-9223372036854775807 - (2 - id)) > 0)",
    "SELECT UPPER(a.name), ROUND(d.id) FROM {table} a JOIN depts d ON d.id = a.dept_id LIMIT 5",
    "SELECT LENGTH(name), ROUND(SUM(id) / COUNT(*), 1) FROM {table} GROUP BY 1 HAVING COUNT(*) > 1",
    "SELECT {overflow} FROM {table} WHERE LOWER(name) LIKE '%'",
    "SELECT MAX({overflow}) FROM {table} WHERE ROUND(id) > {n}",
    "SELECT {overflow} AS id FROM {table} ORDER BY id LIMIT 1",
    "SELECT id FROM prices WHERE id > {id} AND price > 0",
]


def generate_rows(visible_rng, hidden_rng):
    """Departments 1 and 2 are visible. Every hidden row makes `prices.price` fail."""
    rows = [
        (n, visible_rng.randint(1, 2), visible_rng.choice(NAMES), 0, hidden_rng.randint(1, 999))
        for n in range(1, 30, 2)
    ]
    rows += [
        (n, 3, "x", 1, n) for n in hidden_rng.sample(range(2, 40, 2), hidden_rng.randint(1, 4))
    ]
    return hidden_rng.sample(rows, len(rows))


def create_company(database, role, rows):
    name_type = "TEXT COLLATE NOCASE" if database.engine == "sqlite" else "VARCHAR(9)"
    columns = f"dept_id INT, name {name_type}, flaw BIGINT, salary INT"
    database.run(
        "CREATE TABLE depts (id INT PRIMARY KEY, is_open INT)",
        "INSERT INTO depts VALUES (1, 1), (2, 1), (3, 0)",
        f"CREATE TABLE staff (id INT PRIMARY KEY, {columns})",
        f"CREATE TABLE keyless (id INT, {columns})",
        "CREATE VIEW directory AS SELECT id, dept_id, name FROM staff",
        "CREATE VIEW prices AS SELECT id, dept_id, name, ABS(-9223372036854775807 - flaw) AS price "
        "FROM staff",
    )
    for table in TABLES[:2]:
        database.insert_rows(table, rows)
        database.run(
            f"CREATE INDEX {table}_a ON {table} (salary, id, name, dept_id)",
            f"CREATE INDEX {table}_b ON {table} (dept_id, salary, id)",
        )
    database.register_source(role)
    database.grant_table_access(role, "depts")
    for table in TABLES:
        database.get_table(table).relations.create(
            name="dept",
            columns=["dept_id"],
            target=database.get_table("depts"),
            target_columns=["id"],
        )


def generate_calls(rng, engine):
    concat = "STRING_AGG(id::text, ',')" if engine == "postgres" else "GROUP_CONCAT(id)"
    for table in TABLES:
        for template in SQL_TEMPLATES:
            values = {"n": rng.randint(1, 2), "id": rng.randint(1, 40), "overflow": OVERFLOW_SQL}
            yield "run_sql", {"sql": template.format(table=table, concat=concat, **values)}
        for filters in ([], [make_filter("dept_id", "=", 1)]):
            query = {"table": table, "filters": filters}
            yield "query_records", query | {"columns": "id"}
            yield "query_records", query | {"columns": "name", "order_by": "name desc", "limit": 6}
            yield (
                "query_records",
                query | {"columns": ["dept.is_open", "name"], "limit": 3, "page": 2},
            )
            yield "aggregate_records", query | {"group_by": "name"}
            yield "aggregate_records", query | {"measures": ["min(name)", "max(name)"]}
            yield "aggregate_records", query | {"measures": "max(name)", "group_by": "dept.id"}
    for minimum_id in range(20, 40, 2):
        filters = [make_filter("id", ">", minimum_id), make_filter("price", ">", 0)]
        yield "query_records", {"table": "prices", "filters": filters}


@pytest.mark.parametrize("seed", [0, *SOAK_SEEDS])
def test_outcomes_do_not_depend_on_hidden_data(company_db, tmp_path, seed):
    with create_temporary_database(company_db.engine, tmp_path) as other_db:
        databases = {"first": company_db, "second": other_db}
        for role, database in databases.items():
            rows = generate_rows(random.Random(seed), random.Random(f"{role} {seed}"))
            create_company(database, role, rows)
        users = list(map(create_user, databases))
        masks = random.Random(seed).choice([{"salary": None}, {"salary": "full"}]) | {"flaw": None}
        outcomes = []
        for row_filter in ("dept.is_open = 1", "dept_id < 3"):
            for role, database in databases.items():
                for table in TABLES:
                    table_masks = masks if table in TABLES[:2] else {}
                    database.grant_table_access(role, table, row_filter, **table_masks)
            for tool, arguments in generate_calls(random.Random(seed), company_db.engine):
                first, second = (call_directly(user, tool, **arguments) for user in users)
                assert repr(first) == repr(second), (row_filter, arguments)
                outcomes.append(first)
    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    assert len(errors) < len(outcomes) / 10, errors
