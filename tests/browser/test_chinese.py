from playwright.sync_api import expect

from tests.browser.conftest import save_screenshot
from tests.support.model import (
    REFERENCE_PROMPT_ZH,
    REFERENCE_SCRIPT,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import wait_until


def test_reference_scenario_in_chinese(example, open_page, model, smtp):
    model.set_script(*REFERENCE_SCRIPT)
    page = open_page(example, "sales_east", locale="zh-CN")
    page.get_by_role("button", name="我能问什么？").click()
    expect(page.locator(".abilities")).to_contain_text("查询数据表中的行。")
    save_screenshot(page, "zh-abilities")
    page.get_by_role("button", name="关闭").click()

    page.fill("#message", REFERENCE_PROMPT_ZH)
    page.get_by_role("button", name="发送", exact=True).click()
    expect(page.locator(".call").first).to_contain_text("查询 monthly_sales")
    expect(page.locator(".call").last).to_contain_text("发送 3 封邮件")
    expect(page.locator(".letter iframe").first.content_frame.locator("body")).to_contain_text(
        "Dear"  # The email template is in English.
    )
    page.set_viewport_size({"width": 1366, "height": 1700})
    save_screenshot(page, "zh-approval")
    page.get_by_role("button", name="批准", exact=True).click()
    expect(page.locator(".progress")).to_contain_text("已发送：3")
    wait_until(lambda: len(smtp.received) == 3)
    save_screenshot(page, "zh-sent")

    audit_page = open_page(example, "admin", "/admin/audit_app/auditentry/", locale="zh-CN")
    expect(audit_page.locator("tr", has_text="申请审批")).to_contain_text("待审批")
    save_screenshot(audit_page, "zh-audit")


def test_language_switch_on_chat_admin_and_login_pages(example, open_page, model):
    model.set_script(make_tool_call_reply("no_such_tool"), make_text_reply("Sorry."))
    page = open_page(example, "admin", locale="en-US")
    page.get_by_role("button", name="简体中文").click()
    expect(page.locator("#welcome h1")).to_have_text("需要办什么事？")
    # Wait for the scripts to run after the reload.
    page.locator("#suggestions button").first.wait_for()
    page.fill("#message", "Please.")
    page.press("#message", "Enter")
    expect(page.locator(".call")).to_contain_text("没有名为“no_such_tool”的工具")

    page.goto("/admin/auth/group/add/")
    page.get_by_text("管理后台权限").click()
    expect(page.locator(".selector")).to_contain_text("选择全部")
    page.get_by_text("admin@example.com").click()
    save_screenshot(page, "zh-role")
    page.get_by_role("button", name="English").click()
    expect(page.get_by_text("May do in the admin")).to_be_visible()

    page.goto("/")
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("button", name="简体中文").click()
    expect(page.locator("h1")).to_have_text("登录")
    save_screenshot(page, "zh-sign-in")
    page.get_by_role("button", name="English").click()
    expect(page.locator("h1")).to_have_text("Sign in")
