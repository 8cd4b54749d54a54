"""Follow docs/getting-started.md from an empty data directory, using its examples as input."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from io import BytesIO
from textwrap import dedent

import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

from tests.browser.conftest import click_button, save_screenshot
from tests.conftest import PASSWORD
from tests.support.installation import Installation
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import (
    ROOT,
    get_dataset_path,
    require_dependency,
    require_pango,
    wait_until,
)
from tests.support.smtp import MailServer
from tests.tools_app.http.fake_server import run_fake_server

pytestmark = pytest.mark.full

GUIDE = (ROOT / "docs/getting-started.md").read_text("utf-8")
GUIDE_PROMPT = re.search(r"^> (.+)", GUIDE, re.M)[1]
ROLES_BY_USERNAME = {"jane": "Support", "nancy": "Approvers", "laura": "Auditors"}
JANE_CUSTOMER_COUNT = 21
TIM_EMAIL = "tgoyer@apple.com"


def get_code_blocks(language):
    return [dedent(text).strip() for text in re.findall(f"```{language}\n(.*?)```", GUIDE, re.S)]


@pytest.fixture
def new_site(tmp_path):
    require_pango()
    require_dependency(shutil.which("curl"), "curl")
    shutil.copyfile(get_dataset_path("chinook") / "chinook.sqlite", tmp_path / "chinook.sqlite")
    with Installation(tmp_path, NO_PROXY="127.0.0.1,localhost").run_server("serve") as site:
        site.passwords = dict.fromkeys(ROLES_BY_USERNAME, PASSWORD)
        yield site


def test_getting_started_guide_from_setup_to_audited_emails(
    new_site, new_page, open_page, model_server
):
    with MailServer() as smtp, run_fake_server() as help_desk:
        admin = new_page(new_site)
        set_up_site(admin, new_site, model_server, smtp)
        configure_roles_and_users(admin)
        create_templates(admin)
        smtp.received.clear()

        jane = open_page(new_site, "jane")
        request_emails(jane, model_server)
        assert smtp.received == []
        nancy = open_page(new_site, "nancy")
        approve_emails(nancy, smtp)
        schedule_workflow(jane, nancy, smtp)

        add_http_tool(admin, help_desk)
        run_api_examples(new_site, model_server, help_desk)
        trace_sent_email(open_page(new_site, "laura"), smtp)


def fill_fields(page, **values):
    for name, value in values.items():
        page.fill(f"[name={name}]", str(value))


def click_link(page, name):
    page.get_by_role("link", name=name).first.click()
    page.wait_for_load_state()


def submit_form(page, button, expected_text):
    with page.expect_navigation():
        click_button(page, button)
    expect(page.locator("#main")).to_contain_text(expected_text)


def open_add_form(page, model):
    page.goto(f"/admin/{model}/add/")


def set_up_site(page, site, model, smtp):
    page.goto(wait_until(lambda: re.search(r"/accounts/setup/\S+", site.log))[0])
    fill_fields(page, username="andrew", email="andrew@chinookcorp.com")
    fill_fields(page, password1=PASSWORD, password2=PASSWORD)
    submit_form(page, "Create", "0 of 6 done")

    model.set_script(make_tool_call_reply("calculate", expression="1234 * 5678"))
    click_link(page, "Connect a model")
    fill_fields(page, model="scripted", base_url=model.url)
    submit_form(page, "Save and test connection", "tool calling works")

    page.goto("/admin/")
    click_link(page, "Set up the mail account")
    fill_fields(page, host="127.0.0.1", port=smtp.port, sender="Chinook <billing@example.com>")
    page.select_option("[name=security]", "none")
    submit_form(page, "Save and send a test", "accepted a test email for andrew@chinookcorp.com")

    page.goto("/admin/")
    click_link(page, "Add a data source")
    fill_fields(page, name="chinook", url=site.directory / "chinook.sqlite")
    submit_form(page, "Save", "Tables and views found: 11")


def check_table_box(page, name):
    checkbox = page.get_by_role("checkbox", name=name, exact=True)
    checkbox.check()
    return page.locator("details", has=checkbox)


def configure_roles_and_users(page):
    click_link(page, "Add a role")
    fill_fields(page, name="Support")
    page.locator("#id_may_use_tool").get_by_label("send_email").check()
    save_screenshot(page, "new-site-role")
    submit_form(page, "Save", "Only those open to Support (0)")

    customer = check_table_box(page, "Customer")
    for column in ("Phone", "Fax"):
        customer.get_by_label(f"Mask: {column}").select_option(label="Partly masked")
    expect(customer).to_contain_text("SupportRep.… is a column of Employee")
    customer.get_by_label("Only rows where").fill(*get_code_blocks("sql"))
    save_screenshot(page, "new-site-filter")
    check_table_box(page, "Invoice")
    submit_form(page, "Save", "only rows where visible(Customer)")
    save_screenshot(page, "new-site-access")

    for role in ("Approvers", "Auditors"):
        click_link(page, role)
        check_table_box(page, "Customer")
        check_table_box(page, "Invoice")
        submit_form(page, "Save", f"Only those open to {role} (2)")

    for name, role in ROLES_BY_USERNAME.items():
        open_add_form(page, "auth/user")
        fill_fields(page, username=name, email=f"{name}@chinookcorp.com")
        fill_fields(page, password1=PASSWORD, password2=PASSWORD)
        page.get_by_label(role).check()
        submit_form(page, "Save", "was added")


def create_templates(page):
    click_link(page, "Layouts")
    save_screenshot(page, "new-site-empty-list")
    click_link(page, "Add layout")
    fill_fields(page, name="letterhead")
    page.set_input_files("[name=upload]", ROOT / "agentplatform/demo/seed/assets/logo.png")
    submit_form(page, "Save", "was added")

    open_add_form(page, "templates_app/documenttemplate")
    fill_fields(
        page, name="invoices", html=get_code_blocks("html")[0], samples=get_code_blocks("ini")[0]
    )
    publish_for_support(page)

    open_add_form(page, "templates_app/mailtemplate")
    fill_fields(page, name="your_invoices", subject="Your invoices")
    fill_fields(page, html=get_code_blocks("text")[0], samples="FirstName = Ada")
    page.select_option("[name=document]", label="invoices")
    publish_for_support(page)
    preview = page.frame_locator("#preview iframe")
    expect(preview.locator("p")).to_have_text(["Dear Ada,", "Your invoices are attached."])
    save_screenshot(page, "new-site-template")
    submit_form(page, "Save and send me a test", "accepted a test email")


def publish_for_support(page):
    page.select_option("[name=layout]", label="letterhead")
    page.get_by_label("Support").check()
    submit_form(page, "Save and publish", "Version 1 is now in use")


def request_emails(page, model):
    customer = ["Customer.Email", "Customer.FirstName", "Customer.LastName"]
    columns = [*customer, "InvoiceId", "InvoiceDate", "Total"]
    model.set_script(
        make_tool_call_reply("query_records", table="Invoice", columns=columns),
        make_tool_call_reply(
            "send_email", template="your_invoices", result="$RESULT", to_column=customer[0]
        ),
        make_text_reply("They are on their way."),
    )
    page.fill("#message", GUIDE_PROMPT)
    page.click("#send")
    expect(page.get_by_text("Waiting for a second person: nancy")).to_be_visible()


def approve_emails(page, smtp):
    expect(page.get_by_text(f"Send {JANE_CUSTOMER_COUNT} emails")).to_be_visible()
    save_screenshot(page, "new-site-approval")
    click_button(page, "Approve")
    expect(page.get_by_text(f"Sent: {JANE_CUSTOMER_COUNT}")).to_be_visible()
    assert len(set(smtp.recipients)) == len(smtp.recipients) == JANE_CUSTOMER_COUNT

    parts = {part.get_content_type(): part for part in find_first_email(TIM_EMAIL, smtp).walk()}
    assert "Dear Tim," in parts["text/plain"].get_content() and "image/png" in parts
    (pdf_page,) = PdfReader(BytesIO(parts["application/pdf"].get_content())).pages
    text = " ".join(pdf_page.extract_text().split())
    assert "Invoices of Tim Goyer" in text and "Total: 38.62" in text and len(pdf_page.images) == 1
    assert "15 2021-03-04 1.98" in text


def find_first_email(recipient, smtp):
    return next(email for email in smtp.emails if email["To"] == recipient)


def schedule_workflow(jane, nancy, smtp):
    click_button(jane, "Save as workflow")
    jane.locator("dialog input").first.fill("Monthly invoices")
    for button in ("Save", "Schedule", "Save", "Run now"):
        click_button(jane, button)
    expect(jane.get_by_text("Waiting for a second person: nancy")).to_be_visible()

    nancy.reload()
    click_button(nancy, "Allow every run")
    expect(nancy.get_by_role("dialog")).to_contain_text("Monthly invoices · Every month · day 1")
    save_screenshot(nancy, "new-site-standing")
    click_button(nancy.get_by_role("dialog"), "Approve")
    wait_until(lambda: len(smtp.received) == 2 * JANE_CUSTOMER_COUNT, 120)
    click_link(jane, "All workflows")
    expect(jane.locator(".schedule")).to_contain_text("Standing approval from nancy")


def add_http_tool(page, help_desk):
    help_desk.routes["GET /tickets"] = lambda request: {
        "tickets": [{"id": 7, "subject": f"Refund for {request.query['rep']}"}]
    }
    open_add_form(page, "http/connection")
    fill_fields(page, name="Help desk", base_url=help_desk.url, new_secret="key-for-tests")
    submit_form(page, "Save", "describe its first operation")

    fill_fields(page, name="my_tickets", description="My open tickets.")
    fill_fields(page, path="/tickets", rows_at="tickets")
    page.get_by_label("Support").check()
    page.select_option("[name=paging]", label="One answer holds it all")
    page.get_by_text("Add another Argument").click()
    fill_fields(page, **{"arguments-0-name": "rep", "arguments-0-value": "email"})
    page.select_option("[name=arguments-0-place]", "query")
    page.select_option("[name=arguments-0-source]", "attribute")
    submit_form(page, "Save and try it", "Try my_tickets")
    save_screenshot(page, "new-site-try")
    submit_form(page, "Grant it to Administrators and try it", "Refund for andrew@chinookcorp.com")


def run_shell_example(site, example):
    python = shlex.quote(sys.executable)
    script = example.replace("uv run python", python).replace("uv run", python)
    script = script.replace(":8000", ":" + site.base_url.rpartition(":")[2])
    options = {"cwd": ROOT, "env": site.environment, "text": True, "timeout": 300}
    return subprocess.check_output(["sh", "-ec", script], **options)


def run_api_examples(site, model, help_desk):
    curl_example, mcp_example = get_code_blocks("sh")
    model.set_script(make_tool_call_reply("my_tickets"), make_text_reply("One refund."))
    customers, tickets, chat, run = map(
        json.loads, run_shell_example(site, curl_example).splitlines()
    )
    phones = [phone for _name, phone in customers["result"]["rows"] if phone]
    assert customers["result"]["total"] == JANE_CUSTOMER_COUNT
    assert phones and all("****" in phone for phone in phones)
    assert tickets["result"]["rows"] == [[7, "Refund for jane@chinookcorp.com"]]
    assert chat["answer"] == "One refund." and "Refund for jane" in model.tool_replies[0]
    jane = site.create_api_client("jane")
    wait_until(lambda: jane.get(f"/api/v1/runs/{run['id']}/").json()["status"].startswith("wait"))

    assert "Refund for jane@chinookcorp.com" in run_shell_example(site, mcp_example)
    assert {request.headers["Authorization"] for request in help_desk.requests} == {
        "Bearer key-for-tests"
    }


def trace_sent_email(page, smtp):
    click_link(page, "Admin")
    click_link(page, "Outbox")
    page.fill("[name=q]", find_first_email(TIM_EMAIL, smtp)["Message-ID"])
    page.press("[name=q]", "Enter")
    expect(page.locator("#result_list .field-to")).to_have_text([TIM_EMAIL])
    save_screenshot(page, "new-site-outbox")

    click_link(page, "Look up an address")
    fill_fields(page, address=TIM_EMAIL)
    submit_form(page, "Find", "your_invoices v1")
    trace_links = page.get_by_role("link", name="Why was this email sent?")
    expect(trace_links).to_have_count(2)
    trace_links.last.click()
    for expected_text in (
        GUIDE_PROMPT,
        "It returned 146 rows",
        "Approved nancy",
        "Published by andrew",
    ):
        expect(page.locator(".story")).to_contain_text(expected_text)
    save_screenshot(page, "new-site-story")
