import pytest
from django.utils import timezone
from playwright.sync_api import expect

from agentplatform.llm.models import Usage
from agentplatform.workflows.models import Schedule, Workflow
from tests.agentplatform.workflows.test_runs import PLAN
from tests.browser.conftest import click_button, save_screenshot
from tests.support.model import (
    REFERENCE_PROMPT,
    REFERENCE_SCRIPT,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import wait_until


def send_message(page, message=REFERENCE_PROMPT):
    page.fill("#message", message)
    page.click("#send")


def test_prompt_without_a_model_suggests_a_runnable_workflow(example, open_page, smtp):
    page = open_page(example, "sales_east")
    click_button(page, REFERENCE_PROMPT)
    expect(page.locator(".nearest")).to_contain_text("No model answered")
    save_screenshot(page, "nearest")
    click_button(page.get_by_role("form", name="Thank the top customers"), "Run")
    click_button(page, "Approve")
    expect(page.locator(".run > .row .badge")).to_have_text("Done")
    wait_until(lambda: len(smtp.received) == 3)
    assert all(b"product-manual.pdf" in content for _to, content in smtp.received)
    save_screenshot(page, "run")


def test_plan_is_edited_and_run(example, open_page, model):
    model.set_script(
        make_tool_call_reply("propose_plan", title="Thank the top three", steps=PLAN),
        make_text_reply("A plan."),
    )
    page = open_page(example, "sales_east")
    page.get_by_label("Plan first").check()
    send_message(page)
    page.get_by_label("Export", exact=True).uncheck()
    page.get_by_label("first", exact=True).fill("2")
    save_screenshot(page, "plan")
    click_button(page, "Run the plan")
    expect(page.locator(".run .call")).to_contain_text(["Look up", "Send 2 emails"])
    page.reload()
    click_button(page, "Approve")
    expect(page.locator(".run").get_by_role("button", name="Save as workflow")).to_be_visible()
    expect(page.locator(".call")).to_have_count(2)


@pytest.mark.slow
def test_chat_is_saved_as_scheduled_workflow_that_needs_no_model(example, open_page, model, smtp):
    model.set_script(*REFERENCE_SCRIPT)
    page = open_page(example, "sales_east")
    send_message(page)
    click_button(page, "Approve")
    click_button(page, "Save as workflow")
    page.get_by_label("Name", exact=True).fill("Monthly thanks")
    page.get_by_label("Ask for sales > each time").check()
    page.get_by_label("Ask for first each time").check()
    save_screenshot(page, "save")
    click_button(page, "Save")
    model_call_count = Usage.objects.count()

    form = page.get_by_role("form", name="Monthly thanks")
    form.get_by_label("first").fill("2")
    click_button(form, "Schedule")
    save_screenshot(page, "schedule")
    click_button(page, "Save")
    click_button(page, "Run now")
    click_button(page, "Allow every run")
    click_button(page.get_by_role("dialog"), "Approve")
    wait_until(lambda: len(smtp.received) == 3 + 2)

    Schedule.objects.update(next_at=timezone.now())
    example.run_periodic_tasks()
    wait_until(lambda: len(smtp.received) == 3 + 2 + 2)
    page.get_by_role("link", name="All workflows").click()
    expect(page.locator(".past")).to_have_count(2)
    expect(page.locator(".schedule")).to_contain_text("Standing approval from sales_east")
    save_screenshot(page, "workflows")
    assert Usage.objects.count() == model_call_count == 3

    change_url = (
        f"/admin/workflows/workflow/{Workflow.objects.get(title='Monthly thanks').pk}/change/"
    )
    editor = open_page(example, "admin", change_url, viewport={"width": 1366, "height": 1700})
    click_button(editor, "Save and publish")
    expect(editor.get_by_text("Version 1 is now in use")).to_be_visible()
    save_screenshot(editor, "workflow-admin")
