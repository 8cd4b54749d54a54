import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st

from agentplatform.accounts.first_user import get_or_create_administrators_role
from audit_app.models import AuditEntry
from templates_app.models import MailTemplate
from templates_app.versions import publish_version
from tests.support.databases import (
    SYSTEM,
    create_temporary_database,
    create_user,
    get_or_create_role,
)
from tests.tools_app.database.conftest import make_filter, query_aggregates, query_ids, query_rows
from tools_app.access.caller import Caller
from tools_app.access.grants import grant_permissions
from tools_app.database import date_ranges, tools
from tools_app.database.schema_prompt import build_schema_prompt
from tools_app.exceptions import Invalid


@pytest.fixture
def people_db(company_db):
    company_db.run(
        "CREATE TABLE people (id INT PRIMARY KEY, region VARCHAR(9), email VARCHAR(40), "
        "phone BIGINT, paid DECIMAL(9, 2), billed INT)",
        "CREATE TABLE orders (id INT PRIMARY KEY, person_id INT, "
        "FOREIGN KEY (person_id) REFERENCES people (id))",
    )
    people = [
        (1, "east", "a@example.com", 13812345678, 90, 100),
        (2, "west", "b@example.com", 13900001111, 10, 300),
    ]
    company_db.insert_rows("people", [*people, (3, "EAST", None, None, 0, 0)])
    company_db.insert_rows("orders", [(1, 1), (2, 2), (3, 3), (4, None)])
    company_db.register_source()
    return company_db


def test_row_filter_uses_attributes_and_joins_unreadable_table(people_db, kim_client):
    people_db.grant_table_access("kim", "orders", "person.region = user.region")
    assert query_ids(kim_client, "orders") == [1]
    assert (
        kim_client.call_tool("query_records", table="orders", columns="person.region")["status"]
        == "invalid"
    )
    assert "region" not in kim_client.get_tool_result("query_records", table="orders")["sql"]
    assert "region" in AuditEntry.objects.filter(outcome="ok").last().sql

    attributes = User.objects.get().attributes
    attributes.create(name="region", value="west")
    assert query_ids(kim_client, "orders") == [1, 2]
    attributes.update(value="' OR 1=1 --")
    assert query_ids(kim_client, "orders") == []
    people_db.grant_table_access("kim", "orders", "person.region != user.absent OR id > 0")
    call = kim_client.call_tool("aggregate_records", table="orders")
    assert call["status"] == "denied" and "no attribute “absent”" in call["error"]
    people_db.grant_table_access("kim", "orders", "person.region = ‘west’")
    assert query_ids(kim_client, "orders") == [2]


@pytest.mark.parametrize(
    "text",
    [
        "regoin = 'a'",
        "id = region",
        "id > 'x'",
        "1 = 1",
        "id IN (SELECT 1)",
        "id = 1; DROP TABLE t",
        "id =",
    ],
)
def test_invalid_row_filter_is_rejected(site, tmp_path, text):
    with create_temporary_database("sqlite", tmp_path) as company_db:
        company_db.run("CREATE TABLE t (id INT, region TEXT)")
        company_db.register_source()
        with pytest.raises(Invalid):
            company_db.grant_table_access("kim", "t", text)


