"""At-most-once delivery of queued emails.

A message is marked as sending before it reaches the SMTP server. If no result is recorded after
that, its state becomes unknown, and only staff can resend it.
"""

import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby

from django.db import OperationalError
from django.db.models import Count, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.core import tasks
from agentplatform.core.leases import Lease, get_lease_expiry
from templates_app.engine import TemplateError
from templates_app.storage import get_storage_exceptions
from tools_app.mail import delivery_status, recipient_limits
from tools_app.mail.addresses import clean_address, format_sender_header
from tools_app.mail.message_builder import MessageBuilder
from tools_app.mail.models import (
    UNAPPROVED_STATES,
    DeliveryStatus,
    EmailBatch,
    OutboxMessage,
    Suppression,
)
from tools_app.mail.smtp import DeliveryResult, SmtpSender, get_current_account

logger = logging.getLogger(__name__)

CHUNK_SIZE = 100
RECHECK_INTERVAL_SECONDS = 5  # For the requester's permissions and the suppression list.

MessageQuery = Callable[[], QuerySet[OutboxMessage]]

lease = Lease(OutboxMessage.objects.filter(state=DeliveryStatus.SENDING), "due_at")


def get_due_messages() -> QuerySet[OutboxMessage]:
    return OutboxMessage.objects.filter(state=DeliveryStatus.QUEUED, due_at__lte=timezone.now())


def deliver_trace_messages(trace_id: str) -> dict[str, int]:
    """Deliver the due messages of `trace_id` synchronously; return counts by state label."""
    deliver_messages(lambda: get_due_messages().filter(mailing__trace_id=trace_id))
    released = OutboxMessage.objects.filter(mailing__trace_id=trace_id).exclude(
        state__in=UNAPPROVED_STATES
    )
    return {
        str(DeliveryStatus(state).label): count
        for state, count in released.values_list("state").annotate(Count("id"))
    }


def deliver_messages(query_due_messages: MessageQuery) -> None:
    account = get_current_account()
    if account is None:
        for batch in EmailBatch.objects.filter(pk__in=query_due_messages().values("mailing")):
            with tasks.isolate_failure(batch):
                delivery_status.finalize_messages(
                    batch,
                    batch.letters.filter(state=DeliveryStatus.QUEUED),
                    DeliveryStatus.NO_ACCOUNT,
                )
        return
    with SmtpSender(account) as smtp_sender:
        worker = DeliveryWorker(smtp_sender)
        while not tasks.shutdown_event.is_set() and (
            chunk := worker.get_next_chunk(query_due_messages())
        ):
            if error := smtp_sender.try_connect():
                delivery_status.postpone_messages(query_due_messages(), error)
                break
            batch_id, messages = next(groupby(chunk, lambda message: message.mailing_id))
            worker.send_isolated(batch_id, list(messages))


class DeliveryWorker:
    def __init__(self, smtp_sender: SmtpSender) -> None:
        self.smtp_sender = smtp_sender
        self.builder: MessageBuilder | None = None
        self.from_header = format_sender_header(smtp_sender.account.sender)
        self.domain = (clean_address(smtp_sender.account.sender) or "").partition("@")[2]
        self.failed_batch_ids: set[int] = set()

    def get_next_chunk(self, due_messages: QuerySet[OutboxMessage]) -> list[OutboxMessage]:
        remaining = due_messages.exclude(mailing__in=self.failed_batch_ids)
        return list(remaining.order_by("due_at", "id")[:CHUNK_SIZE])

    def send_isolated(self, batch_id: int, messages: list[OutboxMessage]) -> None:
        """Send `messages`, catching errors so that their batch cannot block the queue."""
        batch = EmailBatch.objects.select_related("version", "layout", "asker").get(pk=batch_id)
        with tasks.isolate_failure(batch, on_error=partial(self.fail_batch, batch)):
            try:
                self.send_chunk(batch, messages)
            except get_storage_exceptions():
                logger.exception("File storage failed for batch %s; it stays queued", batch_id)
                self.failed_batch_ids.add(batch_id)

    def fail_batch(self, batch: EmailBatch) -> None:
        self.failed_batch_ids.add(batch.pk)
        queued_messages = batch.letters.filter(state=DeliveryStatus.QUEUED)
        delivery_status.finalize_messages(
            batch, queued_messages, DeliveryStatus.FAILED, _("Something went wrong on the server.")
        )
        delivery_status.send_failure_alert(batch)

    def send_chunk(self, batch: EmailBatch, messages: list[OutboxMessage]) -> None:
        """Send `messages`; stop after RECHECK_INTERVAL_SECONDS or if the connection closes."""
        queued_messages = batch.letters.filter(state=DeliveryStatus.QUEUED)
        if error := recipient_limits.get_permission_error(batch):
            delivery_status.finalize_messages(
                batch, queued_messages, DeliveryStatus.CANCELLED, error
            )
            return
        if self.builder is None or self.builder.batch != batch:
            self.builder = MessageBuilder(batch)
        if suppressed_ids := get_suppressed_message_ids(messages):
            reason = _("The address has been suppressed.")
            delivery_status.finalize_messages(
                batch,
                queued_messages.filter(pk__in=suppressed_ids),
                DeliveryStatus.CANCELLED,
                reason,
            )
        deadline = time.monotonic() + RECHECK_INTERVAL_SECONDS
        for message in messages:
            message.mailing = batch
            self.smtp_sender.wait_for_rate_limit()
            if tasks.shutdown_event.is_set() or not self.send_message(self.builder, message):
                return
            if time.monotonic() > deadline or self.smtp_sender.connection is None:
                return

    def send_message(self, builder: MessageBuilder, message: OutboxMessage) -> bool:
        """Claim and send `message`. Return False if it was cancelled or already claimed."""
        message.message_id = f"<{message.pk}.{message.mailing.token.hex}@{self.domain}>"
        # Build before claiming, so that a crash during this slow step leaves the message queued.
        try:
            serialized = self.smtp_sender.serialize_email(
                builder.build_email(message, self.from_header)
            )
            build_error = ""
        except get_storage_exceptions(OperationalError):
            raise  # An outage, not a bad message: it stays queued and the periodic task retries it.
        except Exception as error:
            logger.exception("Outbox message %s could not be built", message.pk)
            serialized = None
            build_error = str(error) if isinstance(error, TemplateError) else type(error).__name__
        if not claim_message(message):
            return False
        with lease.hold_row(message.pk):
            result = (
                self.smtp_sender.send(serialized)
                if serialized
                else DeliveryResult(DeliveryStatus.FAILED, build_error)
            )
            tasks.retry_until_connected(
                lambda: delivery_status.record_delivery_result(message, result)
            )
        return True


def get_suppressed_message_ids(messages: Iterable[OutboxMessage]) -> list[int]:
    addresses = {message.pk: message.address.lower() for message in messages}
    suppressed_addresses = set(
        Suppression.objects.filter(address__in=addresses.values()).values_list("address", flat=True)
    )
    return [pk for pk, address in addresses.items() if address in suppressed_addresses]


def claim_message(message: OutboxMessage) -> bool:
    unclaimed = OutboxMessage.objects.filter(
        pk=message.pk, state=DeliveryStatus.QUEUED, attempts=message.attempts
    )
    message.attempts += 1
    return bool(
        unclaimed.update(
            state=DeliveryStatus.SENDING,
            attempts=message.attempts,
            message_id=message.message_id,
            due_at=get_lease_expiry(),
        )
    )
