import os
import re
import sqlite3
from contextlib import closing
from datetime import date

import pytest
from django.apps import apps
from django.core.management import call_command

from agentplatform.demo import loader, tool_provider
from agentplatform.demo.seed import sales_data
from tests.conftest import SYSTEM
from tests.support.model import TOP_CUSTOMERS
from tests.support.prerequisites import ROOT
from tools_app.database.dictionary import get_current_table_info
from tools_app.database.models import Table
from tools_app.execution.catalog import discover_tools
from tools_app.models import Tool


@pytest.mark.parametrize("today", [date(2027, 3, 1), date(2028, 2, 29), date(2030, 12, 31)])
def test_sales_data_has_no_future_dates_or_real_email_domains(today):
    tables = sales_data.generate_tables(today)
    assert max(order[5] for order in tables["orders"]) <= str(today)
    assert max(payment[3] for payment in tables["payments"]) <= str(today)
    assert all(customer[3].endswith(".example.com") for customer in tables["customers"])


def test_stale_sales_data_is_regenerated(example, sales):
    with closing(sqlite3.connect(sales_data.get_database_path())) as database, database:
        database.execute("UPDATE orders SET ordered_on = DATE(ordered_on, '-3 months')")
    os.utime(sales_data.get_database_path(), (0, 0))
    assert sales.get_tool_result("query_records", **TOP_CUSTOMERS)["total"] == 0
    example.run_periodic_tasks()
    assert sales.get_tool_result("query_records", **TOP_CUSTOMERS)["total"] > 3


def test_migrations_match_the_models(site):
    call_command("makemigrations", "--check", "--dry-run")
    call_command("check", "--fail-level=WARNING")


def test_demo_tools_and_records_exist_only_while_it_is_loaded(site):
    def get_demo_state():
        discover_tools()
        record_count = sum(
            model.objects.count() for model in apps.get_app_config("demo").get_models()
        )
        return Tool.objects.filter(name__in=tool_provider.specs).count(), bool(record_count)

    for _iteration in range(2):
        assert get_demo_state() == (0, False)
        loader.load_demo(SYSTEM)
        assert get_demo_state() == (8, True)
        shopper = site.create_api_client("shopper")
        assert (
            shopper.approve_call(shopper.call_tool("cancel_order", order="S5003"))["status"] == "ok"
        )
        loader.remove_demo(SYSTEM)


def test_first_tool_example_in_docs_has_ten_lines():
    guide = (ROOT / "docs" / "tools.md").read_text(encoding="utf-8")
    assert len(re.findall(r"```python\n(.*?)```", guide, re.S)[0].splitlines()) == 10


def test_demo_views_need_no_optimization_fence(example):
    views = Table.objects.filter(is_view=True)
    assert [get_current_table_info(view).has_computed_columns for view in views] == [False, False]
