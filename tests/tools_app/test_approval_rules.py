from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import wait_until
from tests.tools_app.mail.conftest import (
    make_addresses,
    request_thank_you_email,
    send_approved_email,
)
from tools_app.database.models import TableAccessRule
from tools_app.mail.models import OutboxMessage
from tools_app.models import ApprovalLevel, ApprovalRule, Tool, ToolCall

pytestmark = pytest.mark.postgres


@pytest.fixture
def manager(example):
    return example.create_api_client("manager")


def create_approval_rule(level, tool=None, role=None, **options):
    tool, role = Tool.objects.filter(name=tool).first(), Group.objects.filter(name=role).first()
    return ApprovalRule.objects.create(need=level, tool=tool, role=role, **options)


def post_approval(client, call):
    return client.post(f"calls/{call['id']}/approve/").status_code


def list_inbox_ids(client):
    return [call["id"] for call in client.get_json("approvals/")["results"]]


def test_over_twenty_recipients_need_second_approver_then_turn_resumes(
    sales, finance, manager, model, smtp
):
    email_reply = make_tool_call_reply(
        "send_email", template="thank_you", result="$RESULT", first=21
    )
    model.set_script(
        make_tool_call_reply("query_records", table="customers"),
        email_reply,
        make_text_reply("On their way."),
    )
    turn = sales.send_message()
    call = turn["tool_calls"][1]
    assert (call["approval"]["approvers"], call["approval"]["can_approve"]) == (["manager"], False)
    assert (list_inbox_ids(sales), list_inbox_ids(finance), list_inbox_ids(manager)) == (
        [],
        [],
        [call["id"]],
    )
    assert (post_approval(sales, call), post_approval(finance, call)) == (403, 404)

    assert manager.approve_call(call)["decided_by"] == "manager"
    assert manager.wait_for_delivery(call) == sales.wait_for_delivery(call) == {"sent": 21}
    assert sales.wait_for_turn_end(turn["conversation"])["answer"] == "On their way."
    assert OutboxMessage.objects.first().mailing.approver_name == "manager"
    assert manager.get(f"conversations/{turn['conversation']}/").status_code == 404


def test_concurrent_small_calls_cannot_bypass_the_threshold(sales, manager):
    waiting_calls = [request_thank_you_email(sales, make_addresses(8)) for _ in range(5)]
    assert list_inbox_ids(manager) == []
    with ThreadPoolExecutor(5) as pool:
        assert sorted(pool.map(lambda call: post_approval(sales, call), waiting_calls)) == [
            200,
            200,
            403,
            403,
            403,
        ]
    assert len(list_inbox_ids(manager)) == 3
    ToolCall.objects.exclude(approved_at=None).update(
        approved_at=timezone.now() - timezone.timedelta(days=1)
    )
    assert len(list_inbox_ids(sales)) == 3


def test_concurrent_approvals_send_once_and_self_approval_is_excluded(
    example, sales, manager, smtp
):
    assert request_thank_you_email(manager, make_addresses(21))["approval"]["approvers"] == []
    User.objects.create_user("deputy").groups.add(Group.objects.get(name="Managers"))
    call = request_thank_you_email(sales, make_addresses(21))
    deputy = example.create_api_client("deputy")
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda client: post_approval(client, call), [manager, deputy])) == [
            200,
            409,
        ]
    assert sales.wait_for_delivery(call) == {"sent": 21} and len(smtp.received) == 21


def test_second_approver_needs_permission_to_read_the_data(sales, manager):
    call = sales.call_tool(
        "send_email",
        template="thank_you",
        result=sales.get_tool_result("query_records", table="customers")["id"],
    )
    access_rule = TableAccessRule.objects.get(role__name="Managers", table__name="customers")
    access_rule.row_filter = "region.name = user.region"
    access_rule.save()
    assert sales.get_json(f"calls/{call['id']}/")["approval"]["approvers"] == []
    assert (
        list_inbox_ids(manager),
        post_approval(manager, call),
        manager.get(f"calls/{call['id']}/").status_code,
    ) == ([], 404, 404)

    for region in ("East China", "West China"):
        User.objects.get(username="manager").attributes.create(name="region", value=region)
    assert post_approval(manager, call) == 200


