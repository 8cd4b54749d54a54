from collections.abc import Iterator
from datetime import timedelta

from django.utils import timezone

from agentplatform.core.backoff import get_delay_from_age
from agentplatform.core.leases import Lease
from agentplatform.core.site_url import build_absolute_url
from agentplatform.core.tasks import Queue, isolate_failure, periodic_task, task
from tools_app.json_values import sanitize_text
from tools_app.notifications import webhooks
from tools_app.notifications.backends import notification_backends
from tools_app.notifications.models import Notification

MIN_RETRY_DELAY = timedelta(minutes=1)
MAX_RETRY_AGE = timedelta(days=1)

lease = Lease(Notification.objects.filter(due_at__isnull=False), "due_at")


@task(Queue("notifications", max_concurrency=4, poll_seconds=5))
def deliver_due_notifications() -> None:
    for notification in lease.get_abandoned_rows():
        with isolate_failure(notification):
            if lease.claim_row(notification.pk):
                deliver_notification(notification)


@periodic_task(timedelta(seconds=30))
def retry_notifications() -> None:
    if lease.get_abandoned_rows().exists():
        deliver_due_notifications.enqueue()


def deliver_notification(notification: Notification) -> None:
    errors = []
    try:
        with lease.hold_row(notification.pk):
            errors = [*post_to_channels(notification), *send_to_users(notification)]
    finally:
        age = timezone.now() - notification.created_at
        is_pending = notification.untold.exists() or notification.unmailed.exists()
        can_retry = is_pending and age < MAX_RETRY_AGE
        Notification.objects.filter(pk=notification.pk).update(
            problem="; ".join(errors),
            due_at=timezone.now() + get_delay_from_age(age, MIN_RETRY_DELAY) if can_retry else None,
        )


def post_to_channels(notification: Notification) -> Iterator[str]:
    """Post to each pending channel, and yield an error message for each failure."""
    for channel in notification.untold.all():
        with isolate_failure(channel):
            if error := webhooks.post_message(
                channel, notification.text, build_absolute_url(notification.path)
            ):
                yield f"{channel}: {sanitize_text(error)}"
            else:
                notification.untold.remove(channel)


def send_to_users(notification: Notification) -> Iterator[str]:
    """Email each pending user, and yield error messages. Only temporary failures are retried."""
    users = notification.unmailed.all()
    for user, error, is_retryable in notification_backends["email"].send_messages(
        users, notification.wordings, build_absolute_url(notification.path)
    ):
        if not is_retryable:
            notification.unmailed.remove(user)
        if error:
            yield f"{user}: {sanitize_text(error)[:200]}"
