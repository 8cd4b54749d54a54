"""Record the delivery status of outbox messages, and alert staff to failures."""

import re
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentplatform.core import metrics
from agentplatform.core.backoff import Backoff
from agentplatform.core.translation import interpolate_lazy
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from tools_app.json_values import sanitize_text
from tools_app.mail.models import (
    FAILURE_STATES,
    DeliveryStatus,
    EmailBatch,
    OutboxMessage,
    Suppression,
)
from tools_app.mail.smtp import DeliveryResult
from tools_app.notifications.dispatch import send_notification
from tools_app.notifications.models import Topic

BACKOFF = Backoff((10, 60, 300, 900, 3600, 3 * 3600, 6 * 3600))
ATTEMPTS_BEFORE_ALERT = 3
# Code 550 alone is not enough: servers also use it for denied relaying and suspected spam.
NO_SUCH_MAILBOX = re.compile(
    r"55[013] (5\.1\.(1|2|6|10)\b|(?!5\.7\.)(?!.*sender).*(no such (user|mailbox|recipient)|"
    r"unknown (user|mailbox|recipient)|(user|mailbox|recipient) (unknown|not found)|not exist))",
    re.I | re.S,
)


@transaction.atomic
def record_delivery_result(message: OutboxMessage, result: DeliveryResult) -> None:
    state, now = result.state, timezone.now()
    if state == DeliveryStatus.QUEUED and message.attempts > BACKOFF.max_retry_count:
        state = DeliveryStatus.FAILED
    due_at = now + BACKOFF.get_delay(message.attempts) if state == DeliveryStatus.QUEUED else None
    # A process whose lease expired can still report the real result, which replaces UNKNOWN.
    updatable_states = (
        [DeliveryStatus.SENDING]
        if state == DeliveryStatus.UNKNOWN
        else [DeliveryStatus.SENDING, DeliveryStatus.UNKNOWN]
    )
    if not OutboxMessage.objects.filter(pk=message.pk, state__in=updatable_states).update(
        state=state, due_at=due_at, settled_at=now, problem=sanitize_text(result.error)[:1000]
    ):
        return
    details = {"message_id": message.message_id, "attempt": message.attempts}
    audit_delivery(
        message.mailing, message, state, reason=get_error_code(result.error), details=details
    )
    metrics.EMAIL_DELIVERY_ATTEMPTS.labels(state).inc()
    if state == DeliveryStatus.REFUSED and NO_SUCH_MAILBOX.match(result.error):
        suppress_address(
            message.address,
            _("The mail server reported that the mailbox does not exist."),
            message,
            Actor.for_system(),
        )
    if state in FAILURE_STATES:
        send_failure_alert(message.mailing)


def get_error_code(error: str) -> str:
    """Return the SMTP code or error name. The rest of `error` usually contains the address."""
    return error.split(" ")[0].rstrip(":")


@transaction.atomic
def finalize_messages(
    batch: EmailBatch,
    unsent_messages: QuerySet[OutboxMessage],
    state: DeliveryStatus,
    error: str = "",
    actor: Actor | None = None,
) -> int:
    count = unsent_messages.update(
        state=state, due_at=None, settled_at=timezone.now(), problem=error
    )
    if count:
        audit_delivery(batch, batch, state, actor, reason=error, row_count=count)
        metrics.EMAIL_DELIVERY_ATTEMPTS.labels(state).inc(count)
    return count


@transaction.atomic
def postpone_messages(due_messages: QuerySet[OutboxMessage], error: str) -> None:
    """Record one failed attempt for all `due_messages`, because the server is unreachable.

    Trying each message in turn would only repeat the same connection failure.
    """
    for batch in EmailBatch.objects.filter(pk__in=due_messages.values("mailing")):
        exhausted = due_messages.filter(mailing=batch, attempts__gte=BACKOFF.max_retry_count)
        if finalize_messages(batch, exhausted, DeliveryStatus.FAILED, error):
            send_failure_alert(batch)
    if due_messages.filter(attempts__gte=ATTEMPTS_BEFORE_ALERT - 1).exists():
        text = gettext_lazy(
            "The mail server cannot be reached (%(problem)s). Queued emails: %(count)d."
        )
        parameters = {"problem": get_error_code(error), "count": due_messages.count()}
        key = f"mail down {timezone.now():%Y-%m-%d %H}"
        send_notification(
            Topic.ALERTS,
            key,
            interpolate_lazy(text, parameters),
            get_outbox_url(state__exact=DeliveryStatus.QUEUED),
        )
    for attempts in reversed(range(BACKOFF.max_retry_count)):
        retry_at = timezone.now() + BACKOFF.get_delay(attempts + 1)
        postponed_count = due_messages.filter(attempts=attempts).update(
            attempts=F("attempts") + 1, due_at=retry_at, problem=error
        )
        metrics.EMAIL_DELIVERY_ATTEMPTS.labels(DeliveryStatus.QUEUED).inc(postponed_count)


@transaction.atomic
def requeue_messages(messages: QuerySet[OutboxMessage], actor: Actor) -> int:
    """Requeue the failed and NO_ACCOUNT `messages` at `actor`'s request; return their count."""
    count, resendable = 0, messages.filter(state__in=[*FAILURE_STATES, DeliveryStatus.NO_ACCOUNT])
    for batch in EmailBatch.objects.filter(pk__in=resendable.values("mailing")):
        ids = list(resendable.filter(mailing=batch).values_list("pk", flat=True))
        count += resendable.filter(mailing=batch).update(
            state=DeliveryStatus.QUEUED, attempts=0, due_at=timezone.now(), problem=""
        )
        traced_actor = replace(actor, trace_id=batch.trace_id)
        recording.record_entry(
            Action.MAIL_RESENT, traced_actor, batch, row_count=len(ids), details={"letters": ids}
        )
    return count


def suppress_address(
    address: str, reason: str, message: OutboxMessage | None, actor: Actor
) -> None:
    defaults = {"reason": reason, "letter": message}
    suppression, is_new = Suppression.objects.get_or_create(
        address=address.lower(), defaults=defaults
    )
    if is_new:
        recording.record_entry(Action.RECORD_ADDED, actor, suppression)


def send_failure_alert(batch: EmailBatch) -> None:
    text = gettext_lazy(
        "Some %(template)s emails from %(asker)s were refused, failed or may not have been sent."
    )
    send_notification(
        Topic.ALERTS,
        f"dead letters {batch.pk} {timezone.now():%Y-%m-%d}",
        interpolate_lazy(text, {"template": batch, "asker": batch.asker_name}),
        get_outbox_url(mailing=batch.pk, dead="yes"),
    )


def get_outbox_url(**filters: Any) -> str:
    return reverse("admin:mail_outboxmessage_changelist", query=filters)


def audit_delivery(
    batch: EmailBatch,
    target: OutboxMessage | EmailBatch,
    state: str,
    actor: Actor | None = None,
    **fields: Any,
) -> None:
    actor = actor or Actor(batch.asker_name, batch.asker_id, EntryPoint.SYSTEM, batch.trace_id)
    recording.record_entry(Action.MAIL_FINALIZED, actor, target, outcome=state, **fields)
