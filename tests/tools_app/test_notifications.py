import base64
import hashlib
import hmac
from urllib.parse import parse_qs, urlsplit

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

from audit_app.models import AuditEntry
from tests.support.prerequisites import wait_until
from tests.support.smtp import find_free_port
from tests.support.webhook import run_webhook_server
from tests.tools_app.mail.conftest import (
    RECIPIENTS,
    make_addresses,
    request_thank_you_email,
    retry_queued_emails,
    send_approved_email,
)
from tools_app.mail.models import OutboxMessage, Suppression
from tools_app.notifications.models import Channel, Notification


@pytest.fixture
def webhook_server():
    with run_webhook_server() as server:
        yield server


def create_channel(admin, webhook_server, service="webhook", **extra_fields):
    form = {
        "name": "Ops",
        "service": service,
        "new_secret": webhook_server.url,
        "alerts": "on",
        "approvals": "on",
    }
    return admin.post("/admin/notices/channel/add/", data=form | extra_fields).text


def compute_signature(key, message):
    return base64.b64encode(
        hmac.new(key.encode(), message.encode(), hashlib.sha256).digest()
    ).decode()


@pytest.mark.parametrize("service", ["wecom", "dingtalk", "feishu", "slack", "webhook"])
def test_each_service_receives_its_own_payload_format(admin, webhook_server, service):
    webhook_server.response_body = b'{"code": 0}' if service == "feishu" else b'{"errcode": 0}'
    page = create_channel(admin, webhook_server, service, signing_secret="SEC1", _send_test="")
    ((path, body),) = webhook_server.posts
    query = parse_qs(urlsplit(path).query)
    expected_text = "Agent Platform test\nhttp://127.0.0.1:8000/"
    assert "was posted" in page and query["token"] == ["hunter2"]
    assert "hunter2" not in str(
        [page, list(Channel.objects.values()), list(AuditEntry.objects.values())]
    )
    if service == "dingtalk":
        assert query["sign"] == [compute_signature("SEC1", f"{query['timestamp'][0]}\nSEC1")]
    if service == "feishu":
        assert body.pop("sign") == compute_signature(f"{body.pop('timestamp')}\nSEC1", "")
    assert body == {
        "feishu": {"msg_type": "text", "content": {"text": expected_text}},
        "slack": {"text": expected_text},
        "webhook": {"text": "Agent Platform test", "link": "http://127.0.0.1:8000/"},
    }.get(service, {"msgtype": "text", "text": {"content": expected_text}})


def test_html_webhook_response_is_reported_as_failure(admin, webhook_server):
    webhook_server.response_body = b"<p>Sign in"
    assert "Check the address" in create_channel(admin, webhook_server, "dingtalk", _send_test="")


def test_each_second_approver_is_emailed_once_with_link_and_no_data(example, sales, smtp):
    for name in ("busy", "gone", "bounced"):
        Group.objects.get(name="Managers").user_set.create(
            username=name, email=f"{name}@example.com"
        )
    Suppression.objects.create(address="bounced@example.com")
    smtp.rcpt_responses = {"busy@example.com": "451 Later", "gone@example.com": "550 No such user"}
    request_thank_you_email(sales, make_addresses(21))
    wait_until(lambda: Notification.objects.filter(problem__contains="busy: 451 Later"))
    notified_addresses = [message["To"] for message in smtp.notifications]
    assert (
        "manager@example.com" in notified_addresses
        and "sales_east@example.com" not in notified_addresses
    )
    assert smtp.notifications[0].get_content().split("\r\n") == [
        "sales_east is waiting for a second person to approve send_email.",
        "",
        "http://127.0.0.1:8000/#approvals",
        "",
    ]

    smtp.rcpt_responses = {}
    Notification.objects.update(due_at=timezone.now())
    example.run_periodic_tasks()
    wait_until(lambda: Notification.objects.filter(due_at=None))
    assert [message["To"] for message in smtp.notifications] == [
        *notified_addresses,
        "busy@example.com",
    ]
    assert "bounced@example.com" not in notified_addresses and smtp.received == []


def test_notification_is_not_retried_without_a_mail_account(sales):
    request_thank_you_email(sales, make_addresses(21))
    wait_until(lambda: Notification.objects.filter(due_at=None, unmailed=None))


def test_error_code_in_http_200_response_is_retried(example, admin, sales, webhook_server):
    create_channel(admin, webhook_server, "wecom")
    webhook_server.response_body = b'{"errcode": 45009, "errmsg": "too often"}'
    request_thank_you_email(sales, make_addresses(21))
    wait_until(lambda: Notification.objects.filter(problem="Ops: 45009 too often"))
    webhook_server.response_body = b'{"errcode": 0}'
    Notification.objects.update(due_at=timezone.now())
    example.run_periodic_tasks()
    wait_until(lambda: Notification.objects.filter(due_at=None, problem=""))
    assert (
        len(webhook_server.posts) == 2
        and "/#approvals" in webhook_server.posts[1][1]["text"]["content"]
    )


def test_smtp_outage_alerts_once_and_emails_fail_after_retries(
    example, admin, sales, webhook_server, settings, caplog
):
    create_channel(admin, webhook_server)
    settings.EMAIL_URL = f"smtp://127.0.0.1:{find_free_port()}"
    call = send_approved_email(sales)
    wait_until(lambda: OutboxMessage.objects.filter(attempts=1))
    assert not Notification.objects.exists()
    wait_until(lambda: retry_queued_emails(example) or OutboxMessage.objects.filter(state="failed"))
    wait_until(lambda: len(webhook_server.posts) == 2)
    outage_alert, failure_alert = sorted(
        (body for _path, body in webhook_server.posts), key=lambda body: "dead" in body["link"]
    )
    assert "cannot be reached" in outage_alert["text"] and "@" not in str(webhook_server.posts)
    assert RECIPIENTS[0] in admin.get(failure_alert["link"].removeprefix(settings.LOCAL_URL)).text
    assert sales.wait_for_delivery(call) == {"failed": 3}
    # The email delivery job enqueues the notification job from inside a DBOS step.
    assert "AssertionError" not in caplog.text
