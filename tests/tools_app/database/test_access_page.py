"""Edits on the access page, and schema changes, must not open rows that staff did not choose."""

import pytest
from django.contrib.auth.models import User

from agentplatform.workflows.models import Workflow
from audit_app.models import AuditEntry
from templates_app.versions import publish_version
from tests.support.databases import SYSTEM, create_user, get_or_create_role
from tests.tools_app.database.access_page import AccessPage
from tests.tools_app.database.conftest import on_engines, query_ids, query_rows, run_sql_rows
from tools_app.exceptions import Invalid

ORDERS_TABLE = (
    "CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, rep INT, freight INT, "
    "FOREIGN KEY (customer_id) REFERENCES customers (id))"
)
on_sqlite = on_engines("sqlite")


@pytest.fixture
def shop(company_db, site):
    company_db.run(
        "CREATE TABLE customers (id INT PRIMARY KEY)",
        ORDERS_TABLE,
        "CREATE TABLE details (id INT PRIMARY KEY, order_id INT, "
        "FOREIGN KEY (order_id) REFERENCES orders (id))",
        "CREATE TABLE holidays (id INT PRIMARY KEY)",
        "CREATE VIEW invoices AS SELECT d.id, o.rep, o.freight FROM details d "
        "JOIN orders o ON o.id = d.order_id",
        "INSERT INTO customers VALUES (1), (2), (3), (4)",
        "INSERT INTO orders VALUES (1, 1, 7, 5), (2, 2, 7, 50), (3, 1, 8, 50), (4, 3, 8, 5)",
        "INSERT INTO details VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, NULL)",
        "INSERT INTO holidays VALUES (1)",
    )
    company_db.register_source()
    company_db.grant_table_access("rep", "orders", "rep = user.employee_id", freight=None)
    return company_db


@pytest.fixture
def rep(site, shop):
    create_user("rep", employee_id="7")
    return site.create_api_client("rep")


@pytest.fixture
def open_access_page(site, shop):
    User.objects.create_superuser("root")
    client = site.create_session_client("root")
    return lambda: AccessPage(client, shop, get_or_create_role("rep"))


def get_error(client, table):
    return client.call_tool("aggregate_records", table=table)["error"]


def test_filter_through_one_to_many_relation(shop, rep):
    for row_filter, expected in [
        ("visible(orders)", [1, 2]),
        ("orders.rep = user.employee_id", [1, 2]),
        ("orders.rep = 7 AND id > 0 AND (orders.freight > 9 AND orders.id > 0)", [2]),
        ("visible(orders) AND orders.freight > 9", [2]),
        ("(orders.rep = 7 AND orders.freight > 9) OR id = 4", [2, 4]),
        ("orders_by_customer.details.id IN (3, 4) AND orders.freight < 9", [3]),
        ("orders.rep NOT IN (7)", [1, 3]),
    ]:
        shop.grant_table_access("rep", "customers", row_filter)
        assert query_ids(rep, "customers") == expected, row_filter
        assert run_sql_rows(rep, "SELECT COUNT(*) + 0 FROM customers") == [[len(expected)]]


@on_sqlite
def test_ambiguous_or_circular_filter_is_refused(shop):
    shop.grant_table_access("rep", "customers", "visible(orders)")
    for table, row_filter, message in [
        ("customers", "NOT orders.rep = 7", "NOT cannot be applied"),
        ("customers", "(orders.rep = 7 OR id = 1) AND orders.freight > 9", "same row of orders"),
        ("customers", "NOT visible(orders)", "Cannot parse"),
        ("customers", "id = visible(orders)", "Cannot parse"),
        ("customers", "visible(orders, id)", "Cannot parse"),
        ("customers", "visible(ordrs)", "Available: orders"),
        ("orders", "visible(customer)", "would depend on itself"),
        ("orders", "visible(details)", "this role cannot read"),
    ]:
        with pytest.raises(Invalid, match=message):
            shop.grant_table_access("rep", table, row_filter)


@on_sqlite
def test_inherited_filter_follows_its_origin(open_access_page, rep):
    page = open_access_page().edit_table("details").save()
    assert "visible(order)" in page.text
    result = rep.get_tool_result("query_records", table="details", columns="id")
    assert result["rows"] == [[1], [2]]

    page.edit_table("orders", "rep = user.employee_id AND freight > 9", freight=False).save()
    assert query_ids(rep, "details") == [2]
    assert "withheld" in rep.call_tool("export_result", result=result["id"])["error"]
    page.edit_table("orders", "", freight=False).save()
    assert query_ids(rep, "details") == [1, 2, 3, 4]

    page.close_table("orders").save()
    assert "now allow no rows: details" in page.text and "the filter is broken" in page.text
    assert "allows no rows of details" in get_error(rep, "details")


@on_sqlite
def test_inherited_filter_uses_the_same_role_and_each_table_on_its_path(shop, rep):
    User.objects.get().groups.add(get_or_create_role("other"))
    shop.grant_table_access("other", "orders")
    shop.grant_table_access("rep", "customers", "id = 1")
    shop.grant_table_access("rep", "details", "visible(order.customer)")
    assert query_ids(rep, "details") == [1]


@on_sqlite
@pytest.mark.parametrize("table", ["invoices", "holidays", "customers"])
def test_opening_all_rows_for_a_limited_role_needs_an_explicit_choice(open_access_page, rep, table):
    page = open_access_page().edit_table(table).save()
    assert "Nothing was saved" in page.text and f"Open all rows of {table}" in page.text
    assert ("visible(orders)" in page.text) == (table == "customers")
    assert "no table" in get_error(rep, table)

    page.tick_checkbox("all-rows", table).save()
    assert "Saved." in page.text and 'class="caution">All rows' in page.text
    assert query_rows(rep, table)


