from playwright.sync_api import expect

from tests.browser.conftest import click_button, save_screenshot
from tests.support.model import make_text_reply, make_tool_call_reply
from tools_app.database.models import DataSource, Table


def test_aggregate_is_charted_sorted_and_downloaded(example, open_page, model):
    query = {"table": "orders", "measures": "sum(amount) as sold", "group_by": "product.category"}
    chart = make_tool_call_reply(
        "make_chart", result="$RESULT", x="product.category", y="sold", title="Sales"
    )
    model.set_script(
        make_tool_call_reply("aggregate_records", **query), chart, make_text_reply("Pumps lead.")
    )
    page = open_page(example, "finance", viewport={"width": 1366, "height": 1150})
    page.fill("#message", "Chart our sales by category.")
    page.click("#send")
    expect(page.locator(".chart canvas")).to_have_attribute("height", "320")
    page.get_by_role("button", name="sold").click()
    totals = [float(text.replace(",", "")) for text in page.locator("td.number").all_inner_texts()]
    assert len(totals) == 6 and totals == sorted(totals)
    save_screenshot(page, "chart")
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert download.value.path().read_text("utf-8-sig").startswith("product.category,sold\n")


def test_view_as_user_is_limited_to_the_viewers_permissions(example, open_page):
    page = open_page(
        example, "admin", f"/admin/database/datasource/{DataSource.objects.get().pk}/access/"
    )
    page.get_by_role("link", name="View as a user").click()
    page.get_by_label("User name").fill("sales_east")
    page.get_by_role("button", name="View").click()
    expect(page.locator("#sample")).to_contain_text("138****")
    expect(page.locator("#why")).to_contain_text("region.name = user.region")
    save_screenshot(page, "view-as")

    Table.objects.get(name="customers").accesses.filter(role__name="Administrators").delete()
    page.reload()
    expect(page.get_by_text("your own roles may not read them")).to_be_visible()
    expect(page.locator("#sample")).to_have_count(0)


def test_staff_add_a_relation_and_a_metric(example, open_page, finance):
    table = Table.objects.get(name="regions")
    page = open_page(example, "admin", f"/admin/database/table/{table.pk}/change/")
    page.get_by_text("Add another Relation").click()
    page.get_by_text("Add another Metric").click()
    fields = {
        "relations-0-name": "head",
        "relations-0-here": "id",
        "relations-0-leads_to": "customers",
    }
    fields |= {
        "relations-0-there": "region_id",
        "metrics-0-name": "size",
        "metrics-0-formula": "sum(nope)",
    }
    for name, value in fields.items():
        page.fill(f"[name={name}]", value)
    page.click("[name=_save]")
    expect(page.get_by_text("would multiply rows")).to_be_visible()
    page.get_by_text("no column “nope”").scroll_into_view_if_needed()
    save_screenshot(page, "dictionary")

    page.fill("[name=relations-0-there]", "id")
    page.fill("[name=metrics-0-formula]", "count(*) * 2")
    page.click("[name=_save]")
    expect(page.get_by_text("changed successfully")).to_be_visible()
    result = finance.get_tool_result(
        "aggregate_records", table="regions", measures=["size", "max(head.id)"]
    )
    assert result["rows"] == [["8", 4]]


def test_related_filter_is_suggested_for_unfiltered_table(example, open_page):
    access_rules = Table.objects.get(name="orders").accesses.filter(role__name="Sales")
    access_rules.update(row_filter="")
    access_url = f"/admin/database/datasource/{DataSource.objects.get().pk}/access/"
    page = open_page(example, "admin", f"{access_url}?role={access_rules.get().role_id}")
    page.get_by_text("All rows, though a related table is filtered").click()
    click_button(page, "Use the related filter")
    save_screenshot(page, "related-filter")
    click_button(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert access_rules.get().row_filter == "visible(customer)"