def test_rule_can_auto_approve_and_strictest_rule_applies(example, sales, finance, add_tool, model):
    @add_tool()
    def refund() -> str:
        """Pay money back."""
        return "Refunded."

    create_approval_rule(ApprovalLevel.NONE, role="Sales")
    model.set_script(make_tool_call_reply("refund"), make_text_reply("Done."))
    turn = sales.send_message()
    assert (turn["status"], model.tool_replies) == ("done", ["Refunded."])
    assert example.get_audit_trail(turn["turn"])[1:] == [
        "call.requested waiting_approval",
        "call.approved",
        "call.finished ok",
    ]
    assert request_thank_you_email(finance)["status"] == "waiting_approval"

    create_approval_rule(ApprovalLevel.SECOND_APPROVER, tool="refund", past=2)
    assert post_approval(sales, sales.call_tool("refund")) == 200
    assert post_approval(sales, sales.call_tool("refund")) == 403
    assert request_thank_you_email(sales, make_addresses(30))["status"] == "ok"


def test_excluded_recipients_are_not_emailed_or_counted(sales, smtp):
    call = request_thank_you_email(sales, make_addresses(21))
    (preview,) = sales.get_json(f"calls/{call['id']}/?find=p20@")["card"]["previews"]
    assert sales.get_json(f"calls/{call['id']}/?page=3")["card"]["previews"] == [preview]
    message_ids = list(OutboxMessage.objects.values_list("pk", flat=True))
    assert sales.post(f"calls/{call['id']}/strike/", json={"items": message_ids}).status_code == 409

    call = sales.send_json(f"calls/{call['id']}/strike/", {"items": [preview["id"]]})
    assert (call["card"]["title"], call["approval"]["can_approve"]) == ("Send 20 emails", True)
    sales.approve_call(call)
    assert (
        sales.post(f"calls/{call['id']}/strike/", json={"items": message_ids[:1]}).status_code
        == 409
    )
    sales.wait_for_delivery(call)
    assert smtp.recipients == make_addresses(20)


def test_approved_mail_merge_completes_once_after_a_crash(example, sales, smtp):
    uncommitted_call = request_thank_you_email(sales)
    committed_call = send_approved_email(sales, to=["once@example.com"])
    sales.wait_for_delivery(committed_call)
    ToolCall.objects.update(status="running", deadline=timezone.now(), decided_by="sales_east")
    example.run_periodic_tasks()
    wait_until(lambda: not ToolCall.objects.exclude(status="ok"))
    assert sales.wait_for_delivery(uncommitted_call) == {"sent": 3} and len(smtp.received) == 4


def test_idempotency_key_makes_retries_safe(sales, finance, model, smtp):
    create_approval_rule(ApprovalLevel.NONE, role="Sales")
    sales.headers["Idempotency-Key"] = finance.headers["Idempotency-Key"] = "job 7"
    with ThreadPoolExecutor(4) as pool:
        (call_id,) = {
            call["id"] for call in pool.map(lambda _: request_thank_you_email(sales), range(4))
        }
    wait_until(lambda: request_thank_you_email(sales)["status"] == "ok")
    assert sales.wait_for_delivery({"id": call_id}) == {"sent": 3} and len(smtp.received) == 3
    assert sales.post("tools/calculate/call/", json={"expression": "1"}).status_code == 422

    finance_call = request_thank_you_email(finance)
    assert finance_call["id"] != call_id and [
        post_approval(finance, finance_call) for _ in range(2)
    ] == [200, 200]
    model.set_script(make_text_reply("Once."))
    assert sales.send_message() == sales.send_message() and model.stats.requests == 1
    assert sales.post("chat/", json={"message": "Another"}).status_code == 422
