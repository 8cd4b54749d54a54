import sqlite3
from contextlib import closing

import pytest
from django.contrib.auth.models import Group
from hypothesis import given
from hypothesis import strategies as st
from sqlglot import exp

from tests.conftest import SYSTEM
from tests.support.databases import get_or_create_role
from tools_app.database import filter_syntax, row_filters
from tools_app.database.access_rules import set_table_access
from tools_app.database.dictionary import get_current_table_info
from tools_app.database.models import DataSource, TableAccessRule
from tools_app.database.related_filters import derive_row_filter, expand_references
from tools_app.database.schema_sync import sync_schema

SHOP_SCHEMA = """
CREATE TABLE users (id INTEGER PRIMARY KEY, city TEXT, boss_id INTEGER REFERENCES users (id));
CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, user_id INTEGER REFERENCES users (id));
CREATE TABLE lines (
    id INTEGER PRIMARY KEY,
    order_id INTEGER REFERENCES orders (id),
    item_id INTEGER REFERENCES items (id)
);
"""


@pytest.fixture
def shop_tables(site, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript(SHOP_SCHEMA)
    source = DataSource.objects.create(name="shop", url=f"sqlite:///{tmp_path}/shop.db")
    sync_schema(source, SYSTEM)
    return {table.name: table for table in source.tables.all()}


@pytest.mark.parametrize(
    ("table", "filters", "expected"),
    [
        ("orders", {"users": "city = user.town"}, "user.city = user.town"),
        ("lines", {"users": "id = 1"}, "order.user.id = 1"),
        ("lines", {"users": "id = 1", "orders": "id = 2"}, "order.id = 2"),
        (
            "lines",
            {"items": "name = 'name' OR id = 1", "orders": "id = 2"},
            "(item.name = 'name' OR item.id = 1) AND (order.id = 2)",
        ),
        ("items", {"lines": "id = 1"}, ""),
        ("users", {"users": "id = 1"}, ""),
        ("lines", {"users": "boss.boss.id = 1"}, "order.user.boss.boss.id = 1"),
    ],
)
def test_row_filter_is_derived_from_referenced_tables(shop_tables, table, filters, expected):
    filters_by_table_id = {shop_tables[name].pk: text for name, text in filters.items()}
    info = get_current_table_info(shop_tables[table])
    text = derive_row_filter(info, filters_by_table_id)
    assert expand_references(info, text, filters_by_table_id.get) == expected


def test_relation_named_user_is_not_parsed_as_attribute(shop_tables):
    info, attributes = get_current_table_info(shop_tables["orders"]), {"town": ("Wuxi",)}
    assert (
        row_filters.compile_row_filter(info, "user.city = user.town", attributes).attributes
        == attributes
    )


comparisons = st.builds(
    "{} {}".format,
    st.sampled_from(["a", "a.b", '"a b"', "地区", "user.a"]),
    st.sampled_from(["= user.a", "IN user.a", "!= 'a = 1'", "IN ('地\n区', -1)", "IS NOT NULL"]),
)
conditions = st.recursive(
    comparisons,
    lambda children: st.builds(
        str.format, st.sampled_from(["{}  AND\n{}", "({} or {})", "NOT ({})"]), children, children
    ),
    max_leaves=5,
)


@given(conditions, st.sampled_from(["customer", "order", "case", "user", "bill to", 'a"b', "客户"]))
def test_prefix_columns_changes_only_column_paths(text, relation):
    prefixed = filter_syntax.parse_row_filter(
        filter_syntax.prefix_columns((relation,), text)
    ).copy()
    for column in list(prefixed.find_all(exp.Column)):
        if not filter_syntax.is_attribute(column):
            first, *rest = column.parts
            assert first.name == relation
            column.replace(exp.column(*reversed(rest)))
    assert prefixed == filter_syntax.parse_row_filter(text)


def test_only_newly_granted_table_inherits_related_filter(admin, shop_tables):
    role, orders = get_or_create_role("Clerks"), shop_tables["orders"]
    url = f"/admin/database/datasource/{orders.source_id}/access/?role={role.pk}"

    def submit_filters(**filters):
        form = {f"rows-{shop_tables[name].pk}": text for name, text in filters.items()}
        form |= {f"column-{shop_tables[name].columns.first().pk}": "on" for name in filters}
        return admin.post(url, data=form).text

    error_page = submit_filters(orders="", users="id = 1", items="nonsense = 1")
    assert "Nothing was saved" in error_page and "follows a related" not in error_page
    assert not TableAccessRule.objects.filter(role=role).exists()

    assert "orders follows a related" in submit_filters(orders="", users="id = 1")
    assert orders.accesses.get(role=role).row_filter == "visible(user)"

    assert "though a related table is filtered" in submit_filters(orders="")
    assert orders.accesses.get(role=role).row_filter == ""


def test_table_is_not_granted_if_derived_filter_is_invalid(admin, shop_tables):
    role, users, orders = get_or_create_role("Clerks"), shop_tables["users"], shop_tables["orders"]
    deepest_filter = "boss." * filter_syntax.MAX_RELATIONS + "id = 1"
    set_table_access(role, users, {"id": "clear"}, deepest_filter, SYSTEM)
    form = {f"rows-{orders.pk}": "", f"column-{orders.columns.first().pk}": "on"}
    response = admin.post(
        f"/admin/database/datasource/{orders.source_id}/access/?role={role.pk}", form
    )
    assert "needs a filter of its own" in response.text
    assert not orders.accesses.exists()


def test_row_filter_works_at_maximum_relation_depth(finance, shop_tables, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.executemany("INSERT INTO users VALUES (?, '', ?)", [(n, n + 1) for n in range(9)])
    deepest_filter = "boss." * filter_syntax.MAX_RELATIONS + "id = 7"
    set_table_access(
        Group.objects.get(name="Finance"),
        shop_tables["users"],
        {"id": "clear"},
        deepest_filter,
        SYSTEM,
    )
    assert finance.get_tool_result("query_records", table="users")["rows"] == [[1]]
    nested = "WITH a AS (SELECT id FROM users WHERE id IN (SELECT id FROM users)) SELECT * FROM a"
    assert finance.get_tool_result("run_sql", source="shop", sql=nested)["rows"] == [[1]]
