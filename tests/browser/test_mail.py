import pytest
from playwright.sync_api import expect

from templates_app.models import MailTemplate
from tests.browser.conftest import save_screenshot
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import require_pango
from tests.tools_app.mail.conftest import request_thank_you_email


def test_template_edit_preview_test_publish_and_rollback(example, open_page, sales, smtp):
    def get_published_subject():
        return request_thank_you_email(sales)["card"]["previews"][0]["subject"]

    template = MailTemplate.objects.get(name="thank_you")
    page_options = {"viewport": {"width": 1500, "height": 950}}
    page = open_page(
        example, "admin", f"/admin/templates_app/mailtemplate/{template.pk}/change/", **page_options
    )
    page.fill("[name=subject]", "Cheers, ${nmae}")
    expect(page.locator("#preview .problem")).to_contain_text("Line 1: “nmae”")
    page.fill("[name=subject]", "Cheers, ${name}")
    expect(page.locator("#preview .subject")).to_have_text("Cheers, Suzhou Jadewell Machinery")
    expect(page.locator("#preview iframe").content_frame.locator("body")).to_contain_text(
        "Dear Suzhou"
    )
    save_screenshot(page, "template")

    page.get_by_role("button", name="Save and send me a test").click()
    expect(page.get_by_text("accepted a test email")).to_be_visible()
    assert (smtp.recipients, smtp.emails[0]["Subject"][:6]) == (["admin@example.com"], "Cheers")
    assert get_published_subject() == "Thank you, Kim"
    page.get_by_role("button", name="Save and publish").click()
    expect(page.get_by_text("Version 2 is now in use")).to_be_visible()
    assert get_published_subject() == "Cheers, Kim"

    page.get_by_role("link", name="history History").click()
    expect(page.locator("ins").first).to_have_text("+Cheers, ${name}")
    save_screenshot(page, "history")
    page.get_by_role("button", name="Roll back to this").click()
    expect(page.get_by_text("Version 3 is now in use")).to_be_visible()
    assert get_published_subject() == "Thank you, Kim"
    assert not MailTemplate.objects.get(pk=template.pk).has_unpublished_changes()


@pytest.mark.slow
def test_approver_excludes_a_recipient_and_approves_from_the_inbox(example, open_page, model, smtp):
    require_pango()
    query = make_tool_call_reply("query_records", table="overdue_orders", order_by="name")
    model.set_script(
        query,
        make_tool_call_reply("send_email", template="overdue", result="$RESULT", first=24),
        make_text_reply("Queued."),
    )
    requester = open_page(example, "finance")
    requester.fill("#message", "Send each overdue customer their own statement.")
    requester.click("#send")
    expect(requester.locator(".decision")).to_contain_text("Waiting for a second person: manager")
    expect(requester.get_by_role("button", name="Approve")).to_have_count(0)
    email_count = int(requester.locator(".call b", has_text="Send").first.inner_text().split()[1])

    page = open_page(example, "manager", viewport={"width": 1366, "height": 1250})
    expect(page.locator("#waiting")).to_have_text("1")
    page.get_by_role("link", name="Approvals").click()
    expect(page.locator(".letter iframe").content_frame.locator("img")).to_be_visible()
    save_screenshot(page, "inbox")
    page.get_by_role("button", name="Next page").click()
    expect(page.get_by_text("2 / ")).to_be_visible()
    excluded_address = page.locator(".letter .muted").first.inner_text()
    page.get_by_role("button", name="Strike off").first.click()
    expect(page.get_by_text(f"Send {email_count - 1} emails")).to_be_visible()
    page.get_by_role("button", name="Approve").click()

    expect(requester.locator(".text")).to_have_text("Queued.")
    save_screenshot(requester, "progress")
    expect(requester.locator(".progress")).to_contain_text(
        f"Sent: {email_count - 1}", timeout=90_000
    )
    assert len(smtp.received) == email_count - 1 and excluded_address not in smtp.recipients
