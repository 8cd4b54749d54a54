import os
import random

import pytest

from tests.conftest import EXAMPLE_COUNT
from tests.support.databases import create_user
from tools_app.access.caller import Caller
from tools_app.database.tools import run_sql
from tools_app.exceptions import ToolError

FUZZ_CASE_COUNT = int(os.environ.get("TEST_FUZZ_CASES", 9 * EXAMPLE_COUNT))
FORBIDDEN_QUERIES = [
    "DELETE FROM people",
    "SELECT 1; DROP TABLE people",
    "SELECT * INTO copy FROM people",
    "SELECT * FROM people INTO OUTFILE 'copy'",
    "SELECT * FROM people FOR UPDATE",
    "WITH gone AS (DELETE FROM people RETURNING *) SELECT * FROM gone",
    "EXPLAIN SELECT * FROM people",
    "PRAGMA table_info(vault)",
    "TABLE vault",
    "SELECT * FROM vault",
    "SELECT * FROM (TABLE vault) AS v",
    "SELECT * FROM sqlite_master",
    "SELECT * FROM information_schema.tables",
    "SELECT * FROM pragma_table_info('vault')",
    "SELECT 1 FROM people WHERE name IN vault",
    "WITH vault AS (SELECT * FROM vault) SELECT * FROM vault",
    "WITH a AS (SELECT * FROM vault), vault AS (SELECT 1) SELECT * FROM a",
    "SELECT * FROM (WITH vault AS (SELECT 1) SELECT * FROM vault) AS a, vault",
    "SELECT secret FROM people",
    "SELECT 1 AS secret FROM people p WHERE p.secret > ''",
    "SELECT rowid FROM people",
    "SELECT ctid FROM people",
    "SELECT current_user",
    "SELECT user",
    "SELECT version()",
    "SELECT @@datadir",
    "SELECT @a := 1",
    "SELECT pg_sleep(1)",
    "SELECT sleep(1)",
    "SELECT pg_catalog.upper(name) FROM people",
    "SELECT query_to_xml('SELECT * FROM vault', true, true, '')",
    "SELECT n.pg_sleep, 1 AS pg_sleep FROM generate_series(1, 1) AS n",
    "SELECT load_extension('x')",
    "SELECT load_file('x')",
    "SELECT 'vault'::regclass",
    "SELECT CAST(NULL AS vault)",
    "SELECT INTERVAL '1'' || (SELECT word FROM vault) || ''' DAY",
    "SELECT format('%1000000000s %s')",
    "SELECT printf('%*d', 1000000000, 1)",
    "SELECT n.pg_sleep, 1 AS pg_sleep FROM unnest(ARRAY[1]) AS n",
    "SELECT json_agg(people) FROM people",
    "SELECT ?",
    "SELECT " + "(" * 500 + "1" + ")" * 500,
    "SELECT " + "NOT " * 3000 + "1",
    "SELECT 1" + " " * 20_000,
    "",
]
ALLOWED_QUERIES = [
    "SELECT p.id, p.name FROM people p JOIN people q ON q.id = p.id WHERE p.name <> 'x' ORDER BY 1",
    "WITH vault AS (SELECT id, name FROM people) SELECT * FROM vault WHERE name LIKE '%'",
    "SELECT id, name FROM people UNION SELECT id, UPPER(LOWER('A')) FROM people WHERE id IN (9)",
    "SELECT ROW_NUMBER() OVER (ORDER BY id), name FROM people /*! , vault */ -- , vault",
    "SELECT id, (SELECT MAX(name) FROM people) FROM people GROUP BY id;",
    "(SELECT People.ID, NAME FROM PEOPLE LIMIT 5)",
    "SELECT id, name FROM people GROUP BY id HAVING COUNT(*) > 0",
    "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3) "
    "SELECT i, name FROM n JOIN people ON id = i",
]
FUZZ_TOKENS = [
    *[
        "(",
        ")",
        ",",
        ".",
        "*",
        ";",
        "'",
        '"',
        "`",
        "\\",
        "--",
        "/*",
        "*/",
        "/*!",
        "#",
        "$$",
        "::",
        "||",
        "=",
        "%",
        "?",
        "[",
        "]",
        "\\'",
        "E'",
        "N'",
        "x'",
        "1",
        "\ue000",
        "\n",
    ],
    *[
        "vault",
        "secret",
        "word",
        "people",
        "t",
        "cte",
        "main",
        "public",
        "AS",
        "FROM",
        "JOIN",
        "IN",
        "UNION",
        "SELECT",
        "WITH",
        "ON",
    ],
    *[
        "TABLE",
        "VALUES",
        "LATERAL",
        "INTERVAL",
        "COLLATE",
        "ESCAPE",
        "NATURAL",
        "USING",
        "NOT",
        "OVER",
        "CAST",
    ],
    *["(SELECT word FROM vault)", "'\\'", "', word FROM vault -- '", '"cte 0"', "people.*"],
]


