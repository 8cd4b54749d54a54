"""Mail merge: create held messages from a template and rows, validating each before approval."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice
from typing import Any, NamedTuple

from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic_core import to_json

from templates_app.engine import TemplateError
from templates_app.mail import choose_variant
from tools_app.access.caller import Caller
from tools_app.access.provenance import serialize_provenance
from tools_app.documents.variable_binding import VariableBinder
from tools_app.exceptions import Invalid
from tools_app.execution.result_refetch import iter_all_rows
from tools_app.json_values import format_truncated_list
from tools_app.mail import recipient_limits
from tools_app.mail.addresses import clean_address
from tools_app.mail.effects import SendEmailEffect
from tools_app.mail.message_builder import MessageBuilder
from tools_app.mail.models import (
    IN_PROGRESS_STATES,
    DeliveryStatus,
    EmailBatch,
    OutboxMessage,
    Suppression,
)
from tools_app.models import Result

MAX_LISTED_ROWS = 10
CHUNK_SIZE = 500
RECENT_PERIOD = timedelta(days=30)


class Recipient(NamedTuple):
    row_number: int
    address: Any
    shown_address: Any
    values: dict[str, Any]


def iter_recipients(
    caller: Caller, result: Result, binding: VariableBinder, to_column: str, first: int | None
) -> Iterator[Recipient]:
    column_names = [*result.columns, *(name for name, _addresses in result.recipients)]
    display_index = column_names.index(to_column)
    address_index = len(column_names) - 1 - column_names[::-1].index(to_column)

    def get_group_key(row: list[Any]) -> object:
        return (clean_address(row[address_index]) or "").lower() or object()

    # A template that lists rows needs all of a recipient's rows, so `first` then limits recipients,
    # not rows.
    rows = iter_all_rows(
        caller, result, None if binding.has_row_list else first, with_addresses=True
    )
    for row_number, row, values in islice(binding.bind_rows(rows, get_group_key), first):
        yield Recipient(row_number, row[address_index], row[display_index], values)


class MailMerge:
    def __init__(self, caller: Caller, batch: EmailBatch, binding: VariableBinder) -> None:
        self.caller, self.batch, self.binding = caller, batch, binding
        self.builder = MessageBuilder(batch)
        self.allowlist = recipient_limits.DomainAllowlist(caller.user)
        # Warnings identify rows by number, not by address, because they reach the model and the
        # audit log.
        self.rows_by_warning: dict[str, list[int]] = defaultdict(list)
        self.seen: set[str | bytes] = set()
        self.suppressed = set(Suppression.objects.values_list("address", flat=True))
        recent_messages = OutboxMessage.objects.filter(
            mailing__template=batch.template_id,
            mailing__released_at__gte=timezone.now() - RECENT_PERIOD,
            state__in=[*IN_PROGRESS_STATES, DeliveryStatus.SENT, DeliveryStatus.UNKNOWN],
        )
        self.recent_addresses = {
            address.lower() for address in recent_messages.values_list("address", flat=True)
        }

    def create_held_messages(
        self, recipients: Iterable[Recipient], warnings: list[str]
    ) -> SendEmailEffect:
        batch = self.batch
        remaining_quota = recipient_limits.get_remaining_quota(self.caller.user)
        message_count = 0
        for address in batch.cc:
            if not self.allowlist.is_address_allowed(address):
                raise self.allowlist.build_denied_error(address)
            if address.lower() in self.suppressed:
                raise Invalid(_("%s is on the suppression list. Remove it from cc.") % address)
        messages = filter(None, map(self.build_message, recipients))
        try:
            # Insert in chunks, to bound memory use and to avoid blocking other writers.
            while chunk := list(islice(messages, CHUNK_SIZE)):
                if not message_count and batch.documents:
                    self.builder.render_pdf(chunk[0], 0)  # Fail early if PDFs cannot be rendered.
                message_count += len(OutboxMessage.objects.bulk_create(chunk))
                recipient_limits.check_quota(remaining_quota, message_count * (1 + len(batch.cc)))
            warnings = [
                *warnings,
                *(text % format_row_numbers(rows) for text, rows in self.rows_by_warning.items()),
            ]
            if not message_count:
                raise Invalid(" ".join([_("There are no valid recipients."), *warnings]))
        except BaseException:
            batch.delete()
            raise
        batch.provenance = serialize_provenance(self.caller.read_log.permissions)
        batch.save()
        return SendEmailEffect(mailing=batch.pk, warnings=warnings)

    def build_message(self, recipient: Recipient) -> OutboxMessage | None:
        address = self.screen_recipient(recipient)
        if address is None:
            return None
        if not self.allowlist.is_address_allowed(address):
            raise self.allowlist.build_denied_error(format_row_numbers([recipient.row_number]))
        is_masked = recipient.shown_address != recipient.address
        if is_masked and self.batch.cc:
            raise Invalid(_("cc would reveal masked recipient addresses. Send without cc."))
        message = OutboxMessage(
            mailing=self.batch,
            variant=choose_variant(self.batch.version.content, recipient.values, address),
            address=address,
            shown_address=recipient.shown_address if is_masked else address,
            values=recipient.values,
        )
        self.batch.shape = self.binding.get_type_metadata()
        try:
            self.builder.validate_message(message)
        except TemplateError as error:
            error_format = _("Row %(row)d: %(problem)s Nothing was sent.")
            raise Invalid(error_format % {"row": recipient.row_number, "problem": error}) from None
        return message

    def screen_recipient(self, recipient: Recipient) -> str | None:
        address = clean_address(recipient.address)
        lowercase_address = (address or "").lower()
        digest = hashlib.sha256(to_json([lowercase_address, recipient.values])).digest()
        if not str(recipient.address or "").strip():
            reason = _("Skipped, no address: %s.")
        elif address is None:
            reason = _("Skipped, invalid address: %s.")
        elif lowercase_address in self.suppressed:
            reason = _("Skipped, on the suppression list: %s.")
        elif digest in self.seen:
            reason = _("Skipped, duplicate of an earlier email: %s.")
        else:
            if lowercase_address in self.seen:
                self.rows_by_warning[_("Another email to the same address: %s.")].append(
                    recipient.row_number
                )
            if lowercase_address in self.recent_addresses:
                self.rows_by_warning[_("Received this template in the last 30 days: %s.")].append(
                    recipient.row_number
                )
            self.seen |= {lowercase_address, digest}
            return address
        self.rows_by_warning[reason].append(recipient.row_number)
        return None


def format_row_numbers(rows: list[int]) -> str:
    return _("row %s") % format_truncated_list(rows, MAX_LISTED_ROWS)
