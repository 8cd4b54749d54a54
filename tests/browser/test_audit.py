import pytest
from playwright.sync_api import expect

from tests.agentplatform.compliance.conftest import AUDIT_LOG_URL, run_reference_scenario
from tests.browser.conftest import save_screenshot
from tests.support.model import REFERENCE_PROMPT
from tools_app.mail.models import OutboxMessage


@pytest.mark.full
def test_email_is_traced_and_audit_entry_flagged_and_exported(
    example, sales, model, smtp, open_page
):
    run_reference_scenario(sales, model)
    sales.call_tool("run_sql", source="sales", sql="SELECT * FROM payments")
    example.run_periodic_tasks()
    page = open_page(example, "admin", AUDIT_LOG_URL)
    save_screenshot(page, "audit-log")
    page.get_by_role("link", name="Why did a customer get an email?").click()
    page.get_by_label("Exact email address").fill(OutboxMessage.objects.first().address)
    page.keyboard.press("Enter")
    trace_link = page.get_by_role("link", name="Why was this email sent?")
    expect(trace_link).to_be_visible()
    save_screenshot(page, "audit-letters")
    trace_link.click()
    expect(page.locator("blockquote")).to_have_text(REFERENCE_PROMPT)
    page.set_viewport_size({"width": 1366, "height": 1300})
    save_screenshot(page, "audit-story")

    page.locator(".line", has_text="query_records").get_by_role("link").click()
    page.locator("textarea").fill("The customer asked why.")
    page.get_by_role("button", name="Flag this entry").click()
    expect(page.locator(".remark")).to_contain_text("The customer asked why.")
    save_screenshot(page, "audit-entry")

    page.goto(AUDIT_LOG_URL)
    page.get_by_role("checkbox", name="Flagged").check()
    page.get_by_role("button", name="Find").click()
    expect(page.locator("td.field-action")).to_have_text(["Tool called"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Export all matches").click()
    assert "monthly_sales" in download.value.path().read_text("utf-8-sig")
