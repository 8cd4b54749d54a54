"""The effect of `send_email`: emails are stored as held, then queued on approval."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.core.locks import lock_user_row
from audit_app.recording import Actor
from tools_app.access.caller import Caller
from tools_app.definitions.effects import Card, Download, Effect
from tools_app.exceptions import Denied
from tools_app.mail import delivery_status, recipient_limits
from tools_app.mail.approval_cards import build_batch_cards
from tools_app.mail.message_builder import MessageBuilder
from tools_app.mail.models import DeliveryStatus, EmailBatch, OutboxMessage
from tools_app.mail.smtp import get_current_account
from tools_app.mail.tasks import deliver_due_messages


class SendEmailEffect(Effect, frozen=True):
    is_idempotent: ClassVar[bool] = True

    mailing: int
    warnings: list[str]

    def get_batch(self) -> EmailBatch:
        return EmailBatch.objects.select_related("version", "layout").get(pk=self.mailing)

    def get_messages(self) -> QuerySet[OutboxMessage]:
        return (
            OutboxMessage.objects.filter(mailing=self.mailing)
            .exclude(state=DeliveryStatus.EXCLUDED)
            .order_by("id")
        )

    def count_recipients(self) -> int:
        return self.get_messages().count() * (1 + len(self.get_batch().cc))

    def get_approval_terms(self) -> Any:
        batch = self.get_batch()
        files = list(batch.files.order_by("content").values_list("name", "content"))
        content_key = [batch.version_id, batch.layout_id, batch.documents, batch.subject]
        return [*content_key, files, batch.cc, batch.reply_to]

    def get_recipient_domains(self) -> set[str]:
        addresses = self.get_messages().values_list("address", flat=True)
        return {address.rpartition("@")[2].lower() for address in addresses}

    def card(self) -> Card:
        return self.build_cards([self])[0]

    @classmethod
    def build_cards(cls, effects: Sequence[Self], page: int = 1, search: str = "") -> list[Card]:
        cards = build_batch_cards([effect.mailing for effect in effects], page, search)
        for effect, card in zip(effects, cards, strict=True):
            card.warnings[:0] = effect.warnings
        return cards

    def exclude_recipients(self, preview_ids: list[int]) -> bool:
        held_messages = self.get_messages().filter(state=DeliveryStatus.HELD)
        return held_messages.exclude(pk__in=preview_ids).exists() and bool(
            held_messages.filter(pk__in=preview_ids).update(state=DeliveryStatus.EXCLUDED)
        )

    def cancel_remaining_work(self, actor: Actor) -> bool:
        queued_messages = self.get_messages().filter(state=DeliveryStatus.QUEUED)
        reason = _("Cancelled by %s.") % actor.name
        return bool(
            delivery_status.finalize_messages(
                self.get_batch(), queued_messages, DeliveryStatus.CANCELLED, reason, actor
            )
        )

    def generate_download(self, file_id: str) -> Download | None:
        if match := re.fullmatch(r"(\d{1,18})-(\d{1,2})", file_id):
            builder = MessageBuilder(self.get_batch())
            message = self.get_messages().filter(pk=match[1]).first()
            if message and int(match[2]) < len(builder.documents):
                return builder.render_pdf(message, int(match[2]))
        return None

    @transaction.atomic
    def commit(self, caller: Caller) -> dict[str, Any]:
        lock_user_row(caller.user)
        batch = self.get_batch()
        if batch.released_at is None:
            self.release_batch(batch, caller)
        if undelivered_count := self.get_messages().filter(state=DeliveryStatus.NO_ACCOUNT).count():
            note = _("Not delivered: no mail account is set up. They are kept in the outbox.")
            return {"kept": undelivered_count, "note": note}
        note = _("Queued, not yet delivered. The user can see the progress of delivery.")
        return {"queued": self.get_messages().count(), "note": note}

    def release_batch(self, batch: EmailBatch, caller: Caller) -> None:
        if error := recipient_limits.get_permission_error(batch):
            raise Denied(error)
        held_messages = self.get_messages().filter(state=DeliveryStatus.HELD)
        allowlist = recipient_limits.DomainAllowlist(caller.user)
        addresses = held_messages.values_list("address", flat=True) if allowlist.allowed else ()
        if not all(map(allowlist.is_address_allowed, [*batch.cc, *addresses])):
            raise allowlist.build_denied_error(_("all of these recipients"))
        batch.recipients = self.count_recipients()
        recipient_limits.check_quota(
            recipient_limits.get_remaining_quota(caller.user), batch.recipients
        )
        batch.approver_name, batch.released_at = caller.approved_by, timezone.now()
        batch.save()
        if get_current_account() is None:
            delivery_status.finalize_messages(batch, held_messages, DeliveryStatus.NO_ACCOUNT)
        else:
            held_messages.update(state=DeliveryStatus.QUEUED, due_at=timezone.now())
            deliver_due_messages.enqueue()
