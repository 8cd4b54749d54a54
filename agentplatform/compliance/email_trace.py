"""Find the emails sent to an address, and the audit entries that led to each."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from django.db.models import Q, QuerySet

from audit_app.actions import Action
from audit_app.models import AuditEntry
from tools_app.access.caller import DataPermission
from tools_app.access.provenance import AccessChecker, serialize_provenance
from tools_app.database.models import Mask
from tools_app.mail.models import UNAPPROVED_STATES, DeliveryStatus, EmailBatch, OutboxMessage
from tools_app.models import ToolCall

MAX_SEARCH_RESULTS = 100
START_ACTIONS = (Action.TURN_STARTED, Action.RUN_STARTED)


def get_approved_messages() -> QuerySet[OutboxMessage]:
    return OutboxMessage.objects.exclude(state__in=UNAPPROVED_STATES).select_related(
        "mailing__version"
    )


def can_view_address(access_checker: AccessChecker, message: OutboxMessage) -> bool:
    """Return whether the user may see the real recipient address of `message`.

    If it was masked for the requester, the user needs unmasked access to the source columns.
    """
    permissions = [DataPermission(*permission) for permission in message.mailing.provenance]
    if message.address != message.shown_address:
        permissions = [
            permission._replace(mask=Mask.CLEAR) if permission.mask else permission
            for permission in permissions
        ]
    return access_checker.can_read(serialize_provenance(permissions))


def find_messages_by_address(address: str, access_checker: AccessChecker) -> list[OutboxMessage]:
    """Return the newest messages with `address` as their recipient or in cc.

    Omit those whose address the user may not view, because a match would itself disclose it.
    """
    cc_batches = EmailBatch.objects.filter(cc__icontains=f'"{address}"')
    messages = get_approved_messages().filter(
        Q(address__iexact=address) | Q(mailing__in=cc_batches)
    )
    visible = (
        message
        for message in messages.order_by("-id").iterator()
        if can_view_address(access_checker, message)
    )
    return list(islice(visible, MAX_SEARCH_RESULTS))


@dataclass
class EmailTrace:
    """The audit entries of one message, grouped by stage. Any of them may have been pruned."""

    outbox_message: OutboxMessage

    @cached_property
    def trace_entries(self) -> QuerySet[AuditEntry]:
        return AuditEntry.objects.filter(trace_id=self.outbox_message.mailing.trace_id).order_by(
            "id"
        )

    @cached_property
    def approval(self) -> list[AuditEntry]:
        batch = self.outbox_message.mailing
        entries = self.trace_entries.filter(target_type=ToolCall.audit_type, target="send_email")
        # One trace can contain several batches. The ToolCall identifies this batch's entries, but
        # it is deleted with its user.
        if call := ToolCall.objects.filter(
            trace_id=batch.trace_id, effect__mailing=batch.pk
        ).first():
            entries = entries.filter(target_id=str(call.pk))
        return list(entries)

    @cached_property
    def requests(self) -> list[AuditEntry]:
        return [entry for entry in self.approval if entry.action == Action.CALL_REQUESTED]

    @cached_property
    def result_ids(self) -> list[str]:
        return [pk for entry in self.requests if (pk := (entry.arguments or {}).get("result"))]

    @cached_property
    def queries(self) -> list[AuditEntry]:
        """The entries of the calls that produced the recipient rows, in this or earlier turns."""
        batch = self.outbox_message.mailing
        earlier_entries = AuditEntry.objects.filter(
            actor=batch.asker_name, at__lte=batch.created_at
        )
        entries = (
            earlier_entries.filter(details__result=pk).order_by("-at").first()
            for pk in self.result_ids
        )
        return list(filter(None, entries))

    @cached_property
    def origin(self) -> list[AuditEntry]:
        trace_ids = {
            self.outbox_message.mailing.trace_id,
            *(entry.trace_id for entry in self.queries),
        }
        entries = AuditEntry.objects.filter(trace_id__in=trace_ids).order_by("id")
        # Filter START_ACTIONS in Python: in SQL, SQLite would use the action index instead of the
        # trace_id index.
        return [
            entry
            for entry in entries.exclude(action=Action.MAIL_FINALIZED)
            if entry.action in START_ACTIONS
        ]

    @cached_property
    def delivery(self) -> list[AuditEntry]:
        targets_message = Q(
            target_type=OutboxMessage.audit_type, target_id=str(self.outbox_message.pk)
        )
        targets_batch = Q(
            target_type=EmailBatch.audit_type, target_id=str(self.outbox_message.mailing_id)
        )
        return [
            entry
            for entry in self.trace_entries.filter(targets_message | targets_batch)
            if self.is_relevant(entry)
        ]

    def is_relevant(self, entry: AuditEntry) -> bool:
        """Return whether `entry` applies to this message. A batch entry may cover only some."""
        if entry.action == Action.MAIL_RESENT:
            return self.outbox_message.pk in (entry.details or {})["letters"]
        is_message_entry = entry.target_type == OutboxMessage.audit_type
        return is_message_entry or entry.outcome in (
            self.outbox_message.state,
            DeliveryStatus.NO_ACCOUNT,
        )
