from datetime import timedelta
from ipaddress import ip_network

from django.db import OperationalError, connection
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from agentplatform.core.locks import hold_site_lock
from agentplatform.hosting import snapshots
from agentplatform.hosting.bootstrap import prepare_site
from agentplatform.hosting.proxies import apply_forwarded_headers
from agentplatform.workflows.models import Schedule, WorkflowRun
from tests.agentplatform.workflows.test_schedules import MONTHLY_SCHEDULE
from tools_app.mail import delivery_status
from tools_app.mail.models import Account
from tools_app.mail.tasks import deliver_due_messages

PROXIES = [ip_network("10.0.0.0/24")]
EMAIL_ARGUMENTS = {"template": "thank_you", "to": ["kim@example.com"], "data": {"name": "Kim"}}


def resolve_client(peer, *forwarded_for, proxies=PROXIES):
    headers = [(b"x-forwarded-for", line) for line in forwarded_for]
    headers += [(b"x-forwarded-proto", b"https"), (b"host", b"example.com")]
    scope = apply_forwarded_headers(
        {"client": [peer, 1], "scheme": "http", "headers": headers}, proxies
    )
    trusted_headers = {b"x-forwarded-proto": b"https"} if scope["scheme"] == "https" else {}
    assert dict(scope["headers"]) == {b"host": b"example.com"} | trusted_headers
    return scope["client"][0], scope["scheme"]


@given(st.binary() | st.lists(st.ip_addresses().map(str)).map(lambda a: ",".join(a).encode()))
def test_client_cannot_spoof_its_ip_address(spoofed):
    assert resolve_client("192.0.2.7", spoofed) == ("192.0.2.7", "http")
    assert resolve_client("10.0.0.1", spoofed, proxies=[]) == ("10.0.0.1", "http")
    assert resolve_client("10.0.0.1", spoofed + b", 192.0.2.7") == ("192.0.2.7", "https")
    assert resolve_client("::ffff:10.0.0.1", spoofed, b"2001:db8::7, 10.0.0.2") == (
        "2001:db8::7",
        "https",
    )
    assert resolve_client("10.0.0.1", spoofed + b", unknown") == ("10.0.0.1", "https")


def test_only_the_lock_holder_sends_under_a_rate_limit(sales, smtp):
    Account.objects.create(
        host="127.0.0.1", port=smtp.port, security="none", sender="us@example.com", per_minute=600
    )
    with hold_site_lock("mail"):
        call = sales.approve_call(sales.call_tool("send_email", **EMAIL_ARGUMENTS))
        deliver_due_messages()
        assert smtp.received == []
    deliver_due_messages()
    assert sales.wait_for_delivery(call) == {"sent": 1}


def test_sent_email_is_recorded_after_a_database_error(sales, smtp, monkeypatch):
    original = delivery_status.record_delivery_result

    def fail_once(*arguments):
        monkeypatch.setattr(delivery_status, "record_delivery_result", original)
        raise OperationalError

    monkeypatch.setattr(delivery_status, "record_delivery_result", fail_once)
    assert sales.wait_for_delivery(
        sales.approve_call(sales.call_tool("send_email", **EMAIL_ARGUMENTS))
    ) == {"sent": 1}
    assert len(smtp.received) == 1


def test_restore_skips_scheduled_runs_missed_since_the_backup(example, sales):
    sales.send_json("schedules/", MONTHLY_SCHEDULE)
    Schedule.objects.update(next_at=timezone.now() - timedelta(days=3))
    with connection.cursor() as cursor:
        cursor.execute(snapshots.CREATE_RESTORE_MARKER_SQL)
    prepare_site()
    example.run_periodic_tasks()
    assert not WorkflowRun.objects.exists() and Schedule.objects.get().next_at > timezone.now()
    assert snapshots.RESTORE_MARKER_TABLE not in connection.introspection.table_names()
