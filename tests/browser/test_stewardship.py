import pytest
from playwright.sync_api import expect

from tests.agentplatform.test_stewardship import TOP_BUYERS
from tests.browser.conftest import click_button, save_screenshot
from tests.browser.test_workflows import send_message
from tests.support.model import make_text_reply, make_tool_call_reply
from tools_app.database.models import Table


@pytest.mark.slow
def test_bad_answer_is_corrected_and_then_offered_as_a_form(example, open_page, model, settings):
    sql = "SELECT name, sales FROM monthly_sales WHERE month = 'this_month' ORDER BY 2 DESC LIMIT 3"
    model.set_script(make_text_reply("Your biggest buyer spent 1,456,600."))
    page = open_page(example, "sales_east")
    send_message(page, "How much did my biggest buyer spend?")
    expect(page.locator("blockquote")).to_contain_text("No data was read")
    model.set_script(make_tool_call_reply("run_sql", sql=sql), make_text_reply("Here they are."))
    send_message(page, TOP_BUYERS["question"])
    expect(page.locator(".gist")).to_contain_text("Name, sales from monthly sales, where month is")
    expect(page.locator(".turn[data-status=done]")).to_have_count(2)
    save_screenshot(page, "described_answer")
    click_button(page.locator(".turn").last, "Bad answer")
    page.get_by_role("dialog").get_by_role("textbox").fill("I meant last month.")
    with page.expect_response("**/rating/"):
        click_button(page.get_by_role("dialog"), "Save")

    admin_page = open_page(example, "admin", "/admin/")
    admin_page.get_by_role("link", name="Review queue").first.click()
    save_screenshot(admin_page, "review_queue")
    admin_page.locator("#result_list tbody th a").click()
    save_screenshot(admin_page, "rated_answer")
    admin_page.get_by_role("link", name="Verify or correct the query").click()
    expect(admin_page.locator("[name=sql]")).to_have_value(sql)
    for name in ("sql", "parameters", "notes"):
        admin_page.fill(f"[name={name}]", TOP_BUYERS[name])
    save_screenshot(admin_page, "verified_query_form")
    click_button(admin_page, "Save and try it as me")
    expect(admin_page.get_by_text("Rows: 3.")).to_be_visible()

    model.set_script(make_text_reply("table regions: Sales regions\nname: The region's name"))
    admin_page.goto(f"/admin/database/table/{Table.objects.get(name='regions').pk}/change/")
    admin_page.get_by_role("link", name="Draft descriptions").click()
    click_button(admin_page, "Draft descriptions")
    expect(admin_page.locator("[name='text:name']")).to_have_value("The region's name")
    save_screenshot(admin_page, "description_drafts")

    settings.OPENAI_MODEL = settings.OPENAI_BASE_URL = ""
    send_message(page, "Show the biggest buyers")
    form = page.get_by_role("form", name=TOP_BUYERS["question"])
    form.get_by_label("top").fill("2")
    click_button(form, "Run")
    expect(page.locator(".verified-query tbody tr")).to_have_count(2)
    expect(page.locator(".verified-query .badge")).to_have_text("Verified query")
    page.locator(".verified-query tbody").scroll_into_view_if_needed()
    save_screenshot(page, "verified_query_result")
