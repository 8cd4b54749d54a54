from contextlib import ExitStack
from datetime import timedelta

from agentplatform.core.locks import hold_site_lock
from agentplatform.core.tasks import Queue, isolate_failure, periodic_task, task
from tools_app.mail import delivery_status, outbox
from tools_app.mail.models import DeliveryStatus
from tools_app.mail.smtp import DeliveryResult, get_current_account


@task(Queue("mail", max_concurrency=1))  # Mail servers prefer few connections.
def deliver_due_messages() -> None:
    with ExitStack() as stack:
        if (account := get_current_account()) and account.per_minute:
            # A second worker would reserve send times for messages that the first one then claims.
            try:
                stack.enter_context(hold_site_lock("mail", timeout_seconds=0))
            except TimeoutError:
                return
        outbox.deliver_messages(outbox.get_due_messages)


@periodic_task(timedelta(seconds=5))
def recover_outbox() -> None:
    """Mark the messages whose process died as unknown, and deliver those that have become due."""
    for message in outbox.lease.get_abandoned_rows():
        with isolate_failure(message):
            delivery_status.record_delivery_result(
                message,
                DeliveryResult(DeliveryStatus.UNKNOWN, "Interrupted: the sending process stopped."),
            )
    if outbox.get_due_messages().exists():
        deliver_due_messages.enqueue()
