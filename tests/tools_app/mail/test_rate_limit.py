"""Every sender of email shares the account's `per_minute` limit."""

import pytest
from django.contrib.auth.models import User
from django.utils import timezone
from django.utils.translation import gettext_lazy

from agentplatform.core.tasks import registry, shutdown_event
from tests.support.background_work import wait_until_idle
from tests.tools_app.mail.conftest import send_approved_email
from tools_app.mail import outbox
from tools_app.mail.models import Account, EmailBatch
from tools_app.notifications.dispatch import send_notification
from tools_app.notifications.models import Topic

pytestmark = pytest.mark.postgres


def test_outbox_notifications_and_commands_share_one_limit(sales, smtp, monkeypatch):
    waits = []
    monkeypatch.setattr(shutdown_event, "wait", waits.append)
    Account.objects.create(
        host="127.0.0.1", port=smtp.port, security="none", sender="us@example.com", per_minute=1
    )
    started_at = timezone.now()
    sales.wait_for_delivery(send_approved_email(sales, to=["a@example.com"]))

    User.objects.filter(username="manager").update(email="manager@example.com")
    managers = User.objects.filter(username="manager")
    send_notification(Topic.ALERTS, "key", gettext_lazy("Alert"), "/", managers)
    wait_until_idle()

    with monkeypatch.context() as patch:  # As in `ask`, which has no task engine.
        patch.setattr(registry, "enqueue", None)
        send_approved_email(sales, to=["b@example.com"])
    outbox.deliver_trace_messages(EmailBatch.objects.latest("pk").trace_id)

    assert smtp.recipients == ["a@example.com", "b@example.com"] and len(smtp.notifications) == 1
    elapsed_seconds = (timezone.now() - started_at).total_seconds()
    for wait_seconds, expected in zip(waits, [0, 60, 120], strict=True):
        assert expected - elapsed_seconds <= wait_seconds <= expected