def test_roles_combine_per_cell_and_aggregates_note_withheld_cells(people_db, kim_client):
    User.objects.get().groups.add(get_or_create_role("auditor"))
    people_db.grant_table_access(
        "kim", "people", "region = user.region", phone="partial", email=None
    )
    people_db.grant_table_access("auditor", "people", "id < 3", paid=None, phone="full", email=None)
    assert query_rows(kim_client, "people", columns=["phone", "paid"]) == [
        ["138****5678", "90.00"],
        ["****", None],
    ]
    assert query_ids(kim_client, "people", make_filter("paid", "=", 10)) == []
    assert query_ids(kim_client, "people", make_filter("phone", "contains", "1234")) == []
    for result in (
        kim_client.get_tool_result("aggregate_records", table="people", measures="sum(paid)"),
        kim_client.get_tool_result("run_sql", sql="SELECT SUM(paid) FROM people"),
    ):
        assert float(result["rows"][0][0]) == 90 and "paid is withheld" in result["notes"][0]
    assert (
        "masked"
        in kim_client.call_tool("aggregate_records", table="people", measures="sum(phone)")["error"]
    )
    forbidden_column_error = kim_client.call_tool("query_records", table="people", columns="email")[
        "error"
    ]
    people_db.run("ALTER TABLE people DROP COLUMN email")
    people_db.register_source()
    assert (
        kim_client.call_tool("query_records", table="people", columns="email")["error"]
        == forbidden_column_error
    )


def test_recipient_only_column_receives_email_but_is_never_exposed(people_db, kim_client, smtp):
    people_db.source.row_cap = 1
    people_db.source.save()
    people_db.grant_table_access("kim", "people", email="recipient")
    template = MailTemplate.objects.create(name="note", subject="Hello", text="At {{ email }}")
    publish_version(template, SYSTEM)
    grant_permissions(get_or_create_role("kim"), [template], SYSTEM)

    responses = []
    for tool, arguments in [
        ("query_records", {}),
        ("aggregate_records", {"group_by": ["id", "email"]}),
    ]:
        result = kim_client.get_tool_result(tool, table="people", **arguments)
        email_call = kim_client.call_tool("send_email", template="note", result=result["id"])
        export = kim_client.call_tool("export_result", result=result["id"], format="csv")
        responses += [
            result,
            email_call,
            kim_client.approve_call(email_call),
            kim_client.wait_for_delivery(email_call),
            kim_client.get_json(f"calls/{email_call['id']}/"),
        ]
        responses.append(
            kim_client.get(f"calls/{export['id']}/files/{export['result']['id']}/").text
        )
    assert smtp.recipients == ["a@example.com", "b@example.com"] * 2
    assert smtp.emails[0].get_content().strip() == "At ****"
    assert "@example" not in str(
        [responses, list(AuditEntry.objects.values_list("reason", "sql", "arguments"))]
    )


def test_value_meanings_synonyms_and_metrics_are_resolved(people_db, kim_client):
    people_db.grant_table_access("kim", "people")
    table = people_db.get_table("people")
    table.columns.filter(name="region").update(meanings="East China = east，EAST", synonyms="地区")
    table.metrics.create(name="collection rate", formula="paid / billed")
    table.synonyms = "客户"
    table.save()

    assert query_ids(kim_client, "客户", make_filter("地区", "=", "east china")) == [1, 3]
    assert query_aggregates(
        kim_client, "people", "collection_rate", "avg(billed)", "sum(paid * billed) / 7"
    ) == [["0.25", "133.3333333333", "1714.2857142857"]]
    result = kim_client.get_tool_result(
        "aggregate_records",
        table="people",
        group_by="region",
        measures=["sum(billed) as due"],
        having=[{"any_of": [make_filter("due", ">", "1,000"), make_filter("count", ">=", 1)]}],
        order_by="collection rate desc",
        limit=2,
    )
    assert result["columns"] == ["region", "due", "count", "collection rate"]
    assert (result["rows"], result["total"]) == (
        [["east", 100, 1, "0.9"], ["west", 300, 1, "0.0333333333"]],
        3,
    )

    assert kim_client.get_tool_result("describe_table", table="people")["metrics"] == {
        "collection rate": "paid / billed"
    }
    people_db.grant_table_access("kim", "people", paid=None)
    assert kim_client.get_tool_result("describe_table", table="people")["metrics"] == {}
    rejected_call = kim_client.call_tool(
        "aggregate_records", table="people", measures="collection rate"
    )
    assert rejected_call["status"] == "invalid" and "paid" not in rejected_call["error"]


