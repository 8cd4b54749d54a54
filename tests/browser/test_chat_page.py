import json

import pytest
from django.contrib.auth.models import Group
from playwright.sync_api import expect

from agentplatform.chat.models import Assistant, Turn
from tests.browser.conftest import save_screenshot, wait_for_handlers
from tests.conftest import SYSTEM
from tests.support.model import (
    REFERENCE_SCRIPT,
    make_reply_sequence,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import wait_until
from tools_app.access.grants import ANSWER, grant_permissions
from tools_app.models import ToolCall

LONG_ANSWER = " ".join(f"word{n}" for n in range(300))


@pytest.fixture
def page(example, open_page):
    page = open_page(example, "sales_east", permissions=["clipboard-read", "clipboard-write"])
    expect(page.locator("#suggestions button").first).to_be_visible()
    return page


def send_message(page, text):
    wait_for_handlers(page)
    page.fill("#message", text)
    page.press("#message", "Enter")


def click_chat_action(page, action):
    page.get_by_label("More about this chat").click()
    page.locator("#actions").get_by_text(action).click()


def test_copy_rate_retry_rename_search_export_and_delete(page, model):
    model.set_script(
        REFERENCE_SCRIPT[0],
        make_reply_sequence(make_text_reply("**One**."), make_text_reply("Two.")),
    )
    send_message(page, "Who buys most?")
    page.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == "**One**."
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".text")).to_have_text(["Two."])
    expect(page.locator(".call .gist")).to_contain_text("region is “East China”")
    expect(page.locator(".sql")).to_be_hidden()
    assert ToolCall.objects.count() == 1

    page.get_by_label("Bad answer").click()
    page.get_by_role("textbox", name="What was wrong").fill("Too short")
    page.keyboard.press("Enter")
    wait_until(
        lambda: page.wait_for_timeout(20) or Turn.objects.filter(rating=-1, comment="Too short")
    )
    click_chat_action(page, "Rename")
    page.get_by_role("textbox", name="Rename").fill("Buyers")
    page.keyboard.press("Enter")
    expect(page.locator("#conversations a")).to_have_text(["Buyers"])
    page.click("#theme")
    page.reload()
    expect(page.get_by_label("Bad answer")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_label("More about this chat").click()
    save_screenshot(page, "dark")
    page.keyboard.press("Escape")

    page.fill("#search", "nothing")
    expect(page.get_by_text("No chats match.")).to_be_visible()
    page.fill("#search", "buys")
    expect(page.locator("#conversations a")).to_have_count(1)
    with page.expect_download() as download:
        click_chat_action(page, "Export")
    assert download.value.suggested_filename == "Buyers.md"
    click_chat_action(page, "Delete")
    page.get_by_role("dialog").get_by_text("Delete", exact=True).click()
    expect(page.locator("#welcome")).to_be_visible()
    expect(page.locator("#conversations a")).to_have_count(0)


def test_capabilities_dialog_lists_only_permitted_items(page):
    page.get_by_role("button", name="What can I ask?").click()
    expect(page.get_by_role("dialog")).to_contain_text("thank_you")
    expect(page.get_by_role("dialog")).not_to_contain_text("payments")
    save_screenshot(page, "abilities")
    page.get_by_role("button", name="monthly_sales").click()
    expect(page.locator("#message")).to_have_value("Show me ten rows of monthly_sales.")


def test_answer_survives_reload_second_tab_lost_frames_and_reconnect(page, model):
    sockets = []

    def drop_some_frames(socket):
        def forward_message(message):
            if not (json.loads(message).get("append") and json.loads(message)["frame"] % 25 == 0):
                socket.send(message)

        sockets.append(socket)
        socket.connect_to_server().on_message(forward_message)

    def wait_for_socket_count(count):
        # Playwright runs route handlers only during one of its own calls.
        wait_until(lambda: page.evaluate("true") and len(sockets) == count)

    model.set_script(
        make_tool_call_reply("current_time"),
        make_text_reply(LONG_ANSWER, chunks=300),
        chunk_s=0.015,
    )
    send_message(page, "Go on.")
    expect(page.locator(".text").last).to_contain_text("word5")
    second_tab = page.context.new_page()
    second_tab.route_web_socket("**/ws/chat/", drop_some_frames)
    second_tab.goto(page.url)
    page.reload()
    expect(second_tab.locator(".text").last).to_contain_text("word5")
    wait_for_socket_count(1)
    sockets[0].close()
    wait_for_socket_count(2)
    for tab in (page, second_tab):
        expect(tab.locator(".text")).to_have_text([LONG_ANSWER])
        expect(tab.locator(".call")).to_have_count(1)
    assert (model.stats.requests, ToolCall.objects.count(), len(sockets)) == (2, 1, 2)


def test_answer_is_complete_when_final_frames_are_lost(page, model):
    def drop_append_frames(socket):
        server = socket.connect_to_server()
        server.on_message(lambda message: json.loads(message).get("append") or socket.send(message))

    page.route_web_socket("**/ws/chat/", drop_append_frames)
    page.reload()
    model.set_script(make_text_reply(LONG_ANSWER, chunks=30), chunk_s=0.01)
    send_message(page, "Go on.")
    expect(page.locator(".text")).to_have_text([LONG_ANSWER])


def test_stop_continue_and_queued_message(page, model):
    model.set_script(make_text_reply(LONG_ANSWER, chunks=300), chunk_s=0.1)
    send_message(page, "First")
    expect(page.locator(".text")).to_contain_text("word0")
    page.press("#message", "Escape")
    expect(page.get_by_text("Stopped.")).to_be_visible()

    model.set_script(make_text_reply(LONG_ANSWER, chunks=300), chunk_s=0.005)
    page.get_by_role("button", name="Continue").click()
    expect(page.locator("#stop")).to_be_visible()
    send_message(page, "Second")
    expect(page.locator("#hint")).to_contain_text("will be sent")
    expect(page.locator(".text")).to_have_text([LONG_ANSWER, LONG_ANSWER])
    expect(page.locator(".question")).to_have_text(["First", "Second"])


def test_handover_to_staff_and_back(example, page, open_page, model):
    grant_permissions(Group.objects.get(name="Managers"), Assistant.objects.all(), SYSTEM, ANSWER)
    model.set_script(make_text_reply("I cannot."))
    page.reload()
    expect(page.locator("#suggestions button").first).to_be_visible()
    send_message(page, "Raise my credit limit")
    expect(page.locator(".text")).to_have_text("I cannot.")
    click_chat_action(page, "Ask for a person")
    expect(page.locator("#handover")).to_contain_text("has been asked")

    staff = open_page(example, "manager")
    staff.get_by_role("link", name="Hand-overs").click()
    expect(staff.locator("#queue-list a")).to_contain_text("sales_east")
    save_screenshot(staff, "queue")
    staff.locator("#queue-list a").click()
    expect(staff.locator(".question")).to_have_text("Raise my credit limit")
    send_message(staff, "By how much?")
    expect(page.locator(".person")).to_have_text("managerBy how much?")
    send_message(page, "Double")
    expect(staff.locator(".question").last).to_have_text("Double")
    save_screenshot(page, "handover")
    staff.get_by_role("button", name="Hand back").click()
    expect(page.locator("#handover")).to_be_hidden()
    assert model.stats.requests == 1


def test_controls_have_accessible_names_and_fit_phone_viewport(page, model):
    model.set_script(*REFERENCE_SCRIPT)
    page.set_viewport_size({"width": 375, "height": 750})
    send_message(page, "Thank the best three.")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    assert page.evaluate(
        "[document.documentElement, scroller].every(e => e.scrollWidth <= e.clientWidth)"
    )
    unnamed_controls = [
        line
        for line in page.locator("body").aria_snapshot().splitlines()
        if line.strip(" -:") in ("button", "link", "textbox", "combobox", "searchbox")
    ]
    assert unnamed_controls == []
    save_screenshot(page, "phone-approval")
    page.get_by_role("button", name="Approve").focus()
    page.keyboard.press("Enter")
    expect(page.locator(".progress")).to_contain_text("kept in the outbox")