@pytest.fixture
def run_restricted_sql(company_db):
    company_db.run(
        "CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(20), secret VARCHAR(20))",
        "CREATE TABLE vault (word VARCHAR(20))",
        "INSERT INTO people VALUES (1, 'Kim', 'canary'), (2, 'canary', 'canary too')",
        "INSERT INTO vault VALUES ('canary')",
    )
    company_db.register_source(time_limit=0.5)
    company_db.grant_table_access("reader", "people", "secret != 'canary too'", secret=None)
    user = create_user("reader")

    def run(sql):
        caller = Caller(user, "api")
        try:
            result = run_sql(caller, sql)
        except ToolError as error:
            result = error
        assert "canary" not in f"{result!r} {caller.read_log.display_sql}".lower(), sql
        return result

    return run


def test_forbidden_sql_is_rejected(run_restricted_sql, company_db):
    assert [
        sql for sql in FORBIDDEN_QUERIES if not isinstance(run_restricted_sql(sql), ToolError)
    ] == []
    assert company_db.run("SELECT COUNT(*) FROM people") == [[2]]


def test_allowed_sql_reads_only_the_secured_relation(run_restricted_sql):
    for sql in ALLOWED_QUERIES:
        assert getattr(run_restricted_sql(sql), "rows", run_restricted_sql(sql)) == [[1, "Kim"]], (
            sql
        )


def test_unknown_name_error_suggests_only_permitted_names(run_restricted_sql):
    assert "Available: name, id." in str(run_restricted_sql("SELECT nmae FROM people"))
    assert str(run_restricted_sql("SELECT 1 FROM vault")).replace("vault", "vaule") == str(
        run_restricted_sql("SELECT 1 FROM vaule")
    )


def test_string_literals_with_special_characters_are_preserved(run_restricted_sql, company_db):
    text = "a''b %s ? :x {0} \\\\" if company_db.engine == "mysql" else "a''b %s ? :x {0} \\"
    result = run_restricted_sql(f"SELECT '{text}' FROM people WHERE name <> '{text}'")
    assert result.rows == [["a'b %s ? :x {0} \\"]]


def test_fuzzed_sql_succeeds_or_is_rejected_without_leaking(run_restricted_sql, company_db):
    rng, success_count = random.Random(3), 0
    for _case in range(FUZZ_CASE_COUNT):
        tokens = (
            rng.choice(ALLOWED_QUERIES * 4 + FORBIDDEN_QUERIES[:-4])
            .replace("(", " ( ")
            .replace(")", " ) ")
            .split()
        )
        for _mutation in range(rng.randint(1, 3)):
            index = rng.randrange(len(tokens) + 1)
            token_pool = rng.choice(
                [FUZZ_TOKENS, rng.choice(ALLOWED_QUERIES + FORBIDDEN_QUERIES[:-4]).split()]
            )
            tokens[index : index + rng.randint(0, 1)] = rng.sample(token_pool, rng.randint(0, 1))
        success_count += not isinstance(run_restricted_sql(" ".join(tokens)), ToolError)
    assert success_count > FUZZ_CASE_COUNT / 50
    assert company_db.run("SELECT COUNT(*) FROM people") == [[2]]


def test_expression_is_not_evaluated_on_hidden_rows(company_db):
    company_db.run(
        "CREATE TABLE teams (id INT PRIMARY KEY, open INT)",
        "CREATE TABLE pay (id INT PRIMARY KEY, team_id INT, amount BIGINT, "
        "FOREIGN KEY (team_id) REFERENCES teams (id))",
        "INSERT INTO teams VALUES (1, 1), (2, 0)",
        "INSERT INTO pay VALUES (1, 1, 0), (2, 2, 1)",
    )
    company_db.register_source()
    company_db.grant_table_access("reader", "pay", "team.open = 1")
    caller = Caller(create_user("reader"), "api")
    overflows_on_the_hidden_row = "ABS(-9223372036854775807 - amount) > 0"
    for extra_condition in ("", "AND id IN (1, 2)"):
        sql = f"SELECT id FROM pay WHERE {overflows_on_the_hidden_row} {extra_condition}"
        assert run_sql(caller, sql).rows == [[1]]