def test_get_record_treats_hidden_and_missing_rows_identically(people_db, kim_client):
    people_db.grant_table_access("kim", "people", "region = user.region")
    result = kim_client.get_tool_result(
        "get_record", table="people", id=["1", 2, 99], columns="region"
    )
    assert (result["rows"], result["notes"]) == (
        [[1, "east"]],
        ["No record found for 2 of the ids."],
    )
    hidden, absent = (
        kim_client.get_tool_result("get_record", table="people", id=n) for n in (2, 99)
    )
    assert (
        (hidden["rows"], hidden["notes"])
        == (absent["rows"], absent["notes"])
        == ([], ["No record found."])
    )
    assert "100" in kim_client.call_tool("get_record", table="people", id=list(range(101)))["error"]


def test_result_cache_is_not_shared_between_policies(example, people_db, kim_client):
    create_user("lee", "kim", region="west")
    people_db.grant_table_access("kim", "people", "region = user.region")
    table = people_db.get_table("people")
    table.cache_seconds = 600
    table.save()
    assert (
        query_ids(kim_client, "people"),
        query_ids(example.create_api_client("lee"), "people"),
    ) == ([1], [2])
    people_db.run("UPDATE people SET region = 'east'")
    assert query_ids(kim_client, "people") == [1]
    people_db.grant_table_access("kim", "people", "region = user.region", email="full")
    assert [row[2] for row in query_rows(kim_client, "people")] == ["****"] * 3


def test_schema_sync_reports_changes_keeps_edits_and_grants_nothing(people_db, kim_client):
    people_db.grant_table_access("kim", "people")
    people_db.get_table("people").columns.filter(name="region").update(description="Where")
    people_db.get_table("orders").relations.update(name="buyer")
    people_db.run(
        "ALTER TABLE people ADD salary INT",
        "ALTER TABLE people DROP COLUMN phone",
        "CREATE TABLE more (n INT)",
    )
    changes = people_db.register_source()
    assert (changes.added, changes.gone) == (["more", "people.salary"], ["people.phone"])
    columns = {
        c["name"]: c["notes"]
        for c in kim_client.get_tool_result("describe_table", table="people")["columns"]
    }
    assert columns == {"id": ["key"], "region": ["Where"], "email": [], "paid": [], "billed": []}
    assert [relation.name for relation in people_db.get_table("orders").relations.all()] == [
        "buyer"
    ]
    assert str(people_db.register_source()).endswith("Nothing changed.")


def test_data_error_does_not_include_row_values(site, kim_client, tmp_path):
    with create_temporary_database("postgres", tmp_path) as company_db:
        company_db.run("CREATE TABLE t (word TEXT)", "INSERT INTO t VALUES ('canary')")
        company_db.run(
            "CREATE VIEW v AS SELECT CAST(word AS INT) AS n FROM t",
            "COMMENT ON VIEW v IS 'Numbers'",
        )
        company_db.register_source(allowed_role="kim")
        call = kim_client.call_tool("query_records", table="v")
        assert call["status"] == "failed" and "canary" not in str(call)
        assert kim_client.get_tool_result("describe_table", table="v")["notes"] == ["Numbers"]


