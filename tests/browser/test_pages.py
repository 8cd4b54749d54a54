import sqlite3

from playwright.sync_api import expect

from tests.browser.conftest import save_screenshot, wait_for_handlers
from tests.support.model import make_text_reply, make_tool_call_reply
from tools_app.kit import Rows

XSS_PAYLOAD = "<img src=x onerror=alert(1)><script>alert(1)</script>"


def test_administrator_is_prompted_to_connect_a_model(example, open_page, model_server):
    expect(open_page(example, "finance").locator("#no-model")).to_contain_text("Ask an admin")
    page = open_page(example, "admin")
    save_screenshot(page, "no-model")
    page.get_by_role("link", name="Connect a model").click()
    page.select_option("[name=preset]", "other")
    page.fill("[name=model]", "scripted")
    page.fill("[name=base_url]", model_server.url)
    model_server.set_script(
        make_tool_call_reply("calculate", expression="1234*5678"),
        make_text_reply("It is **7,006,652**."),
    )
    page.get_by_role("button", name="Save and test connection").click()
    expect(page.get_by_text("tool calling works")).to_be_visible()
    save_screenshot(page, "model")

    page.goto("/")
    wait_for_handlers(page)
    expect(page.locator("#no-model")).to_have_count(0)
    page.fill("#message", "What is 1234 times 5678?")
    page.click("#send")
    expect(page.locator(".call b")).to_have_text("1234*5678 = 7006652")


def test_rows_and_model_output_cannot_inject_html_or_spoof_links(
    example, open_page, model, add_tool
):
    @add_tool(read_only=True)
    def planted() -> Rows:
        """Return hostile rows."""
        return Rows([XSS_PAYLOAD], [[XSS_PAYLOAD]])

    text = f"{XSS_PAYLOAD}\n\n![x](https://evil.example/x.png) [a](javascript:alert(1)) "
    model.set_script(
        make_tool_call_reply("planted"),
        make_text_reply(text + "[bank.example](https://evil.example/) **「好」**的"),
    )
    page = open_page(example, "sales_east")
    page.fill("#message", XSS_PAYLOAD)
    page.click("#send")
    expect(page.locator(".text strong")).to_have_text("「好」")
    expect(page.locator(".grid td")).to_have_text(XSS_PAYLOAD)
    expect(page.locator("#turns :is(img, script)")).to_have_count(0)
    expect(page.locator(".text a")).to_have_text(["https://evil.example/"])


def test_enter_sends_except_during_ime_composition(example, open_page, model):
    model.set_script(make_text_reply("你好。"))
    page = open_page(
        example, "sales_east", viewport={"width": 390, "height": 800}, color_scheme="dark"
    )
    expect(page.locator("#suggestions button").first).to_be_visible()
    page.fill("#message", "ni")
    for event_fields in ({"isComposing": True}, {"keyCode": 229}):
        page.dispatch_event("#message", "keydown", {"key": "Enter", **event_fields})
    page.fill("#message", "你好")
    page.press("#message", "Enter")
    expect(page.locator(".text")).to_have_text("你好。")
    expect(page.locator(".question")).to_have_text(["你好"])
    save_screenshot(page, "phone")


def test_data_source_is_connected_and_granted_to_a_role(example, open_page, finance, tmp_path):
    with sqlite3.connect(tmp_path / "hr.db") as database:
        database.executescript(
            "CREATE TABLE people (id INT PRIMARY KEY, name TEXT, phone TEXT, pay INT, team TEXT);"
            "INSERT INTO people VALUES (1, 'Kim', '13812345678', 9, 'a'), (2, 'Lee', '', 8, 'b');"
            "CREATE TABLE reviews (id INTEGER PRIMARY KEY, words TEXT);"
        )
    page = open_page(example, "admin", "/admin/database/datasource/add/")
    page.fill("[name=name]", "hr")
    page.fill("[name=url]", f"sqlite:///{tmp_path}/hr.db")
    save_screenshot(page, "source")
    page.click("[name=_save]")
    page.get_by_role("link", name="Finance").click()
    table_section = page.locator("details", has_text="people")
    table_section.get_by_label("people", exact=True).check()
    table_section.get_by_role("checkbox", name="pay").uncheck()
    table_section.get_by_label("Mask: phone").select_option("partial")
    table_section.get_by_label("Only rows where").fill("teem = 'a'")
    page.get_by_role("button", name="Save").click()
    expect(table_section.get_by_role("alert")).to_contain_text("Available: team")
    save_screenshot(page, "policy")
    assert finance.call_tool("query_records", table="people")["status"] == "denied"

    table_section.get_by_label("Only rows where").fill("team = 'a'")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert finance.get_tool_result("query_records", table="people")["rows"] == [
        [1, "Kim", "138****5678", "a"]
    ]
    assert finance.call_tool("query_records", table="reviews")["status"] == "denied"
