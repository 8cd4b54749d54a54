"""The current server must serve all format 1 data and finish its pending work."""

import re

import pytest
from django.contrib import admin
from django.urls import reverse

from tests.agentplatform.workflows.conftest import wait_for_run_status
from tests.support.clients import Client
from tests.support.model import FINAL_ANSWER, REFERENCE_SCRIPT
from tests.support.prerequisites import wait_until

# These fields are computed for each request; the rest of a response is stored.
RENDERED_KEYS = ("card", "approval", "next_at")


def select_stored_fields(value, released):
    """Return the parts of value that `released` has too, since later versions add fields."""
    if isinstance(value, dict) and isinstance(released, dict):
        keys = (key for key in released if key not in RENDERED_KEYS)
        return {key: select_stored_fields(value[key], released[key]) for key in keys}
    if isinstance(value, list) and isinstance(released, list):
        return [select_stored_fields(*pair) for pair in zip(value, released, strict=True)]
    return value


def assert_same_response(client, path, released):
    assert select_stored_fields(client.get_json(path), released) == select_stored_fields(
        released, released
    )


def use_test_servers(database, model, smtp):
    database.run(
        f"UPDATE llm_provider SET base_url = '{model.url}'",
        f"UPDATE mail_account SET host = '127.0.0.1', port = {smtp.port}",
    )


def assert_files_readable(sales, expected):
    for path, content in expected["downloads"].items():
        assert sales.get(path).content.decode() == content
    upload = expected["upload"]
    assert sales.get_tool_result("read_file", file=upload["id"])["rows"] == upload["rows"]


def assert_admin_pages_load(browser):
    page_count = 0
    for model in admin.site._registry:
        path = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
        listing = browser.get(path)
        assert listing.status_code == 200 and path in listing.url, path
        for link in re.findall(rf'href="({path}[^/"]+/change/)', listing.text)[:1]:
            assert browser.get(link, allow_redirects=False).status_code == 200, link
            page_count += 1
    assert page_count >= 25


@pytest.mark.slow
def test_upgraded_site_serves_stored_data_and_finishes_pending_work(released_site, model, smtp):
    installation, database = released_site.open_data()
    expected = released_site.expected
    use_test_servers(database, model, smtp)
    model.set_script(*REFERENCE_SCRIPT)
    with installation.run_server():
        assert installation.passwords == expected["passwords"]  # Decrypted with the stored key.
        sales, manager = (Client(installation.base_url, k) for k in expected["api_keys"].values())
        for path, response in expected["responses"].items():
            assert_same_response(sales, path, response)
        assert_files_readable(sales, expected)

        browser = Client(installation.base_url)
        browser.cookies["sessionid"] = expected["admin_session"]
        assert_admin_pages_load(browser)
        trace = browser.get(f"/admin/review/letters/{expected['sent_email_id']}/").text
        assert "找出上个月" in trace and "The approval" in trace and "no longer holds" not in trace

        assert sales.wait_for_delivery(expected["queued_call"]) == {"sent": 2}
        assert smtp.recipients == expected["queued_recipients"]

        (waiting_call,) = manager.get_json("approvals/")["results"]
        previews = expected["waiting_call"]["card"]["previews"]
        assert waiting_call["card"]["previews"] == previews
        assert sales.wait_for_delivery(manager.approve_call(waiting_call)) == {"sent": 3}
        assert smtp.recipients[2:] == [preview["to"] for preview in previews]
        assert sales.wait_for_turn_end(expected["waiting_conversation"])["answer"] == FINAL_ANSWER
        assert model.last_headers["authorization"] == "bearer model-key"
        for email in smtp.emails:
            assert next(email.iter_attachments()).get_content().startswith(b"%PDF-")

        old_run_ids = {run["id"] for run in sales.get_json("runs/")["results"]}
        database.run("UPDATE workflows_schedule SET next_at = '2027-01-01 00:00:00'")
        (run_id,) = wait_until(
            lambda: {run["id"] for run in sales.get_json("runs/")["results"]} - old_run_ids
        )
        scheduled_call = wait_for_run_status(sales, run_id, "done")["calls"]["email"]
        # The stored standing approval approved the call.
        assert scheduled_call["decided_by"] == "manager"
        assert sales.wait_for_delivery(scheduled_call) == {"sent": 1}
    assert "Traceback" not in installation.log


@pytest.mark.full
def test_released_backup_is_restored(released_site, tmp_path, model, smtp):
    installation, database = released_site.create_installation(tmp_path / "restored")
    expected = released_site.expected
    installation.run("restore", released_site.directory / "backup.zip")
    installation.run("verify_audit", "--head", expected["audit_head"])
    use_test_servers(database, model, smtp)
    with installation.run_server():
        assert installation.passwords == expected["passwords"]
        sales = Client(installation.base_url, expected["api_keys"]["sales_east"])
        for path, response in expected["responses"].items():
            if expected["waiting_conversation"] not in path:
                assert_same_response(sales, path, response)
        assert_files_readable(sales, expected)
        # Pending work is not resumed, because it may have finished after the backup was taken.
        assert sales.get_last_turn(expected["waiting_conversation"])["status"] == "interrupted"
        assert sales.wait_for_delivery(expected["queued_call"]) == {"unknown": 2}
    assert smtp.recipients == [] and "Traceback" not in installation.log
