import pytest
from playwright.sync_api import expect

from tests.browser.conftest import save_screenshot
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.tools_app.http.fake_server import run_fake_server
from tests.tools_app.http.test_openapi import CRM_OPENAPI_FILE
from tools_app.http.models import Operation

CUSTOMERS = [
    {"id": 1, "name": "Lakeside Pumps", "address": {"city": "Wuxi"}, "password": "hidden"},
    {"id": 2, "name": "<i>Harbour</i> Valves", "address": {"city": "Ningbo"}},
]


@pytest.mark.full
def test_http_api_is_connected_through_the_admin(example, open_page, model, sales):
    viewport = {"width": 1366, "height": 1250}
    page = open_page(example, "admin", "/admin/http/connection/add/", viewport=viewport)
    with run_fake_server() as crm:
        crm.routes["GET /customers"] = {"total": 2, "items": CUSTOMERS}
        page.fill("[name=name]", "CRM")
        page.fill("[name=base_url]", crm.url)
        page.fill("[name=new_secret]", "key-for-tests")
        page.set_input_files("[name=openapi_file]", CRM_OPENAPI_FILE)
        expect(page.locator("[name=token_url]")).to_be_hidden()
        page.click("[name=_save]")

        page.get_by_label("GET /customers", exact=True).check()
        page.get_by_label("POST /customers").check()
        save_screenshot(page, "http-pick")
        page.get_by_role("button", name="Add as tools").click()
        expect(page.get_by_text("Added: 2.")).to_be_visible()
        save_screenshot(page, "http-connection")

        page.get_by_role("link", name="list_customers").click()
        page.get_by_label("Sales", exact=True).check()
        page.fill("[name=fields]", "name\ncity = address.city")
        save_screenshot(page, "http-operation")
        page.select_option("[name=arguments-0-source]", "attribute")
        page.fill("[name=arguments-0-value]", "username")
        page.locator("[name=arguments-2-alias]").scroll_into_view_if_needed()
        save_screenshot(page, "http-arguments")
        page.get_by_role("button", name="Save and try it").click()

        page.get_by_label("tier").fill("gold")
        page.get_by_role("button", name="Try it").click()
        expect(page.locator("#outcome td")).to_have_text(
            ["Lakeside Pumps", "Wuxi", "<i>Harbour</i> Valves", "Ningbo"]
        )
        save_screenshot(page, "http-try")
        assert crm.requests[0].query == {"owner": "admin", "tier": "gold", "page": "0"}

        page.goto(f"/admin/http/operation/{Operation.objects.get(method='POST').pk}/try/")
        page.get_by_label("name *").fill("Delta Seals")
        page.get_by_role("button", name="Try it").click()
        expect(page.locator("#outcome")).to_contain_text("waits for approval")
        save_screenshot(page, "http-try-write")
        assert len(crm.requests) == 1

        model.set_script(make_tool_call_reply("list_customers"), make_text_reply("You have two."))
        assert sales.send_message("Who are my customers?")["status"] == "done"
        assert crm.requests[1].query["owner"] == "sales_east"
        assert "Wuxi" in model.tool_replies[0] and "hidden" not in model.tool_replies[0]


def test_preset_fills_the_form_and_adds_its_operation(example, open_page):
    page = open_page(example, "admin", "/admin/http/connection/")
    save_screenshot(page, "http-presets")
    page.get_by_role("link", name="Feishu Bitable records").click()
    expect(page.locator("[name=token_at]")).to_have_value("tenant_access_token")
    page.fill("[name=client_id]", "app")
    page.fill("[name=new_secret]", "hush")
    save_screenshot(page, "http-preset")
    page.click("[name=_save]")
    expect(page.get_by_text("fill in app_token and table_id")).to_be_visible()
    expect(page.get_by_role("link", name="feishu_records")).to_be_visible()
