import pytest
from playwright.sync_api import expect

from agentplatform.accounts.models import SignInProvider
from tests.agentplatform.accounts.test_import import USERS_CSV
from tests.browser.conftest import save_screenshot
from tests.support.clients import Client


def test_api_key_is_created_copied_and_revoked(example, sales, open_page):
    page = open_page(example, "sales_east", permissions=["clipboard-read", "clipboard-write"])
    save_screenshot(page, "chat-footer")
    page.click("text=API keys")
    page.get_by_label("What is it for?").fill("Monthly report")
    page.get_by_label("query_records").check()
    page.get_by_label("export_result").check()
    page.click("text=Make the key")
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    api_client = Client(example.base_url, page.evaluate("navigator.clipboard.readText()"))
    assert len(api_client.get_json("tools/")["results"]) == 2
    page.set_viewport_size({"width": 1100, "height": 1150})
    save_screenshot(page, "keys")
    page.on("dialog", lambda dialog: dialog.accept())
    page.locator(".key", has_text="Monthly report").get_by_role("button").click()
    expect(page.locator(".key")).to_have_count(1)
    assert api_client.get("tools/").status_code == 401


@pytest.mark.full
def test_users_are_imported_and_set_a_password(example, open_page):
    page = open_page(example, "admin", "/admin/auth/user/")
    page.get_by_role("link", name="Import from a file").click()
    save_screenshot(page, "import-start")
    file = {"name": "people.csv", "mimeType": "text/csv", "buffer": USERS_CSV.encode()}
    page.set_input_files("[name=file]", file)
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#people del").first).to_have_text("sales_east@example.com")
    save_screenshot(page, "import-preview")
    page.click("[name=seen]")
    with page.expect_download() as download:
        page.click("text=Download as CSV")
    save_screenshot(page, "import-links")
    link = download.value.path().read_text("utf-8-sig").split()[1].split(",")[2]

    provider = SignInProvider.objects.create(title="Example Pumps", name="pumps")
    page.goto(f"/admin/accounts/signinprovider/{provider.pk}/change/")
    expect(page.get_by_text("/accounts/oidc/pumps/back/")).to_be_visible()
    page.set_viewport_size({"width": 1366, "height": 1500})
    save_screenshot(page, "sign-in-provider")
    page.set_viewport_size({"width": 700, "height": 700})

    page.context.clear_cookies()
    page.goto("/admin/")
    expect(page.get_by_role("button", name="Sign in with Example Pumps")).to_be_visible()
    save_screenshot(page, "sign-in")
    page.goto(link[link.index("/accounts/") :])
    save_screenshot(page, "choose-password")
    for name in ("new_password1", "new_password2"):
        page.fill(f"[name={name}]", "a good long password")
    page.click("button.primary")
    expect(page.locator("footer b")).to_have_text("mei")
