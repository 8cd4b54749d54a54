import sqlite3
from contextlib import closing

from django.contrib.auth.models import Group
from playwright.sync_api import expect

from agentplatform.demo.seed import sales_data
from audit_app.admin_mixins import get_change_url
from templates_app.models import MailTemplate
from tests.browser.conftest import click_button, save_screenshot
from tests.conftest import SYSTEM
from tools_app.database.models import DataSource
from tools_app.database.schema_sync import sync_schema


def get_access_path():
    source, role = DataSource.objects.get(), Group.objects.get(name="Sales")
    return f"/admin/database/datasource/{source.pk}/access/?role={role.pk}"


def test_view_is_opened_only_after_an_explicit_choice(example, open_page, sales):
    page = open_page(example, "admin", get_access_path())
    page.get_by_role("checkbox", name="overdue_orders").check()
    click_button(page, "Save")
    choice = page.get_by_label("Open all rows of overdue_orders to Sales")
    expect(choice).to_be_in_viewport()
    save_screenshot(page, "access-choice")
    assert sales.call_tool("query_records", table="overdue_orders")["status"] == "denied"
    choice.check()
    click_button(page, "Save")
    expect(page.get_by_text("do not apply to a view")).to_be_visible()
    save_screenshot(page, "access-marks")
    assert sales.call_tool("query_records", table="overdue_orders")["status"] == "ok"


def test_returned_column_is_reported_and_restored(example, open_page, sales):
    def rename_column(old_name, new_name):
        with closing(sqlite3.connect(sales_data.get_database_path())) as database:
            database.execute(f"ALTER TABLE regions RENAME {old_name} TO {new_name}")

    rename_column("name", "title")
    sync_schema(source := DataSource.objects.get(), SYSTEM)
    rename_column("title", "name")
    page = open_page(example, "admin", get_change_url(source))
    click_button(page, "Save, test and read the schema")
    expect(page.locator("#suspended")).to_contain_text("customers · Sales")
    save_screenshot(page, "access-suspended")
    assert sales.call_tool("query_records", table="orders")["status"] == "denied"
    click_button(page, "Restore access")
    expect(page.get_by_text("Grants restored")).to_be_visible()
    assert sales.call_tool("query_records", table="orders")["status"] == "ok"


def test_second_tab_cannot_silently_overwrite_a_template(example, open_page):
    template = MailTemplate.objects.get(name="thank_you")
    page = open_page(example, "admin", get_change_url(template))
    MailTemplate.objects.filter(pk=template.pk).update(subject="Theirs")
    page.fill("[name=description]", "Mine")
    page.click("[name=_save]")
    expect(page.get_by_text("Changed after you opened this page: Subject.")).to_be_visible()
    save_screenshot(page, "edit-conflict")
    page.get_by_label("Replace it with my version").check()
    page.click("[name=_save]")
    expect(page.get_by_text("changed successfully")).to_be_visible()
    assert MailTemplate.objects.get(pk=template.pk).description == "Mine"