def test_secured_queries_use_indexes(company_db):
    company_db.run(
        "CREATE TABLE t (id INT PRIMARY KEY, code VARCHAR(20), region VARCHAR(9), n INT, x INT)"
    )
    company_db.run("CREATE INDEX by_code ON t (code)", "CREATE VIEW v AS SELECT * FROM t")
    company_db.insert_rows("t", [(n, f"c{n}", "east", n, 0) for n in range(3000)])
    company_db.run("SELECT 1", postgres=["ANALYZE t"], mysql=["ANALYZE TABLE t"])
    company_db.register_source()
    for table in ("t", "v"):
        company_db.grant_table_access("lee", table, "region = user.region", x=None)
    user = create_user("lee", region="east")

    def get_query_plan(tool, **arguments):
        caller = Caller(user, "api")
        assert len(tool(caller, **arguments).rows) == 1
        explain = "EXPLAIN QUERY PLAN" if company_db.engine == "sqlite" else "EXPLAIN"
        return str(company_db.run(f"{explain} {caller.read_log.sql[0]}"))

    primary_key_pattern = {
        "sqlite": "sqlite_autoindex",
        "postgres": "t_pkey",
        "mysql": "PRIMARY|const|before execution",
    }[company_db.engine]
    assert "by_code" in get_query_plan(
        tools.query_records, table="t", filters=[tools.Filter(column="code", value="c7")]
    )
    assert re.search(primary_key_pattern, get_query_plan(tools.get_record, table="t", id=[7]))
    code_filter = [tools.Filter(column="code", value="c7")]
    assert "by_code" in get_query_plan(tools.query_records, table="v", filters=code_filter)
    assert "by_code" in get_query_plan(
        tools.aggregate_records, table="t", measures=["max(region)"], filters=code_filter
    )
    assert "by_code" in get_query_plan(
        tools.run_sql, sql="SELECT 1 / n FROM t WHERE code = 'c7' AND n / n = 1"
    )
    join_plan = get_query_plan(
        tools.run_sql, sql="SELECT ROUND(b.n) FROM t a JOIN t b ON b.id = a.n WHERE a.code = 'c7'"
    )
    assert (
        "by_code" in join_plan
        and re.search(primary_key_pattern, join_plan)
        and not re.search("SCAN|Seq Scan|'ALL'", join_plan)
    )


def test_query_count_and_prompt_size_are_bounded_with_many_tables(site, tmp_path):
    user, query_counts = create_user("lee"), []
    with create_temporary_database("sqlite", tmp_path) as company_db:
        for table_count in (40, 400):
            company_db.run(
                *(
                    f"CREATE TABLE IF NOT EXISTS a_long_name_{n} (id INT)"
                    for n in range(table_count)
                )
            )
            company_db.register_source(allowed_role="lee")
            with CaptureQueriesContext(connection) as queries:
                prompt = build_schema_prompt(Caller(user, "api"))
                tools.query_records(Caller(user, "api"), "A_LONG_NAME_7")
            query_counts.append(len(queries))
    assert query_counts[0] == query_counts[1]
    assert len(prompt) < 4300 and "400 tables" in prompt


def test_first_administrator_gets_the_query_tools(site):
    User.objects.create_user("first").groups.add(get_or_create_administrators_role(SYSTEM))
    tool_names = [
        tool["name"] for tool in site.create_api_client("first").get_json("tools/")["results"]
    ]
    assert "aggregate_records" in tool_names and "run_sql" in tool_names


@pytest.mark.parametrize(
    ("text", "expected_range"),
    [
        ("last_month", "2026-12-01 – 2026-12-31"),
        ("上个月", "2026-12-01 – 2026-12-31"),
        ("Last Quarter", "2026-10-01 – 2026-12-31"),
        ("this week", "2026-12-28 – 2027-01-03"),
        ("today", "2027-01-01 – 2027-01-01"),
        ("last_7_days", "2026-12-26 – 2027-01-01"),
    ],
)
def test_relative_dates_use_the_user_timezone(text, expected_range):
    now = datetime(2026, 12, 31, 17, tzinfo=UTC)
    assert (
        str(date_ranges.parse_date_range(text, ZoneInfo("Asia/Shanghai"), now)[0]) == expected_range
    )


@given(
    st.lists(
        st.sampled_from([*"0129-/: TQZ+.年", "2026", "9999", "last ", " years", "02-29"]),
        max_size=8,
    )
)
def test_date_text_parses_to_non_empty_range_or_raises(tokens):
    try:
        date_range, _is_relative = date_ranges.parse_date_range(
            "".join(tokens), ZoneInfo("UTC"), datetime(2027, 1, 1, tzinfo=UTC)
        )
    except ValueError, OverflowError:
        return
    assert date_range.start < date_range.end
