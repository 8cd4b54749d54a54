import pytest
from playwright.sync_api import expect

from tests.agentplatform.monitoring.test_dashboard import create_tool_calls, create_usage
from tests.browser.conftest import save_screenshot
from tests.tools_app.mail.conftest import request_thank_you_email, send_approved_email
from tools_app.models import Tool


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.full
def test_charts_are_to_scale_and_every_link_opens(example, sales, smtp, open_page, scheme):
    for rank, tool in enumerate(Tool.objects.order_by("-name"), 1):
        create_tool_calls(tool.name, 1200 // rank)
    create_tool_calls("run_sql", 40, "timeout")
    create_tool_calls("query_records", 20, "denied")
    create_usage("large-model", 12.5), create_usage("small-model", 0.8)
    smtp.rcpt_responses["b@example.com"] = "550 No"
    sales.wait_for_delivery(send_approved_email(sales))
    request_thank_you_email(sales)

    viewport = {"width": 1400, "height": 1200}
    page = open_page(example, "admin", "/admin/", color_scheme=scheme, viewport=viewport)
    expect(page.locator("#checklist")).to_contain_text("4 of 6 done")
    expect(page.locator("#chart-spend strong")).to_have_text("13.30")
    max_width, half_width = (
        bar.bounding_box()["width"] for bar in page.locator("#chart-errors i").all()
    )
    assert half_width == pytest.approx(max_width / 2, abs=1)
    save_screenshot(page, f"home-{scheme}")
    for link in page.locator(".home a").all():
        response = page.request.get(link.get_attribute("href"))
        assert response.ok and "e=1" not in response.url
