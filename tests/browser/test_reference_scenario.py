import pytest
from playwright.sync_api import expect

from tests.browser.conftest import save_screenshot
from tests.e2e.reference_scenario import assert_thank_you_emails_sent, get_top_customers
from tests.support.installation import Installation
from tests.support.model import REFERENCE_PROMPT, REFERENCE_SCRIPT


@pytest.mark.full
def test_reference_scenario_from_demo_command_to_audit_log(tmp_path, open_page, model, smtp):
    model.set_script(*REFERENCE_SCRIPT, chunk_s=0.01)
    environment = {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "scripted", "EMAIL_URL": smtp.url}
    with Installation(tmp_path, **environment).run_server() as site:
        expected = get_top_customers(tmp_path / "data" / "example_sales.sqlite3")
        page = open_page(site, "sales_east")
        expect(page.locator("#suggestions button")).to_have_count(3)
        save_screenshot(page, "welcome")
        page.fill("#message", REFERENCE_PROMPT)
        page.press("#message", "Enter")

        expect(page.locator(".gist")).to_contain_text("sales is over 500000")
        expect(page.locator(".sql")).to_contain_text("monthly_sales")
        expect(page.locator(".grid td:first-child")).to_have_text(
            [name for name, _ in expected[:10]]
        )
        for index, (name, _email) in enumerate(expected[:3]):
            preview = page.locator(".letter iframe").nth(index).content_frame
            expect(preview.locator("body")).to_contain_text(f"Dear {name},")
        page.set_viewport_size({"width": 1366, "height": 1700})
        save_screenshot(page, "approval")
        page.set_viewport_size({"width": 1366, "height": 1100})
        with page.expect_download() as download:
            page.click("a.file")
        assert download.value.path().read_bytes().startswith(b"%PDF")
        assert smtp.received == []

        page.get_by_role("button", name="Approve").click()
        for _visit in ("live", "reloaded"):
            expect(page.locator(".progress")).to_contain_text("Sent: 3")
            expect(page.locator(".text strong")).to_have_text("three")
            save_screenshot(page, "sent")
            page.reload()
        assert_thank_you_emails_sent(smtp, expected[:3])
        assert model.stats.requests == 3

        audit_page = open_page(site, "admin", "/admin/audit_app/auditentry/")
        audit_page.locator("tr", has_text="Asked").get_by_title("Show every step").click()
        expect(audit_page.locator("td.field-action")).to_have_text(
            [
                *["Email"] * 3,
                "Tool called",
                "Approved",
                "File downloaded",
                "Approval requested",
                "Tool called",
                "Asked",
            ]
        )
        save_screenshot(audit_page, "audit")
    assert "Traceback" not in site.log
