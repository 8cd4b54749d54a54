"""Differential test: a query under a policy must behave as on a copy of only the permitted data.

The copy is computed here in Python and shares no code with the policy implementation. Errors are
compared too, because an error caused by a hidden row would leak that row's data.
"""

import os
import random
import re
from decimal import Decimal

import pytest

from tests.conftest import EXAMPLE_COUNT
from tests.support.databases import create_temporary_database, create_user
from tools_app.access.caller import Caller
from tools_app.database.models import TableAccessRule
from tools_app.definitions.registry import registry
from tools_app.exceptions import ToolError

POLICY_COUNT, QUERIES_PER_POLICY = EXAMPLE_COUNT // 25, 60
SEED_COUNT = int(os.environ.get("TEST_SEEDS", 3))
SOAK_SEEDS = [pytest.param(seed, marks=pytest.mark.full) for seed in range(1, SEED_COUNT)]
COLUMNS = {
    "people": {"id": "INT", "name": "VARCHAR(20)", "region": "VARCHAR(20)", "pay": "INT"},
    "sales": {"id": "INT", "person_id": "INT", "note": "VARCHAR(20)", "amount": "INT"},
}
TEXT_VALUES = ["east", "west", "East", "13812345678", "ab", "7", None]
FILTERS = {
    "people": {
        "": lambda row, people: True,
        "region = user.region": lambda row, people: row["region"] == "east",
        "region != 'west' AND pay < 6": lambda row, people: (
            row["region"] != "west" and (row["pay"] or 0) < 6 and row["pay"] is not None
        ),
        "NOT (pay IN (1, 2, 3) OR name IS NULL)": lambda row, people: (
            row["pay"] not in (1, 2, 3) and row["name"] is not None
        ),
        "pay > 0 OR region != user.absent": lambda row, people: False,
    },
    "sales": {
        "": lambda row, people: True,
        "amount >= 4": lambda row, people: (row["amount"] or 0) >= 4,
        "person.region = user.region": lambda row, people: (
            people.get(row["person_id"], {}).get("region") == "east"
        ),
    },
}
SQL_TEMPLATES = [
    "SELECT * FROM people WHERE {p} {op} {v}",
    "SELECT id FROM people WHERE 10 / (pay - {n}) > 1",
    "SELECT id FROM people WHERE id = {n} AND ABS(-9223372036854775807 - (pay = {m})) > 0",
    "SELECT id FROM people WHERE id = {n} "
    "AND CASE WHEN pay = {m} THEN EXP(1000 + pay) ELSE 1 END > 0",
    "SELECT id FROM sales "
    "WHERE ABS(-9223372036854775807 - CASE WHEN amount = {n} THEN 1 ELSE 0 END) > 0",
    "SELECT id FROM sales WHERE 10 / (amount - {n}) > 1",
    "SELECT {p}, COUNT(*) FROM people GROUP BY 1",
    "SELECT COUNT(DISTINCT {p}), MAX({p}) FROM people WHERE name LIKE '138%'",
    "SELECT p.{p}, s.{s} FROM people p JOIN sales s ON s.person_id = p.id WHERE s.amount {op} {n}",
    "SELECT p.id, s.id FROM people p LEFT JOIN sales s ON s.person_id = p.id "
    "WHERE p.pay + 0 > 1 AND s.id IN (1, {n}, {m})",
    "SELECT id FROM people WHERE name = region "
    "OR id IN (SELECT person_id FROM sales WHERE amount > {n})",
    "SELECT id, (SELECT SUM(amount) FROM sales WHERE person_id = people.id) AS sold FROM people",
    "WITH sales AS (SELECT * FROM people) SELECT {p} FROM sales WHERE id > {n}",
    "SELECT MAX(p.{p}) FROM sales s LEFT JOIN people p ON p.id = s.person_id WHERE s.id = {n}",
    "SELECT name FROM people UNION SELECT note FROM sales",
    "SELECT id, RANK() OVER (ORDER BY {p}) AS place FROM people",
]


def generate_data(rng):
    def generate_number():
        return rng.choice([*range(9), None])

    people = [
        (n, rng.choice(TEXT_VALUES), rng.choice([*TEXT_VALUES[:3], None]), generate_number())
        for n in range(1, 13)
    ]
    sales = [
        (n, rng.choice([*range(1, 13), None]), rng.choice(TEXT_VALUES), generate_number())
        for n in range(1, 25)
    ]
    return {"people": people, "sales": sales}


def create_tables(database, columns, data):
    database.run("DROP TABLE IF EXISTS sales", "DROP TABLE IF EXISTS people")
    for table, kinds in columns.items():
        database.run(f"CREATE TABLE {table} ({', '.join(f'{c} {k}' for c, k in kinds.items())})")
        database.run(f"CREATE INDEX {table}_id ON {table} (id)")
        database.insert_rows(table, data[table])
    database.register_source(name=database.url[-12:].replace(".", ""))
    sales, people = database.get_table("sales"), database.get_table("people")
    sales.relations.update_or_create(
        name="person", columns=["person_id"], target=people, target_columns=["id"]
    )