@on_sqlite
def test_choice_is_needed_for_masks_but_not_for_an_unlimited_role(shop, open_access_page):
    shop.grant_table_access("rep", "orders", freight="full")
    assert "Open all rows of invoices" in open_access_page().edit_table("invoices").save().text
    shop.grant_table_access("rep", "orders")
    page = open_access_page().edit_table("invoices").save()
    assert "Saved." in page.text and 'class="caution"' not in page.text

    page.edit_table("orders", "rep = 7").save()
    assert "can still read all rows of: invoices" in page.text
    assert "do not apply to a view" in page.text


@on_sqlite
def test_stale_page_does_not_reopen_rows_or_columns(open_access_page, rep):
    first, second, third = (open_access_page() for _tab in range(3))
    first.edit_table("orders", "id = 1", freight=False, rep=False).save()

    assert "Saved." in third.edit_table("holidays", "id = 1").save().text
    second.edit_table("orders", "rep = user.employee_id OR id = 3", freight=False)
    for _attempt in range(2):
        assert "Changed after you opened this page: orders" in second.save().text
        assert query_rows(rep, "orders") == [[1, 1]]

    assert "Saved." in second.tick_checkbox("overwrite_version", "orders").save().text
    assert query_ids(rep, "orders") == [1, 2, 3]


@on_sqlite
@pytest.mark.parametrize(("action", "expected"), [("restore", [[9]]), ("discard", None)])
def test_recreated_table_is_closed_until_confirmed(shop, open_access_page, rep, action, expected):
    shop.grant_table_access("rep", "holidays")
    shop.run("DROP TABLE holidays")
    assert shop.register_source().gone == ["holidays"]
    shop.run("CREATE TABLE holidays (id INT)", "INSERT INTO holidays VALUES (9)")
    report = str(shop.register_source())
    assert "restore them on the access page: holidays (rep)" in report and "New" not in report
    shop.register_source()
    page = open_access_page().edit_table("orders", "id = 1").save()
    assert "no table" in get_error(rep, "holidays")

    page.resolve_suspensions(action)
    assert "Closed until you confirm" not in page.text
    assert (rep.call_tool("query_records", table="holidays")["result"] or {}).get(
        "rows"
    ) == expected
    assert AuditEntry.objects.filter(action="policy.changed", target="holidays").count() == 2


@on_sqlite
def test_recreated_or_retyped_column_is_closed_until_confirmed(shop, open_access_page, rep):
    shop.grant_table_access("rep", "orders")
    shop.grant_table_access("rep", "details", "order.freight < 10")
    shop.run("DROP VIEW invoices", "ALTER TABLE orders DROP freight")
    assert shop.register_source().broken_filters == ["details (rep)"]
    error = get_error(rep, "details")
    assert "row filter does not match" in error and "freight" not in error

    shop.run("ALTER TABLE orders ADD freight INT DEFAULT 0")
    assert shop.register_source().suspended == ["orders.freight (rep)", "details (rep)"]
    assert query_rows(rep, "orders")[0] == [1, 1, 7] and "no table" in get_error(rep, "details")
    open_access_page().resolve_suspensions("restore")
    assert query_rows(rep, "orders")[0] == [1, 1, 7, 0] and len(query_ids(rep, "details")) == 4

    shop.run("ALTER TABLE orders DROP freight", "ALTER TABLE orders ADD freight TEXT DEFAULT '099'")
    assert shop.register_source().suspended == ["details (rep)"]


@on_sqlite
def test_one_broken_role_adds_a_note_to_the_rows_of_another(shop, rep):
    User.objects.get().groups.add(get_or_create_role("other"))
    shop.grant_table_access("other", "orders", "customer_id = user.customer")
    result = rep.get_tool_result("run_sql", sql="SELECT COUNT(*) FROM orders")
    assert result["rows"] == [[2]] and "no attribute “customer”" in result["notes"][0]


@on_sqlite
def test_report_lists_what_a_schema_change_broke(shop):
    shop.grant_table_access("rep", "details", "visible(order)")
    shop.get_table("orders").metrics.create(name="reps", formula="count_distinct(rep)")
    shop.get_table("orders").metrics.create(name="cost", formula="sum(freight)")
    for name, tool, arguments in [
        (
            "by_rep",
            "query_records",
            "table = orders\nfilters.1.column = rep\nfilters.1.value = $who",
        ),
        ("by_sql", "run_sql", "sql = SELECT COUNT(*) FROM customers"),
        ("by_metric", "aggregate_records", "table = orders\nmeasures.1 = reps"),
        ("intact", "aggregate_records", "table = orders\nmeasures.1 = cost\nlimit = $who"),
        ("elsewhere", "query_records", "source = other\ntable = customers"),
    ]:
        workflow = Workflow.objects.create(name=name, title=name)
        workflow.parameters.create(name="who", kind="integer")
        workflow.steps.create(position=1, name="read", tool=tool, arguments=arguments)
        publish_version(workflow, SYSTEM)
    for column in ("rep", "freight"):
        shop.source.verified_queries.create(question=column, sql=f"SELECT {column} FROM orders")
    shop.run("ALTER TABLE orders RENAME rep TO seller", "DROP TABLE customers")
    assert shop.register_source().get_warnings() == [
        "Row filters that now allow no rows: details (rep), orders (rep).",
        "Relations that no longer work: orders.customer.",
        "Metrics that no longer work: orders.reps.",
        "Verified queries that no longer work: rep.",
        "Workflows that no longer work: by_metric, by_rep, by_sql.",
    ]
    assert shop.register_source().get_warnings() == []
