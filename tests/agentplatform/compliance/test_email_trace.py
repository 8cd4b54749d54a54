import re
from html import unescape

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.utils import timezone

from audit_app.models import AuditEntry
from audit_app.pruning import prune_entries
from tests.agentplatform.compliance.conftest import AUDIT_LOG_URL
from tests.agentplatform.workflows.conftest import start_workflow, wait_for_run_status
from tests.conftest import SYSTEM
from tests.support.model import (
    REFERENCE_PROMPT,
    make_text_reply,
    make_tool_call_reply,
    merge_tool_call_replies,
)
from tests.tools_app.mail.conftest import send_approved_email
from tools_app.database.access_rules import set_table_access
from tools_app.database.models import Mask, Table
from tools_app.mail.models import OutboxMessage

pytestmark = pytest.mark.postgres

EMAIL_SEARCH_URL = "/admin/review/letters/"
CUSTOMER_QUERY = {"source": "sales", "table": "customers", "columns": ["name", "email"], "limit": 1}


def search_message_ids(client, address):
    page = client.get(EMAIL_SEARCH_URL, params={"address": address})
    return list(map(int, re.findall(rf"{EMAIL_SEARCH_URL}(\d+)/", page.text)))


def get_trace_page(client, message):
    page = client.get(f"{EMAIL_SEARCH_URL}{message.pk}/")
    assert page.status_code == 200
    return unescape(page.text)


def test_trace_shows_stages_in_order_from_request_to_delivery(admin, sent_message):
    assert search_message_ids(admin, f" {sent_message.address.upper()} ") == [sent_message.pk]
    assert search_message_ids(admin, sent_message.address[1:]) == []
    page = get_trace_page(admin, sent_message).partition('class="story"')[2]
    stages = [
        REFERENCE_PROMPT,
        "monthly_sales",
        "<b>Approved",
        "thank_you v1",
        sent_message.values["name"],
    ]
    offsets = [page.index(text) for text in [*stages, sent_message.message_id]]
    assert offsets == sorted(offsets)
    assert page.count("<b>Email</b>") == 1, "expected only this email's delivery entry"

    entry = AuditEntry.objects.get(action="mail.settled", target_id=sent_message.pk)
    for path in (
        f"/admin/mail/outboxmessage/{sent_message.pk}/change/",
        f"{AUDIT_LOG_URL}{entry.pk}/change/",
    ):
        assert f'href="{EMAIL_SEARCH_URL}{sent_message.pk}/"' in admin.get(path).text


def test_trace_hides_content_from_user_without_data_access(create_staff_client, sent_message):
    auditor = create_staff_client("view_auditentry", "view_outboxmessage")
    page = get_trace_page(auditor, sent_message)
    assert REFERENCE_PROMPT in page
    assert sent_message.address not in page
    assert sent_message.values["name"] not in page
    assert search_message_ids(auditor, sent_message.address) == []


def test_masked_address_is_searchable_only_with_unmasked_access(example, admin, sales):
    table, role = Table.objects.get(name="customers"), Group.objects.get(name="Sales")
    set_table_access(role, table, {"name": Mask.CLEAR, "email": Mask.RECIPIENT}, "", SYSTEM)
    result = sales.get_tool_result("query_records", **CUSTOMER_QUERY)["id"]
    sales.approve_call(sales.call_tool("send_email", template="thank_you", result=result))
    role.permissions.set(
        Permission.objects.filter(codename__in=["view_auditentry", "view_outboxmessage"])
    )
    User.objects.filter(username="sales_east").update(is_staff=True)
    requester, message = example.create_session_client("sales_east"), OutboxMessage.objects.get()

    assert (
        search_message_ids(admin, message.address),
        search_message_ids(requester, message.address),
    ) == ([message.pk], [])
    assert message.address in get_trace_page(admin, message)
    assert message.address not in get_trace_page(requester, message)
    assert message.values["name"] in get_trace_page(requester, message)


def test_trace_includes_earlier_turn_query_and_excludes_other_batch(admin, sales, model):
    model.set_script(
        make_tool_call_reply("query_records", **CUSTOMER_QUERY), make_text_reply("Here.")
    )
    first = sales.send_message("Who is first?")
    result = first["tool_calls"][0]["result"]["id"]
    direct_reply = make_tool_call_reply(
        "send_email", template="thank_you", to=["a@example.com"], data={"name": "A"}
    )
    merge_reply = make_tool_call_reply(
        "send_email", template="thank_you", result=result, cc=["boss@example.com"]
    )
    model.set_script(merge_tool_call_replies(merge_reply, direct_reply), make_text_reply("Done."))
    approved_call, rejected_call = sales.send_message(
        "Thank them.", conversation=first["conversation"]
    )["tool_calls"]
    sales.post(f"calls/{rejected_call['id']}/reject/")
    sales.approve_call(approved_call)
    sales.wait_for_turn_end(first["conversation"])

    message = OutboxMessage.objects.get(state="kept")
    page = get_trace_page(admin, message)
    assert page.index("Who is first?") < page.index("Thank them.") < page.index("SELECT")
    assert "Rejected" not in page
    assert (
        search_message_ids(admin, "boss@example.com"),
        search_message_ids(admin, "a@example.com"),
    ) == ([message.pk], [])


def test_trace_survives_requester_deletion_and_reports_pruned_entries(example, admin, sales):
    send_approved_email(sales, to=["a@example.com"])
    message = OutboxMessage.objects.get()
    User.objects.get(username="sales_east").delete()
    page = get_trace_page(admin, message)
    assert "called directly (REST API)" in page
    assert "<b>Approved" in page

    example.run_periodic_tasks()
    prune_entries(timezone.now())
    page = get_trace_page(admin, message)
    assert "no longer holds" in page
    assert "called directly" not in page
    assert "sales_east" in page


def test_workflow_email_is_traced_to_its_run(admin, sales):
    run = start_workflow(sales)
    sales.approve_call(next(call for call in run["calls"].values() if call["tool"] == "send_email"))
    wait_for_run_status(sales, run["id"], "done")
    page = get_trace_page(admin, OutboxMessage.objects.first())
    assert page.index("Run started") < page.index("monthly_sales") < page.index("<b>Approved")