def apply_masks(value, masks):
    if "clear" in masks:
        return value
    if "partial" in masks and len(value or "") >= 2:
        return f"{value[:3]}****{value[-4:]}" if len(value) >= 11 else f"{value[0]}****"
    return "****" if masks else None


def generate_rules(rng, table):
    def choose_mask(column, kind):
        text_masks = ["partial", "full", "recipient"] * (kind != "INT")
        return "clear" if column == "id" else rng.choice(["clear", "clear", None, *text_masks])

    return [
        (
            rng.choice(list(FILTERS[table])),
            {c: choose_mask(c, kind) for c, kind in COLUMNS[table].items()},
        )
        for _role in range(rng.randint(1, 3))
    ]


def build_permitted_copy(data, rules):
    people = {row[0]: dict(zip(COLUMNS["people"], row, strict=True)) for row in data["people"]}
    columns, rows = {}, {}
    for table, kinds in COLUMNS.items():
        columns[table] = {c: k for c, k in kinds.items() if any(m[c] for _, m in rules[table])}
        rows[table] = []
        for values in data[table]:
            row = dict(zip(kinds, values, strict=True))
            if matching_masks := [
                masks for text, masks in rules[table] if FILTERS[table][text](row, people)
            ]:
                cells = (
                    apply_masks(row[c], {m[c] for m in matching_masks} - {None})
                    for c in columns[table]
                )
                rows[table].append(tuple(cells))
    return columns, rows


def generate_tool_call(rng):
    choose = rng.choice
    people_column, sales_column = choose(list(COLUMNS["people"])), choose(list(COLUMNS["sales"]))
    column = choose([sales_column, f"person.{people_column}"])

    def generate_value(name):
        return (
            choose([*TEXT_VALUES[:-1], "****"])
            if name.endswith(("name", "region", "note"))
            else rng.randint(0, 8)
        )

    op = choose(["=", "!=", ">", "<="])
    condition = {"column": column, "op": choose([op, "contains"]), "value": generate_value(column)}
    or_condition = {"any_of": [condition, {"column": "id", "op": "<", "value": 3}]}
    if rng.random() < 0.55:
        numbers = {"n": rng.randint(1, 8), "m": rng.randint(1, 8)}
        text = choose(SQL_TEMPLATES).format(
            p=people_column, s=sales_column, op=op, v=repr(generate_value(people_column)), **numbers
        )
        return "run_sql", {"sql": text}
    arguments = {"table": "sales", "filters": choose([[], [condition], [or_condition]])}
    if rng.random() < 0.5:
        order = [f"{column} {choose(['asc', 'desc'])}", "id"]
        return "query_records", arguments | {
            "columns": ["id", column],
            "order_by": order,
            "limit": 5,
        }
    measures = choose([["count"], ["sum(amount)"], [f"count_distinct({column})", f"max({column})"]])
    return "aggregate_records", arguments | {
        "group_by": choose([[], [column]]),
        "measures": measures,
    }


def get_outcome(user, tool, arguments):
    spec = registry[tool]
    try:
        result = spec.function(**spec.bind_arguments(Caller(user, "api"), arguments))
    except ToolError as error:
        return type(error).__name__
    # MySQL may return either "east" or "East" for a case-insensitive group, so lowercase values.
    rows = [
        [
            str(Decimal(c).normalize() if isinstance(c, int | Decimal) else c).lower()
            for c in row[: len(result.columns)]
        ]
        for row in result.rows
    ]
    return result.total, rows if tool == "query_records" else sorted(rows)


@pytest.mark.parametrize("seed", [0, *SOAK_SEEDS])
def test_query_matches_copy_without_forbidden_data(company_db, tmp_path, seed):
    rng, success_count = random.Random(seed), 0
    data = generate_data(rng)
    create_tables(company_db, COLUMNS, data)
    restricted_user = create_user("governed", "r0", "r1", "r2", region="east")
    unrestricted_user = create_user("free")
    with create_temporary_database(company_db.engine, tmp_path) as copy_db:
        for _policy in range(POLICY_COUNT):
            rules = {table: generate_rules(rng, table) for table in COLUMNS}
            TableAccessRule.objects.all().delete()
            for table, table_rules in rules.items():
                for number, (text, masks) in enumerate(table_rules):
                    company_db.grant_table_access(f"r{number}", table, text, **masks)
            is_people_broken = all("user.absent" in text for text, _masks in rules["people"])
            create_tables(copy_db, *build_permitted_copy(data, rules))
            copy_db.register_source(allowed_role="free")
            for _query in range(QUERIES_PER_POLICY):
                tool, arguments = generate_tool_call(rng)
                expected = get_outcome(unrestricted_user, tool, arguments)
                actual = get_outcome(restricted_user, tool, arguments)
                if is_people_broken and re.search(r"people|person\.", str(arguments)):
                    # Only an error that is found before execution comes first.
                    expected = "Invalid" if actual == expected == "Invalid" else "Denied"
                assert actual == expected, f"{arguments} {rules}"
                success_count += not isinstance(expected, str)
    assert success_count > POLICY_COUNT * QUERIES_PER_POLICY / 2
